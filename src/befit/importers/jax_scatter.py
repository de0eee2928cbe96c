"""Giving a scatter from JAX the meaning that JAX documents.

Where an update's window lies partly outside the operand, StableHLO writes the part that is inside. JAX drops the whole
window. So each start that would let a window hang over an edge is moved far outside, where the two agree.
"""

from befit.dialects import func
from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import DYNAMIC, I64, UI64, Module, Operation, Value

_FAR_OUTSIDE = 2**62


def drop_overhanging_windows(module: Module) -> None:
    if _is_from_jax(module):
        for op in module.walk():
            if op.name == "stablehlo.scatter":
                _move_overhanging_starts(op)


def _is_from_jax(module: Module) -> bool:
    """JAX names the results of every `main` that it lowers, whichever way the module then takes to get here."""
    results = (attributes for function in func.functions(module) for attributes in func.result_attributes(function))
    return any("jax.result_info" in attributes for attributes in results)


def _move_overhanging_starts(op: Operation) -> None:
    count, numbers = len(op.results), op.get("scatter_dimension_numbers", ScatterDimensions)
    target, indices, updates = op.operands[0], op.operands[count], op.operands[-1]
    absent = numbers.inserted_window_dims + numbers.input_batching_dims
    window_dim = dict(zip((dim for dim in range(len(target.shape)) if dim not in absent), numbers.update_window_dims))
    indexed = numbers.scatter_dims_to_operand_dims
    if all(dim not in window_dim or updates.shape[window_dim[dim]] in (0, 1) for dim in indexed):
        return
    hlo = Hlo.ahead_of(op)

    def size(value: Value, dim: int) -> Value:
        known = value.shape[dim] != DYNAMIC
        return hlo.constant(value.shape[dim], I64) if known else hlo.convert(hlo.dimension_size(value, dim), I64)

    def last_start(dim: int) -> Value:
        window = size(updates, window_dim[dim]) if dim in window_dim else 1
        return hlo.reshape(hlo.subtract(size(target, dim), window), [1])

    along_vector = [-1, *[1] * len(indices.shape)][: len(indices.shape) - numbers.index_vector_dim]
    last = hlo.reshape(hlo.concatenate([last_start(dim) for dim in indexed], 0), along_vector)
    starts = hlo.convert(hlo.minimum(indices, _FAR_OUTSIDE) if indices.element is UI64 else indices, I64)
    fits = hlo.and_(hlo.compare("GE", starts, 0), hlo.compare("LE", starts, last))
    op.set_operands([*op.operands[:count], hlo.select(fits, starts, _FAR_OUTSIDE), *op.operands[count + 1 :]])
    op.attributes.pop("indices_are_sorted", None)
