"""The functions that a restored model offers, and how the arguments and results of each are nested."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from befit.errors import Error
from befit.importers.saved_model import values
from befit.importers.saved_model.protos import Proto, as_dict
from befit.ir import Type

_NAMESPACES = {"_generic_user_object", "signature_map"}
_KERAS_INTERNALS = {"keras_api", "call_and_return_all_conditional_losses", "optimizer"}


@dataclass
class Leaves:
    """Turns StructuredValues into the trees of a `befit.structure`, numbering tensors as TensorFlow flattens them."""

    types: list[Type] = field(default_factory=list)
    paths: list[tuple[int | str, ...]] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    """The classes of the values that are neither plain numeric tensors nor Python's own."""

    def tree(self, value: Proto, *path: int | str) -> Any:
        kind = value.WhichOneof("kind")
        content: Proto = getattr(value, kind) if kind else None

        def pairs(items: Iterable[tuple[str, Proto]]) -> list[Any]:
            return [[key, self.tree(item, *path, key)] for key, item in items]

        match kind:
            case "none_value":
                return None
            case "float64_value" | "int64_value" | "string_value" | "bool_value":
                return ["const", content]
            case "list_value" | "tuple_value":
                items = [self.tree(item, *path, index) for index, item in enumerate(content.values)]
                return ["slist" if kind == "list_value" else "stuple", *items]
            case "dict_value":
                return ["sdict", *pairs(sorted(as_dict(content.fields).items()))]
            case "named_tuple_value":
                return ["snamedtuple", content.name, *pairs(as_dict(content.values).items())]
            case "tensor_spec_value" | "bounded_tensor_spec_value":
                if not values.is_numeric(content.dtype):
                    self.unsupported.append(f"{str(values.element_type(content.dtype)).rpartition('.')[2]} tensor")
                self.types.append(values.tensor_type(content.dtype, content.shape))
                self.paths.append(path)
                return ["leaf", len(self.types) - 1]
            case "type_spec_value":
                self.unsupported.append(content.type_spec_class_name.removesuffix("Spec") or "composite tensor")
            case _:
                self.unsupported.append("TensorShape, DType or array fixed at tracing")
        return None


@dataclass
class Trace:
    """A graph function, as Python calls it."""

    function: str
    captured: list[int]
    """The objects that the graph takes after its arguments, by their numbers in the object graph."""
    structure: dict[str, Any]
    arguments: Leaves
    results: Leaves

    def constants(self) -> dict[str, Any]:
        """The Python values, by name, that were fixed when the function was traced."""
        positional = zip(self.structure["n"], self.structure["a"])
        named = (tree[1:] for tree in self.structure["a"] if tree and tree[0] == "named")
        return {name: tree[1] for name, tree in (*positional, *named) if tree and tree[0] == "const"}


class ObjectGraph:
    def __init__(self, graph: Proto) -> None:
        self._nodes = graph.nodes
        self._concrete = as_dict(graph.concrete_functions)

    def node(self, node_id: int) -> Proto:
        if not 0 <= node_id < len(self._nodes):
            raise Error(f"the object graph refers to object {node_id}, which it does not hold")
        return self._nodes[node_id]

    def exports(self) -> dict[str, Trace]:
        """Methods by their attribute path. Signatures by their key, or as `signatures.KEY` where that is taken."""
        exports: dict[str, Trace] = {}
        for path, node in self._attributes():
            if node.HasField("function"):
                for number, trace in enumerate(self._overloads(node.function)):
                    exports[f"{path}:{number}" if number else path] = trace
            elif node.HasField("bare_concrete_function"):
                key = path.removeprefix("signatures.")
                exports[path if key in exports else key] = self._bare_trace(node.bare_concrete_function)
        return exports

    def _attributes(self) -> Iterator[tuple[str, Proto]]:
        """The public attributes of the root, of the tf.Modules under it, and of its signatures, nearest first."""
        pending, seen = deque([("", self.node(0))]), {0}
        while pending:
            prefix, parent = pending.popleft()
            for child in parent.children:
                name, node = child.local_name, self.node(child.node_id)
                is_private = name.startswith("_") and name != "__call__"
                if (is_private or name in _KERAS_INTERNALS) and prefix != "signatures.":
                    continue
                yield prefix + name, node
                if node.user_object.identifier in _NAMESPACES and child.node_id not in seen:
                    seen.add(child.node_id)
                    pending.append((f"{prefix}{name}.", node))

    def _overloads(self, function: Proto) -> list[Trace]:
        """The distinct traces, first the one that a call with default arguments would take."""
        names, defaults = _parameters(function.function_spec)
        traces = [self._trace(name, names) for name in function.concrete_functions]
        # Keras also traces for training, which would turn the statistics of batch normalisation into state.
        traces = [trace for trace in traces if trace.constants().get("training") is not True] or traces
        traces.sort(
            key=lambda trace: any(defaults.get(name, value) != value for name, value in trace.constants().items())
        )
        distinct: dict[tuple[object, ...], Trace] = {}
        for trace in traces:
            distinct.setdefault((repr(trace.structure["a"]), *trace.arguments.types), trace)
        return list(distinct.values())

    def _bare_trace(self, function: Proto) -> Trace:
        """Such a function has a keyword for each of its tensors, and takes the first few by position too."""
        keywords = list(function.argument_keywords)
        trace = self._trace(function.concrete_function_name, [])
        flat = [["leaf", index] for index in range(len(keywords))]
        if [tree[2] if tree and tree[0] == "named" else tree for tree in trace.structure["a"]] == flat:
            trace.structure["n"] = keywords[: function.allowed_positional_arguments]
        return trace

    def _trace(self, name: str, parameters: list[str]) -> Trace:
        signature = _items(self._concrete[name].canonicalized_input_signature) if name in self._concrete else []
        if len(signature) != 2:
            raise Error(f"the object graph has no signature for the function '{name}'")
        concrete, arguments, results = self._concrete[name], Leaves(), Leaves()
        positional = [arguments.tree(item, index) for index, item in enumerate(_items(signature[0]))]
        keywords = sorted(as_dict(signature[1].dict_value.fields).items())
        structure = {
            "a": [*positional, *(["named", key, arguments.tree(item, key)] for key, item in keywords)],
            "r": [results.tree(concrete.output_signature)],
            "n": parameters[: len(positional)],
        }
        return Trace(name, list(concrete.bound_inputs), structure, arguments, results)


def _items(sequence: Proto) -> list[Proto]:
    return [*sequence.list_value.values, *sequence.tuple_value.values]


def _parameters(spec: Proto) -> tuple[list[str], dict[str, Any]]:
    """The names of a Python function's positional parameters, and those of its defaults that are plain constants."""
    fields = as_dict(spec.fullargspec.named_tuple_value.values)
    if not fields.keys() >= {"args", "defaults", "kwonlydefaults"}:
        return [], {}
    names = [item.string_value for item in _items(fields["args"])]
    defaults = dict(zip(reversed(names), reversed(_items(fields["defaults"]))))
    defaults |= as_dict(fields["kwonlydefaults"].dict_value.fields)
    trees = {name: Leaves().tree(default) for name, default in defaults.items()}
    return names[spec.is_method :], {name: tree[1] for name, tree in trees.items() if tree and tree[0] == "const"}
