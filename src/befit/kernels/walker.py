"""Following one element of a fused expression back to the stored elements that it is made from.

Ops that only move data cost nothing here: they turn the position asked of their result into a position in an operand.
`Walker` follows those maps. What happens at the leaves is left to a subclass, which emits code or only takes notes.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation, Value
from befit.kernels.indices import ZERO, Index, Position
from befit.kernels.lookups import as_gather, part_dims
from befit.kernels.views import OVERLAYS, Piece, operand_indices, overlay_of
from befit.sizes import possibly

T = TypeVar("T")
Branch = Callable[[Position], T]

_COMPUTED = ELEMENTWISE | {"stablehlo.constant", "stablehlo.bitcast_convert"}
_SAME_PLACE = _COMPUTED | {"stablehlo.reshape"}


def is_stored(value: Value) -> bool:
    """Inside a kernel: whether it is loaded, rather than computed where it is needed."""
    return value.producer is None or value.producer.name == "flow.stage"


class Walker(ABC, Generic[T]):
    @abstractmethod
    def value(self, value: Value, position: Position) -> T:
        """`follow`, with whatever memory of earlier answers the subclass keeps."""

    @abstractmethod
    def knows(self, value: Value, position: Position) -> bool:
        """Whether `value` has its answer already."""

    @abstractmethod
    def load(self, value: Value, position: Position) -> T: ...

    @abstractmethod
    def compute(self, op: Operation, operands: list[T]) -> T:
        """An elementwise op, or a constant that is the same everywhere."""

    @abstractmethod
    def iota(self, op: Operation, index: Index) -> T: ...

    @abstractmethod
    def reduce(self, result: Value, position: Position) -> T: ...

    @abstractmethod
    def choose(self, position: Position, index: Index, threshold: int, below: Branch[T], above: Branch[T]) -> T:
        """`below` in the lanes where `index < threshold`, else `above`. Neither may run for another's lane."""

    @abstractmethod
    def start_index(self, indices: Value, position: Position, count: int) -> Index:
        """An index that is data, clamped to range(count)."""

    def follow(self, value: Value, position: Position) -> T:
        if (op := value.producer) is None or is_stored(value):
            return self.load(value, position)
        if op.name in _SAME_PLACE:
            self._follow_operands_first(op, position)
        if op.name in _COMPUTED:
            return self.compute(op, [self.value(x, position) if x.shape else self.scalar(x) for x in op.operands])
        match op.name:
            case "stablehlo.reshape":
                return self.value(op.operands[0], position.reshaped(op.operands[0].shape))
            case "stablehlo.iota":
                return self.iota(op, self.indices(position)[op.integer("iota_dimension")])
            case "stablehlo.reduce":
                return self.reduce(value, position)
            case name if name in OVERLAYS:
                pieces, background = overlay_of(op)
                if background is None:
                    return self._side_by_side(pieces, op.integer("dimension"), position)
                return self._overlaid(pieces[0], background, position)
            case "stablehlo.gather":
                return self.at(op.operands[0], self._gathered(op, self.indices(position)))
            case "stablehlo.dynamic_slice":
                source, *starts = op.operands
                return self.at(source, self.shifted(self.indices(position), starts, source.shape, value.shape))
        return self.at(op.operands[0], operand_indices(op, self.indices(position)))

    def _follow_operands_first(self, op: Operation, position: Position) -> None:
        """Answer for a chain of elementwise ops from its start, since it may be longer than Python's stack is deep."""
        pending = [(op.result, position, iter(op.operands))]
        while pending:
            value, place, operands = pending[-1]
            if (operand := next(operands, None)) is None:
                pending.pop()
                if pending:
                    self.value(value, place)
            elif (inner := operand.producer) and inner.name in _SAME_PLACE:
                below = place.reshaped(operand.shape) if operand.shape else Position((), ())
                if not self.knows(operand, below):
                    pending.append((operand, below, iter(inner.operands)))

    def indices(self, position: Position) -> tuple[Index, ...]:
        return position.indices

    def at(self, value: Value, indices: Sequence[Index]) -> T:
        return self.value(value, Position(value.shape, indices))

    def scalar(self, value: Value) -> T:
        return self.at(value, ())

    def shifted(
        self, at: Sequence[Index], starts: Sequence[Value], whole: Sequence[int], part: Sequence[int]
    ) -> list[Index]:
        """From the indices in a dynamic slice to those in the tensor that it is part of."""
        spaces = (outer - inner + 1 for outer, inner in zip(whole, part))
        return [i + self.start_index(start, Position((), ()), space) for i, start, space in zip(at, starts, spaces)]

    def _gathered(self, op: Operation, at: Sequence[Index]) -> list[Index]:
        (source, starts), numbers, sizes = op.operands, as_gather(op), op.integers("slice_sizes")
        steps, vector_dim = list(zip(part_dims(op), at)), numbers.index_vector_dim
        batch, along = [i for dim, i in steps if dim.indices is not None], {dim.source: i for dim, i in steps}
        indices = [along.get(dim, ZERO) for dim in range(len(sizes))]
        for component, dim in enumerate(numbers.start_index_map):
            place = [*batch[:vector_dim], ZERO + component, *batch[vector_dim:]][: len(starts.shape)]
            indices[dim] += self.start_index(starts, Position(starts.shape, place), source.shape[dim] - sizes[dim] + 1)
        return indices

    def _side_by_side(self, pieces: Sequence[Piece], dim: int, position: Position) -> T:
        """A binary search along the dimension in which the pieces follow one another."""
        at, half = self.indices(position), len(pieces) // 2
        if not half:
            return self.at(pieces[0].value, [i - start for i, start in zip(at, pieces[0].starts)])
        below, above = (functools.partial(self._side_by_side, part, dim) for part in (pieces[:half], pieces[half:]))
        return self.choose(position, at[dim], pieces[half].starts[dim], below, above)

    def _overlaid(self, over: Piece, background: Value, position: Position) -> T:
        (piece, starts, steps), whole = over, position.shape

        def behind(lanes: Position) -> T:
            return self.value(background, lanes) if background.shape else self.scalar(background)

        def place(lanes: Position, dim: int) -> tuple[Index, Index]:
            return divmod(self.indices(lanes)[dim] - starts[dim], steps[dim])

        def tests(dim: int) -> list[Callable[[Position], tuple[Index, int]]]:
            """Each holds where its index is below its threshold."""
            end = starts[dim] + (piece.shape[dim] - 1) * steps[dim] + 1
            needed: list[tuple[bool, Callable[[Position], tuple[Index, int]]]] = [
                (possibly(starts[dim] > 0), lambda lanes: (self.indices(lanes)[dim] * -1, 1 - starts[dim])),
                (possibly(end < whole[dim]), lambda lanes: (self.indices(lanes)[dim], end)),
                (steps[dim] > 1, lambda lanes: (place(lanes, dim)[1], 1)),
            ]
            return [test for is_needed, test in needed if is_needed]

        all_tests = list(itertools.chain.from_iterable(map(tests, range(len(whole)))))

        def within(passed: int, lanes: Position) -> T:
            if passed == len(all_tests):
                return self.at(piece, [place(lanes, dim)[0] for dim in range(len(whole))])
            return self.choose(lanes, *all_tests[passed](lanes), lambda inner: within(passed + 1, inner), behind)

        return within(0, position)
