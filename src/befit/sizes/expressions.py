"""Polynomials with whole coefficients in *atoms*: names, `floordiv(x, d)` and `max(x, 0)`.

These three are enough, since `x % d` is `x - d * (x // d)`, and `max(a, b)` is `b + max(a - b, 0)`. No name is
negative, and neither is an open divisor. Division by a divisor that is 0 at run time divides by 1.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from befit.errors import Error
from befit.sizes.facts import USUAL_SIZE, current_facts

_LONGEST_TEXT = 1 << 15
_MOST_CASES = 6
"""How many atoms a proof may take apart."""
_remembered = functools.lru_cache(maxsize=1 << 14)
"""For arithmetic, which depends on no facts. A compile does the same sums again and again."""


class NeedsNumber(Error):
    """Something cannot be done for all values of these sizes."""

    def __init__(self, *sizes: int, reason: str = "") -> None:
        self.names, self.reason = symbols_in(*sizes), reason
        super().__init__(f"the size {' or '.join(sorted(self.names))} must be a number here")

    def at(self, name: str, location: object) -> NeedsNumber:
        """The innermost op to say so is the reason."""
        self.reason = self.reason or f"'{name.rpartition('.')[2]}' at {location} needs a number"
        return self


class Atom(NamedTuple):
    """A name has no operands, `max(x, 0)` has one, and `floordiv(x, d)` has two."""

    text: str
    operands: tuple[int, ...] = ()


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Condition:
    """A comparison that holds for some sizes only: wherever `margin` is not negative."""

    def __init__(self, margin: int) -> None:
        self.margin = margin

    def __bool__(self) -> NoReturn:
        raise NeedsNumber(self.margin)


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if type(other) not in (Size, int):
            if isinstance(other, float):
                raise NeedsNumber(self)
            if not hasattr(other, "__index__") or hasattr(other, "__len__"):
                return NotImplemented
            other = operator.index(other)
        return function(other, self) if reflected else function(self, other)

    return method


@_remembered
def _add(a: int, b: int) -> int:
    terms = dict(terms_of(a))
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return _sum(terms)


@_remembered
def _multiply(a: int, b: int) -> int:
    terms: Terms = {}
    for left, first in terms_of(a).items():
        for right, second in terms_of(b).items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + first * second
    return _sum(terms)


@_remembered
def _floor_divide(x: int, divisor: int) -> int:
    if isinstance(divisor, Size):
        exact = _exact_quotient(x, divisor)
        return _atom("floordiv", x, divisor) if exact is None else exact
    if not isinstance(x, Size):
        return x // divisor
    if divisor <= 0:
        return -x // -divisor if divisor else 1 // divisor
    whole = _sum({monomial: c // divisor for monomial, c in x.terms.items() if c % divisor == 0})
    rest: int = x - whole * divisor
    if not isinstance(rest, Size):
        return whole + rest // divisor
    for monomial, sign in rest.terms.items():  # (p + y // a) // d is (a * p + y) // (a * d)
        if abs(sign) == 1 and len(monomial) == 1 and len(monomial[0].operands) == 2:
            y, a = monomial[0].operands
            if not isinstance(a, Size):
                others = _add(rest, _sum({monomial: -sign}))
                return whole + (a * others + (y if sign > 0 else a - 1 - y)) // (a * divisor)
    if _leading(rest) < 0:
        return whole - _floor_divide(divisor - 1 - rest, divisor)
    constant = rest.terms.get((), 0)
    common = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    rest = _sum({monomial: (c if monomial else c % divisor) // common for monomial, c in rest.terms.items()})
    return (
        whole + constant // divisor + (rest // (divisor // common) if common > 1 else _atom("floordiv", rest, divisor))
    )


def _at_least_zero(x: int) -> bool | Condition:
    return True if _is_proved(x) else False if _is_proved(-1 - x) else Condition(x)


class Size(int if TYPE_CHECKING else object):  # type: ignore[misc]
    """An expression that is no plain number. To a type checker it is an `int`, and its `Condition`s are `bool`."""

    terms: Terms
    text: str

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__, __rsub__ = (_operator(lambda a, b: a + b * -1, reflected) for reflected in (False, True))
    __floordiv__, __rfloordiv__ = (_operator(_floor_divide, reflected) for reflected in (False, True))
    __mod__, __rmod__ = (_operator(lambda a, b: a - a // b * b, reflected) for reflected in (False, True))
    __divmod__, __rdivmod__ = (_operator(lambda a, b: (a // b, a % b), reflected) for reflected in (False, True))
    __ge__, __le__ = (_operator(lambda a, b: _at_least_zero(a - b), reflected) for reflected in (False, True))
    __gt__, __lt__ = (_operator(lambda a, b: _at_least_zero(a - b - 1), reflected) for reflected in (False, True))

    def _refuse(self, *_: Any) -> NoReturn:
        raise NeedsNumber(self)

    if not TYPE_CHECKING:
        __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __round__ = __rpow__ = bit_length = _refuse
        __and__ = __rand__ = __or__ = __ror__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse

        def __pow__(self, power):
            return math.prod([self] * power)

    def __neg__(self) -> int:
        return _multiply(self, -1)

    def __abs__(self) -> int:
        return largest(self, -self)

    def __bool__(self) -> bool:
        return True if _is_proved(self - 1) or _is_proved(-1 - self) else self._refuse()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text

    def __str__(self) -> str:
        """As it stands in MLIR text, in place of a number."""
        return f"${{{self.text}}}"


def terms_of(x: int) -> Terms:
    return x.terms if isinstance(x, Size) else {(): x}


def _sum(terms: Terms) -> int:
    """The highest degree comes first, and the constant last."""
    ordered = sorted((term for term in terms.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    if not ordered or not ordered[0][0]:
        return ordered[0][1] if ordered else 0
    size, text = Size(), ""
    for monomial, c in ordered:
        factors = [str(abs(c))] * (abs(c) != 1 or not monomial) + [atom.text for atom in monomial]
        text += f" {'-' if c < 0 else '+'} {'*'.join(factors)}"
    size.terms, size.text = dict(ordered), text[3:] if text[1] == "+" else f"-{text[3:]}"
    if len(text) > _LONGEST_TEXT:
        raise NeedsNumber(size, reason="an expression in it grows too long")
    return size


def _leading(x: int) -> int:
    return next(iter(terms_of(x).values()))


@_remembered
def _atom(function: str, *operands: int) -> int:
    return _sum({(Atom(f"{function}({operands[0]!r}, {(*operands, 0)[1]!r})", operands),): 1})


@_remembered
def symbol(name: str) -> int:
    return _sum({(Atom(name),): 1})


def is_open(*values: object) -> bool:
    """Whether any of them is an expression."""
    return Size in map(type, values)


def symbols_in(*values: object) -> set[str]:
    return {name for x in values if isinstance(x, Size) for name in _names(x)}


@_remembered
def _names(x: Size) -> frozenset[str]:
    return frozenset(name for atom in _atoms(x) for name in symbols_in(*atom.operands) or [atom.text])


def _positive_part(x: int) -> int:
    if isinstance(holds := _at_least_zero(x), bool) or _is_proved(-x):
        return x if holds is True else 0
    common = math.gcd(*terms_of(x).values())
    # Of two ways to write it, the one that does not repeat the longest term, which may be a nest of maxima.
    _, sign = max(terms_of(x).items(), key=lambda term: sum(len(atom.text) for atom in term[0]))
    return x + _positive_part(-x) if sign < 0 else common * _atom("max", x // common)


def largest(*values: int) -> int:
    if Size not in map(type, values):
        return max(values)
    return functools.reduce(lambda a, b: b + _positive_part(a - b), sorted(values, key=lambda x: -len(repr(x))))


def smallest(*values: int) -> int:
    return -largest(*(-x for x in values)) if Size in map(type, values) else min(values)


def indicator(holds: bool) -> int:
    """1 where a comparison holds, and 0 elsewhere."""
    if isinstance(holds, Condition):
        return _positive_part(holds.margin + 1) - _positive_part(holds.margin)
    return int(holds)


def constant_term(x: int) -> int:
    return terms_of(x).get((), 0)


def ceil_div(x: int, divisor: int) -> int:
    return (x + divisor - 1) // divisor


@_remembered
def long_division(x: int, divisor: int) -> tuple[int, int]:
    """Of polynomials. The remainder has the terms that are no multiples of the divisor's first. It may be negative."""
    quotient, remainder, (head, lead) = 0, 0, next(iter(terms_of(divisor).items()))
    while x != 0:
        monomial, c = next(iter(terms_of(x).items()))
        if c % lead or Counter(head) - Counter(monomial):
            remainder, x = remainder + _sum({monomial: c}), x - _sum({monomial: c})
        else:
            step = _sum({tuple(sorted((Counter(monomial) - Counter(head)).elements())): c // lead})
            quotient, x = quotient + step, x - step * divisor
    return quotient, remainder


def _exact_quotient(x: int, divisor: int) -> int | None:
    quotient, remainder = long_division(x, divisor)
    return quotient if remainder == 0 else None


def divides(divisor: int, x: int) -> bool:
    """Whether it does so for all sizes."""
    return _exact_quotient(x, divisor) is not None if is_open(divisor, x) and divisor != 0 else x % divisor == 0


def common_divisor(*values: int) -> int:
    """The greatest, for numbers. For expressions, a large one."""

    def of_two(a: int, b: int) -> int:
        if not is_open(a, b):
            return math.gcd(a, b)
        for x, other in (a, b), (b, a):
            if x != 0 and divides(x, other):
                return x if typical(x) > 0 else -x
        terms = [*terms_of(a).items(), *terms_of(b).items()]
        shared = functools.reduce(operator.and_, (Counter(monomial) for monomial, _ in terms))
        return _sum({tuple(sorted(shared.elements())): math.gcd(*(c for _, c in terms))})

    return functools.reduce(of_two, values, 0)


@_remembered
def outermost_step(size: int) -> tuple[str, tuple[int, ...]]:
    """How to work it out: "add", "mul", "floordiv" or "max" (with 0) of these operands. A name has none."""
    *others, (monomial, c) = terms_of(size).items()
    if others:
        return "add", (_sum(dict(others)), _sum({monomial: c}))
    if c != 1 or len(monomial) > 1:
        return "mul", (_sum({monomial: 1}), c) if c != 1 else (_sum({monomial[:-1]: 1}), _sum({monomial[-1:]: 1}))
    return ("name", "max", "floordiv")[len(monomial[0].operands)], monomial[0].operands


def _mapped(x: int, value_of: Callable[[Atom], int]) -> int:
    if not isinstance(x, Size):
        return x
    return sum([c * math.prod(map(value_of, monomial)) for monomial, c in x.terms.items()])


def evaluate(x: int, values: Mapping[str, int], default: int | None = None) -> int:
    """With these values for the names. Without a default, the other names stay."""

    if not isinstance(x, Size):
        return x
    known: dict[str, int] = {}

    def once(atom: Atom) -> int:
        if atom.text not in known:
            known[atom.text] = value_of(atom)
        return known[atom.text]

    def value_of(atom: Atom) -> int:
        match [_mapped(operand, once) for operand in atom.operands]:
            case [operand]:
                return largest(operand, 0)
            case [dividend, divisor]:
                return dividend // (divisor if isinstance(divisor, Size) else max(divisor, 1))
        return values.get(atom.text, symbol(atom.text) if default is None else default)

    return _mapped(x, once)


@_remembered
def _sample(x: int, default: int, *values: tuple[str, int]) -> int:
    return evaluate(x, dict(values), default)


def typical(x: int) -> int:
    """The number to tune for. That of an expression is never 0, so that costs may divide by it."""
    return _sample(x, USUAL_SIZE, *current_facts().typical.items()) or 1 if isinstance(x, Size) else x


def _is_proved(x: int, cases: int = _MOST_CASES) -> bool:
    """Whether it is never negative. False may only mean that no proof was found."""
    if not isinstance(x, Size):
        return x >= 0
    facts = current_facts()
    if (known := facts.proved.get(x)) is not None:
        return known
    # A few samples refute most claims at once.
    could_be = _sample(x, 0, *facts.least.items()) >= 0 and _sample(x, 1 << 40) >= 0 and typical(x) >= 0
    holds = could_be and (_has_no_negative_term(x, facts.least) or (cases > 0 and _is_proved_by_cases(x, cases - 1)))
    if holds or not could_be or cases == _MOST_CASES:
        facts.proved[x] = holds
    return holds


def _atoms(x: Size) -> Iterable[Atom]:
    return dict.fromkeys(atom for monomial in x.terms for atom in monomial)


def _has_no_negative_term(x: Size, least: Mapping[str, int]) -> bool:
    """Once each atom is counted from the least value that it can have."""
    if not all(_is_proved(atom.operands[0]) for atom in _atoms(x) if len(atom.operands) == 2):
        return False
    shifted = _mapped(x, lambda atom: _sum({(atom,): 1, (): least.get(atom.text, 0)}))
    return min(terms_of(shifted).values()) >= 0


def _is_proved_by_cases(x: Size, cases: int) -> bool:
    """Puts a bound in the place of the outermost atom."""
    atom = max(_atoms(x), key=lambda atom: (bool(atom.operands), len(atom.text)))
    if not atom.operands or any(monomial.count(atom) > 1 for monomial in x.terms):
        return False
    rest = _sum({monomial: c for monomial, c in x.terms.items() if atom not in monomial})
    factor, y = (x - rest) // _sum({(atom,): 1}), atom.operands[0]
    if not (rises := _is_proved(factor, cases)) and not _is_proved(-factor, cases):
        return False
    if len(atom.operands) == 1:
        return (any if rises else all)(_is_proved(bound, cases) for bound in (rest, rest + factor * y))
    divisor = atom.operands[1]
    if not isinstance(divisor, Size):  # x is whole, so it is enough to show that it is above -1
        nearest = y - (divisor - 1) * rises
        if _is_proved(divisor * rest + factor * nearest + divisor - 1, cases):
            return True
    if not _is_proved(y, cases):
        return False
    share = _exact_quotient(factor, divisor)
    return _is_proved(rest if rises else rest + (factor if share is None else share) * y, cases)
