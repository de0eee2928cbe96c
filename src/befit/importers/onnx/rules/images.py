"""Resizing and sampling images. Positions are in float32, as ONNX Runtime has them, since rounding picks a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, floor, maximum, minimum, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import rounded
from befit.importers.graphs.shared.indexing import in_range
from befit.importers.graphs.shared.reductions import reduce, widened
from befit.importers.graphs.shared.resizing import LINEAR, cubic, filtered, pick, repeated, sample, sample_grid
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules.shapes import axes_of
from befit.ir import F32, F64, I64, FloatType, Value
from befit.ir.dtypes import Array
from befit.sizes import divides, is_open

RULES = Rules()


@dataclass(frozen=True)
class _Method:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    extrapolation_value: float = 0


def _positions(b: Lowering, mode: str, size: int, count: int, scale: Term, crop: Sequence[Term]) -> Term:
    steps, length = Term(b, b.iota([count], 0, F32)), Term(b, b.constant(count, F32))
    exact = scale * size
    match mode:
        case "asymmetric":
            return steps / scale
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
        case "align_corners":
            return where(length > 1, Term(b, rounded(b, (steps * (size - 1)).value)) / (length - 1), 0)
        case "tf_crop_and_resize":
            first, last = (edge * (size - 1) for edge in crop)
            return where(length > 1, first + steps * (last - first) / (length - 1), (first + last) / 2)
        case "half_pixel" | "pytorch_half_pixel":
            return where((length > 1) | (mode == "half_pixel"), (steps + 0.5) / scale - 0.5, 0)
        case "half_pixel_symmetric":
            return (1 - length / exact) * size / 2 + (steps + 0.5) / scale - 0.5
    raise b.error(f"has the coordinate transformation '{mode}', which is not supported")


def _along(b: Lowering, x: Value, axis: int, count: int, scale: Term, crop: Sequence[Term], method: _Method) -> Value:
    size, mode = x.shape[axis], method.coordinate_transformation_mode
    factor = count // size if size != 0 and divides(size, count) else 0
    is_whole = factor != 0 and not is_open(factor) and (not b.is_known(scale.value) or b.array(scale.value) == factor)
    repeats = method.mode == "nearest" and (mode, method.nearest_mode) == ("asymmetric", "floor")
    if is_whole and not crop and (repeats or (factor == 1 and mode != "tf_half_pixel_for_nn")):
        return repeated(b, x, axis, factor)
    at = _positions(b, mode, size, count, scale, crop)
    if method.mode == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5, "floor": 0, "ceil": 0}[method.nearest_mode]
        is_up = method.nearest_mode in ("round_prefer_floor", "ceil")
        y = pick(b, x, (apply("ceil", at + shift) if is_up else floor(at + shift)).value, axis)
    else:
        filter = LINEAR if method.mode == "linear" else cubic(method.cubic_coeff_a)
        stretch = max(1 / float(b.array(scale.value)), 1) if method.antialias else 1
        y = filtered(b, x, axis, at.value, filter, stretch, bool(method.exclude_outside))
    if not crop:
        return y
    is_inside = b.broadcast_in_dim(((at >= 0) & (at <= size - 1)).value, y.shape, [axis])
    return b.select(is_inside, y, method.extrapolation_value)


def _resized(
    b: Lowering,
    x: Value,
    counts: dict[int, int],
    scales: Sequence[Term],
    crops: Sequence[Sequence[Term]],
    method: _Method,
) -> Value:
    y = x if method.mode == "nearest" or x.element in (F32, F64) else b.convert(x, F32)
    for (axis, count), scale, crop in reversed(list(zip(counts.items(), scales, crops))):
        y = _along(b, y, axis, count, scale, crop, method)
    is_rounded = y.element is not x.element and not isinstance(x.element, FloatType)
    return b.convert(b.apply("round_nearest_even", y) if is_rounded else y, x.element)


@RULES.op("Resize")
def _resize(
    b: Lowering,
    x: Value,
    region: Array | None = None,
    scales: Array | None = None,
    sizes: list[int] | None = None,
    *,
    method: _Method,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
) -> Value:
    if opset < 11:
        return _upsample(b, x, region, mode=method.mode)
    along = axes_of(b, axes, len(x.shape))
    old = [x.shape[axis] for axis in along]
    crops: list[list[Term]] = [[]] * len(along)
    if method.coordinate_transformation_mode == "tf_crop_and_resize":
        crops = [[Term(b, b.constant(edge, F32)) for edge in pair] for pair in np.asarray(region).reshape(2, -1).T]
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratio = (min if keep_aspect_ratio_policy == "not_larger" else max)(new / size for new, size in zip(sizes, old))
        sizes, factors = [int(ratio * size + 0.5) for size in old], [b.constant(ratio, F32)] * len(along)
    elif sizes:
        factors = [
            b.folded(b.divide(b.constant(new, F32), b.constant(size, F32)))
            for new, size in zip(sizes, old, strict=True)
        ]
    else:
        sizes, factors = _by_scales(b, old, scales)
    return _resized(b, x, dict(zip(along, sizes)), [Term(b, each) for each in factors], crops, method)


def _by_scales(b: Lowering, old: Sequence[int], scales: Array | None) -> tuple[list[int], list[Value]]:
    """A scale such as 1/3 stands for that fraction, and not for the float nearest to it."""
    if scales is None or len(scales) != len(old) or not (scales > 0).all():
        raise b.error("needs sizes, or a scale above 0 for each axis")
    simple = [Fraction(float(scale)).limit_denominator(1 << 12) for scale in scales]
    ratios = [ratio if np.float32(ratio) == scale else Fraction(float(scale)) for ratio, scale in zip(simple, scales)]
    return [size * x.numerator // x.denominator for size, x in zip(old, ratios)], [b.constant(x, F32) for x in scales]


@RULES.op("Upsample")
def _upsample(b: Lowering, x: Value, scales: Array | None, *, mode: str = "nearest") -> Value:
    sizes, factors = _by_scales(b, x.shape, scales)
    shrinks = scales is not None and (scales < 1).any()
    method = _Method(mode, "asymmetric", "ceil" if shrinks else "floor")
    return _resized(b, x, dict(enumerate(sizes)), [Term(b, each) for each in factors], [[]] * len(sizes), method)


@RULES.op("RoiAlign")
def _align_regions(
    b: Lowering,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    coordinate_transformation_mode: str = "",
    opset: int,
) -> Value:
    """The mean of a grid of samples in each cell. Without a ratio, a cell has about one sample for each of its
    pixels."""
    if mode != "avg":
        raise b.error(f"has the mode '{mode}', which is not supported")
    is_centred = coordinate_transformation_mode == "half_pixel" or (not coordinate_transformation_mode and opset >= 16)
    (batch, channels, height, width), count = x.shape, regions.shape[0]

    def axis(column: int, cells: int, size: int) -> tuple[Term, Term]:
        """The places of the samples and their weights, by region, cell and sample."""
        edges = (b.reshape(b.slice_along(regions, 1, at, at + 1), (count, 1, 1)) for at in (column, column + 2))
        first, last = (Term(b, widened(b, edge)) * spatial_scale - 0.5 * is_centred for edge in edges)
        cell = (last - first if is_centred else maximum(last - first, 1)) / cells
        samples = cell.full(sampling_ratio) if sampling_ratio else maximum(apply("ceil", cell), 0)
        most = sampling_ratio or b.integer(
            b.convert(reduce(b, Hlo.maximum, b.pad(samples.value, 0, [0] * 3, [1, 0, 0]), [0, 1, 2]), I64)
        )
        number, step = (Term(b, b.iota((count, cells, most), at, first.element)) for at in (1, 2))
        at = first + (number + (step + 0.5) / maximum(samples, 1)) * cell
        weight = where((step < samples) & (at >= -1) & (at <= size), 1 / maximum(samples, 1), 0)
        return minimum(maximum(at, 0), size - 1), weight

    (ys, down), (xs, across) = axis(1, output_height, height), axis(0, output_width, width)
    shape = (1, *ys.value.shape, *xs.value.shape[1:])

    def spread(term: Term, dims: Sequence[int]) -> Term:
        return Term(b, b.broadcast_in_dim(term.value, shape, dims))

    # The images lie below one another, so that one gather serves all regions.
    tall = b.reshape(b.transpose(widened(b, x), (1, 0, 2, 3)), (1, channels, batch * height, width))
    top = spread(Term(b, in_range(b, images, batch, from_end=False)).to(ys.element) * height, [1])
    values = sample(b, tall, [spread(ys, (1, 2, 3)) + top, spread(xs, (1, 4, 5))], LINEAR, None)
    weights = b.broadcast_in_dim(
        (spread(down, (1, 2, 3)) * spread(across, (1, 4, 5))).value, values.shape, (0, *range(2, 7))
    )
    return b.convert(b.transpose(b.sum(b.multiply(values, weights), (0, 4, 6)), (1, 0, 2, 3)), x.element)


@RULES.op("GridSample", "com.microsoft.GridSample")
def _sample(
    b: Lowering, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    filter = {"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}[mode.removeprefix("bi")]
    return sample_grid(b, x, grid, filter, padding_mode, bool(align_corners))
