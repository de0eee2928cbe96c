"""Which schedules are valid. A person may edit them, and none that passes here changes a result beyond the order of a
sum's terms, or touches memory outside its buffers."""

import itertools
import math
from collections.abc import Iterator, Sequence

from befit.compiler.schedule.drafts import draft_of_depth, draft_of_reduction, draft_of_stage, is_inside
from befit.compiler.schedule.kernels import anchors_of, dispatches_by_kernel, some_tile, winograd_loops
from befit.compiler.schedule.library import has_own_code
from befit.compiler.schedule.products import direct_pitch, has_whole_steps
from befit.compiler.schedule.tilings import fits
from befit.dialects import flow
from befit.dialects.schedules import SCHEDULE, LibrarySchedule, Loop, Nest, ProductSchedule, Tiling
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import Operation, Value
from befit.ir.dtypes import tensor_bytes
from befit.kernels.indices import Index
from befit.kernels.library import library_op_of
from befit.kernels.products import Layout
from befit.kernels.stages import UNTILED, Stage, Tile, stages_of, workspace_bytes
from befit.machine import CACHE_LINE
from befit.passes.simplify.matching import made_by
from befit.runtime.convention import ALIGNMENT
from befit.sizes import ceil_div, divides, is_open, possibly, surely, typical

_MOST_LANES = 512
_MOST_COPIES = 1 << 16
"""Of a loop's body, from unrolling and from cuts."""
_LARGEST_TILE = 16, 256
_MOST_CHAINS = 8


_Rules = Iterator[tuple[object, str]]
"""Whether each rule holds, and what it says. A rule may count on those before it."""


def verify_schedules(module: Operation) -> None:
    for kernel in dispatches_by_kernel(module):
        if not (stages := stages_of(kernel)):
            _require(op := library_op_of(kernel), _library_op(kernel, op))
            continue
        _require(kernel, _tiling(kernel, stages))
        tile = some_tile(kernel.get(SCHEDULE, Tiling, UNTILED))
        for stage in stages:
            _require(stage.op, _stage(stage, tile))
            for op in (op for op in stage.fused if op.name == "stablehlo.reduce"):
                _require(op, _reduction(op))


def _require(op: Operation, rules: _Rules) -> None:
    for holds, rule in rules:
        if not possibly(holds):
            raise op.error(f"has a schedule that cannot run: {rule}")


def _is_grain(grain: int) -> bool:
    return grain == 0 or surely(grain >= 1)


def _library_op(kernel: Operation, op: Operation) -> _Rules:
    schedule, extra = op.get(SCHEDULE, LibrarySchedule), kernel.body.terminator.operands[len(op.results) :]
    yield surely(schedule.tasks >= 1), "it needs at least one task"
    yield schedule.lanes in (1, 2, 4, 8, 16), "lanes is a power of two up to 16"
    yield is_host_call(op) or schedule.calls_lapack or has_own_code(op), "only LAPACK has this routine"
    for size in schedule.scratch, schedule.shared:
        yield possibly(size >= 0) and divides(ALIGNMENT, size), f"scratch and shared are multiples of {ALIGNMENT}"
    yield from _workspace(extra, schedule.shared + schedule.tasks * schedule.scratch)


def _workspace(extra: Sequence[Value], size: int) -> _Rules:
    yield surely(size <= sum(tensor_bytes(x.tensor) for x in extra[:1])), f"the last result must hold {size} bytes"


def _tiling(kernel: Operation, stages: list[Stage]) -> _Rules:
    if len(stages) == 1:
        yield SCHEDULE not in kernel.attributes, "only a kernel of several stages has tiles"
        return
    tiling, rows, anchors = kernel.get(SCHEDULE, Tiling), kernel.integer(flow.ROWS), anchors_of(stages)
    has_rows = tiling.rows >= 1 and (is_open(tiling.size) or tiling.rows <= tiling.size)
    yield possibly(tiling.outer >= 1) and has_rows and _is_grain(tiling.grain), "1 <= rows <= size"
    if any(op.name.startswith("flow.winograd") for op in anchors):
        yield tiling.replace(grain=0) is Tiling(1, rows, 1), "a tile is one of Winograd's blocks"
    else:
        is_fitting = fits(rows, [x for stage in stages for x in stage.op.results], anchors, tiling.outer, tiling.size)
        yield is_fitting, f"outer * size must divide the {rows} rows along a dimension of every stage"
    extra = [x for x in kernel.body.terminator.operands if made_by(x, "flow.tensor.empty")]
    yield from _workspace(extra, workspace_bytes(kernel, tiling))


def _stage(stage: Stage, tile: Tile) -> _Rules:
    schedule: Nest | ProductSchedule
    if (anchor := stage.anchor) and anchor.name == "flow.product":
        schedule = stage.op.get(SCHEDULE, ProductSchedule)
        yield from _product(schedule, Layout(anchor, tile.box_of(anchor.result)))
    elif anchor and anchor.name.startswith("flow.winograd"):
        schedule = stage.op.get(SCHEDULE, Nest)
        plain = tuple(loop.replace(lanes=1) for loop in schedule.loops)
        is_kept = plain == winograd_loops(anchor) and 1 <= schedule.loops[1].lanes <= CACHE_LINE // 4
        yield is_kept, "only the grain and the channels' lanes, up to 16, may change"
    else:
        schedule = stage.op.get(SCHEDULE, Nest)
        loops, parallel, runs = schedule.loops, schedule.parallel, schedule.runs
        yield from _loops(loops, draft_of_stage(stage, tile).loops)
        is_outer = 0 <= parallel < max(len(loops), 1) and all(loop.lanes == 1 for loop in loops[:parallel])
        yield is_outer, "parallel counts outer loops without lanes"
        is_few = is_open(runs) or any(possibly(runs <= size) for size in (1, *(loop.size for loop in loops)))
        yield possibly(runs >= 1) and is_few, "runs is at most a loop's size"
    yield _is_grain(schedule.grain) and (tile.tiling is UNTILED or schedule.grain == 0), "a tile's stages have no grain"


