"""Matrix products and convolutions: `flow.product`, with its epilogue.

A tile of sums stays in registers for the whole depth. Each step broadcasts one element of each of the tile's rows of
the left operand, and multiplies it by a few vectors of the right one. A task takes a block of tiles, column by column,
so that a panel of the right operand stays in cache while the block's rows go by.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.blocking import BLOCK_BYTES, CACHE_LINE, Blocking, Tiling
from befit.codegen.kernels.cost import lanes_for, product_depth, vector_cycles
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame, share
from befit.codegen.kernels.indices import ZERO, Index, Position, ravel, strides_of, unravel
from befit.codegen.kernels.maps import emit_copy
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Box, Loops, Nest
from befit.codegen.kernels.prefetch import PanelAhead, prefetch
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register, Variable, concatenate
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation
from befit.ir.dtypes import element_bytes

STAGED_DEPTH = 1024
"""The deepest right operand that a task lays out in panels on its stack. The compiler packs deeper ones first."""

_DEPTH_UNROLL = 4
_SHORTEST_TO_HIDE_A_MISS = 48


class Product:
    def __init__(self, frame: Frame, stage: Stage, op: Operation, tiles: int, tile: Index) -> None:
        self.stage, self.op, self.is_tiled = stage, op, tiles > 1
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

    def emit(self, frame: Frame) -> None:
        batches, is_tall = math.prod(self.batch_shape), self.rows > self.columns
        tasks = frame.tasks_for(self.stage.cycles)
        row_bytes = max(self.depth, 8 * self.columns if is_tall else 0) * self.element_bytes
        blocking = Blocking.choose(
            self.tiling, self.rows, self.columns, row_bytes, math.ceil(tasks / batches), is_tall and not self.is_staged
        )
        # A thread takes neighbouring blocks, and so its own part of the larger operand.
        counts = {"batch": batches, "row": blocking.down, "column": blocking.across}
        order = ["batch", "row", "column"] if is_tall else ["batch", "column", "row"]
        if is_tall and next((size for size in self.row_shape if size > 1), 1) == next(
            n for n in self.box.sizes if n > 1
        ):
            order = ["row", "batch", "column"]
        with frame.each(math.prod(counts.values()), self.stage.cycles) as (task, unit):
            block = dict(zip(order, unravel(unit, [counts[name] for name in order])))
            origin = [start + i for start, i in zip(self.box.origin, unravel(block["batch"], self.batch_shape))]
            for column, width in self._panels(task, block["column"], blocking.across):
                evaluator = Evaluator(task)
                ahead = self._panel_ahead(task, origin, column, self.tiling.row_tiles // blocking.down)
                if self.is_staged:
                    evaluator.memories[self.right] = self._stage_panel(task, origin, column, width)
                for row, height in self._row_tiles(task, block["row"], blocking.down):
                    with evaluator.scope():
                        self._tile(evaluator, origin, row, height, column, width, ahead)

    def _panel_ahead(self, task: Frame, origin: Sequence[Index], column: Index, tiles: int) -> PanelAhead | None:
        """Weights come from far away. With a single row of tiles there is no time to fetch them in."""
        if self.tiling.row_tiles == 1 or self.right.tensor.size * self.element_bytes < BLOCK_BYTES:
            return None
        strips, step = [], Index.symbol(2)
        inner = max((dim for dim, size in enumerate(self.depth_shape) if size > 1), default=0)
        depth = [step if dim == inner else ZERO for dim in range(len(self.depth_shape))]
        for ahead in range(self.tiling.columns, 2 * self.tiling.columns, CACHE_LINE // self.element_bytes):
            probe = Probe(task.memories)
            probe.at(self.right, [*self._batch_of(origin), *depth, column + ahead])
            if len(probe.loads) != 1:
                return None
            ((memory, offset),) = probe.loads
            start, pitch = offset - step * offset.factor(step), offset.factor(step) * element_bytes(memory.element)
            if pitch < CACHE_LINE or not start.is_emittable:
                return None
            strips.append(memory.address(start))
        return PanelAhead(strips, pitch, tiles)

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

    def _row_tiles(self, task: Frame, block: Index, blocks: int) -> Iterator[tuple[Index, int]]:
        """The first row and the height of each tile."""
        code, (height, tiles, tall) = task.code, (self.tiling.rows, self.tiling.row_tiles, self.tiling.tall_tiles)
        first, stop = (share(block.emit(code) + edge, tiles, blocks) for edge in (0, 1))
        with code.loop(first, stop.intrinsic("smin", tall) if tall < tiles else stop) as tile:
            yield Index.symbol(tall, tile) * height, height
        if tall < tiles:
            with code.loop(first.intrinsic("smax", tall), stop) as tile:
                yield Index.symbol(tiles - tall, tile - tall) * (height - 1) + tall * height, height - 1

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
        ahead: PanelAhead | None,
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
        axes, unroll = list(nest.axes), 1
        if axes:
            inner = axes.pop()
            unroll = max(n for n in range(1, _DEPTH_UNROLL + 1) if inner.size % n == 0) if height > 1 else 1
            axes += [replace(inner, size=inner.size // unroll, stride=inner.stride * unroll)]
            axes += [replace(inner, size=unroll, unrolled=True)]
        self._prefetch_epilogue(evaluator, rows, column, width)
        for step, depth in enumerate(Loops(code, evaluator.scope).over(axes, [ZERO] * len(self.depth_shape))):
            if ahead and step == 0:
                ahead.advance(unroll)
            rights = [evaluator.at(self.right, [*batch, *depth, vector]) for vector in vectors]
            for indices, row_sums in zip(rows, sums):
                left = evaluator.at(self.left, [*indices, *depth]).splat(self.lanes)
                for total, right in zip(row_sums, rights):
                    total.set(_multiply_add(left.shuffle(range(total.lanes)), right, total.get()))
        self._finish(evaluator, origin, row, column + Index.of((), range(width)), sums)

    def _prefetch_epilogue(self, evaluator: Evaluator, rows: list[list[Index]], column: Index, width: int) -> None:
        """A tile touches one or two lines in each of many rows, a pattern that no hardware follows."""
        size = self.op.result.tensor.size
        if self.is_tiled or size * self.element_bytes < BLOCK_BYTES or self.depth < _SHORTEST_TO_HIDE_A_MISS:
            return
        inputs = (operand for op in self.stage.fused if op.name in ELEMENTWISE for operand in op.operands)
        for value in dict.fromkeys((*inputs, *self.stage.op.results)):
            if (memory := evaluator.memories.get(value)) and value.tensor.size == size:
                for row in rows:
                    offset = Position(self.op.result.shape, [*row, column]).flat - memory.origin
                    prefetch(memory.address(offset), width * element_bytes(value.element))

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
