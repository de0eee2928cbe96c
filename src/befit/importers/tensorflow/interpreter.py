"""Running a graph on symbolic values, which writes its StableHLO.

Every tensor has a static shape here. So `Shape` gives a constant, the arithmetic on it can be evaluated, and a rule
can ask for the value of an operand such as `Reshape`'s.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from befit import limits, reference
from befit.dialects.stablehlo.builder import Body, Hlo
from befit.errors import Error
from befit.importers.tensorflow.table import Rule, Rules
from befit.importers.tensorflow.values import Symbolic, TensorList, Variable
from befit.ir import (
    I1,
    UNIT,
    UNKNOWN,
    ArrayAttr,
    Attribute,
    Block,
    DenseArrayAttr,
    FloatAttr,
    IntegerAttr,
    Location,
    Operation,
    Region,
    StringAttr,
    SymbolRefAttr,
    Type,
    TypeAttr,
    Value,
)
from befit.ir.dtypes import Array
from befit.ir.locations import error_at
from befit.ir.symbols import Symbols


class DataDependent(Error):
    """A shape would depend on the values in a tensor. A loop that meets this may still be lowered by unrolling."""


@dataclass
class Interpreter:
    """What the builders of one function and of its regions share."""

    rules: Rules
    symbols: Symbols
    known: dict[Value, Array | None] = field(default_factory=dict)
    """The values that depend on no argument. They are evaluated only when a rule asks."""
    nodes: int = 0
    depth: int = 0


class Lowering(Hlo):
    """The builder that rules get."""

    def __init__(self, block: Block, interpreter: Interpreter, location: Location = UNKNOWN) -> None:
        super().__init__(block, None, location)
        self.interpreter = interpreter
        self.is_conditional = False
        """Whether what is built here might never run."""

    def nested(self, block: Block) -> Lowering:
        inner = Lowering(block, self.interpreter, self.location)
        inner.is_conditional = True
        return inner

    def region(self, argument_types: Iterable[Type], body: Body) -> Region:
        return Hlo(self.block, location=self.location).region(argument_types, body)

    def error(self, message: str, kind: type[Error] = Error) -> Error:
        return kind(str(error_at(self.location, message)))

    # Running graphs

    def call(self, function: Operation, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        """Inline a graph function."""
        location, interpreter, body = self.location, self.interpreter, function.body
        if len(arguments) != len(body.arguments):
            raise self.error(f"passes {len(arguments)} values to a function that takes {len(body.arguments)}")
        if interpreter.depth > limits.GRAPH_CALL_DEPTH:
            raise self.error(f"functions call one another more than {limits.GRAPH_CALL_DEPTH} deep")
        values: dict[Value, Symbolic] = dict(zip(body.arguments, arguments))
        interpreter.depth += 1
        try:
            for op in body:
                if op is not body.last:
                    self.location = op.location
                    values.update(zip(op.results, self._run(op, [values[operand] for operand in op.operands])))
        finally:
            interpreter.depth -= 1
            self.location = location
        return [values[operand] for operand in body.terminator.operands]

    def _run(self, op: Operation, operands: list[Symbolic]) -> Sequence[Symbolic]:
        self.interpreter.nodes += 1
        if self.interpreter.nodes > limits.GRAPH_NODES:
            raise self.error(f"the function has more than {limits.GRAPH_NODES} nodes once its calls are inlined")
        if op.name.startswith("stablehlo."):  # a weight, or the ops that undo the layout in which it is stored
            return self.insert(op.clone(dict(zip(op.operands, map(self.tensor, operands))))).results
        rule = self.interpreter.rules.get(op.name.removeprefix("tf."))
        if rule is None:
            raise op.error("is not supported")
        try:
            given = rule.function(self, *self._operands(rule, operands), **self._attributes(rule, op))
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # Rules state what TensorFlow computes from valid operands. They do not repeat all its checks on them.
            types = ", ".join(str(x.type) if isinstance(x, Value) else type(x).__name__ for x in operands)
            raise op.error(f"cannot take ({types}) with these values and attributes: {error}") from error
        results = given if isinstance(given, Sequence) else [] if given is None else [given]
        if len(results) < len(op.results):
            raise op.error(f"has no supported output {len(op.results) - 1}")
        return results

    def _operands(self, rule: Rule, operands: list[Symbolic]) -> Iterator[object]:
        for kind, operand in zip(rule.operand_kinds(len(operands)), operands):
            if kind is int:
                yield self.integer(operand)
            elif kind == list[int]:
                yield self.integers(operand)
            elif kind is Array:
                yield self.array(operand)
            elif kind is Value:
                yield self.tensor(operand)
            elif kind in (Variable, TensorList) and not isinstance(operand, kind):
                raise self.error(f"needs a numeric {kind.__name__}")
            else:
                yield operand

    def _attributes(self, rule: Rule, op: Operation) -> dict[str, Any]:
        named = ((_snake_case(name), attribute) for name, attribute in op.attributes.items())
        return rule.keywords({name: self._python(attribute) for name, attribute in named if name in rule.attributes})

    def _python(self, attribute: Attribute) -> Any:
        match attribute:
            case IntegerAttr(value, type):
                return bool(value) if type is I1 else value
            case FloatAttr() | StringAttr() | TypeAttr():
                return attribute.value
            case ArrayAttr(items):
                return list(map(self._python, items))
            case DenseArrayAttr():
                return attribute.values
            case SymbolRefAttr():
                return self.interpreter.symbols.find(attribute)
        return None if attribute is UNIT else attribute

    # Values

    def tensor(self, value: Symbolic) -> Value:
        if not isinstance(value, Value):
            raise self.error("needs a numeric tensor where it has text, a handle or a list")
        return value

    def insert(self, op: Operation) -> Operation:
        known = self.interpreter.known
        if all(operand in known for operand in op.operands) and reference.can_evaluate(op):
            known.update(dict.fromkeys(op.results))
        return super().insert(op)

    def is_known(self, value: Symbolic) -> bool:
        return value in self.interpreter.known

    def array(self, value: Symbolic) -> Array:
        """The elements of a tensor that must not depend on the function's arguments."""
        known, pending = self.interpreter.known, [self.tensor(value)]
        if not self.is_known(value):
            raise self.error("has a shape or an axis that depends on the data, which is not supported", DataDependent)
        while (array := known[self.tensor(value)]) is None:
            op = pending[-1].producer
            assert op
            inputs = [elements for operand in op.operands if (elements := known[operand]) is not None]
            if len(inputs) < len(op.operands):
                pending += [operand for operand in op.operands if known[operand] is None]
            elif known[pending.pop()] is None:
                known.update(zip(op.results, reference.evaluate(op, inputs)))
        return array

    def integers(self, value: Symbolic) -> list[int]:
        return [int(number) for number in self.array(value).flat]

    def integer(self, value: Symbolic) -> int:
        return int(self.array(value).item())

    def entries(self, vector: Value) -> list[int | Value]:
        """The elements of a vector of indices: numbers where they are known, and otherwise scalars."""
        if self.is_known(vector):
            return list(self.integers(vector))
        if vector.producer and vector.producer.name == "stablehlo.concatenate":
            return [entry for part in vector.producer.operands for entry in self.entries(part)]
        return [self.reshape(self.slice_along(vector, 0, at, at + 1), ()) for at in range(vector.shape[0])]

    def axis(self, axis: int, rank: int) -> int:
        """A dimension, which TensorFlow lets one count from the end."""
        if not -rank <= axis < rank:
            raise self.error(f"has the axis {axis}, which is out of range for {rank} dimensions")
        return axis % rank


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def unused_ops(block: Block) -> Iterator[Operation]:
    """Last first, so that erasing each as it comes frees those before it."""
    for op in reversed(block):
        if op.is_unused:
            yield op
        else:
            for region in op.regions:
                yield from unused_ops(region.blocks[0])
