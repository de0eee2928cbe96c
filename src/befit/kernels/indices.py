"""Index arithmetic that is done at compile time as far as it can be.

An `Index` is a sum of loop counters, times constants, plus one constant for each vector lane. Because the lanes are
constants, a load knows whether it is contiguous, strided or a broadcast, and a bound check is often decided for free.
With open sizes, those "constants" are expressions in them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from befit.sizes import (
    Size,
    common_divisor,
    constant_term,
    divides,
    is_open,
    largest,
    long_division,
    smallest,
    surely,
    typical,
)

_ages = itertools.count()


class Irregular(Exception):
    """The lanes of an index do not stay a constant distance apart. Its user must go lane by lane."""


class Symbol:
    """A number in [0, high] that is known at run time. A symbol without a register only serves analysis."""

    def __init__(self, high: int, register: Any = None) -> None:
        self.high = high
        self.register = register
        self.order = (next(_ages), 0, 0)
        """Outer loops sort first, so that LLVM finds the invariant part of an address already summed."""


@dataclass(frozen=True)
class Division:
    """The quotient or remainder of an index that is the same in all lanes and never negative."""

    dividend: Index
    divisor: int
    is_remainder: bool

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Divisions nest as deep as a tensor has dimensions, so this and `high` are worked out once."""
        return hash((self.dividend, self.divisor, self.is_remainder))

    @cached_property
    def high(self) -> int:
        if self.is_remainder:
            return self.divisor - 1
        limit = self.dividend.bounds()[1] + 1
        return limit // self.divisor - 1 if divides(self.divisor, limit) else (limit - 1) // self.divisor

    @property
    def order(self) -> tuple[int, int, int]:
        age, depth, _ = self.dividend.terms[-1][0].order
        return age, depth + 1, 2 * typical(self.divisor) + self.is_remainder


