"""From a kernel, a function of fused StableHLO ops with a schedule, to an LLVM function."""

from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.maps import emit_map
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.products import Product
from befit.codegen.llvm import Unit
from befit.codegen.target import Target
from befit.dialects.flow import tied_operands
from befit.dialects.schedules import INLINE, SCHEDULE, Tiling
from befit.ir import Operation
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import Index
from befit.kernels.library import library_op_of
from befit.kernels.stages import UNTILED, Stage, Tile, stages_of


def emit_kernel(unit: Unit, shared: Unit, target: Target, kernel: Operation, symbol: str, exported: bool) -> None:
    """Define `void symbol(ptr context, ptr operand..., ptr result...)` in `unit`, and what it calls in `shared`."""
    ties = tied_operands(kernel)
    is_tied = [operand.index in ties for operand in kernel.body.arguments] + [tie >= 0 for tie in ties]
    parameters = ["ptr", *("ptr" if tied else "ptr noalias" for tied in is_tied)]
    attributes = "alwaysinline" if INLINE in kernel.attributes else "noinline"
    code = unit.function(symbol, parameters, exported=exported, attributes=attributes)
    frame = Frame(code, target, kernel, parameters, shared)
    if stages := stages_of(kernel):
        _emit_stages(frame, stages, kernel.get(SCHEDULE, Tiling, UNTILED))
    else:
        from befit.codegen.kernels.library import emit_library_op  # large, and most programs need none of it

        emit_library_op(frame, library_op_of(kernel))
    code.finish()


def _emit_stages(frame: Frame, stages: list[Stage], tiling: Tiling) -> None:
    """All stages run on one tile before any starts the next, so what passes between them never leaves the cache."""
    with frame.each(tiling.count, tiling.grain) as (task, unit):
        tile = Tile(tiling, unit * tiling.rows)
        if tiling.size % tiling.rows:
            (slab, number), last = divmod(unit, tiling.count // tiling.outer), tiling.size - tiling.rows
            start = Index.symbol(last + 1, task.code.index(number * tiling.rows).intrinsic("umin", last))
            tile = Tile(tiling, slab * tiling.size + start)
        for stage in stages:
            for result in stage.op.results:
                if result not in task.memories:
                    first, length = tile.run_of(result)
                    scratch = task.scratch(result, length * element_bytes(result.element))
                    task.memories[result] = Memory(scratch, result.element, first)
            _emit_stage(task, stage, tile)


def _emit_stage(frame: Frame, stage: Stage, tile: Tile) -> None:
    match anchor := stage.anchor:
        case Operation(name="flow.product"):
            Product(stage, anchor, tile).emit(frame)
        case Operation(name="flow.winograd_input" | "flow.winograd_output"):
            from befit.codegen.kernels.winograd import emit_winograd

            emit_winograd(frame, stage, anchor, tile.first)
        case _:
            emit_map(frame, stage, tile)
