"""From a kernel, a function of fused StableHLO ops, to an LLVM function."""

from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.indices import ZERO, Index
from befit.codegen.kernels.library import emit_library_op, is_tiny_library_op
from befit.codegen.kernels.maps import emit_map, emit_update_in_place
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Box
from befit.codegen.kernels.products import Product
from befit.codegen.kernels.stages import Stage
from befit.codegen.kernels.winograd import emit_winograd_input, emit_winograd_output
from befit.codegen.llvm import Unit
from befit.codegen.target import Target
from befit.dialects.flow import tied_operands
from befit.ir import Operation
from befit.ir.dtypes import tensor_bytes

_TINY_CYCLES = 48


def _stages(kernel: Operation) -> list[Stage]:
    return [Stage.of(op) for op in kernel.body if op.name == "flow.stage"]


def is_tiny(kernel: Operation) -> bool:
    """Whether a call would cost as much as the work, so that the kernel is inlined into its callers."""
    if stages := _stages(kernel):
        return sum(stage.cycles for stage in stages) <= _TINY_CYCLES
    return kernel.body.first is not None and is_tiny_library_op(kernel.body.first)


def emit_kernel(unit: Unit, target: Target, kernel: Operation, symbol: str, exported: bool) -> None:
    """Define `void symbol(ptr context, ptr operand..., ptr result...)`."""
    operands, results, ties = kernel.body.arguments, kernel.body.terminator.operands, tied_operands(kernel)
    is_shared = [operand.index in ties for operand in operands] + [tie >= 0 for tie in ties]
    parameters = ["ptr", *("ptr" if shared else "ptr noalias" for shared in is_shared)]
    attributes = "alwaysinline" if is_tiny(kernel) else "noinline"
    code = unit.function(symbol, parameters, exported=exported, attributes=attributes)
    frame = Frame(code, target, [*operands, *results], parameters)
    if stages := _stages(kernel):
        _emit_stages(frame, stages, kernel.integer("tiles", 1))
    else:
        assert kernel.body.first
        emit_library_op(frame, kernel.body.first)
    code.finish()


def _emit_stages(frame: Frame, stages: list[Stage], tiles: int) -> None:
    """All stages run on one tile before any starts the next, so what passes between them never leaves the cache."""
    with frame.each(tiles, sum(stage.cycles for stage in stages)) as (task, tile):
        task.in_task |= tiles > 1
        for stage in stages:
            for result in stage.op.results:
                if result not in task.memories:
                    scratch = task.code.stack_bytes(tensor_bytes(result.tensor) // tiles)
                    task.memories[result] = Memory(scratch, result.element, tile * (result.tensor.size // tiles))
            _emit_stage(task, stage, tiles, tile if tiles > 1 else ZERO)


def _emit_stage(frame: Frame, stage: Stage, tiles: int, tile: Index) -> None:
    anchor = stage.anchor
    if anchor is None:
        emit_map(frame, stage, tiles, tile)
    elif anchor.name == "flow.product":
        Product(frame, stage, anchor, Box.tile(anchor.result.shape, tiles, tile)).emit(frame)
    elif anchor.name == "flow.winograd_input":
        emit_winograd_input(frame, stage, anchor, tile)
    elif anchor.name == "flow.winograd_output":
        emit_winograd_output(frame, stage, anchor, tile)
    else:
        emit_update_in_place(frame, stage, anchor)
