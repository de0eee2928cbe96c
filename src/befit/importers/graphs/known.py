"""The values of a graph that follow from shapes and constants alone."""

from befit import reference
from befit.ir import Operation, Value
from befit.ir.dtypes import Array
from befit.passes.shapes.tracking import Tracker, is_small, open_attributes
from befit.sizes import is_open


class Known(Tracker):
    """Large tensors count too, if they are plain numbers. Those are evaluated only when a rule asks."""

    def __init__(self) -> None:
        super().__init__()
        self._unevaluated: set[Value] = set()

    def __contains__(self, value: object) -> bool:
        return value in self._unevaluated or super().__contains__(value)

    def __missing__(self, value: Value) -> Array:
        if value not in self:
            raise KeyError(value)
        pending = [value]
        while value in self._unevaluated:
            op = pending[-1].producer
            assert op
            if waiting := [operand for operand in op.operands if operand in self._unevaluated]:
                pending += waiting
            elif pending.pop() in self._unevaluated:
                self.update(zip(op.results, reference.evaluate(op, [self[operand] for operand in op.operands])))
                self._unevaluated.difference_update(op.results)
        return self[value]

    def has_numbers(self, value: Value) -> bool:
        return value in self._unevaluated or super().has_numbers(value)

    def follow(self, op: Operation) -> None:
        is_fixed = not open_attributes(op) and not any(is_open(*result.shape) for result in op.results)
        if is_fixed and all(map(self.has_numbers, op.operands)) and reference.can_evaluate(op):
            self._unevaluated.update(op.results)
        elif all(map(is_small, op.operands)):
            super().follow(op)
