"""Emitting the code for some lanes of a fused expression."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from befit.codegen.arithmetic import (
    clamped_index,
    constant,
    convert,
    emit_elementwise,
    from_memory,
    memory_scalar,
    to_memory,
)
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.loops import Loops
from befit.codegen.kernels.reductions import emit_reduction
from befit.codegen.llvm import Register, concatenate
from befit.ir import I32, I64, UI32, DenseElementsAttr, Operation, Type, Value
from befit.kernels.indices import ZERO, Index, Irregular, Position
from befit.kernels.stages import Stage
from befit.kernels.walker import Branch, Walker
from befit.sizes import largest, smallest, surely

_MOST_ROWS, _MOST_LOOKUPS = 8, 32
"""Of a vector that is taken apart. Each has its own copy of the code, which for a lookup is short."""


def _row_length(position: Position) -> int:
    """The first lanes, in which every index moves by even steps. If that is all of them, each lane is a row."""
    steps = [[b - a for a, b in itertools.pairwise(index.offsets)] for index in position.given]
    return min((lane for each in steps for lane, step in enumerate(each, 1) if step != each[0]), default=1)


class Evaluator(Walker[Register]):
    """A result has one lane if it is the same in all, else as many as its position."""

    def __init__(self, frame: Frame) -> None:
        self.code, self.target, self.memories = frame.code, frame.target, frame.memories
        self._known: dict[tuple[Value, tuple[Index, ...] | None], Register] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is computed inside, as a loop's body or a branch must."""
        outside = dict(self._known)
        yield
        self._known = outside

    def store(self, stage: Stage, position: Position) -> None:
        """Compute and store the elements of all of a stage's results at one position."""
        values = [self.value(root, position.reshaped(root.shape)) for root in stage.op.operands]
        for result, value in zip(stage.op.results, values):
            self.memories[result].store(position.reshaped(result.shape), value)

    def finish(self, stage: Stage, at: list[Index], computed: Register) -> None:
        """Run a stage's epilogue on some elements of its anchor's result."""
        with self.scope():
            self._known[stage.domain, None] = computed
            self.store(stage, Position(stage.domain.shape, at))

    def value(self, value: Value, position: Position) -> Register:
        known = self._known.get((value, None))
        key = (value, (position.flat,))
        if known is None and (known := self._known.get(key)) is None:
            try:
                known = self.follow(value, position)
            except Irregular:
                known = self._in_pieces(value, position)
            self._known[key] = known
        return known

    def knows(self, value: Value, position: Position) -> bool:
        return (value, None) in self._known or (value, (position.flat,)) in self._known

    def _in_pieces(self, value: Value, position: Position) -> Register:
        """A vector that holds a tile, such as a few pixels' channels, is often regular within each of its rows."""
        lanes, width = range(position.lanes), _row_length(position)
        is_lookup = value.producer is not None and value.producer.name == "stablehlo.gather"
        if not 1 < len(lanes) <= width * (_MOST_LOOKUPS if is_lookup else _MOST_ROWS if width > 1 else 0):
            return self._lane_by_lane(value, position)
        rows = (lanes[first : first + width] for first in lanes[::width])
        return concatenate([self.value(value, position.pick(row)).splat(len(row)) for row in rows])

    def _lane_by_lane(self, value: Value, position: Position) -> Register:
        lanes, scalar = position.lanes, memory_scalar(value.element)
        slot = self.code.stack_slot(f"[{lanes} x {scalar}]", 64)
        with self.scope(), self.code.loop(0, lanes) as counter:
            lane = Index.symbol(lanes, counter)
            alone = position.with_given([self._one_lane(index, lane) for index in position.given])
            slot.offset(counter, scalar).store(to_memory(self.follow(value, alone), value.element))
        return from_memory(slot.load(scalar, lanes), value.element)

    def _one_lane(self, index: Index, lane: Index) -> Index:
        steps = {later - earlier for earlier, later in itertools.pairwise(index.offsets)}
        if len(steps) <= 1:
            return index.base + index.offsets[0] + lane * sum(steps)
        least, table = smallest(*index.offsets), self.code.stack_bytes(8 * index.lanes, 8)
        table.store(self.code.constants("i64", [offset - least for offset in index.offsets]))
        looked_up = table.word(self.code.index(lane), "i64")
        return index.base + least + Index.symbol(largest(*index.offsets) - least + 1, looked_up)

    def load(self, value: Value, position: Position) -> Register:
        return self.memories[value].load(position)

    def compute(self, op: Operation, operands: list[Register]) -> Register:
        if op.name == "stablehlo.constant":
            return constant(self.code, op.get("value", DenseElementsAttr).first)
        return emit_elementwise(op, operands, self.target)

    def iota(self, op: Operation, index: Index) -> Register:
        if not surely(op.result.shape[op.integer("iota_dimension")] < 2**31) and op.result.element not in (I32, UI32):
            return convert(self.code.index(index), I64, op.result.element, self.target)
        narrow = self.code.index(index.base).resize("i32") + self.code.constants("i32", index.offsets)
        return convert(narrow, I32, op.result.element, self.target)

    def reduce(self, result: Value, position: Position) -> Register:
        op = result.producer
        assert op
        registers = emit_reduction(op, position, self, Loops(self.code, self.scope), self.target)
        self._known.update({(each, (position.flat,)): register for each, register in zip(op.results, registers)})
        return registers[result.index]

    def start_index(self, indices: Value, position: Position, count: int) -> Index:
        if count == 1:
            return ZERO
        if position.lanes > 1:
            raise Irregular
        if (op := indices.producer) and op.name == "stablehlo.constant":
            start = max(int(op.get("value", DenseElementsAttr).first), 0)
            return ZERO + (start and smallest(start, count - 1))
        return Index.symbol(count, self.clamped(self.value(indices, position), indices.element, count - 1))

    def clamped(self, index: Register, element: Type, most: int) -> Register:
        return clamped_index(index, element, most)

    def choose(
        self, position: Position, index: Index, threshold: int, below: Branch[Register], above: Branch[Register]
    ) -> Register:
        low, high = index.base.bounds()
        lower = [lane for lane, offset in enumerate(index.offsets) if surely(high + offset < threshold)]
        upper = [lane for lane, offset in enumerate(index.offsets) if surely(low + offset >= threshold)]
        if index.lanes in (len(lower), len(upper)):
            return below(position) if lower else above(position)
        if len(lower) + len(upper) == index.lanes and set(lower).isdisjoint(upper):
            first, second = below(position.pick(lower)).splat(len(lower)), above(position.pick(upper)).splat(len(upper))
            return first.shuffle(np.argsort(lower + upper).tolist(), second)
        if index.lanes > 1:
            raise Irregular
        return self._either(self.code.index(index) < threshold, position, below, above)

    def _either(self, condition: Register, position: Position, *branches: Branch[Register]) -> Register:
        labels, after = [self.code.label() for _ in branches], self.code.label()
        self.code.branch(condition, *labels)
        result = None
        for label, branch in zip(labels, branches):
            self.code.place(label)
            with self.scope():
                try:
                    chosen = branch(position).splat(position.lanes)
                except Irregular:
                    self._abandon([*labels[labels.index(label) + 1 :], after])
                    raise
            result = result or self.code.variable(chosen)
            result.set(chosen)
            self.code.jump(after)
        self.code.place(after)
        assert result
        return result.get()

    def _abandon(self, labels: list[str]) -> None:
        """Close an unfinished branch, so that the code can go on another way. LLVM removes what was begun."""
        for label in labels:
            self.code.jump(labels[-1])
            self.code.place(label)
