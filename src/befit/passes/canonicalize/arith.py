"""Folds arithmetic on scalars and on splats, and drops operations that change nothing."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from befit.dialects.arith import FLOAT_PREDICATES, INTEGER_PREDICATES, NO_OVERFLOW_FLAGS
from befit.dialects.common import scalar_type, types_of
from befit.ir import (
    BF16,
    F16,
    F32,
    F64,
    Attribute,
    Builder,
    DenseElementsAttr,
    FloatAttr,
    FloatType,
    IndexType,
    IntegerAttr,
    IntegerType,
    Operation,
    Type,
    UnrankedTensorType,
    Value,
)
from befit.ir.dtypes import element_bytes
from befit.ir.rewriting import Rules
from befit.ir.types import ShapedType, width_of

RULES: Rules[Builder] = Rules()

_Fold = Callable[[int, int], int]


def _toward_zero(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _upward(left: int, right: int) -> int:
    return -(-left // right)


_SIGNED: dict[str, _Fold] = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "andi": operator.and_, "ori": operator.or_,
    "xori": operator.xor, "maxsi": max, "minsi": min, "divsi": _toward_zero, "floordivsi": operator.floordiv,
    "ceildivsi": _upward, "remsi": lambda left, right: left - right * _toward_zero(left, right),
    "shrsi": operator.rshift,
}  # fmt: skip
_UNSIGNED: dict[str, _Fold] = {
    "maxui": max, "minui": min, "divui": operator.floordiv, "ceildivui": _upward, "remui": operator.mod,
    "shli": operator.lshift, "shrui": operator.rshift,
}  # fmt: skip
_FLOAT: dict[str, Callable[..., float]] = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_NEUTRAL: dict[str, float] = {
    "addi": 0, "subi": 0, "muli": 1, "andi": -1, "ori": 0, "xori": 0, "shli": 0, "shrsi": 0, "shrui": 0, "divsi": 1,
    "divui": 1, "ceildivsi": 1, "ceildivui": 1, "floordivsi": 1, "addf": -0.0, "subf": 0.0, "mulf": 1, "divf": 1,
}  # fmt: skip
_ABSORBING = {"muli": 0, "andi": 0, "ori": -1}
_COMMUTING = "addi muli andi ori xori maxsi minsi maxui minui addf mulf"
_FOLDED_FLOATS = (BF16, F16, F32, F64)


def _named(*names: str) -> list[str]:
    return [f"arith.{name}" for listed in names for name in listed.split()]


def _short(op: Operation) -> str:
    return op.name.removeprefix("arith.")


def _constant_of(value: Value) -> Attribute | None:
    op = value.producer
    return op.attributes.get("value") if op and op.name in ("arith.constant", "stablehlo.constant") else None


def _scalar_of(value: Value) -> IntegerAttr | FloatAttr | None:
    """The one number that a constant scalar, or every element of a constant tensor or vector, has."""
    constant = _constant_of(value)
    if isinstance(constant, DenseElementsAttr) and constant.is_splat:
        bits, element = int.from_bytes(constant.data, "little"), constant.type.element
        if isinstance(element, FloatType):
            return FloatAttr(bits, element)
        return IntegerAttr.wrapping(bits, element) if isinstance(element, IntegerType | IndexType) else None
    return constant if isinstance(constant, IntegerAttr | FloatAttr) else None


def integer_of(value: Value) -> int | None:
    scalar = _scalar_of(value)
    return scalar.value if isinstance(scalar, IntegerAttr) else None


def _equals(value: Value, number: float) -> bool:
    """Whether every element is exactly this number. A zero's sign counts, and for integers -1 is all ones."""
    scalar = _scalar_of(value)
    if isinstance(scalar, IntegerAttr):
        is_held = number != 1 or scalar.type not in (IntegerType(1, "s"), IntegerType(0))
        return is_held and scalar is IntegerAttr.wrapping(int(number), scalar.type)
    is_usual = scalar is not None and scalar.type in _FOLDED_FLOATS
    return scalar is not None and is_usual and scalar is FloatAttr.of(number, scalar.type)


def _width(type: Type) -> int:
    return width_of(scalar_type(type))