def _reduction(op: Operation) -> _Rules:
    loops = op.get(SCHEDULE, Nest).loops
    yield from _loops(loops, draft_of_reduction(op, [Index.symbol(size) for size in op.results[0].shape]).loops)
    yield all(loop.lanes == 1 for loop in loops[:-1]), "only the innermost loop of a reduction has lanes"
    if identity_of(op.body) is None:
        yield _is_row_major(loops), "this reducer needs its elements one by one, in their order"


def _is_row_major(loops: Sequence[Loop]) -> bool:
    keys = [(loop.dim, -typical(loop.stride)) for loop in loops]
    return keys == sorted(keys) and all(loop.lanes == 1 for loop in loops)


def _loops(loops: Sequence[Loop], natural: Sequence[Loop]) -> _Rules:
    """The loops must be the natural ones, in any order, each whole or split into several."""
    for loop in loops:
        is_wide = is_open(loop.size) or (loop.size > 1 and loop.lanes <= loop.size)
        yield is_wide and loop.lanes >= 1, "each loop has 1 <= lanes <= size, and size > 1"
        are_rising = all(is_open(a, b) or a < b for a, b in itertools.pairwise(loop.cuts))
        yield are_rising and all(is_inside(cut, loop) for cut in loop.cuts), "cuts rise inside their loop"
    left = {(loop.dim, loop.stride): loop.size for loop in loops}
    covered = len(left) == len(loops)
    for loop in natural:
        reached = 1
        while reached != loop.size and (size := left.pop((loop.dim, loop.stride * reached), 0)) != 0:
            reached *= size
        covered &= reached == loop.size
    spelled = ", ".join(f"<dim = {loop.dim}, size = {loop.size}, stride = {loop.stride}>" for loop in natural)
    yield covered and not left, f"the loops must be [{spelled}], in any order, each whole or split"
    yield math.prod(loop.lanes for loop in loops) <= _MOST_LANES, f"a vector has at most {_MOST_LANES} lanes"
    copies = math.prod(loop.steps if loop.unrolled else len(loop.cuts) + 1 for loop in loops)
    yield copies <= _MOST_COPIES, f"a body is written out at most {_MOST_COPIES} times"


def _product(schedule: ProductSchedule, layout: Layout) -> _Rules:
    (tallest, widest), depth, rows, columns = _LARGEST_TILE, schedule.depth, schedule.rows, schedule.columns
    yield 1 <= rows <= tallest and 1 <= columns <= widest, f"a tile is at most {tallest} x {widest}"
    yield min(schedule.block_tiles, schedule.block_panels, schedule.pieces) >= 1, "blocks and pieces are at least 1"
    yield columns / 16 <= schedule.lanes <= 64, "a tile's row is at most 16 vectors of at most 64 lanes"
    yield is_open(schedule.panels_first) or schedule.panels_first in (0, 1), "panels_first is 0 or 1"
    across = ceil_div(layout.rows, rows) if schedule.panels_first == 1 else ceil_div(layout.columns, columns)
    yield schedule.pieces <= across, f"a unit can be cut into at most {across} pieces"
    yield from _loops(depth, draft_of_depth(layout).loops)
    yield all(loop.lanes == 1 for loop in depth), "the depth's loops have no lanes"
    yield _is_row_major(depth) or not schedule.staging, "with staging, the depth's loops keep their order"
    if schedule.part_steps or schedule.part_loop:
        is_part = 0 <= schedule.part_loop < len(depth) and schedule.part_steps >= 1
        is_part = is_part and (is_open(size := depth[schedule.part_loop].size) or schedule.part_steps <= size)
        yield is_part, "a part is some steps of one of the depth's loops"
        yield not schedule.inline, "an inline tile goes through the whole depth"
    inner = depth[schedule.part_loop + 1 :] if schedule.part_steps else depth
    yield not is_open(*(loop.size for loop in inner)), "an open depth is cut into parts at its last open loop"
    yield not schedule.inline or not is_open(layout.columns), "an inline tile has all its columns"
    most_chains = _MOST_CHAINS if schedule.inline else 1
    yield 1 <= schedule.chains <= most_chains, f"an inline tile has 1 to {_MOST_CHAINS} chains, and others one"
    if layout.packing:
        yield not schedule.inline and not schedule.staging, "packed operands go to a microkernel as they lie"
        yield has_whole_steps(layout), "each step of a packed operand must lie in one piece"
    if staging := schedule.staging:
        has_lanes = len(staging) == len(depth) + 1 and min(staging) >= 1 and math.prod(staging) <= _MOST_LANES
        yield has_lanes, "staging has lanes for each loop and the columns"
    else:
        pitch, _ = direct_pitch(layout, depth, columns, schedule.lanes)
        yield pitch is not None, "the right operand's vectors do not lie side by side, so it needs staging"
