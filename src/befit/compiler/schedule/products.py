"""Cutting a product into tiles, which fit the registers, and blocks of tiles, which fit the cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from befit.compiler.costs import Costs, grain_of, is_streamed
from befit.compiler.schedule.drafts import Draft, at_most, draft_of_depth
from befit.compiler.schedule.nests import vectorise
from befit.dialects.packing import BYTES, PANEL
from befit.dialects.schedules import Loop, ProductSchedule
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import Index
from befit.kernels.probe import Probe
from befit.kernels.products import Layout, locate
from befit.kernels.stages import placed
from befit.machine import CACHE_LINE
from befit.sizes import ceil_div, indicator, is_open, largest, surely, typical

_MOST_ROWS = _MOST_VECTORS = 8
"""Each row and each vector of a tile takes a general register for its address."""
_MOST_REGISTERS = 30
"""Of 32. With fewer to spare, LLVM spills sums."""
_STAGED_DEPTH = 256
"""A staged panel of about this depth stays in the first-level cache."""
_LONGEST_SUM = 2048
"""About how many terms are added one after another, before a new sum starts. Rounding errors grow with this."""
_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 48, 1024
"""A block reads the right operand once more, which so many rows pay for. It keeps the address of each on the stack."""
_SHORTEST_INNER_LOOP = 8
_ENOUGH_UNITS = 64
_MANY = 1680 << 10
"""Stands for an open count. Every side of a tile divides it."""
_STREAMS = 8
"""Rows that a core reads side by side as fast as it reads one."""
_SHORTEST_TO_HIDE_A_MISS = 48
_SHORTEST_FOR_A_CALL, _CHEAP_EPILOGUE = 128, 6
"""A microkernel hands its sums over in memory. With less depth and less epilogue than this, that would show."""


class _Usual(NamedTuple):
    """A product's sizes as numbers, which are typical ones where they are open."""

    batches: int
    rows: int
    depth: int
    columns: int


