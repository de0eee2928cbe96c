"""The innermost loop of a product.

A tile of sums stays in registers. Each step along the depth broadcasts one element of each of the tile's rows of the
left operand, and multiplies it by a few vectors of the right one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.cost import lanes_for, vector_cycles
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.indices import Index, ravel, strides_of
from befit.codegen.kernels.nests import Axis, Box, Loops, Nest, Part
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.products.blocking import DEPTH_UNROLL
from befit.codegen.kernels.products.layout import Layout
from befit.codegen.kernels.products.prefetch import PanelAhead, far_results, prefetch_columns, prefetch_left
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register, Variable, concatenate
from befit.dialects.stablehlo.elementwise import ELEMENTWISE

Sums = list[list[Variable]]
"""By row and vector."""

_WORTH_UNROLLING = 0.2


class PartialSums:
    """A block's sums between two parts of the depth, tile after tile in the order of their visits."""

    def __init__(self, task: Frame, tiles: int, tile_bytes: int) -> None:
        code, self._tile_bytes = task.code, tile_bytes
        self._start = task.scratch("sums", tiles * tile_bytes)
        self._next = code.variable(self._start)
        self._start.fill(0, tiles * tile_bytes)

    def rewind(self) -> None:
        self._next.set(self._start)

    def add(self, sums: Sums) -> None:
        """Each part's sums start from zero, so that a long sum's small terms are not lost beside its total."""
        for total, address in self._places(sums):
            total.set(address.load(total.scalar, total.lanes) + total.get())
            address.store(total.get())
        self._next.set(self._next.get().offset(self._tile_bytes))

    def _places(self, sums: Sums) -> Iterator[tuple[Variable, Register]]:
        start, first = self._next.get(), sums[0][0]
        for number, total in enumerate(total for row in sums for total in row):
            yield total, start.offset(number * first.lanes, first.scalar)


@dataclass
class Panel:
    """Some columns of the right operand, over a part of the depth, and what its tiles share."""

    layout: Layout
    stage: Stage
    evaluator: Evaluator
    origin: Sequence[Index]
    part: Box
    column: Index
    width: int
    ahead: PanelAhead | None
    partial: PartialSums | None

    def emit_tile(self, row: Index, height: int, share: float) -> None:
        """`share` is how much of the product such tiles do. The epilogue runs after the last part."""
        layout, code = self.layout, self.evaluator.code
        lanes, scalar = lanes_for(layout.result.element, self.evaluator.target), memory_scalar(layout.result.element)
        vectors = [self.column + Index.of((), range(self.width)[at : at + lanes]) for at in range(0, self.width, lanes)]
        sums = [[code.variable(code.constant(scalar, 0, vector.lanes)) for vector in vectors] for _ in range(height)]
        end = ravel(self.part.origin, strides_of(layout.depth_shape)) + math.prod(self.part.sizes)
        is_last = end.emit(code).compare("eq", layout.depth) if end.bounds()[1] == layout.depth else None
        self._accumulate(row, vectors, sums, is_last, unrolled=height > 1 and share >= _WORTH_UNROLLING)
        if self.partial:
            self.partial.add(sums)
        if is_last is not None:
            with code.when(is_last):
                self._finish(row, [concatenate([total.get() for total in row_sums]) for row_sums in sums])

    def _accumulate(
        self, row: Index, vectors: list[Index], sums: Sums, is_last: Register | None, unrolled: bool
    ) -> None:
        """The depth is run in legs. Before each, some rows of what the epilogue will need are asked for."""
        layout, evaluator, code, height = self.layout, self.evaluator, self.evaluator.code, len(sums)
        rows, batch = [layout.row(self.origin, row + i) for i in range(height)], layout.in_right(self.origin)
        axes = self._depth_loops(rows[0], unrolled)
        far = far_results(layout, self.stage, evaluator.memories) if is_last is not None else []
        legs = min(height, axes[0].size) if axes and far else 1
        with evaluator.scope(), code.loop(0, legs) as counter:
            leg, rows_a_leg = Index.symbol(legs, counter), math.ceil(height / legs)
            if far and is_last is not None:
                with code.when(is_last):
                    for i in range(rows_a_leg):
                        at = [*layout.row(self.origin, row + leg * rows_a_leg + i), self.column]
                        prefetch_columns(layout, far, at, self.width)
            loops = Loops(code, evaluator.scope).over(axes, self.part.origin, Part((), leg, legs))
            for step, depth in enumerate(loops):
                if self.ahead and step == 0:
                    self.ahead.advance(axes[-1].size if axes else 1)
                prefetch_left(layout, evaluator.memories, [*layout.row(self.origin, row + 2 * height), *depth])
                rights = [evaluator.at(layout.right, [*batch, *depth, vector]) for vector in vectors]
                for indices, row_sums in zip(rows, sums):
                    left = evaluator.at(layout.left, [*indices, *depth]).splat(row_sums[0].lanes)
                    for total, right in zip(row_sums, rights):
                        total.set(_multiply_add(left.shuffle(range(total.lanes)), right, total.get()))

    def _depth_loops(self, row: list[Index], unrolled: bool) -> list[Axis]:
        def survey(depth: list[Index]) -> Probe:
            probe = Probe(self.evaluator.memories)
            probe.at(self.layout.left, [*row, *depth])
            probe.at(self.layout.right, [*self.layout.in_right(self.origin), *depth, self.column])
            return probe

        if not (axes := Nest.plan(self.part, survey).axes):
            return []
        *outer, inner = axes
        unroll = max(n for n in range(1, DEPTH_UNROLL + 1) if inner.size % n == 0) if unrolled else 1
        rolled = replace(inner, size=inner.size // unroll, stride=inner.stride * unroll)
        return [*outer, rolled, replace(inner, size=unroll, unrolled=True)]

    def _finish(self, row: Index, totals: list[Register]) -> None:
        def store(at: Index, row_totals: Register) -> None:
            place = [*self.layout.row(self.origin, at), self.column + Index.of((), range(self.width))]
            self.stage.finish(self.evaluator, self.layout.result, place, row_totals)

        epilogue = sum(vector_cycles(op) for op in self.stage.fused if op.name in ELEMENTWISE)
        if len(totals) == 1 or (epilogue <= 6 and self.layout.depth < 128):
            for i, row_totals in enumerate(totals):
                store(row + i, row_totals)
            return
        # One copy of the epilogue, in a loop over the rows, keeps the code small where its cost does not show.
        code, scalar, pitch = self.evaluator.code, totals[0].scalar, 1 << (self.width - 1).bit_length()
        spilled = code.stack_bytes(len(totals) * pitch * self.layout.element_bytes)
        for i, row_totals in enumerate(totals):
            spilled.offset(i * pitch, scalar).store(row_totals)
        with code.loop(0, len(totals)) as counter:
            loaded = spilled.offset(counter * pitch, scalar).load(scalar, self.width)
            store(row + Index.symbol(len(totals), counter), loaded)


def _multiply_add(left: Register, right: Register, total: Register) -> Register:
    return left.intrinsic("fmuladd", right, total) if left.is_float else left * right + total
