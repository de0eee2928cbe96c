"""Lowering graphs to StableHLO with their framework's rules. Only a model that has graphs pays for importing those."""

import importlib
from collections.abc import Mapping, Sequence

from befit.dialects import func, graph
from befit.ir import Module, Type

_RULES = {"tf": "tensorflow", "onnx": "onnx", "aten": "pytorch"}


def lower_graphs(module: Module, argument_types: Mapping[str, Sequence[Type]] | None = None) -> None:
    """See `lower_functions`."""
    if dialects := {dialect for function in func.functions(module) if (dialect := graph.dialect_of(function))}:
        from befit.importers.graphs import common
        from befit.importers.graphs.functions import lower_functions

        tables = {name: importlib.import_module(f"befit.importers.{_RULES[name]}.rules").RULES for name in dialects}
        rules = {
            f"{name}.{op}": rule
            for name, table in (tables | {"graph": common.RULES}).items()
            for op, rule in table.items()
        }
        lower_functions(module, rules, argument_types)
