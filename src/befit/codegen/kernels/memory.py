"""Loads and stores of vectors whose lanes lie at known distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from befit.codegen.arithmetic import from_memory, memory_scalar, to_memory
from befit.codegen.llvm import Register, concatenate
from befit.ir import Type
from befit.kernels.indices import ZERO, Index, Position
from befit.sizes import constant_term, is_open

_SPAN_PER_LANE = 4
"""Lanes this close together are cheaper to shuffle out of one wide load than to load apart."""
_LONG_RUN = 16
_FAR = 1 << 64


@dataclass(frozen=True)
class Memory:
    """Where a tensor, or the part of it that is being worked on, is stored."""

    pointer: Register
    element: Type
    origin: Index = ZERO
    """The offset of the element that `pointer` points at."""

    def offset_of(self, position: Position) -> Index:
        return position.flat - self.origin

    def address(self, offset: Index) -> Register:
        """The address of the first lane."""
        pointer, scalar = self.pointer, memory_scalar(self.element)
        for term in offset.terms:
            pointer = pointer.offset(pointer.code.index(Index((term,))), scalar)
        return pointer.offset(offset.offsets[0], scalar)

    def load(self, position: Position) -> Register:
        offset, scalar = self.offset_of(position), memory_scalar(self.element)
        address, wanted = self._places(offset)
        runs = _runs(sorted(set(wanted)))
        if len(runs) > 1 and len(runs[0]) < _LONG_RUN and max(wanted) - min(wanted) < _SPAN_PER_LANE * len(set(wanted)):
            runs = [range(min(wanted), max(wanted) + 1)]
        parts = [address(run.start).load(scalar, len(run)) for run in runs]
        lane_of = {place: lane for lane, place in enumerate(place for run in runs for place in run)}
        picks = [lane_of[place] for place in wanted]
        if _is_transposition(picks, parts):
            return from_memory(concatenate(transposed(parts)), self.element)
        return from_memory(concatenate(parts).shuffle(picks), self.element)

    def store(self, position: Position, value: Register) -> None:
        offset = self.offset_of(position)
        (address, places), stored, lane = self._places(offset), to_memory(value, self.element).splat(offset.lanes), 0
        for run in _runs(places):
            address(run.start).store(stored.shuffle(range(lane, lane + len(run))))
            lane += len(run)

    def _places(self, offset: Index) -> tuple[Callable[[int], Register], Sequence[int]]:
        """A number for each lane, and the address of each number. Lanes at an open distance get numbers far apart."""
        base, scalar = self.address(offset.base), memory_scalar(self.element)
        if not is_open(*offset.offsets):
            return lambda place: base.offset(place, scalar), offset.offsets
        groups = list(dict.fromkeys(lane - constant_term(lane) for lane in offset.offsets))

        def address(place: int) -> Register:
            group = (place + _FAR // 2) // _FAR
            return base.offset(groups[group], scalar).offset(place - group * _FAR, scalar)

        return address, [groups.index(x - constant_term(x)) * _FAR + constant_term(x) for x in offset.offsets]


def _runs(places: Sequence[int]) -> list[range]:
    starts = [i for i in range(len(places)) if i == 0 or places[i] != places[i - 1] + 1]
    return [range(places[first], places[end - 1] + 1) for first, end in zip(starts, [*starts[1:], len(places)])]


def _is_transposition(picks: list[int], rows: list[Register]) -> bool:
    side = len(rows)
    is_square = side >= 4 and side.bit_count() == 1 and all(row.lanes == side for row in rows)
    return is_square and picks == [lane % side * side + lane // side for lane in range(side * side)]


def transposed(rows: list[Register]) -> list[Register]:
    """Each round trades one bit of the row number for the same bit of the lane number: n log n two-input shuffles."""
    side = bit = len(rows)
    while bit := bit // 2:
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        rows = [rows[row & ~bit].shuffle([pick + (row & bit) for pick in low], rows[row | bit]) for row in range(side)]
    return rows
