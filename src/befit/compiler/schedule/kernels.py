"""Giving every kernel of a module its schedule."""

from befit.compiler.costs import Costs, grain_of, vector_cycles
from befit.compiler.schedule.library import is_worth_inlining, schedule_library_op
from befit.compiler.schedule.nests import schedule_map, schedule_reduction
from befit.compiler.schedule.products import schedule_product
from befit.compiler.schedule.tilings import best_tiling, possible_tilings
from befit.dialects import flow, func
from befit.dialects.schedules import CYCLES, INLINE, SCHEDULE, Loop, Nest, Tiling
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import I8, UNIT, Attribute, Builder, DenseArrayAttr, IntegerAttr, Operation, TensorType, Value
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import Symbols
from befit.kernels.indices import Index
from befit.kernels.library import library_op_of
from befit.kernels.products import Layout
from befit.kernels.stages import UNTILED, Stage, Tile, stages_of
from befit.machine import CACHE_LINE, Machine

_INLINED_CYCLES = 48
"""A call costs about as much as this."""


def schedule_kernels(module: Operation, machine: Machine, exact: bool = False) -> None:
    """`exact` leaves eigenvectors and singular vectors to LAPACK, so that they have its signs."""
    for kernel, dispatches in dispatches_by_kernel(module).items():
        if workspace := schedule_kernel(kernel, machine, exact):
            for dispatch in dispatches:
                dispatch.set_results([*dispatch.results, Value(workspace, dispatch, 0)])
                dispatch.attributes["tied_operands"] = kernel.attributes["tied_operands"]


def dispatches_by_kernel(module: Operation) -> dict[Operation, list[Operation]]:
    symbols, found = Symbols(module), dict[Operation, list[Operation]]()
    for op in (op for function in func.functions(module) for op in function.walk() if op.name == "flow.dispatch"):
        found.setdefault(symbols.callee(op, "kernel"), []).append(op)
    return found


def schedule_kernel(kernel: Operation, machine: Machine, exact: bool = False) -> TensorType | None:
    """A kernel that needs a workspace gains a last result for it, of the type that this returns."""
    workspace = None
    if stages := stages_of(kernel):
        cycles = _schedule_stages(kernel, stages, Costs(machine))
        is_inlined = cycles <= _INLINED_CYCLES
    else:
        op = library_op_of(kernel)
        schedule, cycles = schedule_library_op(op, machine, exact)
        op.attributes[SCHEDULE], is_inlined = schedule, is_worth_inlining(op)
        if size := schedule.shared + schedule.tasks * schedule.scratch:
            workspace, end = TensorType((size,), I8), kernel.body.terminator
            end.set_operands([*end.operands, Builder.ahead_of(end).create("flow.tensor.empty", (), [workspace]).result])
            kernel.attributes["tied_operands"] = DenseArrayAttr.of([*flow.tied_operands(kernel), -1])
            func.retype(kernel)
    kernel.attributes |= {CYCLES: IntegerAttr(int(cycles)), **({INLINE: UNIT} if is_inlined else {})}
    return workspace


def some_tile(tiling: Tiling) -> Tile:
    """For a dry run."""
    if tiling.size % tiling.rows:
        return Tile(tiling, Index.symbol(tiling.outer) * tiling.size + Index.symbol(tiling.size - tiling.rows + 1))
    return Tile(tiling, Index.symbol(tiling.count) * tiling.rows)


def anchors_of(stages: list[Stage]) -> list[Operation]:
    return [stage.anchor for stage in stages if stage.anchor]


def _schedule_stages(kernel: Operation, stages: list[Stage], costs: Costs) -> float:
    # An update in place costs its own size, not its target's.
    cycles = [costs.of_all((x.op, *x.fused)) * x.domain.tensor.size / x.op.results[0].tensor.size for x in stages]
    tiling = _tiling(kernel, stages, sum(cycles), costs) if len(stages) > 1 else UNTILED
    if tiling is not UNTILED:
        kernel.attributes[SCHEDULE] = tiling
    tile = some_tile(tiling)
    for stage, own in zip(stages, cycles):
        for op in stage.fused:
            if op.name == "stablehlo.reduce":
                op.attributes[SCHEDULE] = schedule_reduction(op, costs)
        stage.op.attributes[SCHEDULE] = _schedule_stage(stage, tile, own if tiling is UNTILED else 0, costs)
    return sum(cycles)


def _tiling(kernel: Operation, stages: list[Stage], cycles: float, costs: Costs) -> Tiling:
    rows, anchors = kernel.integer(flow.ROWS), anchors_of(stages)
    if anchors and anchors[0].name == "flow.winograd_input":  # its blocks are part of its type
        return Tiling(1, rows, 1, grain_of(rows, cycles))
    roots = [result for stage in stages for result in stage.op.results]
    passed = sum(tensor_bytes(x.tensor) for x in roots if any(user is not kernel.body.last for user in x.users))
    # Another machine's tensor phase may have joined stages for a larger cache than this one has.
    for size in (passed, passed // 4):
        if tilings := list(possible_tilings(rows, roots, anchors, size, costs)):
            return best_tiling(tilings, anchors, cycles)
    raise kernel.error("has stages that share no tiles")


def _schedule_stage(stage: Stage, tile: Tile, parallel_cycles: float, costs: Costs) -> Attribute:
    match anchor := stage.anchor:
        case Operation(name="flow.product"):
            epilogue = sum(vector_cycles(op) for op in stage.fused if op.name in ELEMENTWISE)
            return schedule_product(Layout(anchor, tile.box_of(anchor.result)), epilogue, parallel_cycles, costs)
        case Operation(name="flow.winograd_input" | "flow.winograd_output"):
            count, channels = winograd_loops(anchor)
            loops = count, channels.replace(lanes=min(CACHE_LINE // 4, channels.size))
            return Nest(loops, parallel=1, grain=grain_of(count.size, parallel_cycles))
    return schedule_map(stage, tile, parallel_cycles, costs)


def winograd_loops(op: Operation) -> tuple[Loop, Loop]:
    """Over the tiles of a block and over the channels, on the transformed side."""
    shape = (op.result if op.name == "flow.winograd_input" else op.operands[0]).shape
    return Loop(1, shape[1]), Loop(4, shape[4])
