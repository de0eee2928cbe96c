"""Elementwise StableHLO written as mathematics: `where(x < 0, -x, log1p(x * x))`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from befit.dialects.stablehlo.builder import Hlo, Operand
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.ir import IntegerType, Type, Value


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: apply(name, other, self) if reflected else apply(name, self, other)


def _comparison(direction: str) -> Callable[[Term, Term | float], Term]:
    return lambda self, other: Term(self.hlo, self.hlo.compare(direction, self.value, _operand(other)))


@dataclass(frozen=True, eq=False)
class Term:
    """A value with the builder that its operators write to. Equality is spelled `equals` and `differs`."""

    hlo: Hlo
    value: Value

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __mod__, __pow__, __lshift__ = _operator("remainder"), _operator("power"), _operator("shift_left")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __rshift__(self, other: Term | int) -> Term:
        return apply(
            "shift_right_arithmetic" if kind_of(self.element) == "signed" else "shift_right_logical", self, other
        )

    def __neg__(self) -> Term:
        return apply("negate", self)

    def __abs__(self) -> Term:
        return apply("abs", self)

    def __invert__(self) -> Term:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until the program runs: use `where`")

    @property
    def element(self) -> Type:
        return self.value.element

    def full(self, number: float) -> Term:
        """A constant of this term's type."""
        return Term(self.hlo, self.hlo.full_like(self.value, number))

    def to(self, element: Type) -> Term:
        return Term(self.hlo, self.hlo.convert(self.value, element))

    def bitcast(self, element: Type) -> Term:
        return Term(self.hlo, self.hlo.bitcast(self.value, element))

    def bits(self) -> Term:
        """The signed integers that have the same bits."""
        return self.bitcast(IntegerType(bit_width(self.element)))


def _operand(term: Term | float) -> Operand:
    return term.value if isinstance(term, Term) else term


def terms(hlo: Hlo, values: Sequence[Value]) -> list[Term]:
    return [Term(hlo, value) for value in values]


def apply(name: str, *operands: Term | float) -> Term:
    hlo = next(operand.hlo for operand in operands if isinstance(operand, Term))
    return Term(hlo, hlo.apply(name, *map(_operand, operands)))


def _function(name: str) -> Callable[..., Term]:
    return lambda *operands: apply(name, *operands)


atan2, cos, sin, tan = _function("atan2"), _function("cosine"), _function("sine"), _function("tan")
exp, expm1 = _function("exponential"), _function("exponential_minus_one")
log, log1p, sqrt = _function("log"), _function("log_plus_one"), _function("sqrt")
floor, rint, is_finite = _function("floor"), _function("round_nearest_even"), _function("is_finite")
maximum, minimum = _function("maximum"), _function("minimum")


def where(condition: Term, on_true: Term | float, on_false: Term | float) -> Term:
    return Term(condition.hlo, condition.hlo.select(condition.value, _operand(on_true), _operand(on_false)))


def is_nan(x: Term) -> Term:
    return x.differs(x)


def is_inf(x: Term) -> Term:
    return ~(is_finite(x) | is_nan(x))


def copysign(magnitude: Term, sign: Term) -> Term:
    return where(sign.bits() < 0, -abs(magnitude), abs(magnitude))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant coefficient comes first."""
    total = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
