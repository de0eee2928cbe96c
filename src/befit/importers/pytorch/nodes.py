"""Writing the nodes of an FX graph as `aten.*` ops.

An op's operands are the arguments of its schema, in order and with the defaults filled in, less those that only say
where a tensor is stored. The attribute `dtype` has the element type of its first result, so no rule promotes types.
An op that draws random numbers, or whose subgraphs do, takes the random state first.
"""

import functools
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import guard_or_false, is_concrete_int, optimization_hint

from befit.dialects import graph
from befit.importers.graphs.writing import RANDOM_STATE, GraphBuilder, add_graph, add_random_state
from befit.importers.pytorch.rules.scalars import ASSERTIONS
from befit.importers.pytorch.tensors import array_of, dims_of, element_type, type_of
from befit.ir import (
    UNKNOWN,
    ArrayAttr,
    Attribute,
    DenseArrayAttr,
    IntegerAttr,
    Location,
    Module,
    SymbolRefAttr,
    TypeAttr,
    Value,
)
from befit.ir.dtypes import Array
from befit.ir.locations import FileLocation, NameLocation

_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
_TABLES = {
    "bartlett_window", "blackman_window", "hamming_window", "kaiser_window", "fft_fftfreq", "fft_rfftfreq", "range",
    "tril_indices", "triu_indices",
}  # fmt: skip
"""These take only Python numbers, so PyTorch computes them while the graph is read."""
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH_FILE = f"{os.sep}torch{os.sep}"


@functools.cache
def op_name(target: Any) -> str:
    """Such as `add.Tensor`, `relu`, `higher_order.cond`, or `sym.mul` for Python's arithmetic on sizes."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"sym.{getattr(target, '__name__', str(target)).removeprefix('_').removeprefix('sym_')}"


def _draws(module: Any) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return any(_is_random(node) for each in graphs for node in each.nodes)


def _is_random(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = _arguments(node)
    return given.get("dropout_p", given.get("dropout")) != 0 and given.get("train", given.get("training")) is not False


def _arguments(node: Any) -> dict[str, Any]:
    parameters = node.target._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), node.args)) | node.kwargs
    return {each.name: given.get(each.name, each.default_value) for each in parameters if each.name not in _STORAGE}


def _computed(node: Any) -> Array:
    with unset_fake_temporarily():
        return array_of(node.target(*node.args, **node.kwargs | {"device": "cpu"}), node.name)


def _location(node: Any) -> Location:
    """The innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    if not frames:
        return NameLocation(node.name)
    file, line = ([frame for frame in frames if _TORCH_FILE not in frame[0]] or frames)[-1]
    return FileLocation(file, (int(line),))


