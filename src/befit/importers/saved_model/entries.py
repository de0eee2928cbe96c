"""The exported functions of a model: each binds the variables and constants that its graph captured, and calls it."""

import functools
import json
from pathlib import Path

from befit.dialects import func, tf
from befit.dialects.iree_input import EXPORTED_NAMES, INDEX_PATH, STRUCTURE, VARIABLE
from befit.errors import Error
from befit.importers import stablehlo
from befit.importers.saved_model import values
from befit.importers.saved_model.checkpoint import Checkpoint
from befit.importers.saved_model.graphs import Library
from befit.importers.saved_model.protos import Proto, as_dict
from befit.importers.saved_model.signatures import ObjectGraph, Trace
from befit.ir import (
    TRUE,
    UNIT,
    ArrayAttr,
    Attribute,
    Builder,
    DenseElementsAttr,
    Module,
    NameLocation,
    Operation,
    StringAttr,
    SymbolRefAttr,
    Type,
    TypeAttr,
    Value,
)
from befit.ir.symbols import claim_name, symbols_of


class ModelImporter:
    def __init__(self, meta_graph: Proto, checkpoint_prefix: Path) -> None:
        self._module = Module()
        self._library = Library(meta_graph, self._module)
        self._objects = ObjectGraph(meta_graph.object_graph_def)
        self._nodes = {node.name: node for node in meta_graph.graph_def.node}
        self._checkpoint = functools.cache(lambda: Checkpoint(checkpoint_prefix))
        self._values: dict[int, DenseElementsAttr | None] = {}
        self._globals: dict[int, SymbolRefAttr] = {}

    def run(self) -> Module:
        exports = self._objects.exports()
        if not exports:
            raise Error(
                "the model has no traced function; export a Keras model with model.export(path), "
                "or give each tf.function an input_signature before tf.saved_model.save"
            )
        assigned = dict.fromkeys(node_id for trace in exports.values() for node_id in self._assigned(trace))
        taken = {*symbols_of(self._module), *exports}
        for node_id in assigned:
            self._add_global(node_id, taken)
        for name, trace in exports.items():
            self._module.body.append(self._entry(name, trace, taken))
        return self._module

    def _assigned(self, trace: Trace) -> list[int]:
        first = len(self._library.function(trace.function).body.arguments) - len(trace.captured)
        positions = self._library.assigned_arguments(trace.function)
        return [node_id for position, node_id in enumerate(trace.captured, first) if position in positions]

    def _value(self, node_id: int) -> DenseElementsAttr | None:
        """What a captured variable or constant holds. None for a table, a file, or text."""
        if node_id not in self._values:
            node = self._objects.node(node_id)
            value: Attribute | None = None
            if node.HasField("variable") and values.is_numeric(node.variable.dtype):
                value = DenseElementsAttr.of(self._checkpoint().variable(node_id))
            elif node.HasField("constant") and node.constant.operation in self._nodes:
                stored = as_dict(self._nodes[node.constant.operation].attr).get("value")
                value = values.attribute(stored) if stored else None
            self._values[node_id] = value if isinstance(value, DenseElementsAttr) else None
        return self._values[node_id]

    def _add_global(self, node_id: int, taken: set[str]) -> None:
        if value := self._value(node_id):
            name = claim_name(self._objects.node(node_id).variable.name or "variable", taken)
            attributes = {
                "sym_name": StringAttr(name),
                "sym_visibility": StringAttr("private"),
                "type": TypeAttr(value.type),
                "is_mutable": UNIT,
                "initial_value": value,
            }
            self._module.body.append(Operation("util.global", attributes=attributes, location=NameLocation(name)))
            self._globals[node_id] = SymbolRefAttr(name)

    def _entry(self, name: str, trace: Trace, taken: set[str]) -> Operation:
        type = func.type_of(self._library.function(trace.function))
        entry = func.create(claim_name(f"{name}_entry", taken), trace.arguments.types, location=NameLocation(name))
        entry.attributes |= {tf.GRAPH: UNIT, EXPORTED_NAMES: ArrayAttr((StringAttr(name),))}
        builder = Builder(entry.body, location=entry.location)
        operands: list[Value] = list(entry.body.arguments)
        counts = len(operands) + len(trace.captured), len(trace.results.types)
        if unsupported := trace.arguments.unsupported + trace.results.unsupported:
            entry.attributes[tf.UNSUPPORTED] = ArrayAttr(tuple(map(StringAttr, dict.fromkeys(unsupported))))
        elif counts != (len(type.inputs), len(type.results)):
            raise Error(f"the signature of '{name}' does not fit its graph, '{trace.function}'")

        assigned = dict.fromkeys(self._assigned(trace))
        captures = {
            node_id: self._capture(builder, node_id, node_id in assigned) for node_id in dict.fromkeys(trace.captured)
        }
        operands += [captures[node_id] for node_id in trace.captured]
        call = builder.create("tf.PartitionedCall", operands, trace.results.types, {"f": SymbolRefAttr(trace.function)})
        written = [node_id for node_id in assigned if node_id in self._globals]
        updates = [
            builder.create("tf.ReadVariableOp", [captures[node_id]], [self._type(node_id)]) for node_id in written
        ]
        func.return_(builder, [*call.results, *(update.result for update in updates)])
        func.retype(entry)

        entry.attributes[STRUCTURE] = StringAttr(json.dumps(trace.structure))
        read = [node_id for node_id in captures if node_id in self._globals]
        func.set_argument_attributes(entry, self._marks(trace.arguments.paths, read))
        func.set_result_attributes(entry, self._marks(trace.results.paths, written))
        return entry

    def _type(self, node_id: int) -> Type:
        value = self._value(node_id)
        assert value
        return value.type

    def _marks(self, paths: list[tuple[int | str, ...]], variables: list[int]) -> list[dict[str, Attribute]]:
        marks: list[dict[str, Attribute]] = [{INDEX_PATH: stablehlo.path(*steps)} for steps in paths]
        return marks + [{VARIABLE: self._globals[node_id]} for node_id in variables]

    def _capture(self, builder: Builder, node_id: int, is_assigned: bool) -> Value:
        """A variable that some function assigns comes in as an extra argument. Any other is a constant."""
        value = self._value(node_id)
        if value is None:
            return builder.create("tf.Const", [], [tf.VALUE]).result
        if node_id in self._globals:
            tensor: Value = builder.block.add_argument(value.type)
        else:
            tensor = builder.create("stablehlo.constant", [], [value.type], {"value": value}).result
        if not self._objects.node(node_id).HasField("variable"):
            return tensor
        return builder.create(tf.LOCAL_VARIABLE, [tensor], [tf.VALUE], {"mutable": TRUE} if is_assigned else {}).result
