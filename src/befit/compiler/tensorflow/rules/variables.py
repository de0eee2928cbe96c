"""Reading and assigning variables. The graph's control edges have already put these ops in order."""

from befit.compiler.tensorflow.interpreter import Lowering
from befit.compiler.tensorflow.rules.indexing import COMBINERS, gather, gather_slices, scatter_slices
from befit.compiler.tensorflow.rules.slices import Masks, strided_update
from befit.compiler.tensorflow.table import Rules
from befit.compiler.tensorflow.values import Variable
from befit.dialects.stablehlo.builder import Body
from befit.ir import I32, Type, Value

rules = Rules()


@rules.op("LocalVariable")
def _local(b: Lowering, value: Value, *, mutable: bool = False) -> Variable:
    return Variable(value, mutable)


@rules.op("ReadVariableOp")
def _read(b: Lowering, variable: Variable) -> Value:
    return variable.value


@rules.op("VariableShape")
def _shape(b: Lowering, variable: Variable, *, out_type: Type = I32) -> Value:
    return b.constant(variable.value.shape, out_type)


@rules.op("VarIsInitializedOp")
def _is_initialized(b: Lowering, variable: Variable) -> Value:
    return b.constant(True)


@rules.op("ResourceGather")
def _gather(b: Lowering, variable: Variable, indices: Value, *, batch_dims: int = 0) -> Value:
    return gather(b, variable.value, indices, batch_dims, batch_dims=batch_dims)


@rules.op("ResourceGatherNd")
def _gather_slices(b: Lowering, variable: Variable, indices: Value) -> Value:
    return gather_slices(b, variable.value, indices)


@rules.op("AssignVariableOp")
def _assign(b: Lowering, variable: Variable, value: Value) -> None:
    if not variable.mutable:
        raise b.error("assigns a variable through a handle that a function returned, which is not supported")
    if value.type is not variable.value.type:
        raise b.error(f"assigns a {value.type} to a variable of {variable.value.type}; a variable keeps its shape")
    variable.value = value


@rules.family({"AssignAddVariableOp": "add", "AssignSubVariableOp": "subtract"})
def _update(name: str, b: Lowering, variable: Variable, value: Value) -> None:
    _assign(b, variable, b.apply(name, variable.value, value))


@rules.family({f"ResourceScatterNd{name}": combine for name, combine in COMBINERS.items()})
def _scatter_slices(combine: Body | None, b: Lowering, variable: Variable, indices: Value, updates: Value) -> None:
    _assign(b, variable, scatter_slices(b, variable.value, indices, updates, combine))


@rules.family({f"ResourceScatter{name}": combine for name, combine in COMBINERS.items()})
def _scatter_rows(combine: Body | None, b: Lowering, variable: Variable, indices: Value, updates: Value) -> None:
    rows = b.broadcast_to(updates, (*indices.shape, *variable.value.shape[1:]))
    _scatter_slices(combine, b, variable, b.reshape(indices, (*indices.shape, 1)), rows)


@rules.op("ResourceStridedSliceAssign")
def _assign_slice(
    b: Lowering,
    variable: Variable,
    begin: Value,
    end: Value,
    strides: list[int],
    value: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> None:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    _assign(b, variable, strided_update(b, variable.value, begin, end, strides, masks, value))
