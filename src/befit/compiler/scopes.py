"""A scope says which functions of a model one build holds, and at which shapes."""

import json
import math

from befit.compiler.abi import exported_functions, leaf_indices, structure_of
from befit.dialects import func
from befit.dialects.common import is_static
from befit.dialects.iree_input import EXPORTED_NAMES, STRUCTURE
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.model.layout import Scope
from befit.ir import ArrayAttr, DenseElementsAttr, Module, Operation, StringAttr, TensorType, Type, UnrankedTensorType
from befit.runtime.sizes import size_of
from befit.sizes import current_facts, evaluate, symbols_in
from befit.sizes.facts import USUAL_SIZE

_USUAL_ELEMENTS, _USUAL_BATCH, _USUAL_LENGTH, _FEW = 1 << 17, 4, 4096, 8


def declared_record(function: Operation) -> str:
    """The `iree.abi` record of a function before its shapes are fixed."""
    return structure_of(function).record(func.type_of(function))


def select_exports(module: Module, scope: Scope) -> dict[str, list[Type]]:
    """Stop exporting all but the functions of the scope. Gives their argument types in the scope, by symbol."""
    exported, types = exported_functions(module), {}
    for function in func.functions(module):
        function.attributes.pop(EXPORTED_NAMES, None)
        function.attributes["sym_visibility"] = StringAttr("private")
    for name, function in exported.items():
        declared = list(func.type_of(function).inputs)
        if name == scope.function or (scope.function is None and all(map(is_static, declared))):
            names = function.get(EXPORTED_NAMES, ArrayAttr, ArrayAttr(())).values
            function.attributes[EXPORTED_NAMES] = ArrayAttr((*names, StringAttr(name)))
            function.attributes.pop("sym_visibility", None)
            types[func.name_of(function)] = declared if scope.function is None else _argument_types(function, scope)
    return types


def _argument_types(function: Operation, scope: Scope) -> list[Type]:
    """The scope has its shapes in the order of the signature's leaves, which need not be that of the arguments.

    The arguments whose values it has become constants.
    """
    types = list(func.type_of(function).inputs)
    indices = [index for tree in structure_of(function).arguments for index in leaf_indices(tree)]
    decisive = structure_of(function).decisive
    for number, data in zip(decisive, scope.shapes[len(indices) :], strict=True):
        argument = function.body.arguments[indices[number]]
        value = DenseElementsAttr.from_bytes(TensorType(scope.shapes[number], argument.element), bytes(data))
        argument.replace_uses(Hlo(function.body, function.body.first).constant(value.array))
    for index, shape in zip(indices, scope.shapes):
        if isinstance(type := types[index], TensorType | UnrankedTensorType):
            types[index] = TensorType(current_facts().shape(tuple(map(size_of, shape))), type.element)
    return types


def typical_sizes(scope: Scope) -> dict[str, int]:
    """What the code is tuned for. A size that only ever comes first is taken for a batch, which is small where one
    item is large."""
    shapes = [tuple(map(size_of, shape)) for shape in scope.shapes if shape]
    names = dict.fromkeys(name for shape in shapes for size in shape for name in sorted(symbols_in(size)))
    inner = symbols_in(*(size for shape in shapes for size in shape[1:]))
    sizes = dict.fromkeys(names, USUAL_SIZE)
    for name in names.keys() - inner:
        item = max(evaluate(math.prod(shape[1:]), sizes) for shape in shapes if name in symbols_in(shape[0]))
        most = _USUAL_BATCH if inner else _USUAL_LENGTH if item <= _FEW else USUAL_SIZE
        sizes[name] = max(min(_USUAL_ELEMENTS // max(item, 1), most), 2)
    return sizes


def forget_named_sizes(function: Operation) -> None:
    if STRUCTURE in function.attributes:
        record = json.loads(function.string(STRUCTURE), object_hook=lambda extras: extras | {"dims": None, "k": []})
        function.attributes[STRUCTURE] = StringAttr(json.dumps(record))
