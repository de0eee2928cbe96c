"""Real and complex numbers in registers, so that one algorithm serves both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from befit.codegen.arithmetic.floats import fma, magnitude
from befit.codegen.kernels.memory import transposed
from befit.codegen.llvm import Operand, Register, concatenate


@dataclass(frozen=True)
class Number:
    """The real part, and the imaginary part if there is one. Each may have many lanes."""

    parts: tuple[Register, ...]

    @staticmethod
    def of(*parts: Register) -> Number:
        return Number(parts)

    @staticmethod
    def joined(numbers: Sequence[Number]) -> Number:
        return Number(tuple(map(concatenate, zip(*(number.parts for number in numbers)))))

    @staticmethod
    def transposed(rows: Sequence[Number]) -> list[Number]:
        """The columns of a square whose side is a power of two."""
        planes = zip(*(row.parts for row in rows))
        return [Number(parts) for parts in zip(*(transposed(list(plane)) for plane in planes))]

    @property
    def real(self) -> Register:
        return self.parts[0]

    @property
    def lanes(self) -> int:
        return self.real.lanes

    def each(self, function: Callable[[Register], Register]) -> Number:
        return Number(tuple(map(function, self.parts)))

    def shuffle(self, picks: Sequence[int]) -> Number:
        return self.each(lambda part: part.shuffle(picks))

    def scaled(self, factor: Operand) -> Number:
        return self.each(lambda part: part * factor)

    def plus_scaled(self, other: Number, factor: Operand) -> Number:
        return Number(tuple(fma(theirs, factor, own) for own, theirs in zip(self.parts, other.parts, strict=True)))

    def where(self, condition: Register, otherwise: Number) -> Number:
        return Number(tuple(map(condition.select, self.parts, otherwise.parts)))

    def conjugate(self) -> Number:
        return Number((self.real, *(-part for part in self.parts[1:])))

    def times_i(self) -> Number:
        return Number.of(-self.parts[1], self.real)

    def plus_product(self, a: Number, b: Number) -> Number:
        total = self.plus_scaled(b, a.real)
        return total.plus_scaled(b.times_i(), a.parts[1]) if a.parts[1:] else total

    def reciprocal(self) -> Number:
        if not self.parts[1:]:
            return Number.of(1 / self.real)
        size = magnitude(self.real) + magnitude(self.parts[1])  # scaling by it keeps the squares in range
        x, y = (part / size for part in self.parts)
        divisor = fma(x, self.real, y * self.parts[1])
        return Number.of(x / divisor, -y / divisor)

    def __add__(self, other: Number) -> Number:
        return Number(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def __sub__(self, other: Number) -> Number:
        return Number(tuple(a - b for a, b in zip(self.parts, other.parts, strict=True)))

    def __neg__(self) -> Number:
        return self.each(lambda part: -part)

    def __mul__(self, other: Number) -> Number:
        product = other.scaled(self.real)
        return product.plus_scaled(other.times_i(), self.parts[1]) if self.parts[1:] else product


class Sum:
    """A number that a loop adds to."""

    def __init__(self, initial: Number) -> None:
        self._parts = [part.code.variable(part) for part in initial.parts]

    def get(self) -> Number:
        return Number(tuple(part.get() for part in self._parts))

    def add_product(self, a: Number, b: Number) -> None:
        for variable, part in zip(self._parts, self.get().plus_product(a, b).parts):
            variable.set(part)


def load_interleaved(pointer: Register, scalar: str, parts: int, lanes: int) -> Number:
    both = pointer.load(scalar, parts * lanes)
    return Number(tuple(both.shuffle(range(part, parts * lanes, parts)) for part in range(parts)))


def store_interleaved(pointer: Register, number: Number) -> None:
    lanes, parts = number.lanes, len(number.parts)
    pointer.store(concatenate(number.parts).shuffle([i % parts * lanes + i // parts for i in range(parts * lanes)]))
