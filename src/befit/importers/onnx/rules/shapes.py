"""Asking for shapes, making tensors, and rearranging their elements."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.linear_algebra import diagonal_numbers
from befit.importers.graphs.shared.reductions import widened
from befit.importers.graphs.shared.shapes import broadcast_shape, count_from, tile
from befit.importers.graphs.shared.slices import padded, sliced
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Symbolic
from befit.importers.onnx.elements import ELEMENTS
from befit.ir import I64, Value
from befit.ir.dtypes import Array
from befit.passes.shapes.varying import is_found
from befit.sizes import assume, ceil_div, indicator, is_open, largest, smallest

RULES = Rules()


def axes_of(b: Lowering, axes: Array | Sequence[int] | None, rank: int) -> list[int]:
    """None stands for all."""
    return list(range(rank)) if axes is None else [b.axis(int(axis), rank) for axis in np.ravel(axes)]


@RULES.op("Identity", "Optional", "OptionalGetElement")
def _identity(b: Lowering, x: Symbolic = None, *, type: object = None) -> list[Symbolic]:
    return [x]


@RULES.op("OptionalHasElement")
def _has_element(b: Lowering, x: Symbolic = None) -> Value:
    return b.constant(x is not None)


@RULES.op("Shape")
def _shape(b: Lowering, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.constant(x.shape[start:end], I64)


@RULES.op("Size")
def _size(b: Lowering, x: Value) -> Value:
    return b.constant(x.tensor.size, I64)


@RULES.op("ConstantOfShape")
def _fill(b: Lowering, shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    if not all(assume(size >= 0) for size in b.integers(shape)):
        raise b.error(f"cannot fill the shape {b.integers(shape)}")
    return b.broadcast_to(b.constant(fill), b.integers(shape))


@RULES.op("Range")
def _range(b: Lowering, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    ends = (widened(b, b.reshape(x, ())) for x in (start, limit, delta))
    return b.convert(count_from(b, *ends, may_pass_limit=True), start.element)


@RULES.op("EyeLike")
def _identity_matrix(b: Lowering, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return b.convert(b.compare("EQ", diagonal_numbers(b, x.shape), k), ELEMENTS.get(dtype, x.element))


@RULES.op("Trilu")
def _triangle(b: Lowering, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    numbers = b.convert(diagonal_numbers(b, x.shape), I64)
    return b.select(b.compare("GE" if upper else "LE", numbers, 0 if k is None else b.reshape(k, ())), x, 0)


@RULES.op("Reshape")
def _reshape(b: Lowering, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """A size of -1 takes the rest. One of 0 is that of `x`, unless zeros are allowed."""
    entries = b.entries(shape)
    for at, (size, own) in enumerate(zip([] if allowzero else entries, x.shape)):
        if isinstance(size, Value):
            entries[at] = b.select(b.compare("EQ", size, 0), own, size)
        elif size != own and not (is_found(size) or assume(size >= 1) or size != 0):
            entries[at] = own
    if data := [size for size in entries if isinstance(size, Value)]:
        others = b.constant(abs(math.prod(size for size in entries if not isinstance(size, Value))), I64)
        rest = b.divide(x.tensor.size, b.apply("abs", functools.reduce(b.multiply, data, others)))
        entries = [b.select(b.compare("EQ", n, -1), rest, n) if isinstance(n, Value) else n for n in entries]
    sizes = [b.integer(size) if isinstance(size, Value) else size for size in entries]
    if sizes.count(-1) > 1 or not all(size == -1 or assume(size >= 0) for size in sizes):
        raise b.error(f"cannot reshape to {sizes}")
    return b.reshape(x, sizes)


@RULES.op("Flatten")
def _flatten(b: Lowering, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@RULES.op("Squeeze")
def _squeeze(b: Lowering, x: Value, axes: Array | None = None) -> Value:
    for size in x.shape if axes is None else ():
        assume(indicator(size >= 1) - indicator(size >= 2) <= 0)  # the rank would change where it is 1
    gone = [at for at, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(b, axes, len(x.shape))
    if not b.agree([x.shape[at] for at in gone], [1] * len(gone)):
        raise b.error(f"cannot take the axes {gone} out of {x.type}")
    return b.reshape(x, [size for at, size in enumerate(x.shape) if at not in gone])


@RULES.op("Unsqueeze")
def _unsqueeze(b: Lowering, x: Value, axes: Array) -> Value:
    rank, sizes = len(x.shape) + axes.size, iter(x.shape)
    new = axes_of(b, axes, rank)
    return b.reshape(x, [1 if at in new else next(sizes, -2) for at in range(rank)])


@RULES.op("Transpose")
def _transpose(b: Lowering, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return b.transpose(x, reversed(range(len(x.shape))) if perm is None else perm)


@RULES.op("Expand")
def _expand(b: Lowering, x: Value, shape: Value) -> Value:
    sizes, own = [], itertools.chain(reversed(x.shape), itertools.repeat(1))
    for size, whole in zip(reversed(b.entries(shape)), own):
        if isinstance(size, Value):
            size = b.integer(size if whole == 1 else b.select(b.compare("EQ", size, 1), whole, size))
        sizes.append(size)
    return b.broadcast_to(x, broadcast_shape(x.shape, sizes[::-1]))


@RULES.op("Tile")
def _tile(b: Lowering, x: Value, repeats: Value) -> Value:
    return tile(b, x, b.integers(repeats))


@RULES.op("Concat")
def _concatenate(b: Lowering, *parts: Value, axis: int) -> Value:
    return b.concatenate(parts, b.axis(axis, len(parts[0].shape)))


@RULES.op("Split")
def split(
    b: Lowering, x: Value, sizes: list[int] | None = None, *, axis: int = 0, outputs: int, num_outputs: int = 0
) -> list[Value]:
    whole = x.shape[b.axis(axis, len(x.shape))]
    if sizes is None:
        bounds = [*(smallest(at * ceil_div(whole, outputs), whole) for at in range(outputs)), whole]
    else:
        bounds = [0, *itertools.accumulate(sizes)]
    if not all(assume(low <= high) for low, high in itertools.pairwise([*bounds, whole, bounds[-1]])):
        raise b.error(f"cannot split a dimension of {whole} into {sizes}")
    return [b.slice_along(x, axis, start, limit) for start, limit in itertools.pairwise(bounds)]


@RULES.op("Slice")
def _slice(
    b: Lowering, x: Value, starts: Value, ends: Value, axes: Array | None = None, steps: Array | None = None
) -> Value:
    count = starts.tensor.size
    along, strides = axes_of(b, axes, len(x.shape))[:count], [1] * count if steps is None else steps.tolist()
    for axis, start, end, step in zip(along, b.entries(starts), b.entries(ends), strides, strict=True):
        x = sliced(b, x, axis, _clamped(b, start, x.shape[axis]) if step < 0 else start, end, step)
    return x


def _clamped(b: Lowering, start: int | Value, size: int) -> int | Value:
    """Going backwards from before the first element takes that element, where Python takes none."""
    if isinstance(start, Value):
        return b.maximum(start, -size)
    return start if is_open(start) or start >= -1 else largest(max(start, -(2**31)) + size, 0)


@RULES.op("Pad")
def _pad(
    b: Lowering,
    x: Value,
    pads: list[int],
    fill: Value | None = None,
    axes: Array | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    along, rank = axes_of(b, axes, len(x.shape)), len(x.shape)
    amounts = dict(zip(along, zip(pads[: len(along)], pads[len(along) :], strict=True)))
    if mode == "constant":
        low, high = ([amounts.get(axis, (0, 0))[side] for axis in range(rank)] for side in (0, 1))
        return b.pad(x, 0 if fill is None else b.convert(b.reshape(fill, ()), x.element), low, high)
    for axis, (before, after) in amounts.items():
        x = padded(b, x, axis, before, after, mode)
    return x


@RULES.op("DepthToSpace")
def _depth_to_space(b: Lowering, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), s = x.shape, blocksize
    depth, order = ((s, s, c // s**2), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((c // s**2, s, s), (0, 1, 4, 2, 5, 3))
    return b.reshape(b.transpose(b.reshape(x, (n, *depth, h, w)), order), (n, c // s**2, h * s, w * s))


@RULES.op("SpaceToDepth")
def _space_to_depth(b: Lowering, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, c, h, w), s = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.reshape(b.transpose(b.reshape(x, (n, c, h // s, s, w // s, s)), order), (n, c * s * s, h // s, w // s))
