"""Reading the graphs that `torch.compile` hands to a backend: flat, functional, and with the weights as arguments."""

import operator
from typing import Any

import torch

from befit.importers.graphs.writing import add_graph
from befit.importers.pytorch import fused, structure
from befit.importers.pytorch.decompositions import chosen_from
from befit.importers.pytorch.nodes import Reader
from befit.ir import UNKNOWN, Module


def decompositions() -> dict[Any, Any]:
    return chosen_from(torch._decomp.core_aten_decompositions()) | fused.DECOMPOSITIONS


def _is_token(node: Any) -> bool:
    """What orders the ops that have effects is traced as a tensor, but passed as None."""
    effects = torch.ops.higher_order.with_effects
    if getattr(node, "target", None) is operator.getitem:
        return bool(node.args[0].target is effects and node.args[1] == 0)
    return any(user.target is effects and user.args[0] is node for user in getattr(node, "users", ()))


def read_traced(source: Any) -> tuple[Module, list[int]]:
    """Also the positions of the arguments that the module takes. It reads the others from their shapes."""
    module = Module()
    reader = Reader(module, add_graph(module, "aten", "main", UNKNOWN))
    builder, nodes = reader.builder, [node for node in source.graph.nodes if node.op == "placeholder"]
    places = {
        size.node.expr: (node, axis)
        for node in nodes
        for axis, size in enumerate(getattr(node.meta["val"], "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    sizes = {
        node: places[size.node.expr]
        for node in nodes
        if isinstance(size := node.meta["val"], torch.SymInt) and size.node.expr in places
    }
    reader.values |= {node: reader.operand(None) for node in nodes if _is_token(node)}
    taken = [at for at, node in enumerate(nodes) if node not in sizes and not _is_token(node)]
    leaves = [reader.argument(nodes[at], {}) for at in taken]
    for node, place in sizes.items():
        (reader.values[node],) = builder.node("aten.sym_size.int", map(reader.operand, place))
    variables = reader.take_random_state(source)
    outputs = [None if _is_token(output) else output for output in reader.read(source)]
    results = [reader.result(output) for output in outputs if isinstance(output, torch.fx.Node)]
    numbers = iter(range(len(results)))
    given = [["leaf", next(numbers)] if isinstance(x, torch.fx.Node) else structure.constant(x) for x in outputs]
    reader.finish(results)
    builder.export("main", {"a": leaves, "r": [["slist", *given]]}, variables, variables)
    return module, taken
