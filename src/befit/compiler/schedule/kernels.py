"""Giving every kernel of a module its schedule."""

from befit.compiler.costs import Costs, grain_of, tasks_for, vector_cycles
from befit.compiler.schedule.library import is_worth_inlining, schedule_library_op
from befit.compiler.schedule.nests import schedule_map, schedule_reduction
from befit.compiler.schedule.products import schedule_product
from befit.compiler.schedule.tilings import best_tiling, possible_tilings
from befit.dialects import flow, func
from befit.dialects.schedules import CYCLES, INLINE, SCHEDULE, Loop, Nest, Tiling
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import I8, UNIT, Attribute, Builder, DenseArrayAttr, IntegerAttr, Operation, TensorType, Value
from befit.ir.symbols import Symbols
from befit.kernels.indices import Index
from befit.kernels.library import library_op_of
from befit.kernels.products import Layout
from befit.kernels.stages import TILE_ROWS, UNTILED, Stage, Tile, stages_of, tile_height, working_on, workspace_bytes
from befit.machine import CACHE_LINE, Machine
from befit.passes.simplify.matching import typical_bytes, typical_size
from befit.sizes import divides, is_open, largest

_INLINED_CYCLES = 48
"""A call costs about as much as this."""
_ROWS_A_READ = 2
"""Reading a product's right operand takes as long as multiplying so many rows by it."""


def schedule_kernels(module: Operation, machine: Machine, exact: bool = False) -> None:
    """`exact` leaves eigenvectors and singular vectors to LAPACK, so that they have its signs."""
    in_members = _kernels_of_members(module) if machine.is_gpu else set()
    for kernel, dispatches in dispatches_by_kernel(module).items():
        with working_on(kernel):
            workspace = schedule_kernel(kernel, machine, exact, kernel in in_members)
        if workspace:
            for dispatch in dispatches:
                dispatch.set_results([*dispatch.results, Value(workspace, dispatch, 0)])
                dispatch.attributes["tied_operands"] = kernel.attributes["tied_operands"]


def dispatches_by_kernel(module: Operation) -> dict[Operation, list[Operation]]:
    symbols, found = Symbols(module), dict[Operation, list[Operation]]()
    for op in (op for function in func.functions(module) for op in function.walk() if op.name == "flow.dispatch"):
        found.setdefault(symbols.callee(op, "kernel"), []).append(op)
    return found


def _kernels_of_members(module: Operation) -> set[Operation]:
    symbols, functions = Symbols(module), flow.functions_of_members(module)
    return {symbols.callee(op, "kernel") for each in functions for op in each.walk() if op.name == "flow.dispatch"}


def schedule_kernel(
    kernel: Operation, machine: Machine, exact: bool = False, is_serial: bool = False
) -> TensorType | None:
    """A kernel that needs a workspace gains a last result for it, of the type that this returns."""
    workspace = None
    if stages := stages_of(kernel):
        cycles = _schedule_stages(kernel, stages, Costs(machine), is_serial)
        is_inlined = cycles <= _INLINED_CYCLES and not is_open(*map(_work_of, stages))
        size = workspace_bytes(kernel, kernel.get(SCHEDULE, Tiling, UNTILED))
    else:
        op = library_op_of(kernel)
        schedule, cycles = schedule_library_op(op, machine, exact, is_serial)
        op.attributes[SCHEDULE], is_inlined = schedule, is_worth_inlining(op)
        size = schedule.shared + schedule.tasks * schedule.scratch
    if size != 0:
        workspace, end = TensorType((size,), I8), kernel.body.terminator
        end.set_operands([*end.operands, Builder.ahead_of(end).create("flow.tensor.empty", (), [workspace]).result])
        kernel.attributes["tied_operands"] = DenseArrayAttr.of([*flow.tied_operands(kernel), -1])
        func.retype(kernel)
    kernel.attributes |= {CYCLES: IntegerAttr(int(cycles)), **({INLINE: UNIT} if is_inlined else {})}
    return workspace


