"""Which functions of a model a build holds, and at which shapes."""

import json

from befit.compiler.abi import exported_functions, leaf_indices, structure_of
from befit.compiler.tensor.shapes import specialize
from befit.compiler.tensorflow import lower_tensorflow
from befit.dialects import func
from befit.dialects.common import is_static
from befit.dialects.iree_input import EXPORTED_NAMES, STRUCTURE
from befit.formats.model.layout import Scope
from befit.ir import ArrayAttr, Module, Operation, StringAttr, TensorType, Type, UnrankedTensorType


def declared_record(function: Operation) -> str:
    """The `iree.abi` record of a function before its shapes are fixed."""
    return structure_of(function).record(func.type_of(function))


def narrowed(model: Module, scope: Scope) -> Module:
    """A copy that exports only the functions of the scope, with every shape static."""
    module = model.clone()
    exported = exported_functions(module)
    for function in func.functions(module):
        function.attributes.pop(EXPORTED_NAMES, None)
        function.attributes["sym_visibility"] = StringAttr("private")
    for name, function in exported.items():
        if name == scope.function or (scope.function is None and all(map(is_static, func.type_of(function).inputs))):
            names = function.get(EXPORTED_NAMES, ArrayAttr, ArrayAttr(())).values
            function.attributes[EXPORTED_NAMES] = ArrayAttr((*names, StringAttr(name)))
            function.attributes.pop("sym_visibility", None)
    if scope.function is None:
        for function in dict.fromkeys(exported_functions(module).values()):
            specialize(module, function, func.type_of(function).inputs)
            _forget_named_sizes(function)
    else:
        types = _argument_types(exported[scope.function], scope)
        lower_tensorflow(module, {func.name_of(exported[scope.function]): types})
        function = exported_functions(module)[scope.function]
        specialize(module, function, types)
        _forget_named_sizes(function)
    return module


def _argument_types(function: Operation, scope: Scope) -> list[Type]:
    """The scope has its shapes in the order of the signature's leaves, which need not be that of the arguments."""
    types = list(func.type_of(function).inputs)
    indices = [index for tree in structure_of(function).arguments for index in leaf_indices(tree)]
    for index, shape in zip(indices, scope.shapes, strict=True):
        if isinstance(type := types[index], TensorType | UnrankedTensorType):
            types[index] = TensorType(shape, type.element)
    return types


def _forget_named_sizes(function: Operation) -> None:
    if STRUCTURE in function.attributes:
        record = json.loads(function.string(STRUCTURE), object_hook=lambda extras: extras | {"dims": None})
        function.attributes[STRUCTURE] = StringAttr(json.dumps(record))
