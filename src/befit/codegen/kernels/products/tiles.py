"""The tiles of a block: written in place, or as calls of a microkernel with the tables that it reads."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from befit.codegen.kernels.frame import share
from befit.codegen.kernels.loops import Loops
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.products.blocks import Block, Panel, Part, Span
from befit.codegen.kernels.products.microkernels import FRACTION_BITS, UNROLL
from befit.codegen.llvm import Register, concatenate
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import ZERO, Index, Position, ravel, strides_of, unravel
from befit.machine import CACHE_LINE
from befit.sizes import divides, is_open, surely, typical

_SHORTEST_SEGMENT = 24
"""In steps. Starting a segment costs about one."""


def emit_inline_tiles(block: Block, panels: Span) -> None:
    """The last tile overlaps the one before it, so that all have one height. Too few rows repeat their last."""
    code, count = block.code, block.layout.rows
    loops = [loop.replace(dim=at, stride=1) for at, loop in enumerate(block.depth)]
    loops[-1] = loops[-1].replace(lanes=block.schedule.chains)
    with block.parts() as part:
        for _, column, _, right, vectors, microkernel in block.panels(part, panels):
            with block.evaluator.scope(), code.loop(*block.tiles) as tile:
                first, last = Index.symbol(block.tile_count, tile) * microkernel.rows, count - microkernel.rows
                numbers = [first + at for at in range(microkernel.rows)]
                if not surely(last >= 0):
                    numbers = [Index.symbol(count, code.index(x).intrinsic("umin", count - 1)) for x in numbers]
                elif not divides(microkernel.rows, count):
                    first = Index.symbol(last + 1, code.index(first).intrinsic("umin", last))
                    numbers = [first + at for at in range(microkernel.rows)]
                rows = [block.left_address(number, block.start) for number in numbers]
                chains = [microkernel.zeros(code) for _ in range(block.schedule.chains)]
                for steps in Loops(code, block.evaluator.scope).over(loops, [ZERO] * len(loops)):
                    offsets = [ravel(steps, walk.steps) for walk in (block.left, right)]
                    for lane, sums in enumerate(chains[: steps[-1].lanes]):
                        down, along = (code.index(offset.pick([lane])) for offset in offsets)
                        microkernel.step(sums, rows, vectors, down, along, block.frame.target)
                for number, row in zip(numbers, zip(*chains)):
                    totals = [reduce(operator.add, (total.get() for total in vector)) for vector in zip(*row)]
                    block.finish(number, column, concatenate(totals))


def emit_called_tiles(block: Block, panels: Span) -> None:
    schedule, code, layout = block.schedule, block.code, block.layout
    first_row, stop_row = (_first_row(block, tile) for tile in block.tiles)
    lefts = block.frame.scratch("rows", 8 * schedule.rows * schedule.block_tiles).offset(-first_row, "ptr")
    end = block.tiles.stop * schedule.rows if is_open(layout.rows) else stop_row
    with block.evaluator.scope(), code.loop(first_row, end) as row:
        source = row.intrinsic("smin", stop_row - 1) if is_open(layout.rows) else row  # see `_heights`
        lefts.offset(row, "ptr").store(block.left_address(Index.symbol(layout.rows, source), block.start))
    # Between two parts of the depth, the sums of all the block's tiles wait on the stack.
    tile_bytes = schedule.rows * (schedule.columns + -schedule.columns % schedule.lanes) * layout.element_bytes
    kept = schedule.block_tiles * schedule.block_panels if schedule.part_steps else 1
    first_sums = block.frame.scratch("sums", kept * tile_bytes)
    with block.parts() as part:
        sums = code.variable(first_sums)
        for panel in block.panels(part, panels):
            calls = _Calls(block, part, panel, _next_panel(block, part, panel.number, panels))
            with code.loop(*block.tiles) as tile:
                calls.emit(tile, lefts, sums.get())
                sums.set(sums.get().offset(tile_bytes if schedule.part_steps else 0))


def _first_row(block: Block, tile: Register) -> Register:
    """Tiles are nearly equal, so there are two heights at most. Of open rows, only the last tile is lower."""
    if is_open(block.layout.rows):
        return (tile * block.schedule.rows).intrinsic("smin", block.layout.rows)
    return share(tile, block.layout.rows, block.tile_count)


def _heights(block: Block, tallest: int) -> list[int]:
    """Of the microkernels, from the tallest down. One for each height that open rows may leave would be slow to
    compile, so a tile takes the next taller one, and repeats its last row."""
    if not is_open(block.layout.rows):
        return list(range(tallest, block.layout.rows // block.tile_count - 1, -1))
    return sorted({1, *range(tallest, 0, -2)}, reverse=True)


def _next_panel(block: Block, part: Part, panel: Register, panels: Span) -> list[Register]:
    """The start of each of its cache lines. After a block's last panel comes its first again, one part deeper."""
    schedule, layout, right = block.schedule, block.layout, block.right
    if (
        not schedule.prefetch_right
        or not right
        or is_open(layout.columns, *right.steps)
        or min(map(abs, right.steps)) < CACHE_LINE
    ):
        return []
    following, deeper = panel + 1, block.code.index(0)
    if schedule.part_steps:
        deeper = (following < panels.stop).select(deeper, schedule.part_steps * right.steps[schedule.part_loop])
        following = (following < panels.stop).select(following, panels.start)
    last = math.ceil(layout.columns / schedule.columns) - 1
    column = Index.symbol(last + 1, following.intrinsic("smin", last)) * schedule.columns
    lines = range(0, min(schedule.columns, layout.columns), CACHE_LINE // element_bytes(right.element))
    strips = [block.right_address(column + at, part.origin).offset(deeper) for at in lines]
    if schedule.part_steps or layout.batches == 1:
        return strips
    # In packed weights, the next product of the batch follows the last strip.
    strip_bytes = block.part_terms * min(right.steps, key=abs)
    end = block.right_address(ZERO + (layout.columns - 1) // lines.step * lines.step, part.origin)
    return [(following > last).select(end.offset(strip_bytes * at), strip) for at, strip in enumerate(strips, 1)]


class _Segments(NamedTuple):
    table: Register
    length: int
    has_remainders: bool


class _Calls:
    """Those of one panel's tiles, which share the tables that are written here."""

    def __init__(self, block: Block, part: Part, panel: Panel, ahead: list[Register]) -> None:
        self.block, self.part, self.panel, self.width = block, part, panel, sum(panel.microkernel.vectors)
        schedule, code = block.schedule, block.code
        rights = block.frame.scratch("vectors", 8 * len(panel.vectors)).store_words(panel.vectors)

        step = min(block.right.steps, key=abs) if ahead and block.right else 0
        # The block's tiles share the next panel's lines evenly.
        lines, tiles = math.ceil(UNROLL / schedule.block_tiles), block.tiles.stop - block.tiles.start
        pace = code.index(UNROLL << FRACTION_BITS).binary("udiv", tiles.intrinsic("smax", math.ceil(UNROLL / lines)))
        following = block.frame.scratch("ahead", 8 * (2 + len(ahead))).store_words([0, pace, *ahead])

        # The last part asks for the results' lines between its segments. All at once, they would stall the core.
        self.far = self._far_results()
        pauses = min(schedule.rows, block.part_terms // _SHORTEST_SEGMENT) if self.far else 1
        full, short = (self._segments(length, fewest) for length, fewest in zip(block.lengths, (1, pauses)))
        self.far_rows = schedule.rows if is_open(short.length) else math.ceil(schedule.rows / short.length)
        self.prefetches = block.frame.scratch("prefetches", 16 * (self.far_rows * len(self.far) + 1))

        here, start = (block.left_address(ZERO, at).cast("ptrtoint", "i64") for at in (part.origin, block.start))
        table = part.is_short.select(short.table, full.table)
        count = part.is_short.select(code.index(short.length), full.length)
        self.arguments = [here - start, rights, following, table, count, self.prefetches]
        self.microkernel = panel.microkernel._replace(
            has_remainders=full.has_remainders or short.has_remainders,
            prefetches_left=schedule.prefetch_left
            and typical(block.left.steps[-1]) >= CACHE_LINE
            and len(block.depth) == 1,
            strips_ahead=len(ahead),
            lines_ahead=lines if ahead else 0,
            ahead_step=step,
        )

    def _segments(self, length: int, fewest: int) -> _Segments:
        """A row for each: where it starts in the two operands, and its steps."""
        block, code = self.block, self.block.code
        *outer, inner = (loop.size for loop in block.part_loops(length))
        walks = [walk.steps[block.schedule.part_loop :] for walk in (block.left, self.panel.walk)]
        # Loops that only a panel's staging needed apart are one run in the strip.
        while outer and not is_open(inner) and all(walk[-2] == inner * walk[-1] for walk in walks):
            inner, walks = inner * outer.pop(), [[*walk[:-2], walk[-1]] for walk in walks]
        bounds = [0, inner]
        if not is_open(inner, *outer):
            steps = UNROLL * max(inner * math.prod(outer) // max(fewest, 1) // UNROLL, 1)
            bounds = [*range(0, max(inner - steps // 2, 1), steps), inner]
        count = math.prod(outer) * (len(bounds) - 1)
        has_remainders = not all(divides(UNROLL, bound) for bound in bounds)
        given = [walk[-1] for walk in walks] if is_open(walks[0][-1], walks[1][-1]) else []

        def rows_at(counters: Sequence[Any]) -> Iterator[list[Any]]:
            for start, stop in itertools.pairwise(bounds):
                yield [*(sum(map(operator.mul, [*counters, start], walk)) for walk in walks), stop - start, *given]

        if not is_open(inner, *outer, *walks[0], *walks[1]):
            rows = [row for counters in itertools.product(*map(range, outer)) for row in rows_at(counters)]
            return _Segments(
                code.address_of(code.unit.table(np.array(rows, np.int64).tobytes())), count, has_remainders
            )
        most = math.prod(loop.size for loop in block.part_loops(block.full_length)[:-1]) * (len(bounds) - 1)
        table = block.frame.scratch(("segments", length, fewest), 40 * most)
        with block.evaluator.scope(), code.loop(0, math.prod(outer)) as number:
            counters = [code.index(each) for each in unravel(Index.symbol(math.prod(outer), number), outer)]
            fields = [field for row in rows_at(counters) for field in row]
            table.offset(number * len(fields), "i64").store_words(fields)
        return _Segments(table, count, has_remainders)

    def _far_results(self) -> list[tuple[Memory, int]]:
        """The lines in a row of what the epilogue reads and writes. A tile touches a few in each of many rows, which no
        hardware foresees."""
        stage, stored, size = self.block.stage, self.block.frame.memories, self.block.layout.result.tensor.size
        inputs = (x for op in stage.fused if op.name in ELEMENTWISE for x in op.operands)
        values = dict.fromkeys((*inputs, *stage.op.results)) if self.block.schedule.prefetch_results else ()
        memories = [stored[x] for x in values if x in stored and x.tensor.size == size]
        return [(x, at) for x in memories for at in range(0, self.width * element_bytes(x.element), CACHE_LINE)]

    def emit(self, tile: Register, lefts: Register, sums: Register) -> None:
        block, part, column = self.block, self.part, self.panel.column
        code, layout = block.code, block.layout
        first, stop = _first_row(block, tile), _first_row(block, tile + 1)
        corner = Position(layout.result.shape, [*layout.row(block.origin, Index.symbol(layout.rows, first)), column])
        pitch = [0, *(at for at, size in zip(strides_of(layout.result.shape), layout.row_shape) if size != 1)][-1]
        for number, (memory, at) in enumerate(self.far):
            address = memory.address(memory.offset_of(corner)).offset(at)
            row_bytes = pitch * element_bytes(memory.element)
            with code.loop(0, self.far_rows) as row:
                entry = self.prefetches.offset((row * len(self.far) + number) * 2, "ptr")
                entry.store_words([address.offset(row * row_bytes), self.far_rows * row_bytes])
        count = part.is_last.select(code.index(self.far_rows * len(self.far)), 0)

        tallest, *lower = _heights(block, self.microkernel.rows)
        symbol = self._symbol(tallest)
        for height in lower:
            symbol = (stop - first <= height).select(self._symbol(height), symbol)
        arguments = [sums, (~part.is_first).cast("zext", "i64"), lefts.offset(first, "ptr"), *self.arguments, count]
        code.call(symbol, arguments, "void")
        with code.when(part.is_last), block.evaluator.scope(), code.loop(first, stop) as row:
            totals = sums.offset((row - first) * (self.microkernel.pitch * layout.element_bytes))
            block.finish_stored(Index.symbol(layout.rows, row), column, self.panel.width, totals)

    def _symbol(self, height: int) -> Register:
        frame = self.block.frame
        return frame.code.function_in(
            frame.shared, self.microkernel._replace(rows=height).symbol(frame.shared, frame.target)
        )
