"""The values of open sizes, as a program runs."""

from collections.abc import Sequence
from typing import Any

from befit.ir import (
    Attribute,
    Block,
    DenseArrayAttr,
    DenseElementsAttr,
    IntegerAttr,
    Operation,
    TensorType,
    Type,
    Value,
)
from befit.sizes import evaluate, is_open, symbols_in


class Sizes(dict[str, int]):
    def learn(self, values: Sequence[Value], arrays: Sequence[Any]) -> None:
        """From each dimension that is a bare name."""
        for value, array in zip(values, arrays):
            if isinstance(value.type, TensorType) and is_open(*value.shape):
                self.update((repr(x), n) for x, n in zip(value.shape, array.shape) if symbols_in(x) == {repr(x)})

    def applied(self, op: Operation) -> Operation:
        """A copy with numbers for all its sizes. It borrows the regions, which work on scalars."""
        operands = Block(self._type(x.type) for x in op.operands).arguments
        attributes = {name: self._attribute(attribute) for name, attribute in op.attributes.items()}
        copy = Operation(op.name, operands, [self._type(x.type) for x in op.results], attributes, (), op.location)
        copy.regions = op.regions
        return copy

    def _type(self, type: Type) -> Any:
        if isinstance(type, TensorType):
            return type.replace(shape=tuple(evaluate(size, self) for size in type.shape))
        return type

    def _attribute(self, attribute: Attribute) -> Attribute:
        match attribute:
            case IntegerAttr(value) if is_open(value):
                return attribute.replace(value=evaluate(value, self))
            case DenseArrayAttr() if is_open(*attribute.values):
                return DenseArrayAttr.of(evaluate(value, self) for value in attribute.values)
            case DenseElementsAttr() if is_open(*attribute.type.shape):
                return DenseElementsAttr.from_bytes(self._type(attribute.type), attribute.first.tobytes())
        return attribute