Atom = Symbol | Division


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes three times as long to make
class Index:
    terms: tuple[tuple[Atom, int], ...] = ()
    offsets: tuple[int, ...] = (0,)
    """One for each lane, or a single one for all."""

    @staticmethod
    def of(terms: Iterable[tuple[Atom, int]] = (), offsets: Iterable[int] = (0,)) -> Index:
        """The canonical form: like terms summed, `d * (x // d) + x % d` made `x` again, equal lanes made one."""
        summed: dict[Atom, int] = {}
        for atom, factor in terms:
            summed[atom] = summed.get(atom, 0) + factor
        lanes = tuple(offsets)
        for atom, factor in summed.items():
            if isinstance(atom, Division) and atom.is_remainder and factor != 0:
                quotient = Division(atom.dividend, atom.divisor, False)
                if summed.get(quotient) == factor * atom.divisor:
                    rest = [term for term in summed.items() if term[0] not in (atom, quotient)]
                    return Index.of(rest, lanes) + atom.dividend * factor
        ordered = sorted((term for term in summed.items() if term[1] != 0), key=lambda term: term[0].order)
        return Index(tuple(ordered), lanes if lanes.count(lanes[0]) < len(lanes) else lanes[:1])

    @staticmethod
    def symbol(count: int, register: Any = None) -> Index:
        """A number in range(count)."""
        return Index(((Symbol(count - 1, register), 1),)) if isinstance(count, Size) or count > 1 else ZERO

    @property
    def lanes(self) -> int:
        return len(self.offsets)

    @property
    def base(self) -> Index:
        """The part that all lanes share, without any constant."""
        return Index(self.terms)

    def factor(self, symbol: Index) -> int:
        return dict(self.terms).get(symbol.terms[0][0], 0) if symbol.terms else 0

    def moves_with(self, symbol: Index) -> bool:
        return self.factor(symbol) != 0

    def divisions(self) -> list[Division]:
        direct = [atom for atom, _ in self.terms if isinstance(atom, Division)]
        return direct + [inner for atom in direct for inner in atom.dividend.divisions()]

    def is_linear_in(self, symbol: Index) -> bool:
        return not any(division.dividend.moves_with(symbol) for division in self.divisions())

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value over all lanes."""
        low, high = smallest(*self.offsets), largest(*self.offsets)
        for atom, factor in self.terms:
            rising = largest(factor, 0)
            low, high = low + atom.high * (factor - rising), high + atom.high * rising
        return low, high

    def pick(self, lanes: Sequence[int]) -> Index:
        return self if self.lanes == 1 else Index.of(self.terms, [self.offsets[lane] for lane in lanes])

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, tuple(offset + other for offset in self.offsets)) if other != 0 else self
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        wide, narrow = (self, other) if self.lanes >= other.lanes else (other, self)
        return Index.of(self.terms + other.terms, map(sum, zip(wide.offsets, itertools.cycle(narrow.offsets))))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1) or self is ZERO:
            return self if factor != 0 else ZERO
        return Index(tuple((atom, f * factor) for atom, f in self.terms), tuple(o * factor for o in self.offsets))

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole = Index.of((atom, factor // divisor) for atom, factor in self.terms if divides(divisor, factor))
        rest = Index(tuple(term for term in self.terms if not divides(divisor, term[1])))
        low, high = rest.bounds()
        if is_open(divisor, low, high, *self.offsets, *(factor for _, factor in rest.terms)):
            return self._divided_openly(whole, rest, divisor)
        if all((low + offset) // divisor == (high + offset) // divisor for offset in self.offsets):
            quotient = Index.of(whole.terms, [(low + offset) // divisor for offset in self.offsets])
            return quotient, self - quotient * divisor
        # In units of `grain`, the lanes must all stand at the same point of their period.
        grain = math.gcd(divisor, *(factor for _, factor in rest.terms))
        phases = {offset % divisor // grain for offset in self.offsets}
        if len(phases) > 1:
            raise Irregular
        dividend = Index.of([(atom, factor % divisor // grain) for atom, factor in self.terms], phases)
        whole = Index.of([(atom, f // divisor) for atom, f in self.terms], [o // divisor for o in self.offsets])
        quotient = whole + Index(((Division(dividend, divisor // grain, False), 1),))
        remainder = Index.of([(Division(dividend, divisor // grain, True), grain)], [o % grain for o in self.offsets])
        return quotient, remainder

    def _divided_openly(self, whole: Index, rest: Index, divisor: int) -> tuple[Index, Index]:
        """The same steps, with proofs in the place of arithmetic."""
        low, high = rest.bounds()

        def periods(least: int, greatest: int, period: int) -> int | None:
            guess = long_division(least, period)[0] if is_open(least, period) else least // period
            for count in guess, guess - 1, guess + (constant_term(least) // period if not is_open(period) else 0):
                if surely(count * period <= least) and surely(greatest < (count + 1) * period):
                    return count
            return None

        counts = [periods(low + offset, high + offset, divisor) for offset in self.offsets]
        if None not in counts:
            quotient = Index.of(whole.terms, cast(list[int], counts))
            return quotient, self - quotient * divisor
        grain = common_divisor(divisor, *(factor for _, factor in rest.terms))
        if (phase := periods(self.offsets[0], self.offsets[0], grain)) is None:
            grain, phase = 1, self.offsets[0]
        within = [long_division(offset - phase * grain, divisor) for offset in self.offsets]
        if not all(part == 0 or (surely(part >= 0) and surely(part < grain)) for _, part in within):
            raise Irregular
        if not surely(low + phase * grain >= 0):  # only the sum of the two is sure not to be negative
            whole, rest = ZERO, self.base
        dividend = Index.of([(atom, factor // grain) for atom, factor in rest.terms], [phase])
        if not dividend.terms:
            quotient = Index.of(whole.terms, [phase // (divisor // grain) + count for count, _ in within])
            return quotient, self - quotient * divisor
        divided, left = (Division(dividend, divisor // grain, is_remainder) for is_remainder in (False, True))
        wholes, parts = zip(*within)
        return Index.of([*whole.terms, (divided, 1)], wholes), Index.of([(left, grain)], parts)


ZERO = Index()


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def ravel(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    parts = [index * stride for index, stride in zip(indices, strides) if index is not ZERO]
    if len(parts) < 2:
        return parts[0] if parts else ZERO
    lanes = max(part.lanes for part in parts)
    offsets = map(sum, zip(*(part.offsets * (lanes // part.lanes) for part in parts)))
    return Index.of([term for part in parts for term in part.terms], offsets)


def unravel(flat: Index, shape: Sequence[int]) -> list[Index]:
    indices = [ZERO] * len(shape)
    wide = [dim for dim, size in enumerate(shape) if size != 1]
    for dim in reversed(wide[1:]):
        flat, indices[dim] = divmod(flat, shape[dim])
    if wide:
        indices[wide[0]] = flat
    return indices


class Position:
    """An element of a tensor for each lane. It is given by dimension or flat, and converts only when asked."""

    def __init__(self, shape: Sequence[int], at: Sequence[Index] | Index) -> None:
        self.shape = tuple(shape)
        self.given: tuple[Index, ...] = (at,) if isinstance(at, Index) else tuple(at)
        self.is_flat = isinstance(at, Index)

    @cached_property
    def flat(self) -> Index:
        return self.given[0] if self.is_flat else ravel(self.given, strides_of(self.shape))

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(unravel(self.flat, self.shape)) if self.is_flat else self.given

    @property
    def lanes(self) -> int:
        return max((index.lanes for index in self.given), default=1)

    def reshaped(self, shape: Sequence[int]) -> Position:
        """The same elements of a tensor that has the same size."""
        if tuple(shape) == self.shape:
            return self
        if self.is_flat or [size for size in shape if size != 1] != [size for size in self.shape if size != 1]:
            return Position(shape, self.flat)
        wide = (index for index, size in zip(self.given, self.shape) if size != 1)
        return Position(shape, [ZERO if size == 1 else next(wide) for size in shape])

    def with_given(self, given: Sequence[Index]) -> Position:
        return Position(self.shape, given[0] if self.is_flat else given)

    def pick(self, lanes: Sequence[int]) -> Position:
        return self.with_given([index.pick(lanes) for index in self.given])


@dataclass(frozen=True)
class Box:
    origin: tuple[Index, ...]
    sizes: tuple[int, ...]

    @staticmethod
    def whole(shape: Sequence[int]) -> Box:
        return Box((ZERO,) * len(shape), tuple(shape))

    @staticmethod
    def of_run(shape: Sequence[int], start: Index, length: int) -> Box:
        """`length` elements in a row, which must make a box."""
        sizes = [
            size if divides(size * stride, length) else length // stride if divides(stride, length) else 1
            for size, stride in zip(shape, strides_of(shape))
        ]
        return Box(tuple(unravel(start, shape)), tuple(sizes))