def schedule_product(layout: Layout, epilogue: int, tasks: int, costs: Costs) -> ProductSchedule:
    """`epilogue` is its cycles for one vector, and `tasks` what its work is worth."""
    packing, words = layout.packing, layout.packing.words if layout.packing else 1
    usual = _Usual(*map(typical, (layout.batches, layout.rows, layout.depth * words, layout.columns)))
    rows, columns = _tile(layout, costs)
    tiles, panels = math.ceil(usual.rows / rows), math.ceil(usual.columns / columns)
    depth, size, budget = tuple(draft_of_depth(layout).loops), layout.element_bytes, costs.machine.working_set_bytes
    lanes, has_open_rows = costs.lanes(layout.result.element), is_open(layout.rows)
    pitch, is_converted = direct_pitch(layout, depth, columns, lanes)
    is_staged = not packing and (pitch is None or (tiles > 2 and (pitch > 2 * CACHE_LINE or is_converted)))
    if (
        not is_staged
        and words == 1
        and depth[1:]
        and typical(depth[-1].size) < min(typical(depth[-2].size), _SHORTEST_INNER_LOOP)
    ):
        depth = *depth[:-2], depth[-1], depth[-2]  # such as three channels that lie apart in an image
    is_one_kept = tiles <= 2 or min(usual.rows, usual.columns) * usual.depth * size <= 2 * budget
    if tiles <= 2 and not is_staged and is_streamed(usual.batches * usual.depth, pitch or 0):
        # The right operand comes from far away for little work. A few of its rows at a time are read end to end.
        height, block_panels = usual.rows, min(max(budget // (usual.rows * columns * size), 1), panels)
        part = _part_of(depth, _STREAMS)
    elif (
        is_one_kept
        and not is_open(layout.depth)
        and usual.depth <= (1.5 * _STAGED_DEPTH if is_staged else 2 * _LONGEST_SUM)
    ):
        # The smaller operand stays in cache, and the other goes by once.
        is_tall = layout.is_tall or has_open_rows
        height = budget // (max(usual.depth, 8 * usual.columns * layout.is_tall) * size)
        height = min(max(height, _FEWEST_BLOCK_ROWS), _MOST_BLOCK_ROWS) if is_tall else _MOST_BLOCK_ROWS
        block_panels, part = _MANY if is_open(layout.columns) else panels, (0, 0)
    else:
        # Neither does. A square block does the most work for what it reads.
        side = math.isqrt(budget // size)
        height, block_panels = min(usual.rows, side), min(max(side // columns, 1), panels)
        longest = max(_STAGED_DEPTH if is_staged else _LONGEST_SUM, math.isqrt(usual.depth))
        part = _part_of(depth, max(min(budget // size // max(height, columns), longest) // words, 1))
    block_tiles = at_most(math.ceil(height / rows), ceil_div(layout.rows, rows))
    panels_first, pieces, batch_inside, grain = _units(layout, rows, columns, is_staged, tasks)

    def is_far(elements: int) -> bool:
        return layout.is_whole and typical(elements) * size >= budget

    prefetch_results = is_far(layout.result.tensor.size) and usual.depth >= _SHORTEST_TO_HIDE_A_MISS
    is_short = usual.depth < _SHORTEST_FOR_A_CALL and epilogue <= _CHEAP_EPILOGUE and not prefetch_results
    chains = _chains(rows * math.ceil(min(columns, usual.columns) / lanes), depth, costs)
    inline = (is_short or rows == 1 or chains > 1) and not part[1] and not is_open(layout.columns) and not packing
    inline &= surely(layout.rows >= rows) or usual.rows >= _FEWEST_BLOCK_ROWS
    return ProductSchedule(
        rows,
        columns,
        lanes,
        block_tiles,
        block_panels,
        depth,
        *part,
        _staging(layout, depth, columns, costs) if is_staged else (),
        panels_first,
        pieces,
        batch_inside,
        grain,
        prefetch_left=not inline and not packing and is_far(layout.rows * layout.depth),
        prefetch_right=not inline
        and words == 1
        and tiles > 1
        and typical(layout.right.tensor.size) * size >= budget,  # one leaves no time
        prefetch_results=not inline and prefetch_results,
        inline=inline,
        chains=chains if inline else 1,
    )


def _units(layout: Layout, rows: int, columns: int, is_staged: bool, tasks: int) -> tuple[int, int, bool, int]:
    """A thread takes neighbouring units, and so its own part of the larger operand."""
    tiles, panels = ceil_div(layout.rows, rows), ceil_div(layout.columns, columns)
    panels_first, batch_inside = indicator(layout.rows <= layout.columns), layout.is_tall and layout.has_inner_batch
    if tasks == 1:
        return int(not layout.is_tall), 1, batch_inside, 0

    def by_order(if_panels_first: int, otherwise: int) -> int:
        return otherwise + panels_first * (if_panels_first - otherwise)

    batches = 1 if batch_inside else layout.batches
    if is_open(tasks, tiles, panels, batches):  # the longer side alone gives the units
        return panels_first, 1, batch_inside, largest(batches * by_order(panels, tiles) // tasks, 1)
    units = by_order(panels, tiles) * batches
    most_pieces = by_order(max(layout.rows // _FEWEST_BLOCK_ROWS, 1) if is_staged else tiles, panels)
    pieces = min(math.ceil(min(tasks, _ENOUGH_UNITS) / units), most_pieces)
    grain = grain_of(units * pieces, tasks)
    if grain and is_staged and not panels_first:
        grain = max(grain, min(_FEWEST_BLOCK_ROWS // rows * pieces, units * pieces // 2))
    return panels_first, pieces, batch_inside, grain


def _tile(layout: Layout, costs: Costs) -> tuple[int, int]:
    """Its sums, the vectors of the right operand and one element of the left must all fit the registers."""
    element, registers = layout.result.element, min(costs.machine.vector_registers, _MOST_REGISTERS)
    choices = range(1, _MOST_VECTORS + 1)
    if packing := layout.packing:  # it takes whole panels, and registers for a product and a mask
        registers -= 1 if packing is BYTES else 2
        choices = range(PANEL // costs.lanes(element), 5, PANEL // costs.lanes(element))

    height, width = (_MANY if is_open(size) else size for size in (layout.rows, layout.columns))

    def tile(vectors: int) -> tuple[int, int]:
        fitting = (registers - 1 - vectors) // vectors
        count = math.ceil(height / min(max(fitting, 1), _MOST_ROWS))
        return math.ceil(height / count), vectors * costs.lanes(element)

    def cycles(tile: tuple[int, int]) -> float:
        (rows, columns), (whole, tail) = tile, divmod(width, tile[1])
        row = whole * costs.tile_step(rows, columns, element) + bool(tail) * costs.tile_step(rows, tail, element)
        return math.ceil(height / rows) * row

    return min(map(tile, choices), key=cycles)


def _chains(sums: int, depth: Sequence[Loop], costs: Costs) -> int:
    """Enough to keep the multipliers busy, while each waits for its last result."""
    in_flight = costs.machine.multiply_add_latency * costs.machine.vector_multiply_adds
    return max(min(round(in_flight / sums), typical(depth[-1].size) // _SHORTEST_INNER_LOOP), 1) if depth else 1


def direct_pitch(layout: Layout, depth: Sequence[Loop], columns: int, lanes: int) -> tuple[int | None, bool]:
    """The bytes between two steps of the right operand, if tiles can load its vectors where they lie, and whether it is
    stored in another type."""
    if is_open(layout.columns):  # the last vector might end past its row
        return None, False
    steps = [Index.symbol(loop.size) for loop in depth]
    batch = layout.in_right(layout.origin_of(Index.symbol(layout.batches)))
    at = [*batch, *placed([Index()] * len(layout.depth_shape), depth, steps), *layout.step_start]
    for first, count, width in layout.panels(columns):
        for start in range(0, width, lanes):
            vector, panel = tuple(range(min(lanes, width - start))), Index.symbol(count) + first
            if (found := locate(layout.right, [*at, panel * columns + start + Index((), vector)])) is None:
                return None, False
            source, offset = found
            if (offset - offset.offsets[0]).offsets != vector or not all(map(offset.is_linear_in, steps)):
                return None, False
    pitch = abs(typical(offset.factor(steps[-1]))) * element_bytes(source.element) if steps else 0
    return pitch, source.element is not layout.result.element


def has_whole_steps(layout: Layout) -> bool:
    """Whether packed operands lie as their microkernel reads them: a step's left side in one run, and its words on the
    right a cache line apart."""
    outer = layout.origin_of(Index.symbol(layout.batches))
    depth = [Index.symbol(size) for size in layout.depth_shape]
    rows = [Index.symbol(size) for size in layout.result.shape[:-1]]
    none: list[Index] = []
    sides = (layout.left, rows, none, 1), (layout.right, layout.in_right(outer), [Index.symbol(layout.columns)], PANEL)
    for value, before, after, pitch in sides:
        inner = Index.symbol(value.shape[len(before) + len(depth)])
        found = locate(value, [*before, *depth, inner, *after])
        if not found or found[0].element is not value.element or not found[1].is_linear_in(inner):
            return False
        if inner.terms and found[1].factor(inner) != pitch:
            return False
    return True


def _staging(layout: Layout, depth: Sequence[Loop], columns: int, costs: Costs) -> tuple[int, ...]:
    loops = [*depth, Loop(len(layout.depth_shape), at_most(columns, layout.columns))]
    # A panel may be wider than an open number of columns, but no index is.
    last = layout.columns if is_open(layout.columns) else loops[-1].size
    symbols, probe = [*(Index.symbol(loop.size) for loop in depth), Index.symbol(last)], Probe()
    origin = [Index()] * (len(layout.depth_shape) + 1)
    probe.at(layout.right, [*layout.in_right(layout.origin_of(Index())), *placed(origin, loops, symbols)])
    draft, native = Draft(loops, symbols, probe), costs.lanes(layout.result.element)
    vectorise(draft, native)
    *lanes, along = (loop.lanes for loop in draft.loops)
    # Columns may lie in runs. A vector that straddles two, at a place that differs by the panel, would be gathered.
    runs = [x.divisor for use in probe.uses for x in use.divisions() if x.dividend.factor(symbols[-1]) == 1]
    if runs and not is_open(*runs) and (aligned := math.gcd(along, columns, *runs)) >= native:
        along = aligned
    return *lanes, along


def _part_of(depth: Sequence[Loop], terms: int) -> tuple[int, int]:
    """The loop to cut, and the steps of it that make about so many terms."""
    if not is_open(total := math.prod(loop.size for loop in depth)) and total <= 1.5 * terms:
        return 0, 0
    inner = [math.prod(loop.size for loop in depth[at + 1 :]) for at in range(len(depth))]
    at = next(at for at, count in enumerate(inner) if not is_open(count) and count <= terms)
    if is_open(depth[at].size):
        return at, terms // inner[at] // 8 * 8 or terms // inner[at]
    steps = math.ceil(depth[at].size / max(round(depth[at].size * inner[at] / terms), 1))
    return at, min(steps + -steps % 8 if inner[at] == 1 else steps, depth[at].size)  # whole vectors for a transposition
