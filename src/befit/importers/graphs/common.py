"""The ops `graph.*`, which a reader writes for what is no node of its framework."""

import json
from typing import Any

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Symbolic, Variable
from befit.ir import Value

RULES = Rules()


@RULES.op("literal")
def _literal(b: Lowering, *, text: str) -> list[Any]:
    """A Python value, in JSON. An operand that is left out is `null`."""
    return [json.loads(text)]


@RULES.op("list")
def _list(b: Lowering, *items: Symbolic) -> list[Any]:
    return [list(items)]


@RULES.op("variable")
def _variable(b: Lowering, initial: Value) -> Variable:
    return Variable(initial, mutable=True)


@RULES.op("read")
def _read(b: Lowering, variable: Variable) -> Value:
    return variable.value
