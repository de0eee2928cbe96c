"""Reading and assigning variables. The graph's control edges have already put these ops in order."""

from befit.dialects.stablehlo.builder import Body
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import scatter_slices
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.tensorflow.rules.indexing import COMBINERS, gather, gather_slices
from befit.importers.tensorflow.rules.slices import Masks, strided_update
from befit.ir import I32, Type, Value

RULES = Rules()


@RULES.op("LocalVariable")
def _local(b: Lowering, value: Value, *, mutable: bool = False) -> Variable:
    return Variable(value, mutable)


@RULES.op("ReadVariableOp")
def _read(b: Lowering, variable: Variable) -> Value:
    return variable.value


@RULES.op("VariableShape")
def _shape(b: Lowering, variable: Variable, *, out_type: Type = I32) -> Value:
    return b.constant(variable.value.shape, out_type)


@RULES.op("VarIsInitializedOp")
def _is_initialized(b: Lowering, variable: Variable) -> Value:
    return b.constant(True)


@RULES.op("ResourceGather")
def _gather(b: Lowering, variable: Variable, indices: Value, *, batch_dims: int = 0) -> Value:
    return gather(b, variable.value, indices, batch_dims, batch_dims=batch_dims)


@RULES.op("ResourceGatherNd")
def _gather_slices(b: Lowering, variable: Variable, indices: Value) -> Value:
    return gather_slices(b, variable.value, indices)


@RULES.op("AssignVariableOp")
def _assign(b: Lowering, variable: Variable, value: Value) -> None:
    if not variable.mutable:
        raise b.error("assigns a variable through a handle that a function returned, which is not supported")
    if value.element is not variable.value.element or not b.agree(value.shape, variable.value.shape):
        raise b.error(f"assigns a {value.type} to a variable of {variable.value.type}; a variable keeps its shape")
    variable.value = value


@RULES.family({"AssignAddVariableOp": "add", "AssignSubVariableOp": "subtract"})
def _update(name: str, b: Lowering, variable: Variable, value: Value) -> None:
    _assign(b, variable, b.apply(name, variable.value, value))


@RULES.family({f"ResourceScatterNd{name}": combine for name, combine in COMBINERS.items()})
def _scatter_slices(combine: Body | None, b: Lowering, variable: Variable, indices: Value, updates: Value) -> None:
    _assign(b, variable, scatter_slices(b, variable.value, indices, updates, combine))


@RULES.family({f"ResourceScatter{name}": combine for name, combine in COMBINERS.items()})
def _scatter_rows(combine: Body | None, b: Lowering, variable: Variable, indices: Value, updates: Value) -> None:
    rows = b.broadcast_to(updates, (*indices.shape, *variable.value.shape[1:]))
    _scatter_slices(combine, b, variable, b.reshape(indices, (*indices.shape, 1)), rows)


@RULES.op("ResourceStridedSliceAssign")
def _assign_slice(
    b: Lowering, variable: Variable, begin: Value, end: Value, strides: list[int], value: Value, *, masks: Masks
) -> None:
    _assign(b, variable, strided_update(b, variable.value, begin, end, strides, value, masks=masks))
