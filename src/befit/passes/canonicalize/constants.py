"""Recognising constants, whatever their dialect."""

from collections.abc import Sequence

from befit.ir import (
    Attribute,
    Builder,
    DenseElementsAttr,
    FloatAttr,
    FloatType,
    IndexType,
    IntegerAttr,
    IntegerType,
    Operation,
    Value,
)


def constant_of(value: Value) -> Attribute | None:
    op = value.producer
    return op.attributes.get("value") if op and op.name in ("arith.constant", "stablehlo.constant") else None


def scalar_of(value: Value) -> IntegerAttr | FloatAttr | None:
    """The one number that a constant scalar, or every element of a constant tensor or vector, has."""
    constant = constant_of(value)
    if isinstance(constant, DenseElementsAttr) and constant.is_splat:
        bits, element = int.from_bytes(constant.data, "little"), constant.type.element
        if isinstance(element, FloatType):
            return FloatAttr(bits, element)
        return IntegerAttr.wrapping(bits, element) if isinstance(element, IntegerType | IndexType) else None
    return constant if isinstance(constant, IntegerAttr | FloatAttr) else None


def integer_of(value: Value) -> int | None:
    scalar = scalar_of(value)
    return scalar.value if isinstance(scalar, IntegerAttr) else None


def equals(value: Value, number: float) -> bool:
    """Whether every element is exactly this number. A zero's sign counts, and for integers -1 is all ones."""
    scalar = scalar_of(value)
    if isinstance(scalar, IntegerAttr):
        is_held = number != 1 or scalar.type not in (IntegerType(1, "s"), IntegerType(0))
        return is_held and scalar is IntegerAttr.wrapping(int(number), scalar.type)
    is_usual = scalar is not None and scalar.type.name in ("bf16", "f16", "f32", "f64")
    return scalar is not None and is_usual and scalar is FloatAttr.of(number, scalar.type)


def put_constant_last(builder: Builder, op: Operation) -> Sequence[Value] | None:
    if not constant_of(op.operands[0]) or constant_of(op.operands[1]):
        return None
    op.set_operands(op.operands[::-1])
    return op.results
