"""Resizing and sampling images. Positions are in float32, as ONNX Runtime has them, since rounding picks a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np

from befit.dialects.stablehlo.formula import Term, apply, floor, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import rounded
from befit.importers.graphs.shared.detection import align_regions
from befit.importers.graphs.shared.resizing import LINEAR, cubic, filtered, pick, repeated, sample_grid
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules.shapes import axes_of
from befit.ir import F32, F64, FloatType, Value
from befit.ir.dtypes import Array
from befit.sizes import divides, is_open

RULES = Rules()

_TIE = 1e-6
"""A position this near the middle between two pixels is taken to be there, as in ONNX Runtime."""


@dataclass(frozen=True)
class _Method:
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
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


def _nearest(at: Term, mode: str) -> Term:
    if mode in ("floor", "ceil"):
        return apply(mode, at)
    past_middle = at - floor(at) - 0.5
    return floor(at) + (past_middle >= -_TIE if mode == "round_prefer_ceil" else past_middle > _TIE).to(at.element)


def _along(b: Lowering, x: Value, axis: int, count: int, scale: Term, crop: Sequence[Term], method: _Method) -> Value:
    size, mode = x.shape[axis], method.coordinate_transformation_mode
    factor = count // size if size != 0 and divides(size, count) else 0
    is_whole = factor != 0 and not is_open(factor) and (not b.is_known(scale.value) or b.array(scale.value) == factor)
    repeats = method.mode == "nearest" and (mode, method.nearest_mode) == ("asymmetric", "floor")
    if is_whole and not crop and (repeats or (factor == 1 and mode != "tf_half_pixel_for_nn")):
        return repeated(b, x, axis, factor)
    at = _positions(b, mode, size, count, scale, crop)
    if method.mode == "nearest":
        y = pick(b, x, _nearest(at, method.nearest_mode).value, axis)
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
    is_old: bool = False,
) -> Value:
    """Before opset 11, the nearest pixel is the next one along an axis that shrinks."""
    y = x if method.mode == "nearest" or x.element in (F32, F64) else b.convert(x, F32)
    for (axis, count), scale, crop in reversed(list(zip(counts.items(), scales, crops))):
        rounds_up = is_old and b.array(scale.value) < 1
        y = _along(b, y, axis, count, scale, crop, replace(method, nearest_mode="ceil") if rounds_up else method)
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
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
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
def _upsample(
    b: Lowering, x: Value, scales: Array | None, *, mode: Literal["nearest", "linear", "cubic"] = "nearest"
) -> Value:
    (sizes, factors), method = _by_scales(b, x.shape, scales), _Method(mode, "asymmetric", "floor")
    return _resized(b, x, dict(enumerate(sizes)), [Term(b, each) for each in factors], [[]] * len(sizes), method, True)


@RULES.op("RoiAlign")
def _align_regions(
    b: Lowering,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    opset: int,
) -> Value:
    centres = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else opset >= 16
    return align_regions(b, x, regions, images, (output_height, output_width), spatial_scale, sampling_ratio, centres)


@RULES.op("GridSample", "com.microsoft.GridSample")
def _sample(
    b: Lowering,
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Value:
    filter = {"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}[mode.removeprefix("bi")]
    return sample_grid(b, x, grid, filter, padding_mode, bool(align_corners))
