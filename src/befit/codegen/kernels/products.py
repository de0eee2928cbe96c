"""Matrix products and convolutions: `flow.product`, with its epilogue.

A tile of sums stays in registers for the whole depth. Each step broadcasts one element of each of the tile's rows of
the left operand, and multiplies it by a few vectors of the right one. A task takes a block of tiles, column by column,
so that a panel of the right operand stays in cache while the block's rows go by.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.cost import lanes_for, product_depth, vector_cycles
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame, share
from befit.codegen.kernels.indices import ZERO, Index, Position, ravel, strides_of, unravel
from befit.codegen.kernels.maps import emit_copy
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Box, Loops, Nest
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register, Variable, concatenate
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation
from befit.ir.dtypes import element_bytes

CACHE_LINE = 64
STAGED_DEPTH = 1024
"""The deepest right operand that a task lays out in panels on its stack. The compiler packs deeper ones first."""

_MOST_ROWS, _MOST_VECTORS = 8, 8
_FMA_LATENCY = 4
_BLOCK_BYTES = 256 << 10
"""How much of the left operand a block holds: about half of a small second-level cache."""
_FEWEST_BLOCK_ROWS = 48
_DEPTH_UNROLL = 4


@dataclass(frozen=True)
class Tiling:
    """`row_tiles` tiles cover the rows. The first `tall_tiles` have `rows` rows, and the others one less."""

    rows: int
    row_tiles: int
    tall_tiles: int
    columns: int

    @staticmethod
    def choose(rows: int, columns: int, lanes: int, registers: int) -> Tiling:
        def tiling(vectors: int) -> Tiling:
            fitting = (registers - 1 - vectors) // vectors if rows > 1 else 1
            tiles = math.ceil(rows / min(max(fitting, 1), _MOST_ROWS))
            height = math.ceil(rows / tiles)
            return Tiling(height, tiles, rows - tiles * (height - 1), vectors * lanes)

        def step_cycles(height: int, width: int) -> float:
            vectors = math.ceil(width / lanes)
            return max(height * vectors / 2, (height + vectors) / 2, _FMA_LATENCY) + 0.1 * height + 0.3 * vectors

        def total_cycles(tile: Tiling) -> float:
            whole, tail = divmod(columns, tile.columns)
            return tile.row_tiles * (
                whole * step_cycles(tile.rows, tile.columns) + bool(tail) * step_cycles(tile.rows, tail)
            )

        return min(map(tiling, range(1, _MOST_VECTORS + 1)), key=total_cycles)


class Product:
    def __init__(self, frame: Frame, stage: Stage, op: Operation, tiles: int, tile: Index) -> None:
        self.stage, self.op = stage, op
        self.left, self.right = op.operands
        self.box = Box.tile(op.result.shape, tiles, tile)
        outer = self.box.sizes[:-1]
        self.batch_shape = [size if self.right.shape[dim] != 1 else 1 for dim, size in enumerate(outer)]
        self.row_shape = [size if self.right.shape[dim] == 1 else 1 for dim, size in enumerate(outer)]
        self.depth_shape, self.depth = self.left.shape[len(outer) :], product_depth(op)
        self.rows, self.columns = math.prod(self.row_shape), self.box.sizes[-1]
        self.element_bytes, self.scalar = element_bytes(op.result.element), memory_scalar(op.result.element)
        self.lanes = lanes_for(op.result.element, frame.target)
        self.tiling = Tiling.choose(self.rows, self.columns, self.lanes, frame.target.vector_registers)
        self.column_tiles = math.ceil(self.columns / self.tiling.columns)
        self.is_staged = self._needs_staging(frame)

    def _needs_staging(self, frame: Frame) -> bool:
        """Whether to copy each panel of the right operand into a dense strip before the tiles read it."""
        probe, column = Probe(frame.memories), Index.symbol(min(self.lanes, self.columns))
        depth = [Index.symbol(size) for size in self.depth_shape]
        probe.at(self.right, [*[ZERO] * len(self.batch_shape), *depth, column])
        is_scattered = bool(probe.strided_loads(column) or probe.guards)
        inner = next((symbol for symbol in reversed(depth) if symbol.terms), ZERO)
        is_sparse = any(abs(offset.factor(inner)) * self.element_bytes > 2 * CACHE_LINE for _, offset in probe.loads)
        is_reused = self.tiling.row_tiles > 2
        return self.depth <= STAGED_DEPTH and (is_scattered or (is_reused and (is_sparse or bool(probe.ops))))

    def _blocks(self, tasks: int) -> tuple[int, int]:
        """Into how many blocks the row tiles and the column tiles are dealt."""
        block_rows = max(_BLOCK_BYTES // (self.depth * self.element_bytes), _FEWEST_BLOCK_ROWS)
        written_rows = max(_BLOCK_BYTES // 8 // (self.columns * self.element_bytes), _FEWEST_BLOCK_ROWS)
        is_tall = self.rows > self.columns and not self.is_staged
        down = math.ceil(self.rows / (min(block_rows, written_rows) if is_tall else block_rows))
        wanted = math.ceil(tasks / math.prod(self.batch_shape))
        if is_tall:
            down = max(down, min(wanted, self.rows // _FEWEST_BLOCK_ROWS))
        across = min(math.ceil(wanted / down), self.column_tiles)
        return min(max(down, math.ceil(wanted / across)), self.tiling.row_tiles), across

    def emit(self, frame: Frame) -> None:
        down, across = self._blocks(frame.tasks_for(self.stage.cycles))
        batches = math.prod(self.batch_shape)
        # A thread takes neighbouring blocks, and so its own part of the larger operand.
        by_rows = self.rows > self.columns
        with frame.each(batches * down * across, self.stage.cycles) as (task, unit):
            batch, first, second = unravel(unit, [batches, *((down, across) if by_rows else (across, down))])
            row_block, column_block = (first, second) if by_rows else (second, first)
            origin = [start + i for start, i in zip(self.box.origin, unravel(batch, self.batch_shape))]
            for column, width in self._panels(task, column_block, across):
                evaluator = Evaluator(task)
                if self.is_staged:
                    evaluator.memories[self.right] = self._stage_panel(task, origin, column, width)
                for row, height, turn in self._row_tiles(task, row_block, down):
                    with evaluator.scope():
                        self._tile(evaluator, origin, row, height, column, width, turn)

    def _panels(self, task: Frame, block: Index, blocks: int) -> Iterator[tuple[Index, int]]:
        code, width = task.code, self.tiling.columns
        whole, tail = divmod(self.columns, width)
        first, stop = (share(block.emit(code) + edge, self.column_tiles, blocks) for edge in (0, 1))
        if whole:
            with code.loop(first, stop.intrinsic("smin", whole) if tail else stop) as panel:
                yield Index.symbol(whole, panel) * width, width
        if tail:
            with code.when(stop > whole):
                yield ZERO + whole * width, tail

    def _row_tiles(self, task: Frame, block: Index, blocks: int) -> Iterator[tuple[Index, int, Register]]:
        """The first row and the height of each tile, and its turn within the block."""
        code, (height, tiles, tall) = task.code, (self.tiling.rows, self.tiling.row_tiles, self.tiling.tall_tiles)
        first, stop = (share(block.emit(code) + edge, tiles, blocks) for edge in (0, 1))
        with code.loop(first, stop.intrinsic("smin", tall) if tall < tiles else stop) as tile:
            yield Index.symbol(tall, tile) * height, height, tile - first
        if tall < tiles:
            with code.loop(first.intrinsic("smax", tall), stop) as tile:
                yield Index.symbol(tiles - tall, tile - tall) * (height - 1) + tall * height, height - 1, tile - first

    def _batch_of(self, origin: Sequence[Index]) -> list[Index]:
        return [index if size != 1 else ZERO for index, size in zip(origin, self.right.shape)]

    def _row(self, origin: Sequence[Index], row: Index) -> list[Index]:
        return [start + index for start, index in zip(origin, unravel(row, self.row_shape))]

    def _stage_panel(self, task: Frame, origin: Sequence[Index], column: Index, width: int) -> Memory:
        start = (*self._batch_of(origin), *[ZERO] * len(self.depth_shape), column)
        sizes = (*[1] * len(origin), *self.depth_shape, width)
        strides = (*[0] * len(origin), *strides_of([*self.depth_shape, self.tiling.columns]))
        strip = task.scratch("panel", self.depth * self.tiling.columns * self.element_bytes)
        panel = Memory(strip, self.right.element, ravel(start, strides), strides)

        def store(evaluator: Evaluator, at: list[Index]) -> None:
            panel.store(Position(self.right.shape, at), evaluator.at(self.right, at))

        emit_copy(task, self.right, Box(start, sizes), store, cycles=0)
        return panel

    def _tile(
        self,
        evaluator: Evaluator,
        origin: Sequence[Index],
        row: Index,
        height: int,
        column: Index,
        width: int,
        turn: Register,
    ) -> None:
        code, batch = evaluator.code, self._batch_of(origin)
        rows = [self._row(origin, row + i) for i in range(height)]
        vectors = [column + Index.of((), range(at, min(at + self.lanes, width))) for at in range(0, width, self.lanes)]
        sums = [[code.variable(code.constant(self.scalar, 0, vector.lanes)) for vector in vectors] for _ in rows]

        def survey(depth: list[Index]) -> Probe:
            probe = Probe(evaluator.memories)
            probe.at(self.left, [*rows[0], *depth])
            probe.at(self.right, [*batch, *depth, column])
            return probe

        nest = Nest.plan(Box.tile(self.depth_shape), survey)
        axes = list(nest.axes)
        if axes:
            inner = axes.pop()
            unroll = max(n for n in range(1, _DEPTH_UNROLL + 1) if inner.size % n == 0) if height > 1 else 1
            axes += [replace(inner, size=inner.size // unroll, stride=inner.stride * unroll)]
            axes += [replace(inner, size=unroll, unrolled=True)]
        for step, depth in enumerate(Loops(code, evaluator.scope).over(axes, [ZERO] * len(self.depth_shape))):
            if step == 0:
                self._prefetch(evaluator, batch, depth, column, turn)
            rights = [evaluator.at(self.right, [*batch, *depth, vector]) for vector in vectors]
            for indices, row_sums in zip(rows, sums):
                left = evaluator.at(self.left, [*indices, *depth]).splat(self.lanes)
                for total, right in zip(row_sums, rights):
                    total.set(_multiply_add(left.shuffle(range(total.lanes)), right, total.get()))
        self._finish(evaluator, origin, row, column + Index.of((), range(width)), sums)

    def _prefetch(
        self, evaluator: Evaluator, batch: list[Index], depth: list[Index], column: Index, turn: Register
    ) -> None:
        """Weights come from far away. The first tiles of a panel share the job of fetching the next one."""
        if self.is_staged or self.tiling.row_tiles == 1 or self.right.tensor.size * self.element_bytes < _BLOCK_BYTES:
            return
        line = CACHE_LINE // self.element_bytes
        for ahead in range(self.tiling.columns, 2 * self.tiling.columns, line):
            probe = Probe(evaluator.memories)
            probe.at(self.right, [*batch, *depth, column + ahead])
            for memory, offset in probe.loads[:1]:
                address = memory.address(offset).offset((turn & _DEPTH_UNROLL - 1) * CACHE_LINE)
                options = [evaluator.code.constant("i32", option) for option in (0, 2, 1)]  # read, second level, data
                evaluator.code.call("llvm.prefetch.p0", [address, *options], "void")

    def _finish(
        self, evaluator: Evaluator, origin: Sequence[Index], row: Index, columns: Index, sums: list[list[Variable]]
    ) -> None:
        def store(at: Index, totals: Register) -> None:
            self.stage.finish(evaluator, self.op.result, [*self._row(origin, at), columns], totals)

        totals = [concatenate([total.get() for total in row_sums]) for row_sums in sums]
        epilogue = sum(vector_cycles(op) for op in self.stage.fused if op.name in ELEMENTWISE)
        if len(totals) == 1 or (epilogue <= 6 and self.depth < 128):
            for i, row_totals in enumerate(totals):
                store(row + i, row_totals)
            return
        # One copy of the epilogue, in a loop over the rows, keeps the code small where its cost does not show.
        code, pitch = evaluator.code, self.tiling.columns
        spilled = code.stack_bytes(len(totals) * pitch * self.element_bytes)
        for i, row_totals in enumerate(totals):
            spilled.offset(i * pitch, self.scalar).store(row_totals)
        with code.loop(0, len(totals)) as counter:
            loaded = spilled.offset(counter * pitch, self.scalar).load(self.scalar, columns.lanes)
            store(row + Index.symbol(len(totals), counter), loaded)


def _multiply_add(left: Register, right: Register, total: Register) -> Register:
    return left.intrinsic("fmuladd", right, total) if left.is_float else left * right + total
