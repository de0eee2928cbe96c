"""Asking for shapes, making tensors, and rearranging their elements."""

import itertools
import math
from collections.abc import Sequence

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate
from befit.importers.graphs.shared.shapes import (
    broadcast_shape,
    count_from,
    expand_dims,
    lined_up,
    stack,
    tile,
)
from befit.importers.graphs.table import Rules
from befit.ir import I32, Type, Value
from befit.passes.shapes.varying import is_found
from befit.sizes import NeedsNumber, assume, indicator, is_open, largest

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
    wanted = x.shape if shape is None else [t if s == -1 else s for s, t in itertools.zip_longest(shape, x.shape)]
    if shape is not None and (len(shape) != len(x.shape) or not b.agree(wanted, x.shape)):
        raise b.error(f"needs the shape {list(shape)}, got {x.type}")
    return x


@RULES.op("BroadcastArgs")
def _broadcast_shapes(b: Lowering, first: Value, second: list[int]) -> Value:
    return b.constant(broadcast_shape(b.integers(first), second), first.element)


@RULES.op("BroadcastGradientArgs")
def _broadcast_axes(b: Lowering, first: Value, second: list[int]) -> list[Value]:
    """The axes along which each operand of a binary op was stretched."""
    pairs = [] if b.integers(first) == second else lined_up(b.integers(first), second)
    return [b.constant([at for at, pair in enumerate(pairs) if pair[side] == 1], first.element) for side in (0, 1)]


@RULES.op("Fill")
def _fill(b: Lowering, shape: list[int], value: Value) -> Value:
    return b.broadcast_to(b.reshape(value, ()), shape)


@RULES.family({"ZerosLike": 0, "OnesLike": 1})
def _fill_like(fill: int, b: Lowering, x: Value) -> Value:
    return b.full_like(x, fill)


RULES.op("Range")(count_from)


@RULES.op("Reshape")
def _reshape(b: Lowering, x: Value, shape: list[int]) -> Value:
    if shape.count(-1) == 1 and 0 in shape:  # TensorFlow leaves zero sizes out of both sides
        if not all(assume(size >= 1) for size in (*x.shape, *shape) if is_open(size) and not is_found(size)):
            raise NeedsNumber(*x.shape, *shape)
        missing = math.prod(n for n in x.shape if n != 0) // -math.prod(n for n in shape if n != 0)
        shape = [missing if size == -1 else size for size in shape]
    if shape.count(-1) > 1 or not all(size == -1 or assume(size >= 0) for size in shape):
        raise b.error(f"cannot reshape to {shape}")
    return b.reshape(x, shape)


RULES.op("ExpandDims")(expand_dims)


@RULES.op("Squeeze")
def _squeeze(b: Lowering, x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    axes = {b.axis(axis, len(x.shape)) for axis in squeeze_dims}
    for size in () if axes else x.shape:
        assume(indicator(size >= 1) - indicator(size >= 2) <= 0)  # the rank would change where it is 1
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


RULES.op("Tile")(tile)


RULES.op("Pack")(stack)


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
        size = largest(x.shape[axis], 1)
        if isinstance(shift, int) and not is_open(size):
            cut = -shift % size
            x = b.concatenate([b.slice_along(x, axis, cut, None), b.slice_along(x, axis, 0, cut)], axis)
        else:
            shift = b.full((), shift, shifts.element)
            start = b.apply("remainder", b.subtract(size, b.apply("remainder", shift, size)), size)
            starts = [start if at == axis else 0 for at in range(len(x.shape))]
            x = b.dynamic_slice(b.concatenate([x, x], axis), starts, x.shape)
    return x


@RULES.op("Pad")
def _pad_with_zeros(b: Lowering, x: Value, paddings: list[int]) -> Value:
    return _pad(b, x, paddings, b.full((), 0, x.element))


@RULES.op("PadV2")
def _pad(b: Lowering, x: Value, paddings: list[int], fill: Value) -> Value:
    if not all(assume(amount >= 0) for amount in paddings):
        raise b.error(f"cannot pad by {paddings}")
    return b.pad(x, fill, paddings[::2], paddings[1::2])


@RULES.op("MirrorPad")
def _mirror_pad(b: Lowering, x: Value, paddings: list[int], *, mode: str) -> Value:
    edge = int(mode == "REFLECT")  # such a mirror stands on the last element, which it does not repeat
    for axis, (before, after) in enumerate(zip(paddings[::2], paddings[1::2], strict=True)):
        size = x.shape[axis]
        if (before, after) != (0, 0):
            if not all(assume(amount >= 0) and assume(amount <= size - edge) for amount in (before, after)):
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
def _space_to_batch(b: Lowering, x: Value, block: list[int], paddings: list[int]) -> Value:
    rank, count = len(x.shape), len(block)
    x = _pad_with_zeros(b, x, [0, 0, *paddings, *[0, 0] * (rank - 1 - count)])
    batch, rest = x.shape[0], x.shape[1 + count :]
    sizes = [size // step for size, step in zip(x.shape[1:], block)]
    split = (batch, *(size for pair in zip(sizes, block) for size in pair), *rest)
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(split)))
    return _regroup(b, x, split, order, (batch * math.prod(block), *sizes, *rest))


@RULES.op("BatchToSpaceND")
def _batch_to_space(b: Lowering, x: Value, block: list[int], crops: list[int]) -> Value:
    rank, count = len(x.shape), len(block)
    batch, sizes, rest = x.shape[0] // math.prod(block), x.shape[1 : 1 + count], x.shape[1 + count :]
    split = (*block, batch, *sizes, *rest)
    order = (count, *(axis for at in range(count) for axis in (count + 1 + at, at)), *range(2 * count + 1, len(split)))
    x = _regroup(b, x, split, order, (batch, *(size * step for size, step in zip(sizes, block)), *rest))
    crops = [0, 0, *crops, *[0, 0] * (rank - 1 - count)]
    return b.slice(x, crops[::2], [size - crop for size, crop in zip(x.shape, crops[1::2], strict=True)])
