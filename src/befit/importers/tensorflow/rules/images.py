"""Resizing and cropping images, and adjusting their colours.

Along each axis of a resize, an output pixel is a weighted sum of a few input pixels, which are worked out here.
Positions are computed in float32 as TensorFlow computes them, since rounding decides which pixel is nearest. The
pixels that are read are TensorFlow's too, even at a weight of 0, since that decides how far a NaN spreads.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from befit.dialects.stablehlo.formula import Term, apply, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import rounded
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.reductions import mean
from befit.importers.graphs.shared.resizing import pick
from befit.importers.graphs.table import Rules
from befit.ir import F32, F64, I1, I32, I64, Value
from befit.ir.dtypes import Array
from befit.sizes import NeedsNumber, assume, indicator, is_open

RULES = Rules()


class Taps(NamedTuple):
    """Source pixels and their weights, with a row for each output pixel."""

    pixels: Array
    weights: Array
    is_read: Array | bool = True
    """False where a row has fewer taps than the others."""


def _scale(b: Lowering, size: int, new_size: int, align_corners: bool) -> Value:
    ends = indicator(new_size > 1) if align_corners else 0
    return b.folded(b.convert(b.divide(b.constant(size - ends, F64), b.constant(new_size - ends, F64)), F32))


def _centres(b: Lowering, size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Value:
    steps = b.add(b.iota([new_size], 0, F32), 0.5 * half_pixel_centers)
    return rounded(b, b.multiply(steps, _scale(b, size, new_size, align_corners)))


def _positions(b: Lowering, size: int, new_size: int, align_corners: bool, half_pixel_centers: bool) -> Value:
    return b.subtract(_centres(b, size, new_size, align_corners, half_pixel_centers), 0.5 * half_pixel_centers)


def _in_floats(b: Lowering, x: Value, sizes: Sequence[int]) -> Value:
    if not all(assume(size >= 1) for size in (*sizes, *x.shape[1:3])):
        raise b.error(f"cannot resize {x.type} to {list(sizes)}")
    return b.convert(x, F32)


def _along(b: Lowering, numbers: Array, x: Value, axis: int) -> Value:
    return b.broadcast_in_dim(b.constant(numbers, I1 if numbers.dtype == bool else F32), x.shape, [axis])


def _resample(b: Lowering, x: Value, sizes: Sequence[int], taps_of: Callable[[int, int, int], Taps]) -> Value:
    """`taps_of` gets the spatial axis (0 or 1), its size, and its new size."""
    x = _in_floats(b, x, sizes)
    if is_open(*sizes, *x.shape[1:3]):  # the number of taps depends on them
        raise NeedsNumber(*sizes, *x.shape[1:3])
    for axis in (2, 1):
        columns = (array.T for array in np.broadcast_arrays(*taps_of(axis - 1, x.shape[axis], sizes[axis - 1])))
        terms = []
        for pixels, weights, is_read in zip(*columns):
            if is_read.any():
                picked = pick(b, x, b.constant(pixels), axis)
                picked = picked if is_read.all() else b.select(_along(b, is_read, picked, axis), picked, 0)
                terms.append(b.multiply(picked, _along(b, weights, picked, axis)))
        x = functools.reduce(b.add, terms)
    return x


@RULES.op("ResizeNearestNeighbor")
def _nearest(
    b: Lowering, x: Value, sizes: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new_size in zip((1, 2), sizes, strict=True):
        centres = b.convert(_centres(b, x.shape[axis], new_size, align_corners, half_pixel_centers), F64)
        x = pick(b, x, b.apply("floor", b.add(centres, 0.5 * align_corners)), axis)
    return x


@RULES.op("ResizeBilinear")
def _bilinear(
    b: Lowering, x: Value, sizes: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    x = _in_floats(b, x, sizes)
    is_same = b.and_(*(b.compare("EQ", b.constant(old - new, I64), 0) for old, new in zip(x.shape[1:], sizes)))
    for axis in () if b.is_known(is_same) and b.array(is_same) else (2, 1):
        positions = _positions(b, x.shape[axis], sizes[axis - 1], align_corners, half_pixel_centers)
        low = b.apply("floor", positions)
        before, after = pick(b, x, low, axis), pick(b, x, b.apply("ceil", positions), axis)
        weights = b.broadcast_in_dim(b.folded(b.subtract(positions, low)), before.shape, [axis])
        x = b.add(before, b.multiply(b.subtract(after, before), weights))
        x = x if b.is_known(is_same) else b.select(is_same, before, x)  # a mere copy keeps its infinities
    return x


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _normalized(pixels: Array, weights: Array, size: int) -> Taps:
    """Pixels beyond the edge get no weight, and the others make up for them."""
    weights = np.where((pixels >= 0) & (pixels < size), weights, 0)
    totals = weights.sum(1, keepdims=True)
    return Taps(pixels, weights / np.where(totals == 0, 1, totals))


@RULES.op("ResizeBicubic")
def _bicubic(
    b: Lowering, x: Value, sizes: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    def taps(_: int, size: int, new_size: int) -> Taps:
        positions = b.array(_positions(b, size, new_size, align_corners, half_pixel_centers))[:, None]
        fraction = np.rint((positions - np.floor(positions)) * 1024) / 1024  # TensorFlow looks weights up in a table
        pixels, distances = np.floor(positions) + np.arange(-1, 3), np.abs(np.arange(-1, 3) - fraction)
        if half_pixel_centers:
            return _normalized(pixels, _cubic(distances, -0.5), size)
        return Taps(pixels, _cubic(distances, -0.75))

    return _resample(b, x, sizes, taps)


@RULES.op("ResizeArea")
def _area(b: Lowering, x: Value, sizes: list[int], *, align_corners: bool = False) -> Value:
    def taps(_: int, size: int, new_size: int) -> Taps:
        scale = np.float32(b.array(_scale(b, size, new_size, align_corners)).item())
        edges = np.arange(new_size + 1, dtype=np.float32)[:, None] * scale
        starts, ends = edges[:-1], edges[1:]
        pixels = np.floor(starts) + np.arange(np.ceil(scale) + 2)
        shares = np.where(
            (pixels < starts) & (pixels + 1 > ends), scale, np.minimum(pixels + 1, ends) - np.maximum(pixels, starts)
        )
        return Taps(pixels, shares / scale, pixels < ends)

    return _resample(b, x, sizes, taps)


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda distance: np.where(distance <= radius, np.sinc(distance) * np.sinc(distance / radius), 0)


def _mitchell(d: Array) -> Array:
    near, far = (7 / 6 * d - 2) * d * d + 8 / 9, ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9
    return np.where(d < 1, near, np.where(d < 2, far, 0))


# Each kernel's radius, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda distance: np.where(distance < 1.5, np.exp(-2 * distance**2), 0)),
    "box": (1, lambda distance: np.where(distance == 0.5, 0.5, distance < 0.5)),
    "triangle": (1, lambda distance: np.maximum(1 - distance, 0)),
    "keyscubic": (2, lambda distance: _cubic(distance, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


@RULES.op("ScaleAndTranslate")
def _scale_and_translate(
    b: Lowering,
    x: Value,
    sizes: list[int],
    scales: Value,
    translations: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """What `tf.image.resize` writes for antialiasing, and for the kernels that have no op of their own."""
    radius, kernel = _KERNELS[kernel_type]

    def taps(axis: int, size: int, new_size: int) -> Taps:
        step = np.float32(1) / b.array(scales)[axis]
        stretch = max(step, 1) if antialias else 1
        centres = (np.arange(new_size, dtype=np.float32)[:, None] + 0.5) * step - step * translations[axis]
        reach, is_inside = np.float32(radius * stretch), (centres >= 0) & (centres <= size)
        first = np.where(is_inside, np.clip(np.ceil(centres - reach - 0.5), 0, size - 1), 0)
        pixels = first + np.arange(min(2 * np.ceil(reach) + 1, size), dtype=np.float32)
        weights = kernel(np.abs((pixels + 0.5 - centres) * np.float32(1 / stretch)))
        return _normalized(pixels, np.where(is_inside, weights, 0), size)._replace(is_read=pixels < size)

    return _resample(b, x, sizes, taps)


@RULES.op("CropAndResize")
def _crop_and_resize(
    b: Lowering,
    images: Value,
    boxes: Value,
    sources: Value,
    sizes: list[int],
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """A box is (top, left, bottom, right) as fractions of its source image. Here the positions are data."""
    _, height, width, channels = images.shape
    shape = (boxes.shape[0], *sizes)
    pixels = b.reshape(b.convert(images, F32), (-1, channels))

    def positions(axis: int, size: int) -> Term:
        edges = (b.reshape(b.slice_along(boxes, 1, at, at + 1), shape[:1]) for at in (axis, axis + 2))
        start, end = (Term(b, b.broadcast_in_dim(edge, shape, [0])) for edge in edges)
        if sizes[axis] == 1:
            return 0.5 * (start + end) * (size - 1)
        step = (end - start) * (size - 1) / (sizes[axis] - 1)
        # Fused, these would put the last row of a box that ends at 1.0 on the other side of the image's edge.
        products = start * (size - 1), Term(b, b.iota(shape, axis + 1, F32)) * step
        return Term(b, b.add(*(rounded(b, product.value) for product in products)))

    def per_channel(term: Term) -> Term:
        return Term(b, b.broadcast_in_dim(term.value, (*shape, channels), range(3)))

    def pixel(y: Term, x: Term) -> Term:
        row, column = (Term(b, b.convert(term.value, I32)) for term in (y, x))
        index = (Term(b, b.broadcast_in_dim(sources, shape, [0])) * height + row) * width + column
        return Term(b, take(b, pixels, index.value, 0))

    def between(at: Term, sample: Callable[[Term], Term]) -> Term:
        if method == "nearest":
            return sample(apply("round_nearest_afz", at))
        before = sample(low := apply("floor", at))
        return before + (sample(apply("ceil", at)) - before) * per_channel(at - low)

    ys, xs = positions(0, height), positions(1, width)
    inside = (ys >= 0) & (ys <= height - 1) & (xs >= 0) & (xs <= width - 1)
    return where(
        per_channel(inside), between(ys, lambda y: between(xs, lambda x: pixel(y, x))), extrapolation_value
    ).value


@RULES.op("AdjustContrastv2")
def _contrast(b: Lowering, images: Value, factor: Value) -> Value:
    average = mean(b, images, [-3, -2], keep_dims=True)
    return b.add(b.multiply(b.subtract(images, average), b.convert(factor, images.element)), average)