def some_tile(tiling: Tiling) -> Tile:
    """For a dry run."""
    if (height := tile_height(tiling)) is TILE_ROWS or not divides(height, tiling.size):
        return Tile(tiling, Index.symbol(tiling.outer) * tiling.size + Index.symbol(tiling.size - height + 1))
    return Tile(tiling, Index.symbol(tiling.count) * tiling.rows)


def anchors_of(stages: list[Stage]) -> list[Operation]:
    return [stage.anchor for stage in stages if stage.anchor]


def _work_of(stage: Stage) -> int:
    """What its time grows with."""
    for op in stage.fused:
        if op.name == "flow.product":
            terms = op.result.tensor.size * flow.product_depth(op)
            return terms + _ROWS_A_READ * op.operands[1].tensor.size * is_open(terms)
        if op.name == "stablehlo.reduce":
            return op.operands[0].tensor.size
    return stage.domain.tensor.size


def _schedule_stages(kernel: Operation, stages: list[Stage], costs: Costs, is_serial: bool) -> float:
    # An update in place costs its own size, not its target's.
    cycles = [costs.of_all((x.op, *x.fused)) * typical_size(x.domain) / typical_size(x.op.results[0]) for x in stages]
    tasks = tasks_for(sum(cycles), _work_of(stages[cycles.index(max(cycles))]))
    if costs.machine.is_gpu:
        tasks = 1 if is_serial else largest(stages[0].domain.tensor.size, 1)
    tiling = _tiling(kernel, stages, sum(cycles), tasks, costs) if len(stages) > 1 else UNTILED
    if tiling is not UNTILED:
        kernel.attributes[SCHEDULE] = tiling
    tile = some_tile(tiling)
    for stage in stages:
        for op in stage.fused:
            if op.name == "stablehlo.reduce":
                op.attributes[SCHEDULE] = schedule_reduction(op, costs)
        stage.op.attributes[SCHEDULE] = _schedule_stage(stage, tile, tasks if tiling is UNTILED else 1, costs)
    return sum(cycles)


def _tiling(kernel: Operation, stages: list[Stage], cycles: float, tasks: int, costs: Costs) -> Tiling:
    rows, anchors = kernel.integer(flow.ROWS), anchors_of(stages)
    if anchors and anchors[0].name == "flow.winograd_input":  # its blocks are part of its type
        return Tiling(1, rows, 1, grain_of(rows, tasks))
    roots = [result for stage in stages for result in stage.op.results]
    anchors += [op for stage in stages for op in stage.fused if op.name == "stablehlo.reduce"]
    passed = sum(typical_bytes(x) for x in roots if any(user is not kernel.body.last for user in x.users))
    # Another machine's tensor phase may have joined stages for a larger cache than this one has.
    for size in (passed, passed // 4):
        if tilings := list(possible_tilings(rows, roots, anchors, size, costs)):
            best = best_tiling(tilings, anchors, cycles)
            return best.replace(grain=grain_of(best.count, tasks))
    raise kernel.error("has stages that share no tiles")


def _schedule_stage(stage: Stage, tile: Tile, tasks: int, costs: Costs) -> Attribute:
    match anchor := stage.anchor:
        case Operation(name="flow.product"):
            epilogue = sum(vector_cycles(op) for op in stage.fused if op.name in ELEMENTWISE)
            return schedule_product(Layout(anchor, tile.box_of(anchor.result)), epilogue, tasks, costs)
        case Operation(name="flow.winograd_input" | "flow.winograd_output"):
            count, channels = winograd_loops(anchor)
            loops = count, channels.replace(lanes=min(CACHE_LINE // 4, channels.size))
            return Nest(loops, parallel=1, grain=grain_of(count.size, tasks))
    return schedule_map(stage, tile, tasks, costs)


def winograd_loops(op: Operation) -> tuple[Loop, Loop]:
    """Over the tiles of a block and over the channels, on the transformed side."""
    shape = (op.result if op.name == "flow.winograd_input" else op.operands[0]).shape
    return Loop(1, shape[1]), Loop(4, shape[4])
