"""The sizes and offsets of one function."""

from befit.ir import INDEX, Block, Builder, Value
from befit.passes.iree.indices import constant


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
        start = offset if isinstance(offset, Value) else self.constant(offset)
        operands = [resource, size, start, self.constant(length)]
        return builder.create("stream.resource.subview", operands, [resource.type]).result
