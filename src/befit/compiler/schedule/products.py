"""Cutting a product into tiles, which fit the registers, and blocks of tiles, which fit the cache."""

import math
from collections.abc import Sequence

from befit.compiler.costs import Costs, grain_of, is_streamed, task_count
from befit.compiler.schedule.drafts import Draft, draft_of_depth
from befit.compiler.schedule.nests import vectorise
from befit.dialects.schedules import Loop, ProductSchedule
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import Index
from befit.kernels.probe import Probe
from befit.kernels.products import Layout, locate
from befit.kernels.stages import placed
from befit.machine import CACHE_LINE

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
_STREAMS = 8
"""Rows that a core reads side by side as fast as it reads one."""
_SHORTEST_TO_HIDE_A_MISS = 48
_SHORTEST_FOR_A_CALL, _CHEAP_EPILOGUE = 128, 6
"""A microkernel hands its sums over in memory. With less depth and less epilogue than this, that would show."""


def schedule_product(layout: Layout, epilogue: int, cycles: float, costs: Costs) -> ProductSchedule:
    """`epilogue` is its cycles for one vector, and `cycles` the work that threads may share."""
    rows, columns = _tile(layout, costs)
    tiles, panels = math.ceil(layout.rows / rows), math.ceil(layout.columns / columns)
    depth, size, budget = tuple(draft_of_depth(layout).loops), layout.element_bytes, costs.machine.working_set_bytes
    lanes = costs.lanes(layout.result.element)
    pitch, is_converted = direct_pitch(layout, depth, columns, lanes)
    is_staged = pitch is None or (tiles > 2 and (pitch > 2 * CACHE_LINE or is_converted))

    if not is_staged and depth[1:] and depth[-1].size < min(depth[-2].size, _SHORTEST_INNER_LOOP):
        depth = *depth[:-2], depth[-1], depth[-2]  # such as three channels that lie apart in an image

    is_one_kept = tiles <= 2 or min(layout.rows, layout.columns) * layout.depth * size <= 2 * budget
    if tiles <= 2 and not is_staged and is_streamed(layout.batches * layout.depth, pitch or 0):
        # The right operand comes from far away for little work. A few of its rows at a time are read end to end.
        height, block_panels = layout.rows, min(max(budget // (layout.rows * columns * size), 1), panels)
        part = _part_of(depth, _STREAMS)
    elif is_one_kept and layout.depth <= (1.5 * _STAGED_DEPTH if is_staged else 2 * _LONGEST_SUM):
        # The smaller operand stays in cache, and the other goes by once.
        height = budget // (max(layout.depth, 8 * layout.columns) * size) if layout.is_tall else _MOST_BLOCK_ROWS
        height, block_panels, part = min(max(height, _FEWEST_BLOCK_ROWS), _MOST_BLOCK_ROWS), panels, (0, 0)
    else:
        # Neither does. A square block does the most work for what it reads.
        side = math.isqrt(budget // size)
        height, block_panels = min(layout.rows, side), min(max(side // columns, 1), panels)
        longest = max(_STAGED_DEPTH if is_staged else _LONGEST_SUM, math.isqrt(layout.depth))
        part = _part_of(depth, min(budget // size // max(height, columns), longest))

    # A thread takes neighbouring units, and so its own part of the larger operand.
    panels_first, batch_inside = not layout.is_tall, layout.is_tall and layout.has_inner_batch
    along, across = (panels, tiles) if panels_first else (tiles, panels)
    units = along * (1 if batch_inside else layout.batches)
    most_pieces = max(layout.rows // _FEWEST_BLOCK_ROWS, 1) if is_staged and panels_first else across
    pieces = min(math.ceil(min(task_count(cycles), _ENOUGH_UNITS) / units), most_pieces)
    grain = grain_of(units * pieces, cycles)
    if grain and is_staged and not panels_first:
        grain = max(grain, min(_FEWEST_BLOCK_ROWS // rows * pieces, units * pieces // 2))

    def is_far(elements: int) -> bool:
        return layout.is_whole and elements * size >= budget

    prefetch_results = is_far(layout.result.tensor.size) and layout.depth >= _SHORTEST_TO_HIDE_A_MISS
    is_short = layout.depth < _SHORTEST_FOR_A_CALL and epilogue <= _CHEAP_EPILOGUE and not prefetch_results
    chains = _chains(rows * math.ceil(min(columns, layout.columns) / lanes), depth, costs)
    inline = (is_short or rows == 1 or chains > 1) and not part[1]
    return ProductSchedule(
        rows,
        columns,
        lanes,
        min(math.ceil(height / rows), tiles),
        block_panels,
        depth,
        *part,
        _staging(layout, depth, columns, costs) if is_staged else (),
        panels_first,
        pieces,
        batch_inside,
        grain,
        prefetch_left=not inline and is_far(layout.rows * layout.depth),
        prefetch_right=not inline and tiles > 1 and layout.right.tensor.size * size >= budget,  # one leaves no time
        prefetch_results=not inline and prefetch_results,
        inline=inline,
        chains=chains if inline else 1,
    )


def _tile(layout: Layout, costs: Costs) -> tuple[int, int]:
    """Its sums, the vectors of the right operand and one element of the left must all fit the registers."""
    element, registers = layout.result.element, min(costs.machine.vector_registers, _MOST_REGISTERS)

    def tile(vectors: int) -> tuple[int, int]:
        fitting = (registers - 1 - vectors) // vectors
        count = math.ceil(layout.rows / min(max(fitting, 1), _MOST_ROWS))
        return math.ceil(layout.rows / count), vectors * costs.lanes(element)

    def cycles(tile: tuple[int, int]) -> float:
        (rows, columns), (whole, tail) = tile, divmod(layout.columns, tile[1])
        row = whole * costs.tile_step(rows, columns, element) + bool(tail) * costs.tile_step(rows, tail, element)
        return math.ceil(layout.rows / rows) * row

    return min(map(tile, range(1, _MOST_VECTORS + 1)), key=cycles)


def _chains(sums: int, depth: Sequence[Loop], costs: Costs) -> int:
    """Enough to keep the multipliers busy, while each waits for its last result."""
    in_flight = costs.machine.multiply_add_latency * costs.machine.vector_multiply_adds
    return max(min(round(in_flight / sums), depth[-1].size // _SHORTEST_INNER_LOOP), 1) if depth else 1


def direct_pitch(layout: Layout, depth: Sequence[Loop], columns: int, lanes: int) -> tuple[int | None, bool]:
    """The bytes between two steps of the right operand, if tiles can load its vectors where they lie, and whether it is
    stored in another type."""
    steps = [Index.symbol(loop.size) for loop in depth]
    batch = layout.in_right(layout.origin_of(Index.symbol(layout.batches)))
    at = [*batch, *placed([Index()] * len(layout.depth_shape), depth, steps)]
    for first, count, width in layout.panels(columns):
        for start in range(0, width, lanes):
            vector, panel = tuple(range(min(lanes, width - start))), Index.symbol(count) + first
            if (found := locate(layout.right, [*at, panel * columns + start + Index((), vector)])) is None:
                return None, False
            source, offset = found
            if (offset - offset.offsets[0]).offsets != vector or not all(map(offset.is_linear_in, steps)):
                return None, False
    pitch = abs(offset.factor(steps[-1])) * element_bytes(source.element) if steps else 0
    return pitch, source.element is not layout.result.element


def _staging(layout: Layout, depth: Sequence[Loop], columns: int, costs: Costs) -> tuple[int, ...]:
    loops = [*depth, Loop(len(layout.depth_shape), min(columns, layout.columns))]
    symbols, probe = [Index.symbol(loop.size) for loop in loops], Probe()
    origin = [Index()] * (len(layout.depth_shape) + 1)
    probe.at(layout.right, [*layout.in_right(layout.box.origin), *placed(origin, loops, symbols)])
    draft = Draft(loops, symbols, probe)
    vectorise(draft, costs.lanes(layout.result.element))
    return tuple(loop.lanes for loop in draft.loops)


def _part_of(depth: Sequence[Loop], terms: int) -> tuple[int, int]:
    """The loop to cut, and the steps of it that make about so many terms."""
    if math.prod(loop.size for loop in depth) <= 1.5 * terms:
        return 0, 0
    inner = [math.prod(loop.size for loop in depth[at + 1 :]) for at in range(len(depth))]
    at = next(at for at, count in enumerate(inner) if count <= terms)
    steps = math.ceil(depth[at].size / max(round(depth[at].size * inner[at] / terms), 1))
    return at, min(steps + -steps % 8 if inner[at] == 1 else steps, depth[at].size)  # whole vectors for a transposition
