"""Gathers and scatters."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Body
from befit.importers.graphs.interpreter import Lowering
from befit.ir import I32, I64, FloatType, IntegerAttr, TensorType, Type, Value
from befit.ir.dtypes import dtype_of
from befit.passes.shapes.varying import is_found
from befit.sizes import assume, largest, possibly, smallest


def take(b: Lowering, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """NumPy's `take`, for indices that are in range. The first `batch_dims` dimensions pair up."""
    taken = len(indices.shape) - batch_dims
    if x.shape[axis] == 0:
        return b.full((*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :]), 0, x.element)
    numbers = GatherDimensions(
        offset_dims=(*range(batch_dims, axis), *range(axis + taken, len(x.shape) - 1 + taken)),
        collapsed_slice_dims=(axis,),
        operand_batching_dims=tuple(range(batch_dims)),
        start_indices_batching_dims=tuple(range(batch_dims)),
        start_index_map=(axis,),
        index_vector_dim=len(indices.shape),
    )
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    sizes = [smallest(size, 1) if at < batch_dims else 1 if at == axis else size for at, size in enumerate(x.shape)]
    return b.reshape(b.gather(never_empty(b, x, [axis]), indices, numbers, sizes), shape)


def never_empty(b: Lowering, x: Value, axes: Iterable[int]) -> Value:
    """With a row of zeros where the data leave none, since an op that takes single rows needs one to be there."""
    extra = {axis: largest(1 - x.shape[axis], 0) for axis in axes if is_found(x.shape[axis]) or x.shape[axis] == 0}
    return b.pad(x, 0, [0] * len(x.shape), [extra.get(axis, 0) for axis in range(len(x.shape))])


def scatter_slices(b: Lowering, x: Value, indices: Value, updates: Value, combine: Body | None) -> Value:
    """Without `combine`, an update replaces what is there."""
    if len(indices.shape) == 1 and updates.shape != x.shape[indices.shape[0] :]:
        indices = b.reshape(indices, (*indices.shape, 1))
    *batch, depth = indices.shape
    numbers = ScatterDimensions(
        update_window_dims=tuple(range(len(batch), len(updates.shape))),
        inserted_window_dims=tuple(range(depth)),
        scatter_dims_to_operand_dims=tuple(range(depth)),
        index_vector_dim=len(batch),
    )
    return b.scatter([x], indices, [updates], numbers, combine or (lambda _, old, new: new))[0]


def one_hot(b: Lowering, indices: Value, depth: int, on: Value, off: Value, *, axis: int = -1) -> Value:
    axis = b.axis(axis, len(indices.shape) + 1)
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    if dtype_of(indices.element).itemsize < 4:
        indices = b.convert(indices, I32)
    repeated = b.broadcast_in_dim(indices, shape, [at for at in range(len(shape)) if at != axis])
    return b.select(b.compare("EQ", repeated, b.iota(shape, axis, indices.element)), on, off)


def top_k(b: Lowering, x: Value, k: int, *, index_type: Type = I32) -> list[Value]:
    """Along the last axis. NaN comes last, as it does in TensorFlow for k = 1. Equal elements keep their order."""
    if not (assume(k >= 0) and possibly(k <= x.shape[-1])):
        raise b.error(f"asks for the top {k} of {x.shape[-1]}")
    keys, last = x, len(x.shape) - 1
    if isinstance(x.element, FloatType):  # chlo.top_k goes by the sign of a zero or a NaN
        keys = b.select(b.compare("EQ", x, x), b.select(b.compare("EQ", x, 0), 0, x), -math.nan)
    types = [TensorType((*x.shape[:-1], k), element) for element in (x.element, I32)]
    values, indices = b.create("chlo.top_k", [keys], types, {"k": IntegerAttr(k)}).results
    return [values if keys is x else take(b, x, indices, last, last), b.convert(indices, index_type)]


def reverse_sequence(b: Lowering, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    order = [batch_dim, seq_dim, *(at for at in range(len(x.shape)) if at not in (batch_dim, seq_dim))]
    x = b.transpose(x, order)
    steps, ends = b.iota(x.shape[:2], 1, lengths.element), b.reshape(lengths, (x.shape[0], 1))
    sources = b.select(b.compare("LT", steps, ends), b.subtract(b.subtract(ends, 1), steps), steps)
    return b.transpose(take(b, x, sources, 1, 1), np.argsort(order).tolist())


def in_range(b: Lowering, indices: Value, sizes: int | Sequence[int], from_end: bool = True) -> Value:
    """The call fails if one is out of range. With several sizes, the last dimension of `indices` pairs with them."""
    indices = indices if indices.element in (I32, I64) else b.convert(indices, I64)
    if b.is_known(indices) and b.runs == 1 and 0 not in indices.shape and b.array(indices).min() >= 0:
        bounds = sizes if isinstance(sizes, Sequence) else [sizes]
        greatest = b.array(indices).reshape(-1, len(bounds)).max(0).tolist()
        if all(not is_found(size) and b.holds(most < size) for most, size in zip(greatest, bounds)):
            return indices
    bound = b.constant(sizes, indices.element)
    if from_end:
        indices = b.folded(b.select(b.compare("LT", indices, 0), b.add(indices, bound), indices))
    is_valid = b.and_(b.compare("GE", indices, 0), b.compare("LT", indices, bound))
    return b.checked(indices, is_valid, f"an index is out of range for the size {sizes!r}")


def take_along(b: Lowering, x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`. The other dimensions of `indices` may be shorter than those of `x`."""
    rank = len(x.shape)
    x = b.slice(x, [0] * rank, [x.shape[axis] if at == axis else size for at, size in enumerate(indices.shape)])
    order = [*(at for at in range(rank) if at != axis), axis]
    taken = take(b, b.transpose(x, order), b.transpose(indices, order), rank - 1, rank - 1)
    return b.transpose(taken, np.argsort(order).tolist())


def put_along(b: Lowering, x: Value, indices: Value, updates: Value, axis: int, combine: Body | None) -> Value:
    shape = (*indices.shape, 1)
    parts = [
        b.reshape(indices, shape) if at == axis else b.iota(shape, at, indices.element) for at in range(len(x.shape))
    ]
    return scatter_slices(b, x, b.concatenate(parts, len(shape) - 1), updates, combine)


def take_slices(b: Lowering, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The last dimension of `indices` counts into as many of `x`. The first `batch_dims` dimensions of both pair up."""
    *batch, depth = indices.shape
    if 0 in batch:
        return b.full((*batch, *x.shape[batch_dims + depth :]), 0, x.element)
    paired, indexed, rest = (
        tuple(range(batch_dims)),
        tuple(range(batch_dims, batch_dims + depth)),
        x.shape[batch_dims + depth :],
    )
    numbers = GatherDimensions(
        offset_dims=tuple(range(len(batch), len(batch) + len(rest))),
        collapsed_slice_dims=indexed,
        operand_batching_dims=paired,
        start_indices_batching_dims=paired,
        start_index_map=indexed,
        index_vector_dim=len(batch),
    )
    sizes = [*(smallest(size, 1) for size in batch[:batch_dims]), *[1] * depth, *rest]
    return b.gather(never_empty(b, x, indexed), indices, numbers, sizes)
