"""From an ONNX model to graph functions (`dialects/graph.py`).

Every node gets its `opset` as an attribute. What old opsets had as an attribute, and new ones have as an input, becomes
that input. An op without a rule gives way to the nodes that define it, if there are any.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, NodeProto, TypeProto, helper

from befit import limits
from befit.dialects import graph
from befit.errors import Error
from befit.importers.graphs.decisive import decisive_arguments
from befit.importers.graphs.table import snake_case
from befit.importers.graphs.writing import RANDOM_STATE, GraphBuilder, add_graph, add_random_state
from befit.importers.onnx import functions
from befit.importers.onnx.nibbles import Node, Repacking
from befit.importers.onnx.rules import DRAWING, RULES
from befit.importers.onnx.signatures import faults, wrong_kind
from befit.importers.onnx.tensors import Tensors, declared_type
from befit.ir import (
    F32,
    ArrayAttr,
    Attribute,
    DenseArrayAttr,
    DenseElementsAttr,
    FloatAttr,
    IntegerAttr,
    Module,
    NameLocation,
    StringAttr,
    Value,
)
from befit.ir.locations import error_at

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_STATE = "\0random state"
"""A name that no value of a model has."""
_ONCE_ATTRIBUTES = {
    "Clip": "min max", "Dropout": "ratio", "Pad": "pads value", "Slice": "starts ends axes", "Split": "split",
    "Squeeze": "axes", "TopK": "k", "Unsqueeze": "axes", "Upsample": "scales",
    **dict.fromkeys((name for name in RULES if name.startswith("Reduce")), "axes"),
}  # fmt: skip
"""The inputs after the first."""
_ONCE_KINDS = {**dict.fromkeys(("min", "max", "ratio", "value"), float), "k": int, "scales": Sequence[float]}
"""The others were lists of integers."""
_HINTS = {"consumed_inputs", "hidden_size", "kernel_shape", "seed", "sorted", "accuracy_level", "mask_index_type"}
"""A rule may pass over these. Any other attribute that it does not know makes the node unsupported."""


@dataclass(frozen=True)
class _Scope:
    builder: GraphBuilder
    values: dict[str, Value]
    types: ChainMap[str, TypeProto]
    opsets: functions.Opsets
    depth: int = 0

    def __getitem__(self, name: str) -> Value:
        if name and name not in self.values:
            raise error_at(self.builder.location, f"uses '{name}', which nothing before it defines")
        return self.values[name] if name else self.builder.literal(None)


def read_model(source: Any, name: str, path: Path | None) -> Module:
    try:
        model = onnx.ModelProto.FromString(bytes(source)) if isinstance(source, memoryview) else source
        return _Reader(model, path).module
    except DecodeError:
        raise Error(f"{name} is a damaged ONNX model, or only a part of one") from None
    except Error as error:
        raise Error(f"{name}: {error}") from None
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise Error(f"{name} is a malformed ONNX model: {error}") from None


class _Reader:
    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self.module, self._tensors, self._count = Module(), Tensors(path), 0
        self._repacking = Repacking()
        self._local = {(functions.domain_of(each), each.name, each.overload): each for each in model.functions}
        opsets = functions.opsets_of(model)
        if not OLDEST_OPSET <= opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
            raise Error(f"it has the opset {opsets['']}, and befit reads {OLDEST_OPSET} to {NEWEST_OPSET}")
        if not model.graph.output:
            raise Error("it has no graph with an output")
        nodes = list(
            functions.all_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)])
        )
        self._needs_types = any(_name_of(node) not in RULES and node.op_type != "Constant" for node in nodes)
        self._main(model.graph, opsets, [node for node in nodes if _draws(node)])
        self._repacking.erase_unused()

    def _main(self, main: GraphProto, opsets: functions.Opsets, draws: list[NodeProto]) -> None:
        builder = add_graph(self.module, "onnx", "graph", NameLocation(main.name or "main"))
        stored = {*(x.name for x in main.initializer), *(x.values.name for x in main.sparse_initializer)}
        inputs = {value.name: declared_type(value) for value in main.input if value.name not in stored}
        outputs = {value.name: declared_type(value) for value in main.output}
        values = {name: builder.block.add_argument(type) for name, (type, _) in inputs.items()}
        scope, state = _Scope(builder, dict(values), ChainMap(), opsets), []
        if draws:
            seed = next((x.f for node in draws for x in node.attribute if x.name == "seed"), 0)
            state = [add_random_state(self.module, int(seed) % 2**64)]
            (scope.values[_STATE],) = builder.node("graph.variable", [builder.block.add_argument(RANDOM_STATE)])
        self._graph(main, scope)
        results = [builder.create("onnx.Identity", [scope[name]], [type]).result for name, (type, _) in outputs.items()]
        results += [builder.create("graph.read", [scope[_STATE]], [RANDOM_STATE]).result for _ in state]
        builder.finish(results)
        taken, given = (
            [["leaf", at, {"dims": dims}] for at, (_, dims) in enumerate(x.values())] for x in (inputs, outputs)
        )
        structure = {"a": taken, "n": list(inputs), "r": [["sdict", *zip(outputs, given)]]}
        builder.export("main", structure | {"k": decisive_arguments(builder.function, "onnx", RULES)}, state, state)

    def _graph(self, body: GraphProto, scope: _Scope) -> None:
        scope.types.update({value.name: value.type for value in (*body.input, *body.value_info, *body.output)})
        stored: list[Any] = [*body.initializer, *body.sparse_initializer]
        for tensor in stored:
            head = getattr(tensor, "values", tensor)
            scope.values[head.name] = constant = scope.builder.constant(array := self._tensors.array(tensor))
            self._repacking.arrays[constant] = array
            scope.types[head.name] = helper.make_tensor_type_proto(head.data_type, tensor.dims)
        self._nodes(body.node, scope)

    def _nodes(self, nodes: Sequence[NodeProto], scope: _Scope, is_named: bool = True) -> None:
        if scope.depth > limits.GRAPH_CALL_DEPTH:
            raise Error(f"its functions and subgraphs lie more than {limits.GRAPH_CALL_DEPTH} deep")
        for node in nodes:
            self._count += 1
            if self._count > limits.GRAPH_NODES:
                raise Error(f"it has more than {limits.GRAPH_NODES} nodes once its functions are inlined")
            if is_named:
                scope.builder.location = NameLocation(node.name or "".join(node.output[:1]) or node.op_type)
            if self._needs_types:
                found = functions.result_types(node, scope.opsets, scope.types)
                scope.types.update({name: type for name, type in found.items() if name not in scope.types.maps[0]})
            scope.values.update(zip(node.output, self._node(node, scope)))

    def _node(self, node: NodeProto, scope: _Scope) -> Sequence[Value]:
        name, builder = _name_of(node), scope.builder
        if name == "Constant":
            if len(node.attribute) != 1:
                raise error_at(builder.location, f"is a Constant with {len(node.attribute)} values")
            return [self._constant(node.attribute[0], builder)]
        local = self._local.get((functions.domain_of(node), node.op_type, node.overload))
        if function := local or (name not in RULES and functions.standard_function(node, scope.opsets, scope.types)):
            given = [*node.input, *[""] * len(function.input)]
            values = {inner: scope[outer] for inner, outer in (*zip(function.input, given), *_state_of(scope))}
            types = ChainMap({a: scope.types[b] for a, b in zip(function.input, given) if b in scope.types})
            inner = _Scope(builder, values, types, {**scope.opsets, **functions.opsets_of(function)}, scope.depth + 1)
            self._nodes(functions.bound_nodes(function, node), inner, is_named=False)
            scope.types.update({b: types[a] for a, b in zip(function.output, node.output) if a in types})
            return [inner[formal if actual else ""] for formal, actual in zip(function.output, node.output)]
        operands, attributes = [scope[each] for each in node.input], {each.name: each for each in node.attribute}
        present = list(map(bool, node.input))
        if any(each in attributes for each in _ONCE_ATTRIBUTES.get(name, "").split()):
            moved = [attributes.pop(each, None) for each in _ONCE_ATTRIBUTES[name].split()]
            kinds = ((each, _ONCE_KINDS.get(each.name, Sequence[int])) for each in moved if each is not None)
            if fault := next((fault for each, kind in kinds for fault in wrong_kind(each, kind)), None):
                raise error_at(builder.location, f"{name} {fault}")
            present[1:] = [each is not None for each in moved]
            operands[1:] = [scope[""] if each is None else self._constant(each, builder) for each in moved]
        if name in RULES and (
            unknown := {x for x in attributes if snake_case(x) not in RULES[name].attributes} - _HINTS
        ):
            name += f" with {min(unknown)}"
        if name in RULES and (fault := next(faults(RULES[name], present, attributes), None)):
            raise error_at(builder.location, f"{name} {fault}")
        if name in DRAWING:
            operands.insert(0, scope.values.get(_STATE) or scope[""])
        captured = list(dict.fromkeys([*self._captures(node, scope)]))
        converted = {key: self._attribute(each, scope, captured) for key, each in attributes.items()}
        converted.setdefault("opset", IntegerAttr(scope.opsets.get("", NEWEST_OPSET)))  # QLinearSoftmax has its own
        count = max((at for at, output in enumerate(node.output, 1) if output), default=0)
        converted |= {"outputs": IntegerAttr(len(node.output)), "captures": IntegerAttr(len(captured))}
        wanted = {key: x for key, x in converted.items() if name in RULES and snake_case(key) in RULES[name].attributes}
        seen = Node(name, [x if is_present else None for x, is_present in zip(operands, present)], converted)
        if count == 1 and (replacement := self._repacking.replacement(builder, seen)):
            return [replacement]
        results = builder.create(
            f"onnx.{name}", [*operands, *map(scope.__getitem__, captured)], [graph.VALUE] * count, wanted
        ).results
        self._repacking.note(seen, results)
        return results

    def _captures(self, node: NodeProto, scope: _Scope) -> Iterator[str]:
        """A name that a subgraph uses and this scope has is this scope's, since names are unique."""
        for attribute in functions.subgraphs(node):
            inner = list(functions.all_nodes(attribute.g.node))
            bodies = [attribute.g, *(x.g for each in inner for x in functions.subgraphs(each))]
            used = [*(name for each in inner for name in each.input), *(x.name for body in bodies for x in body.output)]
            yield from (name for name in (*used, _STATE) if name and name in scope.values)

    def _constant(self, attribute: AttributeProto, builder: GraphBuilder) -> Value:
        value = helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return builder.constant(self._tensors.array(value))
        if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
            raise error_at(builder.location, "is a constant string, which is not supported")
        is_whole = attribute.type in (AttributeProto.INT, AttributeProto.INTS)
        return builder.constant(np.array(value, np.int64 if is_whole else np.float32))

    def _attribute(self, attribute: AttributeProto, scope: _Scope, captured: Sequence[str]) -> Attribute:
        def plain(value: Any) -> Attribute:
            if isinstance(value, int | float):
                return IntegerAttr(value) if isinstance(value, int) else FloatAttr.of(value, F32)
            return StringAttr(value.decode(errors="replace") if isinstance(value, bytes) else "")

        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                builder = add_graph(self.module, "onnx", f"{attribute.name}_{self._count}", scope.builder.location)
                names = [*(x.name for x in value.input), *captured]
                arguments = [builder.block.add_argument(graph.VALUE) for _ in names]
                values = dict(reversed(list(zip(names, arguments))))  # an input hides an outer value of its name
                arrays, outer = self._repacking.arrays, zip(captured, arguments[len(value.input) :])
                arrays |= {argument: arrays[scope[name]] for name, argument in outer if scope[name] in arrays}
                inner = replace(
                    scope, builder=builder, values=dict(values), types=scope.types.new_child(), depth=scope.depth + 1
                )
                self._graph(value, inner)
                return builder.finish([inner[x.name] for x in value.output])
            case AttributeProto.TENSOR:
                return DenseElementsAttr.of(self._tensors.array(value))
            case AttributeProto.INTS:
                return DenseArrayAttr.of(value)
        return ArrayAttr(tuple(map(plain, value))) if isinstance(value, list) else plain(value)


def _name_of(node: NodeProto) -> str:
    return f"{functions.domain_of(node)}.{node.op_type}".removeprefix(".")


def _draws(node: NodeProto) -> bool:
    return node.op_type in DRAWING and (node.op_type != "Dropout" or any(node.input[2:]))


def _state_of(scope: _Scope) -> list[tuple[str, str]]:
    return [(_STATE, _STATE)] * (_STATE in scope.values)
