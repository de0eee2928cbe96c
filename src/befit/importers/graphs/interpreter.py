"""Running a graph on symbolic values, which writes its StableHLO.

Every size is a number or an expression here. So the arithmetic on what `Shape` gives can be evaluated, and a rule can
ask for the value of an operand such as `Reshape`'s. If that value is data, it becomes a size that is read at run time.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from befit import limits
from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.host_calls import FAIL, ORDER
from befit.errors import Error
from befit.importers.graphs.known import Known
from befit.importers.graphs.table import Rule, snake_case
from befit.importers.graphs.values import Symbolic, TensorList, Variable
from befit.ir import (
    I1,
    I32,
    UNIT,
    UNKNOWN,
    ArrayAttr,
    Attribute,
    Block,
    DenseArrayAttr,
    DenseElementsAttr,
    DictionaryAttr,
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
from befit.passes.shapes.tracking import is_small
from befit.passes.shapes.varying import is_found
from befit.sizes import NeedsNumber, assume, current_facts, indicator, is_open, unify


class DataDependent(Error):
    """A shape would depend on the values in a tensor. A loop that meets this may still be lowered by unrolling."""


@dataclass
class Interpreter:
    """What the builders of one function and of its regions share."""

    rules: Mapping[str, Rule]
    symbols: Symbols
    known: Known = field(default_factory=Known)
    may_find_sizes: bool = True
    """Whether a size may depend on data. A loop is first tried without that, since it then stays in native code."""
    nodes: int = 0
    depth: int = 0


class Lowering(Hlo):
    """The builder that rules get."""

    def __init__(self, block: Block, interpreter: Interpreter, location: Location = UNKNOWN) -> None:
        super().__init__(block, None, location)
        self.interpreter = interpreter
        self.runs = 1
        """An expression that is 1 at the sizes where what is built here is sure to run, and 0 elsewhere."""
        self._node = ""

    def nested(self, block: Block, runs: int = 0) -> Lowering:
        inner = Lowering(block, self.interpreter, self.location)
        inner.runs = self.runs * runs
        return inner

    def holds(self, condition: bool) -> bool:
        """Whether a check that the framework makes can pass. If sizes decide that, it becomes a condition of the
        build."""
        if self.runs == 1 and not is_found(getattr(condition, "margin", 0)):
            return assume(condition)
        margin = indicator(condition) - self.runs
        return is_found(margin) or assume(margin >= 0)

    def checked(self, value: Value, is_valid: Value, message: str) -> Value:
        """The same integers, but the call fails before it has them unless all of `is_valid` is true."""
        (passes,) = self.reduce([is_valid], [True], range(len(is_valid.shape)), Hlo.and_)
        if not isinstance(truth := self.entries(passes)[0], Value) and not is_found(truth) and self.runs == 1:
            if not self.holds(truth >= 1):
                raise self.error(message)
            return value
        if truth == 1:
            return value
        messages = DictionaryAttr.of({"messages": StringAttr(json.dumps([str(self.error(message))]))})
        attributes = {"call_target_name": StringAttr(FAIL), "mhlo.backend_config": messages}

        def fail(hlo: Hlo) -> Value:
            return hlo.create("stablehlo.custom_call", [hlo.constant(0, I32)], [ORDER], attributes).result

        (zero,) = self.case(passes, [fail, lambda hlo: hlo.constant(0, I32)])
        return self.add(value, self.convert(zero, value.element))

    def agree(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Whether two shapes can be one. From here on they are."""
        return len(first) == len(second) and all(map(unify, first, second))

    def require_finding(self) -> None:
        if not self.interpreter.may_find_sizes:
            raise self.error("has a shape that depends on the data", DataDependent)

    def region(self, argument_types: Iterable[Type], body: Body) -> Region:
        return Hlo(self.block, location=self.location).region(argument_types, body)

    def error(self, message: str, kind: type[Error] = Error) -> Error:
        return kind(str(error_at(self.location, message)))

    # Running graphs

    def call(self, function: Subgraph, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        """Inline it."""
        if not isinstance(function, Operation):
            return list(function(self, *arguments))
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
        rule = self.interpreter.rules.get(op.name)
        if rule is None:
            raise op.error("is not supported")
        self._node = op.name
        try:
            given = rule.function(self, *self._operands(rule, operands), **self._attributes(rule, op))
        except NeedsNumber as error:
            raise error.at(op.name, op.location) from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # Rules state what a framework computes from valid operands. They do not repeat all its checks on them.
            types = ", ".join(str(x.type) if isinstance(x, Value) else type(x).__name__ for x in operands)
            raise op.error(f"cannot take ({types}) with these values and attributes: {error}") from error
        results = given if isinstance(given, Sequence) else [] if given is None else [given]
        if len(results) < len(op.results):
            raise op.error(f"has no supported output {len(op.results) - 1}")
        return results

    def _operands(self, rule: Rule, operands: list[Symbolic]) -> Iterator[object]:
        for kind, operand in zip(rule.operand_kinds(len(operands)), operands):
            if kind in (int, list[int]) and isinstance(operand, list):
                yield [self.integer(item) if isinstance(item, Value) else item for item in operand]
            elif operand is None or (kind in (int, list[int]) and not isinstance(operand, Value)):
                yield operand
            elif kind is int:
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
        named = ((snake_case(name), attribute) for name, attribute in op.attributes.items())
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
            case DenseElementsAttr():
                return attribute.array
            case SymbolRefAttr():
                return self.interpreter.symbols.find(attribute)
        return None if attribute is UNIT else attribute

    # Values

    def tensor(self, value: Symbolic) -> Value:
        if value is None:
            raise self.error("lacks an input that it needs")
        if not isinstance(value, Value):
            raise self.error("needs a numeric tensor where it has text, a handle or a list")
        return value

    def insert(self, op: Operation) -> Operation:
        self.interpreter.known.follow(super().insert(op))
        return op

    def emit(self, *arguments: Any, **attributes: Any) -> list[Value]:
        """The op is followed only once its types have been inferred."""
        results = Hlo(self.block, location=self.location).emit(*arguments, **attributes)
        if results and results[0].producer:
            self.interpreter.known.follow(results[0].producer)
        return results

    def is_known(self, value: Symbolic) -> bool:
        """Whether its elements are numbers that are known now."""
        return isinstance(value, Value) and self.interpreter.known.has_numbers(value)

    def array(self, value: Symbolic) -> Array:
        if self.is_known(tensor := self.tensor(value)):
            return self.interpreter.known[tensor]
        if tensor in self.interpreter.known or is_open(*tensor.shape):
            raise NeedsNumber(*(self.integers(tensor) if tensor in self.interpreter.known else tensor.shape))
        raise self.error("has a shape or an axis that depends on the data, which is not supported", DataDependent)

    def folded(self, value: Value) -> Value:
        return self.constant(self.array(value)) if self.is_known(value) else value

    def integers(self, value: Symbolic) -> list[int]:
        """As sizes. The call fails where one that is data is negative."""
        if self.is_known(tensor := self.tensor(value)) or not is_small(tensor):
            return [int(number) for number in self.array(tensor).flat]
        known, places = self.interpreter.known, range(tensor.tensor.size)
        if any(known.element(tensor, at) is None for at in places):
            self.require_finding()
        return list(current_facts().shape(tuple(known.sizes(tensor, self, self._node))))

    def integer(self, value: Symbolic) -> int:
        (number,) = self.integers(value)
        return number

    def entries(self, tensor: Value) -> list[int | Value]:
        """Its elements: sizes where they are known, and otherwise scalars."""
        vector = self.reshape(tensor, [tensor.tensor.size])
        sizes = (self.interpreter.known.element(vector, at) for at in range(vector.shape[0]))
        return [
            self.reshape(self.slice_along(vector, 0, at, at + 1), ()) if size is None else size
            for at, size in enumerate(sizes)
        ]

    def axis(self, axis: int, rank: int) -> int:
        """A dimension, which may count from the end."""
        if not -rank <= axis < rank:
            raise self.error(f"has the axis {axis}, which is out of range for {rank} dimensions")
        return axis % rank


Subgraph = Operation | Callable[..., Sequence[Symbolic]]
"""A function of the module, or one of Python that takes a builder and the arguments."""


def unused_ops(block: Block) -> Iterator[Operation]:
    """Last first, so that erasing each as it comes frees those before it."""
    for op in reversed(block):
        if op.is_unused:
            yield op
        else:
            for region in op.regions:
                yield from unused_ops(region.blocks[0])