class Reader:
    """Of one graph, whose placeholders the caller puts in `values`."""

    def __init__(self, module: Module, builder: GraphBuilder) -> None:
        self.module, self.builder = module, builder
        self.values: dict[Any, Any] = {}
        """For each node a `Value`, a list of those, or a subgraph."""
        self.random: Value | None = None
        self._checks: list[Value] = []
        self._literals: dict[str, Value] = {}

    def argument(self, node: Any, size_names: Mapping[str, str]) -> Any:
        """Make a placeholder the next argument, and give its leaf of the structure."""
        example, index = node.meta["val"], len(self.builder.block.arguments)
        self.values[node] = self.builder.block.add_argument(type_of(example))
        dims = dims_of(getattr(example, "shape", ()), size_names)
        return ["leaf", index, {"dims": dims}] if any(isinstance(dim, str) for dim in dims) else ["leaf", index]

    def result(self, node: Any) -> Value:
        return self.builder.create("aten.sym.tensor", [self.operand(node)], [type_of(node.meta["val"])]).result

    def require(self, condition: Value, message: str) -> None:
        self._checks += self.builder.node("aten._assert_scalar", [condition, self.operand(message)])

    def take_random_state(self, source: Any) -> list[SymbolRefAttr]:
        """As the last argument, if the graph needs it. Gives its variable."""
        if not _draws(source):
            return []
        (self.random,) = self.builder.node("graph.variable", [self.builder.block.add_argument(RANDOM_STATE)])
        return [add_random_state(self.module)]

    def finish(self, results: Sequence[Value]) -> None:
        """The function whose results these are, followed by the random state."""
        state = [self.builder.create("graph.read", [self.random], [RANDOM_STATE]).result] if self.random else []
        self.builder.finish([*self._after_checks(results), *state])

    def _after_checks(self, results: Sequence[Value]) -> Sequence[Value]:
        """What no result depends on is never run, so the first one waits for the assertions."""
        if not (self._checks and results):
            return results
        first = self.builder.create("aten.sym.after", [results[0], *self._checks], [results[0].type]).result
        return [first, *results[1:]]

    def read(self, source: Any) -> Sequence[Any]:
        """Gives what the graph returns: nodes, and Python values."""
        for node in source.graph.nodes:
            self.builder.location = _location(node)
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(source)
                is_tensor = isinstance(found, torch.Tensor)
                self.values[node] = self.builder.constant(array_of(found, node.target)) if is_tensor else found
            elif node.target is operator.getitem:
                self.values[node] = self.values[node.args[0]][node.args[1]]
            elif node.target is torch.ops.higher_order.with_effects:
                self.values[node] = self._call_with_token(node)
            elif node.op == "call_function":
                self.values[node] = self._call(node)
        self.builder.location = UNKNOWN
        (outputs,) = source.graph.output_node().args
        return outputs if isinstance(outputs, list | tuple) else [outputs]

    def operand(self, argument: Any) -> Value:
        if isinstance(argument, torch.fx.Node):
            argument = self.values[argument]
        if isinstance(argument, Value):
            return argument
        if isinstance(argument, complex):
            return self.builder.constant(np.array(argument))
        if isinstance(argument, list | tuple) and not all(isinstance(item, int | float) for item in argument):
            return self.builder.node("graph.list", list(map(self.operand, argument)))[0]
        plain = argument if isinstance(argument, int | float | str | list | tuple | None) else str(argument)
        if (text := json.dumps(plain)) not in self._literals:
            self._literals[text] = self.builder.literal(plain)
        return self._literals[text]

    def _call_with_token(self, node: Any) -> list[Any]:
        """A token orders the ops that have effects. Only checks among those have rules, so it is just passed on."""
        (token, target, *arguments), (_, *examples) = node.args, node.meta["val"]
        meta = {"val": [example for example in examples if example is not None]}
        results = self._call(SimpleNamespace(target=target, args=arguments, kwargs=node.kwargs, meta=meta, users=()))
        return [self.operand(token), *results, None]

    def _call(self, node: Any) -> Any:
        name, example = op_name(node.target), node.meta.get("val")
        if name.partition(".")[0] in _TABLES and not node.all_input_nodes:
            return self.builder.constant(_computed(node))
        attributes: dict[str, Attribute] = {}
        if isinstance(node.target, torch._ops.OpOverload):
            arguments = list(_arguments(node).values())
            if torch.Tag.nondeterministic_seeded in node.target.tags:
                arguments.insert(0, self.random if _is_random(node) else None)
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            called = [each for each in node.all_input_nodes if isinstance(self.values[each], torch.fx.GraphModule)]
            graphs = [self.values[each] for each in node.args if each in called]
            attributes["graphs"] = ArrayAttr(tuple(map(self._subgraph, graphs)))
            arguments = [self.random, *(each for each in node.args if each not in called)]
        else:
            arguments = list(node.args)
        if name in ("squeeze.dim", "squeeze.dims"):
            arguments[1] = _squeezed(node.args[0].meta["val"].shape, arguments[1])
        if name == "slice.Tensor" and is_concrete_int(length := example.shape[arguments[1]]):
            attributes["length"] = IntegerAttr(int(length))
        if name == "_linalg_solve_ex":
            attributes["rank"] = IntegerAttr(example[0].dim())
        if name in ("as_strided", "as_strided_scatter"):
            if (order := _memory_order(node.args[0].meta["val"])) is None:
                name += " of a part of a tensor"
            attributes["order"] = DenseArrayAttr.of(order or ())
        examples = example if isinstance(example, list | tuple) else [] if example is None else [example]
        if examples and isinstance(examples[0], torch.Tensor):
            attributes["dtype"] = TypeAttr(element_type(examples[0].dtype))
        count = 1 if name in ASSERTIONS else len(examples) or int(bool(node.users))
        results = self.builder.node(f"aten.{name}", list(map(self.operand, arguments)), count, **attributes)
        if name in ASSERTIONS:
            self._checks += results
        return list(results) if isinstance(example, list | tuple) else next(iter(results), None)

    def _subgraph(self, source: Any) -> Attribute:
        """It takes the random state, or None, before its own arguments."""
        inner = Reader(self.module, add_graph(self.module, "aten", "subgraph", self.builder.location))
        inner.random = inner.builder.block.add_argument(graph.VALUE)
        for node in source.graph.nodes:
            if node.op == "placeholder":
                inner.values[node] = inner.builder.block.add_argument(graph.VALUE)
        return inner.builder.finish(inner._after_checks(list(map(inner.operand, inner.read(source)))))


def _squeezed(shape: Sequence[Any], axes: int | Sequence[int]) -> list[int]:
    """Those that are 1 at every size."""
    chosen = {axis % (len(shape) or 1) for axis in ([axes] if isinstance(axes, int) else axes)}
    return [axis for axis, size in enumerate(shape) if axis in chosen and guard_or_false(size == 1)]


def _memory_order(example: Any) -> list[int] | None:
    """Its axes, outermost first, if it fills its memory from the start without gaps."""
    sizes, strides = (list(map(optimization_hint, each)) for each in (example.shape, example.stride()))
    order, expected = sorted(range(len(sizes)), key=lambda axis: -strides[axis]), 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != expected:
            return None
        expected *= sizes[axis]
    is_whole = optimization_hint(example.untyped_storage().nbytes()) == expected * example.element_size()
    return order if is_whole else None
