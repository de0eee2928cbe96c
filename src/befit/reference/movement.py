"""Ops that make tensors or move their elements. Where NumPy can, they give views."""

from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.inference.indexing import index_select_axes
from befit.dialects.stablehlo.windows import dilated
from befit.ir import DenseElementsAttr, Operation
from befit.ir.dtypes import Array
from befit.reference.numbers import as_indices, bitcast, convert
from befit.reference.rules import in_dialect, result_dtype

Ints = Sequence[int]


def pad(x: Array, fill: Array | int, low: Ints, high: Ints, interior: Ints) -> Array:
    """Negative amounts cut elements off."""
    if not any((*low, *high, *interior)):
        return x
    sizes = [lo + dilated(size, gap + 1) + hi for size, lo, hi, gap in zip(x.shape, low, high, interior)]
    places = [lo + np.arange(size) * (gap + 1) for size, lo, gap in zip(x.shape, low, interior)]
    kept = [np.flatnonzero((place >= 0) & (place < size)) for place, size in zip(places, sizes)]
    result = np.full(sizes, fill, x.dtype)
    if all(indices.size for indices in kept):
        target = tuple(slice(at[ks[0]], at[ks[-1]] + 1, gap + 1) for at, ks, gap in zip(places, kept, interior))
        result[target] = x[tuple(slice(indices[0], indices[-1] + 1) for indices in kept)]
    return result


def _pad(op: Operation, x: Array, fill: Array) -> Array:
    return pad(x, fill, *map(op.integers, ("edge_padding_low", "edge_padding_high", "interior_padding")))


def _iota(op: Operation, shape: Ints) -> Array:
    axis = op.integer("iota_dimension")
    counts = convert(np.arange(shape[axis]), result_dtype(op))
    return np.broadcast_to(np.expand_dims(counts, tuple(range(1, len(shape) - axis))), shape)


def _broadcast_in_dim(op: Operation, x: Array, shape: Ints) -> Array:
    axes = op.integers("broadcast_dimensions")
    added = [axis for axis in range(len(shape)) if axis not in axes]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(axes)), tuple(added)), shape)


def _slice(x: Array, starts: Ints, limits: Ints, strides: Ints) -> Array:
    return np.asarray(x[tuple(map(slice, starts, limits, strides))])


def _clamped_window(x: Array, starts: Sequence[Array], sizes: Ints) -> tuple[slice, ...]:
    firsts = [min(max(int(as_indices(start)), 0), whole - size) for start, whole, size in zip(starts, x.shape, sizes)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


def _dynamic_update_slice(op: Operation, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_clamped_window(x, starts, update.shape)] = update
    return result


def _torch_index_select(op: Operation, x: Array, indices: Array) -> Array:
    axis, batches = index_select_axes(op)
    clamped = np.clip(as_indices(indices), 0, x.shape[axis] - 1)
    taken = [np.take(x[batch], clamped[batch], axis - batches) for batch in np.ndindex(x.shape[:batches])]
    return np.array(taken, x.dtype).reshape(x.shape[:axis] + indices.shape[batches:] + x.shape[axis + 1 :])


RULES = in_dialect(
    "stablehlo",
    {
        "bitcast_convert": lambda op, x: bitcast(x, result_dtype(op)),
        "broadcast": lambda op, x: np.broadcast_to(x, op.integers("broadcast_sizes") + x.shape),
        "broadcast_in_dim": lambda op, x: _broadcast_in_dim(op, x, op.result.shape),
        "concatenate": lambda op, *parts: np.concatenate(parts, op.integer("dimension")),
        "constant": lambda op: convert(op.get("value", DenseElementsAttr).array, result_dtype(op)),
        "dynamic_broadcast_in_dim": lambda op, x, shape: _broadcast_in_dim(op, x, shape.tolist()),
        "dynamic_iota": lambda op, shape: _iota(op, shape.tolist()),
        "dynamic_pad": lambda op, x, fill, *amounts: pad(x, fill, *(amount.tolist() for amount in amounts)),
        "dynamic_reshape": lambda op, x, shape: x.reshape(shape.tolist()),
        "dynamic_slice": lambda op, x, *starts: x[_clamped_window(x, starts, op.integers("slice_sizes"))],
        "dynamic_update_slice": _dynamic_update_slice,
        "get_dimension_size": lambda op, x: np.array(x.shape[op.integer("dimension")], np.int32),
        "iota": lambda op: _iota(op, op.result.shape),
        "pad": _pad,
        "real_dynamic_slice": lambda op, x, *bounds: _slice(x, *(bound.tolist() for bound in bounds)),
        "reshape": lambda op, x: x.reshape(op.result.shape),
        "reverse": lambda op, x: np.flip(x, op.integers("dimensions")),
        "slice": lambda op, x: _slice(x, *map(op.integers, ("start_indices", "limit_indices", "strides"))),
        "torch_index_select": _torch_index_select,
        "transpose": lambda op, x: x.transpose(op.integers("permutation")),
    },
)
