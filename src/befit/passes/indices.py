"""Arithmetic on sizes and offsets, folded where they are known."""

from befit.ir import INDEX, Block, Builder, IntegerAttr, Value


def known(value: Value) -> int | None:
    """The value of an integer constant."""
    op = value.producer
    number = op.attributes.get("value") if op and op.name == "arith.constant" else None
    return number.value if isinstance(number, IntegerAttr) else None


class Indices:
    """Keeps one of each constant at the head of a function, where it dominates every use."""

    def __init__(self, entry: Block) -> None:
        self._entry = entry
        self._constants: dict[int, Value] = {}
        for op in entry:
            if op.name != "arith.constant":
                break
            if op.result.type is INDEX and (number := known(op.result)) is not None:
                self._constants[number] = op.result

    def constant(self, number: int) -> Value:
        if number not in self._constants:
            value = IntegerAttr.wrapping(number, INDEX)
            head = Builder(self._entry, self._entry.first)
            self._constants[number] = head.create("arith.constant", (), [INDEX], {"value": value}).result
        return self._constants[number]

    def add(self, builder: Builder, left: Value, right: Value) -> Value:
        first, second = known(left), known(right)
        if first == 0 or second == 0:
            return right if first == 0 else left
        if first is not None and second is not None:
            return self.constant(first + second)
        return builder.create("arith.addi", [left, right], [INDEX]).result

    def subview(self, builder: Builder, resource: Value, offset: int | Value, length: int) -> Value:
        size = builder.create("stream.resource.size", [resource], [INDEX]).result
        start = self.constant(offset) if isinstance(offset, int) else offset
        operands = [resource, size, start, self.constant(length)]
        return builder.create("stream.resource.subview", operands, [resource.type]).result
