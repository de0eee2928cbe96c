"""Giving each exported function a public wrapper over nested lists: the pass `tf-saved-model-to-iree-abi`.

A wrapper takes one value for each argument, and gives one for each child of a container at the root of the results,
or one for a bare result. A tensor crosses as a buffer view, and a container as a list with a slot for each child.
None and constants cross as nothing: at the root they have no argument or result, and in a list their slot stays empty.
"""

from collections.abc import Mapping, Sequence

from befit.compiler.abi.reading import structure_of
from befit.compiler.abi.structure import Container, Leaf, Tree
from befit.dialects import func
from befit.dialects.iree_input import ABI, BUFFER_VIEW, EXPORTED_NAMES, LIST, STRUCTURE, VARIABLE
from befit.ir import (
    ArrayAttr,
    Attribute,
    Builder,
    Module,
    Operation,
    StringAttr,
    TensorType,
    Type,
    UnrankedTensorType,
    Value,
)
from befit.ir.symbols import Symbols, claim_name, rename_symbols, symbols_of
from befit.passes.iree import indices


def wrap_exported_functions(module: Module) -> None:
    """Afterwards the wrappers are the only exported functions, and no `tf_saved_model` attribute is left on them."""
    exported = exported_functions(module)
    _free_names(module, exported)
    for name, function in exported.items():
        Builder.ahead_of(function).insert(_wrapper(name, function))
    for function in dict.fromkeys(exported.values()):
        func.set_argument_attributes(function, map(_without_marks, func.argument_attributes(function)))
        func.set_result_attributes(function, map(_without_marks, func.result_attributes(function)))
        function.attributes = _without_marks(function.attributes) | {"sym_visibility": StringAttr("private")}
    module.attributes = _without_marks(module.attributes)


def exported_functions(module: Module) -> dict[str, Operation]:
    exported: dict[str, Operation] = {}
    for function in func.functions(module):
        for name in function.get(EXPORTED_NAMES, ArrayAttr, ArrayAttr(())).values:
            if not isinstance(name, StringAttr):
                raise function.error(f"needs strings in '{EXPORTED_NAMES}'")
            if exported.setdefault(name.value, function) is not function:
                raise function.error(f"is exported as '{name.value}', as is @{func.name_of(exported[name.value])}")
    return exported


def wrappers_of(module: Operation) -> list[Operation]:
    return [function for function in func.functions(module) if ABI in function.attributes]


def entries_of(module: Module) -> list[Operation]:
    """The functions that the wrappers call."""
    calls = (op for wrapper in wrappers_of(module) for op in wrapper.body if op.name == "func.call")
    return list(dict.fromkeys(map(Symbols(module).callee, calls)))


def wrapped_functions(module: Module) -> list[Operation]:
    """All functions but the wrappers."""
    return [function for function in func.functions(module) if ABI not in function.attributes]


def _free_names(module: Module, exported: Mapping[str, Operation]) -> None:
    """Rename the symbols whose names the wrappers need."""
    symbols = symbols_of(module)
    taken = {*symbols, *exported}
    rename_symbols(module, {name: claim_name(f"{name}__ireesm", taken) for name in exported if name in symbols})


def _without_marks(attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
    return {
        name: value
        for name, value in attributes.items()
        if not name.startswith("tf_saved_model.") and name not in (STRUCTURE, VARIABLE)
    }


def _wrapper(name: str, function: Operation) -> Operation:
    type = func.type_of(function)
    argument_attributes, result_attributes = func.argument_attributes(function), func.result_attributes(function)
    structure = structure_of(function)
    wrapper = func.create(name, location=function.location)
    wrapper.attributes[ABI] = StringAttr(structure.record(type))
    builder = Builder(wrapper.body, location=function.location)

    arguments: dict[int, Value] = {}
    for tree in _passed(structure.arguments):
        _unpack(builder, tree, wrapper.body.add_argument(_crossing(tree, type.inputs)), type.inputs, arguments)
    for index, attributes in enumerate(argument_attributes):
        if VARIABLE in attributes:
            load = builder.create("util.global.load", [], [type.inputs[index]], {"global": attributes[VARIABLE]})
            arguments[index] = load.result

    results = func.call(builder, function, [arguments[index] for index in range(len(type.inputs))]).results

    for result, attributes in zip(results, result_attributes):
        if VARIABLE in attributes:
            builder.create("util.global.store", [result], [], {"global": attributes[VARIABLE]})
    returned = structure.result.children if isinstance(structure.result, Container) else [structure.result]
    func.return_(builder, [_pack(builder, tree, results) for tree in _passed(returned)])
    func.retype(wrapper)
    return wrapper


def _passed(trees: Sequence[Tree]) -> list[Leaf | Container]:
    return [tree for tree in trees if isinstance(tree, Leaf | Container)]


def _crossing(tree: Leaf | Container, types: Sequence[Type]) -> Type:
    """The type in which a tree crosses the boundary."""
    if isinstance(tree, Container):
        return LIST
    return BUFFER_VIEW if isinstance(types[tree.index], TensorType | UnrankedTensorType) else types[tree.index]


def _unpack(
    builder: Builder, tree: Leaf | Container, value: Value, types: Sequence[Type], leaves: dict[int, Value]
) -> None:
    if isinstance(tree, Leaf):
        if value.type is not types[tree.index]:
            value = builder.create("iree_input.cast.buffer_view_to_tensor", [value], [types[tree.index]]).result
        leaves[tree.index] = value
        return
    for slot, child in enumerate(tree.children):
        if isinstance(child, Leaf | Container):
            item = builder.create(
                "iree_input.list.get", [value, indices.constant(builder, slot)], [_crossing(child, types)]
            )
            _unpack(builder, child, item.result, types, leaves)


def _pack(builder: Builder, tree: Leaf | Container, leaves: Sequence[Value]) -> Value:
    if isinstance(tree, Leaf):
        value = leaves[tree.index]
        if isinstance(value.type, TensorType | UnrankedTensorType):
            return builder.create("iree_input.cast.tensor_to_buffer_view", [value], [BUFFER_VIEW]).result
        return value
    size = indices.constant(builder, len(tree.children))
    items = builder.create("iree_input.list.create", [size], [LIST]).result
    builder.create("iree_input.list.resize", [items, size])
    for slot, child in enumerate(tree.children):
        if isinstance(child, Leaf | Container):
            item = _pack(builder, child, leaves)
            builder.create("iree_input.list.set", [items, indices.constant(builder, slot), item])
    return items
