"""Asking for shapes, making tensors, and rearranging their elements."""

import math
from collections.abc import Sequence

import numpy as np

from befit.importers.tensorflow.interpreter import Lowering
from befit.importers.tensorflow.rules.elementwise import conjugate, rounded
from befit.importers.tensorflow.table import Rules
from befit.ir import I32, FloatType, Type, Value
from befit.ir.dtypes import Array

RULES = Rules()


@RULES.op("Shape", "ShapeN")
def _shape(b: Lowering, *tensors: Value, out_type: Type = I32) -> list[Value]:
    return [b.constant(x.shape, out_type) for x in tensors]


@RULES.op("Size")
def _size(b: Lowering, x: Value, *, out_type: Type = I32) -> Value:
    return b.constant(x.tensor.size, out_type)


@RULES.op("Rank")
def _rank(b: Lowering, x: Value) -> Value:
    return b.constant(len(x.shape), I32)


@RULES.op("EnsureShape")
def _ensure_shape(b: Lowering, x: Value, *, shape: Sequence[int] | None) -> Value:
    if shape is not None and (len(shape) != len(x.shape) or any(s not in (-1, t) for s, t in zip(shape, x.shape))):
        raise b.error(f"needs the shape {list(shape)}, got {x.type}")
    return x


@RULES.op("BroadcastArgs")
def _broadcast_shapes(b: Lowering, first: Array, second: Array) -> Value:
    return b.constant(np.array(np.broadcast_shapes(tuple(first), tuple(second)), first.dtype))


@RULES.op("BroadcastGradientArgs")
def _broadcast_axes(b: Lowering, first: Array, second: Array) -> list[Value]:
    """The axes along which each operand of a binary op was stretched."""
    rank = max(len(first), len(second))
    padded = [np.pad(shape, (rank - len(shape), 0), constant_values=1) for shape in (first, second)]
    are_alike = np.array_equal(first, second)
    return [b.constant(np.flatnonzero((shape == 1) & ~np.bool(are_alike)).astype(first.dtype)) for shape in padded]


@RULES.op("Fill")
def _fill(b: Lowering, shape: list[int], value: Value) -> Value:
    return b.broadcast_to(b.reshape(value, ()), shape)


@RULES.family({"ZerosLike": 0, "OnesLike": 1})
def _fill_like(fill: int, b: Lowering, x: Value) -> Value:
    return b.full_like(x, fill)


@RULES.op("Range")
def _range(b: Lowering, start: Value, limit: Array, delta: Value) -> Value:
    first, step = b.array(start), b.array(delta)
    if step == 0 or (first > limit if step > 0 else first < limit):
        raise b.error(f"cannot count from {first} to {limit} in steps of {step}")
    if isinstance(start.element, FloatType):
        count = math.ceil(abs((limit - first) / step))
    else:
        count = len(range(int(first), int(limit), int(step)))
    return b.add(rounded(b, b.multiply(b.iota([count], 0, start.element), delta)), start)


@RULES.op("Reshape")
def _reshape(b: Lowering, x: Value, shape: list[int]) -> Value:
    if shape.count(-1) == 1 and 0 in shape:  # TensorFlow leaves zero sizes out of both sides
        missing = math.prod(filter(None, x.shape)) // -math.prod(filter(None, shape))
        shape = [missing if size == -1 else size for size in shape]
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise b.error(f"cannot reshape to {shape}")
    return b.reshape(x, shape)


