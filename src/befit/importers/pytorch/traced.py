"""Reading the graphs that `torch.compile` hands to a backend: flat, functional, and with the weights as arguments."""

from typing import Any

import torch

from befit.importers.graphs.writing import add_graph
from befit.importers.pytorch import fused, structure
from befit.importers.pytorch.nodes import Reader, op_name
from befit.importers.pytorch.rules import RULES
from befit.ir import UNKNOWN, Module


def decompositions() -> dict[Any, Any]:
    core = torch._decomp.core_aten_decompositions()
    return {op: how for op, how in core.items() if op_name(op) not in RULES} | fused.DECOMPOSITIONS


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
    taken = [at for at, node in enumerate(nodes) if node not in sizes]
    leaves = [reader.argument(nodes[at], {}) for at in taken]
    for node, place in sizes.items():
        (reader.values[node],) = builder.node("aten.sym_size.int", map(reader.operand, place))
    variables = reader.take_random_state(source)
    outputs = reader.read(source)
    results = [reader.result(output) for output in outputs if isinstance(output, torch.fx.Node)]
    numbers = iter(range(len(results)))
    given = [["leaf", next(numbers)] if isinstance(x, torch.fx.Node) else structure.constant(x) for x in outputs]
    reader.finish(results)
    builder.export("main", {"a": leaves, "r": [["slist", *given]]}, variables, variables)
    return module, taken
