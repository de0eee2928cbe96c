"""One block of a product: its parts and panels, where its operands lie, and its epilogue."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.loops import Loops
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.products.microkernels import Microkernel
from befit.codegen.llvm import Register
from befit.dialects.schedules import SCHEDULE, Loop, ProductSchedule
from befit.ir import Type, Value
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import ZERO, Index, Position, ravel, strides_of, unravel
from befit.kernels.products import Layout, locate
from befit.kernels.stages import Stage, placed
from befit.sizes import ceil_div, is_open, largest, symbol


class Span(NamedTuple):
    start: Register
    stop: Register


class Walk(NamedTuple):
    """How the depth's loops go through an operand's memory."""

    element: Type
    steps: list[int]
    """In bytes, for each loop."""


class Part(NamedTuple):
    origin: list[Index]
    is_short: Register
    """Whether it is the last along its loop, which may have fewer steps."""
    is_first: Register
    is_last: Register


_STEPS, _WIDTH = symbol("_steps"), symbol("_width")
"""Of the part and the panel at hand, where the depth or the columns are open."""


class Panel(NamedTuple):
    number: Register
    column: Index
    width: int
    walk: Walk
    vectors: list[Register]
    """The address of each, at the first step of the part."""
    microkernel: Microkernel
    """For its tallest tile."""


class Block:
    def __init__(self, frame: Frame, stage: Stage, layout: Layout, origin: Sequence[Index], tiles: Span) -> None:
        self.frame, self.code, self.evaluator = frame, frame.code, Evaluator(frame)
        self.stage, self.layout, self.origin, self.tiles = stage, layout, origin, tiles
        self.schedule = schedule = stage.op.get(SCHEDULE, ProductSchedule)
        self.tile_count = ceil_div(layout.rows, schedule.rows)
        self.depth, self.start = schedule.depth or (Loop(0, 1),), [ZERO] * max(len(layout.depth_shape), 1)
        cut = self.depth[schedule.part_loop]
        self.full_length = full = schedule.part_steps or cut.size
        self.lengths = (_STEPS, _STEPS) if is_open(layout.depth) else (full, cut.size % full or full)
        """The steps of a part's first loop: in most parts, and in the last."""
        if (left := self._walk(layout.left, layout.row(origin, Index.symbol(layout.rows)), [])) is None:
            raise stage.op.error("has a product whose operand is no view of a stored tensor")
        self.left, self.right = left, self._walk(layout.right, layout.in_right(origin), [ZERO])

    def _walk(self, value: Value, before: list[Index], after: list[Index]) -> Walk | None:
        counters = [Index.symbol(loop.size) for loop in self.depth]
        depth = placed(self.start, self.depth, counters)[: len(self.layout.depth_shape)]
        # Two dimensions that one counter goes through may merge, and hide a step inside a division such as
        # `(4*batch + step) // 8`. With a counter for each dimension, they stay apart.
        for outer in before, [Index.symbol(size) for size in value.shape[: len(before)]]:
            if (found := locate(value, [*outer, *depth, *self.layout.step_start, *after])) and all(
                map(found[1].is_linear_in, counters)
            ):
                source, offset = found
                return Walk(source.element, [offset.factor(each) * element_bytes(source.element) for each in counters])
        return None

    def _address(self, value: Value, before: list[Index], depth: list[Index], *after: Index) -> Register:
        at = [*before, *depth[: len(self.layout.depth_shape)], *self.layout.step_start, *after]
        found = locate(value, at, self.evaluator.start_index)
        assert found, "the operand has a walk"
        memory = self.frame.memories[found[0]]
        return memory.address(found[1] - memory.origin)

    def left_address(self, row: Index, depth: list[Index]) -> Register:
        return self._address(self.layout.left, self.layout.row(self.origin, row), depth)

    def right_address(self, column: Index, depth: list[Index]) -> Register:
        return self._address(self.layout.right, self.layout.in_right(self.origin), depth, column)

    @contextmanager
    def parts(self) -> Iterator[Part]:
        """Each starts a new sum, so that a long sum's small terms are not lost beside its total."""
        code, at, full = self.code, self.schedule.part_loop, self.full_length
        size = self.depth[at].size
        # An open depth may be empty. It still has one part, of no steps, whose sums are zeros.
        counts = [largest(count, 1) for count in (*(loop.size for loop in self.depth[:at]), ceil_div(size, full))]
        with self.evaluator.scope(), self.frame.each(math.prod(counts), 0) as (_, number):
            *outer, step = unravel(number, counts)
            tests = (step, counts[-1] - 1), (number, 0), (number, math.prod(counts) - 1)
            flags = (code.index(index).compare("eq", value) for index, value in tests)
            start = step * full
            if is_open(self.layout.depth):
                steps = (size - code.index(start)).intrinsic("smin", full)
                code.name_size(_STEPS, (code.index(self.layout.depth) > 0).select(steps, 0))
                start = Index.symbol(size - _STEPS + 1, code.index(start))
            yield Part(placed(self.start, self.depth, [*outer, start]), *flags)

    def part_loops(self, length: int) -> list[Loop]:
        first, *inner = self.depth[self.schedule.part_loop :]
        return [first.replace(size=length), *inner]

    @property
    def part_terms(self) -> int:
        return math.prod(loop.size for loop in self.part_loops(self.full_length))

    def panels(self, part: Part, span: Span) -> Iterator[Panel]:
        """Yields once in a loop over the whole panels, and once more for a narrower one at the end."""
        schedule, layout = self.schedule, self.layout
        for first, count, width in layout.panels(schedule.columns):
            start, stop = span.start.intrinsic("smax", first), span.stop.intrinsic("smin", first + count)
            with self.evaluator.scope(), self.code.loop(start, stop) as number:
                column = (Index.symbol(count, number - first) + first) * schedule.columns
                starts, used = range(0, width, schedule.lanes), width
                if is_open(layout.columns):
                    left = layout.columns - (at_column := self.code.index(column))
                    used = self.code.name_size(_WIDTH, left.intrinsic("smin", width))
                    column = Index.symbol(layout.columns - used + 1, at_column)
                if schedule.staging:
                    strip, walk = self._stage(part, column, used)
                    vectors = [strip.offset(at * layout.element_bytes) for at in starts]
                else:
                    assert self.right, "the verifier has seen to it"
                    walk, vectors = self.right, [self.right_address(column + at, part.origin) for at in starts]
                height = schedule.rows if is_open(layout.rows) else ceil_div(layout.rows, self.tile_count)
                lanes = tuple(min(schedule.lanes, width - at) for at in starts)
                left_step, right_step = (None if is_open(x.steps[-1]) else x.steps[-1] for x in (self.left, walk))
                elements = layout.result.element, self.left.element, walk.element
                microkernel = Microkernel(*elements, layout.packing, height, lanes, left_step, right_step)
                yield Panel(number, column, used, walk, vectors, microkernel)

    def _stage(self, part: Part, column: Index, width: int) -> tuple[Register, Walk]:
        """Copy a panel of the right operand into a dense strip."""
        schedule, layout, code, evaluator = self.schedule, self.layout, self.code, self.evaluator
        rank, (*depth_lanes, column_lanes) = len(layout.depth_shape), schedule.staging
        pointer = self.frame.scratch("panel", self.part_terms * schedule.columns * layout.element_bytes)
        strides, origin = strides_of([*layout.depth_shape, schedule.columns]), [*part.origin[:rank], column]
        strip = Memory(pointer, layout.result.element, ravel(origin, strides))
        if is_open(width):  # the microkernel reads whole vectors, and stray subnormal numbers would slow it
            with code.when(code.index(width) < schedule.columns):
                terms = math.prod(loop.size for loop in self.part_loops(self.lengths[0]))
                pointer.fill(0, terms * schedule.columns * layout.element_bytes)
        for length in dict.fromkeys(self.lengths):
            laned = *zip(self.part_loops(length), depth_lanes[schedule.part_loop :]), (Loop(rank, width), column_lanes)
            loops = [
                loop.replace(lanes=lanes if is_open(loop.size) else min(lanes, loop.size)) for loop, lanes in laned
            ]
            is_due = part.is_short if length != self.lengths[0] else ~part.is_short
            with evaluator.scope(), code.when(is_due) if len(set(self.lengths)) > 1 else nullcontext():
                for at in Loops(code, evaluator.scope, may_repeat=True).over(loops, origin):
                    value = evaluator.at(layout.right, [*layout.in_right(self.origin), *at])
                    strip.store(Position((), ravel(at, strides)), value)
        return pointer, Walk(strip.element, [strides[x.dim] * x.stride * layout.element_bytes for x in self.depth])

    def finish_stored(self, row: Index, column: Index, width: int, sums: Register) -> None:
        """Run the epilogue on one row of a tile, whose sums are in memory."""
        scalar = memory_scalar(self.layout.result.element)
        if not is_open(width):
            self.finish(row, column, sums.load(scalar, width))
            return
        loops = Loops(self.code, self.evaluator.scope, self.frame.may_repeat)
        for (at,) in loops.over([Loop(0, width, lanes=self.schedule.lanes)], [ZERO]):
            first = at.pick([0])
            self.finish(row, column + first, sums.offset(self.code.index(first), scalar).load(scalar, at.lanes))

    def finish(self, row: Index, column: Index, totals: Register) -> None:
        """Run the epilogue on one row of a tile."""
        columns = column + Index.of((), range(totals.lanes))
        self.evaluator.finish(self.stage, [*self.layout.row(self.origin, row), columns], totals)
