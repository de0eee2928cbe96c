"""What the readers of ONNX and PyTorch build a module with."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from befit.dialects import func, graph
from befit.dialects.iree_input import EXPORTED_NAMES, INDEX_PATH, STRUCTURE, VARIABLE
from befit.dialects.stablehlo.builder import Hlo
from befit.importers import stablehlo
from befit.ir import (
    I64,
    UNIT,
    ArrayAttr,
    Attribute,
    Builder,
    DenseElementsAttr,
    IntegerType,
    Location,
    Module,
    NameLocation,
    Operation,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    TypeAttr,
    Value,
)
from befit.ir.dtypes import Array
from befit.ir.symbols import symbols_of, unused_name

RANDOM_STATE = TensorType((2,), IntegerType(64, "u"))
"""A key and a counter."""

SEED_FUNCTION = "set_seed"
"""The symbol of the function that sets it, which is of no use without the model's own."""


def add_graph(module: Module, dialect: str, name: str, location: Location) -> "GraphBuilder":
    """A private function, with no arguments yet."""
    function = func.create(unused_name(name, symbols_of(module)), private=True, location=location)
    function.attributes[graph.MARKS[dialect]] = UNIT
    return GraphBuilder(module.body.append(function).body, location=location)


class GraphBuilder(Builder):
    @property
    def function(self) -> Operation:
        assert self.block.parent_op
        return self.block.parent_op

    def node(self, name: str, operands: Iterable[Value], results: int = 1, **attributes: Attribute) -> Sequence[Value]:
        return self.create(name, operands, [graph.VALUE] * results, attributes).results

    def constant(self, array: Array) -> Value:
        value = DenseElementsAttr.of(array)
        return self.create("stablehlo.constant", (), [value.type], {"value": value}).result

    def literal(self, value: Any) -> Value:
        return self.node("graph.literal", (), text=StringAttr(json.dumps(value)))[0]

    def finish(self, results: Iterable[Value]) -> SymbolRefAttr:
        func.return_(self, results)
        func.retype(self.function)
        return SymbolRefAttr(func.name_of(self.function))

    def export(
        self, name: str, structure: Any, read: Sequence[SymbolRefAttr], written: Sequence[SymbolRefAttr]
    ) -> None:
        """Once it is finished. Its last arguments and results are these variables, and `structure` holds the others."""
        function, type = self.function, func.type_of(self.function)
        del function.attributes["sym_visibility"]
        function.attributes[EXPORTED_NAMES] = ArrayAttr((StringAttr(name),))
        function.attributes[STRUCTURE] = StringAttr(json.dumps(structure))
        func.set_argument_attributes(function, _marks(len(type.inputs), read))
        func.set_result_attributes(function, _marks(len(type.results), written))


def _marks(count: int, variables: Sequence[SymbolRefAttr]) -> list[dict[str, Attribute]]:
    plain: list[dict[str, Attribute]] = [{INDEX_PATH: stablehlo.path(at)} for at in range(count - len(variables))]
    return plain + [{VARIABLE: variable} for variable in variables]


def add_variable(module: Module, name: str, value: DenseElementsAttr) -> SymbolRefAttr:
    name = unused_name(name, symbols_of(module))
    attributes = {"sym_name": StringAttr(name), "sym_visibility": StringAttr("private"), "is_mutable": UNIT}
    attributes |= {"type": TypeAttr(value.type), "initial_value": value}
    module.body.append(Operation("util.global", attributes=attributes, location=NameLocation(name)))
    return SymbolRefAttr(name)


def add_random_state(module: Module, seed: int = 0) -> SymbolRefAttr:
    """The variable that random ops draw from, with the exported function `seed`, which sets it."""
    variable = add_variable(module, "random_state", DenseElementsAttr.of(np.array([seed, 0], np.uint64)))
    function = func.create(unused_name(SEED_FUNCTION, symbols_of(module)), [TensorType((), I64)])
    hlo = Hlo(module.body.append(function).body)
    key = hlo.reshape(hlo.bitcast(function.body.arguments[0], RANDOM_STATE.element), [1])
    func.return_(hlo, [hlo.pad(key, 0, [0], [1])])
    func.retype(function)
    stablehlo.export(function, "seed", [stablehlo.path(0)], [])
    func.set_result_attributes(function, [{VARIABLE: variable}])
    return variable
