"""Arithmetic on sizes and offsets, folded where they are known."""

from befit.dialects.arith import NO_OVERFLOW_FLAGS
from befit.ir import INDEX, Attribute, Block, Builder, IntegerAttr, Value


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


class Indices:
    """Keeps one of each constant at the head of a function, where it dominates every use."""

    def __init__(self, entry: Block) -> None:
        self._entry = entry
        self._constants: dict[int, Value] = {}

    def constant(self, number: int) -> Value:
        if number not in self._constants:
            self._constants[number] = constant(Builder(self._entry, self._entry.first), number)
        return self._constants[number]

    def subview(self, builder: Builder, resource: Value, offset: int | Value, length: int) -> Value:
        size = builder.create("stream.resource.size", [resource], [INDEX]).result
        start = self.constant(offset) if isinstance(offset, int) else offset
        operands = [resource, size, start, self.constant(length)]
        return builder.create("stream.resource.subview", operands, [resource.type]).result