@RULES.op("ExpandDims")
def _expand(b: Lowering, x: Value, axis: int) -> Value:
    axis = b.axis(axis, len(x.shape) + 1)
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@RULES.op("Squeeze")
def _squeeze(b: Lowering, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    axes = {b.axis(axis, len(x.shape)) for axis in squeeze_dims}
    return b.reshape(x, [size for at, size in enumerate(x.shape) if (at not in axes if axes else size != 1)])


@RULES.op("Transpose")
def _transpose(b: Lowering, x: Value, order: list[int]) -> Value:
    return b.transpose(x, [b.axis(axis, len(x.shape)) for axis in order])


@RULES.op("ConjugateTranspose")
def _conjugate_transpose(b: Lowering, x: Value, order: list[int]) -> Value:
    return conjugate(b, _transpose(b, x, order))


@RULES.op("BroadcastTo")
def _broadcast(b: Lowering, x: Value, shape: list[int]) -> Value:
    return b.broadcast_to(x, shape)


@RULES.op("Tile")
def _tile(b: Lowering, x: Value, multiples: list[int]) -> Value:
    pairs = list(zip(multiples, x.shape, strict=True))
    repeated = b.broadcast_in_dim(x, [size for pair in pairs for size in pair], range(1, 2 * len(pairs), 2))
    return b.reshape(repeated, map(math.prod, pairs))


@RULES.op("Pack")
def _pack(b: Lowering, *parts: Value, axis: int = 0) -> Value:
    return b.concatenate([_expand(b, part, axis) for part in parts], b.axis(axis, len(parts[0].shape) + 1))


@RULES.op("ConcatV2")
def _concatenate(b: Lowering, *operands: Value) -> Value:
    *parts, axis = operands
    return b.concatenate(parts, b.axis(b.integer(axis), len(parts[0].shape)))


@RULES.op("ReverseV2")
def _reverse(b: Lowering, x: Value, axes: list[int]) -> Value:
    return b.reverse(x, sorted(b.axis(axis, len(x.shape)) for axis in axes))


@RULES.op("Roll")
def _roll(b: Lowering, x: Value, shifts: Value, axes: list[int]) -> Value:
    for shift, axis in zip(b.entries(b.reshape(shifts, [len(axes)])), axes):
        axis = b.axis(axis, len(x.shape))
        size = max(x.shape[axis], 1)
        if isinstance(shift, int):
            cut = -shift % size
            x = b.concatenate([b.slice_along(x, axis, cut, None), b.slice_along(x, axis, 0, cut)], axis)
        else:
            start = b.apply("remainder", b.subtract(size, b.apply("remainder", shift, size)), size)
            starts = [start if at == axis else 0 for at in range(len(x.shape))]
            x = b.dynamic_slice(b.concatenate([x, x], axis), starts, x.shape)
    return x


@RULES.op("Pad")
def _pad_with_zeros(b: Lowering, x: Value, paddings: Array) -> Value:
    return _pad(b, x, paddings, b.full((), 0, x.element))


@RULES.op("PadV2")
def _pad(b: Lowering, x: Value, paddings: Array, fill: Value) -> Value:
    if (paddings < 0).any():
        raise b.error(f"cannot pad by {paddings.tolist()}")
    return b.pad(x, fill, paddings[:, 0], paddings[:, 1])


@RULES.op("MirrorPad")
def _mirror_pad(b: Lowering, x: Value, paddings: Array, *, mode: str) -> Value:
    edge = int(mode == "REFLECT")  # such a mirror stands on the last element, which it does not repeat
    for axis, (before, after) in enumerate(paddings.tolist()):
        size = x.shape[axis]
        if before or after:
            if not (0 <= before <= size - edge and 0 <= after <= size - edge):
                raise b.error(f"cannot mirror a dimension of {size} by {before} and {after}")
            ends = b.slice_along(x, axis, edge, edge + before), b.slice_along(x, axis, size - edge - after, size - edge)
            x = b.concatenate([b.reverse(ends[0], [axis]), x, b.reverse(ends[1], [axis])], axis)
    return x


def _regroup(b: Lowering, x: Value, split: Sequence[int], order: Sequence[int], merged: Sequence[int]) -> Value:
    return b.reshape(b.transpose(b.reshape(x, split), order), merged)


@RULES.op("DepthToSpace")
def _depth_to_space(b: Lowering, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    n, h, w, c = (x.shape[data_format.index(letter)] for letter in "NHWC")
    s, c = block_size, c // block_size**2
    if data_format == "NHWC":
        return _regroup(b, x, (n, h, w, s, s, c), (0, 1, 3, 2, 4, 5), (n, h * s, w * s, c))
    return _regroup(b, x, (n, s, s, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * s, w * s))


@RULES.op("SpaceToDepth")
def _space_to_depth(b: Lowering, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    n, h, w, c = (x.shape[data_format.index(letter)] for letter in "NHWC")
    s, h, w = block_size, h // block_size, w // block_size
    if data_format == "NHWC":
        return _regroup(b, x, (n, h, s, w, s, c), (0, 1, 3, 2, 4, 5), (n, h, w, s * s * c))
    return _regroup(b, x, (n, c, h, s, w, s), (0, 3, 5, 1, 2, 4), (n, s * s * c, h, w))


@RULES.op("SpaceToBatchND")
def _space_to_batch(b: Lowering, x: Value, block: list[int], paddings: Array) -> Value:
    rank, count = len(x.shape), len(block)
    x = _pad_with_zeros(b, x, np.pad(paddings, [(1, rank - 1 - count), (0, 0)]))
    batch, rest = x.shape[0], x.shape[1 + count :]
    sizes = [size // step for size, step in zip(x.shape[1:], block)]
    split = (batch, *(size for pair in zip(sizes, block) for size in pair), *rest)
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(split)))
    return _regroup(b, x, split, order, (batch * math.prod(block), *sizes, *rest))


@RULES.op("BatchToSpaceND")
def _batch_to_space(b: Lowering, x: Value, block: list[int], crops: Array) -> Value:
    rank, count = len(x.shape), len(block)
    batch, sizes, rest = x.shape[0] // math.prod(block), x.shape[1 : 1 + count], x.shape[1 + count :]
    split = (*block, batch, *sizes, *rest)
    order = (count, *(axis for at in range(count) for axis in (count + 1 + at, at)), *range(2 * count + 1, len(split)))
    x = _regroup(b, x, split, order, (batch, *(size * step for size, step in zip(sizes, block)), *rest))
    crops = np.pad(crops, [(1, rank - 1 - count), (0, 0)])
    return b.slice(x, crops[:, 0], np.array(x.shape) - crops[:, 1])
