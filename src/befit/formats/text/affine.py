"""Affine maps and integer sets. Constants are folded as in MLIR; its deeper simplifications are not made."""

import operator
from collections.abc import Callable
from typing import Literal

from befit import limits
from befit.formats.text.scanner import Scanner
from befit.ir.rare_attributes import AffineBinary, AffineExpr, AffineLeaf, AffineMapAttr, IntegerSetAttr

Kind = Literal["+", "*", "mod", "floordiv", "ceildiv"]

_PRODUCTS: tuple[Kind, ...] = ("*", "mod", "floordiv", "ceildiv")
_FOLDS: dict[Kind, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": lambda left, right: -(-left // right),
}


def _constant(value: int) -> AffineExpr:
    return AffineLeaf("constant", value)


def _value(expression: AffineExpr) -> int | None:
    return expression.value if isinstance(expression, AffineLeaf) and expression.kind == "constant" else None


def _has_dims(expression: AffineExpr) -> bool:
    if isinstance(expression, AffineBinary):
        return _has_dims(expression.left) or _has_dims(expression.right)
    return isinstance(expression, AffineLeaf) and expression.kind == "dim"


def _combine(kind: Kind, left: AffineExpr, right: AffineExpr) -> AffineExpr:
    commutes, first, second = kind in ("+", "*"), _value(left), _value(right)
    if first is not None and second is not None:
        if (commutes or second > 0) and abs(folded := _FOLDS[kind](first, second)) < 2**63:
            return _constant(folded)
    elif commutes and (first is not None or (_has_dims(right) and not _has_dims(left))):
        return _combine(kind, right, left)
    elif second is not None:
        if (kind, second) in (("+", 0), ("*", 1), ("floordiv", 1), ("ceildiv", 1)):
            return left
        if (kind, second) in (("*", 0), ("mod", 1)):
            return _constant(0)
        if commutes and isinstance(left, AffineBinary) and left.kind == kind and _value(left.right) is not None:
            merged = _combine(kind, left.right, right)
            if _value(merged) is not None:
                return _combine(kind, left.left, merged)
    return AffineBinary(kind, left, right)


def _negate(expression: AffineExpr) -> AffineExpr:
    return _combine("*", expression, _constant(-1))


class AffineReader:
    """Reads `<(dims)[symbols] ...>`."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._names: dict[str, AffineExpr] = {}
        self._terms = 0
        scanner.expect("<")
        self._dims = self._declare("()", "dim")
        self._symbols = self._declare("[]", "symbol") if scanner.at("[") else 0

    def map(self) -> AffineMapAttr:
        self._scanner.expect("->")
        results = self._scanner.enclosed("()", self._expression)
        self._scanner.expect(">")
        return AffineMapAttr(self._dims, self._symbols, tuple(results))

    def set(self) -> IntegerSetAttr:
        self._scanner.expect(":")
        constraints = self._scanner.enclosed("()", self._constraint) or [(_constant(0), True)]
        self._scanner.expect(">")
        return IntegerSetAttr(self._dims, self._symbols, *zip(*constraints))

    def _declare(self, brackets: str, kind: Literal["dim", "symbol"]) -> int:
        start = self._scanner.position
        names = self._scanner.enclosed(brackets, self._scanner.keyword)
        for index, name in enumerate(names):
            if name in self._names:
                raise self._scanner.error(f"'{name}' is declared twice", start)
            self._names[name] = AffineLeaf(kind, index)
        return len(names)

    def _constraint(self) -> tuple[AffineExpr, bool]:
        left = self._expression()
        relation = next((sign for sign in "<=>" if self._scanner.accept(sign)), None)
        if relation is None:
            raise self._scanner.expected("'>=', '<=' or '=='")
        self._scanner.expect("=")
        right = self._expression()
        greater, lesser = (right, left) if relation == "<" else (left, right)
        return _combine("+", greater, _negate(lesser)), relation == "="

    def _expression(self) -> AffineExpr:
        self._terms = 0
        return self._sum()

    def _sum(self) -> AffineExpr:
        total = self._product()
        while (adds := self._scanner.accept("+")) or self._scanner.accept("-"):
            total = _combine("+", total, self._product() if adds else _negate(self._product()))
        return total

    def _product(self) -> AffineExpr:
        left = self._term()
        while kind := next((kind for kind in _PRODUCTS if self._scanner.accept(kind)), None):
            start, right = self._scanner.position, self._term()
            if _has_dims(right) and (kind != "*" or _has_dims(left)):
                raise self._scanner.error(f"the expression is not affine: '{kind}' needs a constant or symbol", start)
            left = _combine(kind, left, right)
        return left

    def _term(self) -> AffineExpr:
        scanner, start = self._scanner, self._scanner.position
        self._terms += 1
        if self._terms > limits.AFFINE_TERMS:
            raise scanner.error(f"an affine expression has more than {limits.AFFINE_TERMS} terms")
        if scanner.accept("("):
            inner = self._sum()
            scanner.expect(")")
            return inner
        if scanner.text[start : start + 2].removeprefix("-")[:1].isdigit():
            return _constant(scanner.integer())
        if scanner.accept("-"):
            return _negate(self._term())
        if (name := scanner.keyword()) not in self._names:
            raise scanner.error(f"'{name}' is not a dimension or symbol", start)
        return self._names[name]


def spell(attribute: AffineMapAttr | IntegerSetAttr) -> str:
    head = f"({', '.join(f'd{index}' for index in range(attribute.dims))})"
    if attribute.symbols:
        head += f"[{', '.join(f's{index}' for index in range(attribute.symbols))}]"
    if isinstance(attribute, AffineMapAttr):
        return f"affine_map<{head} -> ({', '.join(map(_spell, attribute.results))})>"
    constraints = zip(attribute.constraints, attribute.is_equality)
    listed = ", ".join(f"{_spell(side)} {'==' if is_equality else '>='} 0" for side, is_equality in constraints)
    return f"affine_set<{head} : ({listed})>"


def _spell(expression: AffineExpr, tight: bool = False) -> str:
    match expression:
        case AffineLeaf(kind, value):
            return {"dim": "d", "symbol": "s", "constant": ""}[kind] + str(value)
        case AffineBinary("*", left, AffineLeaf("constant", -1)):
            text = f"-{_spell(left, True)}"
        case AffineBinary("+", left, AffineBinary("*", right, AffineLeaf("constant", -1))):
            text = f"{_spell(left)} - {_spell(right, isinstance(right, AffineBinary) and right.kind == '+')}"
        case AffineBinary("+", left, AffineBinary("*", right, AffineLeaf("constant", factor))) if factor < 0:
            text = f"{_spell(left)} - {_spell(right, True)} * {-factor}"
        case AffineBinary("+", left, AffineLeaf("constant", value)) if value < 0:
            text = f"{_spell(left)} - {-value}"
        case AffineBinary(operation, left, right):
            text = f"{_spell(left, operation != '+')} {operation} {_spell(right, operation != '+')}"
    return f"({text})" if tight else text
