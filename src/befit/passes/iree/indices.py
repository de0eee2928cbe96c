"""Arithmetic on sizes and offsets, folded where they are known."""

from befit.dialects.arith import NO_OVERFLOW_FLAGS
from befit.ir import INDEX, Attribute, Builder, IntegerAttr, Value


def known(value: Value) -> int | None:
    """The value of an integer constant."""
    op = value.producer
    number = op.attributes.get("value") if op and op.name == "arith.constant" else None
    return number.value if isinstance(number, IntegerAttr) else None


def constant(builder: Builder, number: int) -> Value:
    return builder.create("arith.constant", (), [INDEX], {"value": IntegerAttr.wrapping(number, INDEX)}).result


def folded_sum(builder: Builder, left: Value, right: Value) -> Value | None:
    first, second = known(left), known(right)
    if first == 0 or second == 0:
        return right if first == 0 else left
    return None if first is None or second is None else constant(builder, first + second)


def add(builder: Builder, left: Value, right: Value) -> Value:
    flags: dict[str, Attribute] = {"overflowFlags": NO_OVERFLOW_FLAGS}
    return folded_sum(builder, left, right) or builder.create("arith.addi", [left, right], [INDEX], flags).result