def _integers(op: Operation, signed: bool) -> list[int] | None:
    """The operands, if all are known."""
    values, count = [], 1 << _width(op.operands[0].type)
    for operand in op.operands:
        if (value := integer_of(operand)) is None:
            return None
        values.append((value + count // 2) % count - count // 2 if signed else value % count)
    return values


def _floats(op: Operation) -> list[float] | None:
    scalars = [_scalar_of(operand) for operand in op.operands]
    values = [scalar.value for scalar in scalars if isinstance(scalar, FloatAttr) and scalar.type in _FOLDED_FLOATS]
    return values if len(values) == len(scalars) else None


def _constant(builder: Builder, type: Type, bits: int) -> Value | None:
    element = scalar_type(type)
    if not isinstance(element, IntegerType | IndexType | FloatType) or isinstance(type, UnrankedTensorType):
        return None
    value: Attribute = (
        FloatAttr(bits, element) if isinstance(element, FloatType) else IntegerAttr.wrapping(bits, element)
    )
    if isinstance(type, ShapedType):
        if not type.is_static:
            return None
        value = DenseElementsAttr.from_bytes(
            type, (bits % (1 << _width(type))).to_bytes(element_bytes(element), "little")
        )
    return builder.create("arith.constant", (), [type], {"value": value}).result


@RULES.on(*_named(*_SIGNED, *_UNSIGNED))
def fold_integers(builder: Builder, op: Operation) -> Value | None:
    """What is undefined, a division by zero or a shift by the width or more, is left to happen at run time."""
    name = _short(op)
    if (operands := _integers(op, name in _SIGNED)) is None:
        return None
    left, right = operands
    if (name.startswith("sh") and not 0 <= right < _width(op.result.type)) or (
        not right and ("div" in name or "rem" in name)
    ):
        return None
    return _constant(builder, op.result.type, (_SIGNED | _UNSIGNED)[name](left, right))


@RULES.on(*_named(*_FLOAT))
def fold_floats(builder: Builder, op: Operation) -> Value | None:
    """A double has over twice the digits of the narrower formats, so rounding by way of one is exact."""
    element = scalar_type(op.result.type)
    if (operands := _floats(op)) is None or "roundingmode" in op.attributes or not isinstance(element, FloatType):
        return None
    with np.errstate(all="ignore"):
        return _constant(builder, op.result.type, FloatAttr.of(_FLOAT[_short(op)](*operands), element).bits)


@RULES.on("arith.negf")
def fold_negation(builder: Builder, op: Operation) -> Value | None:
    scalar, inner = _scalar_of(op.operands[0]), op.operands[0].producer
    if isinstance(scalar, FloatAttr) and scalar.type in _FOLDED_FLOATS:
        return _constant(builder, op.result.type, scalar.bits ^ 1 << scalar.type.width - 1)
    return inner.operands[0] if inner and inner.name == op.name else None


@RULES.on("arith.cmpi")
def fold_integer_comparison(builder: Builder, op: Operation) -> Value | None:
    predicate = INTEGER_PREDICATES[op.integer("predicate")]
    operands = [0, 0] if op.operands[0] is op.operands[1] else _integers(op, predicate[0] == "s")
    return None if operands is None else _constant(builder, op.result.type, _RELATIONS[predicate[-2:]](*operands))


@RULES.on("arith.cmpf")
def fold_float_comparison(builder: Builder, op: Operation) -> Value | None:
    if (operands := _floats(op)) is None:
        return None
    predicate, has_nan = FLOAT_PREDICATES[op.integer("predicate")], bool(np.isnan(operands).any())
    truth = {"true": True, "false": False, "ord": not has_nan, "uno": has_nan}.get(predicate)
    if truth is None:
        truth = predicate[0] == "u" if has_nan else _RELATIONS[predicate[1:]](*operands)
    return _constant(builder, op.result.type, truth)


@RULES.on(*_named("extsi extui trunci index_cast index_castui"))
def fold_integer_cast(builder: Builder, op: Operation) -> Value | None:
    operands = _integers(op, not op.name.endswith("ui"))
    is_integer = isinstance(scalar_type(op.result.type), IntegerType | IndexType)
    return _constant(builder, op.result.type, operands[0]) if operands and is_integer else None


@RULES.on(*_named(_COMMUTING))
def put_constant_last(builder: Builder, op: Operation) -> Sequence[Value] | None:
    if not _constant_of(op.operands[0]) or _constant_of(op.operands[1]):
        return None
    op.set_operands(op.operands[::-1])
    return op.results


@RULES.on(*_named(*_NEUTRAL))
def drop_neutral_operand(builder: Builder, op: Operation) -> Value | None:
    (left, right), name = op.operands, _short(op)
    if name in _ABSORBING and _equals(right, _ABSORBING[name]):
        return right
    return left if _equals(right, _NEUTRAL[name]) and "roundingmode" not in op.attributes else None


@RULES.on(*_named("andi ori maxsi minsi maxui minui subi xori"))
def combine_with_itself(builder: Builder, op: Operation) -> Value | None:
    if op.operands[0] is not op.operands[1]:
        return None
    return _constant(builder, op.result.type, 0) if _short(op) in ("subi", "xori") else op.operands[0]


@RULES.on(*_named("addi muli"))
def merge_constants(builder: Builder, op: Operation) -> Value | None:
    """`(x + a) + b` is `x + (a + b)`. Promises about overflow do not carry over."""
    inner, outer = op.operands[0].producer, integer_of(op.operands[1])
    if inner is None or inner.name != op.name or outer is None or (first := integer_of(inner.operands[1])) is None:
        return None
    merged = _constant(builder, op.result.type, _SIGNED[_short(op)](first, outer))
    attributes: dict[str, Attribute] = {"overflowFlags": NO_OVERFLOW_FLAGS}
    return merged and builder.create(op.name, [inner.operands[0], merged], [op.result.type], attributes).result


@RULES.on("arith.select")
def decide_select(builder: Builder, op: Operation) -> Value | None:
    condition, on_true, on_false = op.operands
    known = 1 if on_true is on_false else integer_of(condition)
    return None if known is None else on_true if known else on_false


@RULES.on("builtin.unrealized_conversion_cast")
def cancel_casts(builder: Builder, op: Operation) -> Sequence[Value] | None:
    inner = op.operands[0].producer if op.operands else None
    sources = inner.operands if inner and inner.name == op.name and inner.results == op.operands else ()
    return next(
        (values for values in (op.operands, sources) if values and types_of(values) == types_of(op.results)), None
    )
