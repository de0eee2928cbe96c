"""Copying ops into a function of their own."""

from collections.abc import Callable, Iterable

from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Location, Operation, Value


class Outline:
    """What its ops use from outside becomes an argument, unless `is_remade` says that it is cheaper to make again."""

    def __init__(self, name: str, location: Location, is_remade: Callable[[Value], bool], private: bool = True) -> None:
        self.function = func.create(name, private=private, location=location)
        self.hlo, self._is_remade = Hlo(self.function.body, location=location), is_remade
        self.copies: dict[Value, Value] = {}
        self.arguments: list[Value] = []
        """The values outside that it takes."""

    def take(self, value: Value) -> Value:
        if value not in self.copies and value.producer and self._is_remade(value):
            self.copy(value.producer)
        elif value not in self.copies:
            self.arguments.append(value)
            self.copies[value] = self.function.body.add_argument(value.type)
        return self.copies[value]

    def copy(self, op: Operation) -> Operation:
        for value in op.inputs():
            self.take(value)
        return self.hlo.insert(op.clone(self.copies))

    def finish(self, results: Iterable[Value]) -> Operation:
        """Takes the function's own values."""
        func.return_(self.hlo, list(results))
        func.retype(self.function)
        return self.function
