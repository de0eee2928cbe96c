"""Reading an `ExportedProgram`: its signature, its weights and the buffers that it changes."""

import copy
import functools
import itertools
import warnings
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from befit.errors import Error
from befit.importers.graphs.writing import add_graph, add_variable
from befit.importers.pytorch import structure
from befit.importers.pytorch.archive import HOW_TO_EXPORT
from befit.importers.pytorch.decompositions import chosen_from
from befit.importers.pytorch.guards import add_guards
from befit.importers.pytorch.nodes import Reader
from befit.importers.pytorch.tensors import array_of, identity_of
from befit.ir import UNKNOWN, DenseElementsAttr, Module, Value

_CHANGED_STATE = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION


def read_program(program: Any, call: structure.Call | None = None) -> Module:
    """`call` stands in for what the program says of its arguments and results."""
    if not isinstance(program, torch.export.ExportedProgram):
        raise Error(f"a {type(program).__name__} is a torch.nn.Module, which must be exported first:\n{HOW_TO_EXPORT}")
    own, size_names = program.module_call_graph[0].signature, _size_names(program)
    call = call or structure.Call(own.in_spec, own.out_spec, own.forward_arg_names or [], program._guards_code)
    program = _decomposed(program)
    module = Module()
    reader = Reader(module, add_graph(module, "aten", "main", UNKNOWN))
    builder, signature = reader.builder, program.graph_signature
    inputs = list(zip(signature.input_specs, program.graph.find_nodes(op="placeholder", sort=False), strict=True))

    leaves = [
        _argument(reader, program, spec.arg, node, size_names)
        for spec, node in inputs
        if spec.kind is InputKind.USER_INPUT
    ]
    record = structure.of_arguments(call, leaves)
    add_guards(reader, call.guards, record)
    state = {**program.state_dict, **program.constants}
    changed = {
        identity_of(state[spec.target]): spec.target for spec in signature.output_specs if spec.kind in _CHANGED_STATE
    }
    variables, weights = [], dict[object, Value]()
    for key, name in changed.items():
        initial = DenseElementsAttr.of(array_of(state[name], name))
        variables.append(add_variable(module, name, initial))
        weights[key] = builder.block.add_argument(initial.type)
    for spec, node in inputs:
        if spec.kind is InputKind.TOKEN:
            reader.values[node] = reader.operand(None)
        elif spec.kind is not InputKind.USER_INPUT and node.users:
            if not isinstance(tensor := state.get(spec.target), torch.Tensor):
                raise Error(f"'{spec.target or node.name}' is not a tensor, which is not supported")
            if (key := identity_of(tensor)) not in weights:
                weights[key] = builder.constant(array_of(tensor, spec.target))
            reader.values[node] = weights[key]
    variables += reader.take_random_state(program.graph_module)

    results, result_leaves, updates = list[Value](), list[Any](), {}
    for spec, output in zip(signature.output_specs, reader.read(program.graph_module), strict=True):
        if spec.kind in _CHANGED_STATE:
            updates[identity_of(state[spec.target])] = reader.result(output)
        elif spec.kind is OutputKind.USER_INPUT_MUTATION:
            warnings.warn(f"the module changes '{spec.target}' in place; the program leaves it as it is", stacklevel=2)
        elif spec.kind is OutputKind.TOKEN:
            continue
        elif isinstance(output, torch.fx.Node):
            result_leaves.append(["leaf", len(results)])
            results.append(reader.result(output))
        else:
            result_leaves.append(structure.constant(output))
    results += [updates[key] for key in changed]
    reader.finish(results)
    builder.export("main", record | {"r": [structure.of_results(call, result_leaves)]}, variables, variables)
    return module


def _argument(reader: Reader, program: Any, argument: Any, node: Any, size_names: dict[str, str]) -> Any:
    """Add it to the function, and give its leaf of the structure."""
    builder = reader.builder
    if isinstance(argument, ConstantArgument):
        reader.values[node] = reader.operand(argument.value)
        return structure.constant(argument.value)
    leaf = reader.argument(node, size_names)
    for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
        if isinstance(size, torch.SymInt) and (bounds := program.range_constraints.get(size.node.expr)):
            # PyTorch traces as if no size were 0 or 1, and then accepts those too.
            limits = [int(bounds.lower) if bounds.lower > 2 else 0, int(bounds.upper) if bounds.upper < 2**62 else None]
            builder.node("aten.sym.check_range", map(reader.operand, (node, node.name, axis, *limits)), 0)
    return leaf


def _size_names(program: Any) -> dict[str, str]:
    """What the user called each symbol, as in `Dim("batch")`. A .pt2 file does not keep that."""
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = itertools.chain.from_iterable(getattr(example, "shape", ()) for example in examples)
    names = {}
    for known in {size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)}:
        for source, symbol in known.source_to_var.items():
            if (name := known.source_name_to_debug_name.get(source, "")).isidentifier():
                names[str(symbol)] = name
    return names


@functools.cache
def _decompositions() -> dict[Any, Any]:
    return chosen_from(dict(torch.export.default_decompositions().items()))


def _decomposed(program: Any) -> Any:
    # From these two, PyTorch would write a check of the arguments, which fails on some classes of its own accord.
    program = copy.copy(program)
    program._guards_code, program._example_inputs = [], None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about PyTorch's own use of PyTorch
            return program.run_decompositions(dict(_decompositions()))
    except Exception as error:
        raise Error(f"PyTorch cannot decompose the program into core ATen ops: {error}") from error
