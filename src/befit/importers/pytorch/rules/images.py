"""Resizing and sampling images."""

import math
from fractions import Fraction

from befit.dialects.stablehlo.formula import Term, apply, floor, maximum, sin, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import resizing
from befit.importers.graphs.shared.arithmetic import rounded
from befit.importers.graphs.shared.reductions import widened
from befit.importers.graphs.shared.resizing import LINEAR, Filter, cubic
from befit.importers.graphs.table import Rules
from befit.ir import F32, F64, I64, UI8, FloatType, Type, Value
from befit.sizes import largest, smallest

RULES = Rules()

_CUBIC = cubic(-0.75)
_SMALL_DENOMINATOR = 1024


def _sinc(x: Term) -> Term:
    return where(x.equals(0), 1, sin(x * math.pi) / (x * math.pi))


_LANCZOS = Filter(3, lambda distance: where(distance < 3, _sinc(distance) * _sinc(distance / 3), 0))


def _sizes(b: Lowering, x: Value, sizes: list[int] | None, scales: list[float] | None) -> list[int]:
    def scaled(size: int, scale: float) -> int:
        ratio = Fraction(scale)
        if ratio.denominator <= _SMALL_DENOMINATOR:  # the product is exact, so an open size stays an expression
            return size * ratio.numerator // ratio.denominator
        return b.integer(b.convert(b.multiply(b.constant(size, F64), scale), I64))

    return sizes or [scaled(size, scale) for size, scale in zip(x.shape[2:], scales or (), strict=True)]


def _step(b: Lowering, old: int, new: int, scale: float | None, element: Type) -> Term:
    """The distance in the source between two pixels of the result."""
    if scale:
        return Term(b, b.constant(1 / scale, element))
    return Term(b, b.constant(old, element)) / Term(b, b.constant(new, element))


@RULES.family(
    {f"upsample_nearest{n}d.vec": 0.0 for n in "123"} | {f"_upsample_nearest_exact{n}d.vec": 0.5 for n in "123"}
)
def _nearest(centre: float, b: Lowering, x: Value, sizes: list[int] | None, scales: list[float] | None) -> Value:
    for axis, new in enumerate(_sizes(b, x, sizes, scales), 2):
        old, scale = x.shape[axis], scales[axis - 2] if scales else None
        if factor := next((n for n in (1, 2, 3, 4, 8) if new == n * old and scale in (None, n)), None):
            x = resizing.repeated(b, x, axis, factor)
        else:
            places = (Term(b, b.iota([new], 0, F32)) + centre) * _step(b, old, new, scale, F32)
            x = resizing.pick(b, x, floor(places).value, axis)
    return x


@RULES.family(
    {f"upsample_{kind}.vec": (LINEAR, False) for kind in ("linear1d", "bilinear2d", "trilinear3d")}
    | {"upsample_bicubic2d.vec": (_CUBIC, False)}
    | {"_upsample_bilinear2d_aa.vec": (LINEAR, True), "_upsample_bicubic2d_aa.vec": (cubic(-0.5), True)}
    | {"_upsample_lanczos2d_aa.vec": (_LANCZOS, True)}
)
def _interpolate(
    how: tuple[Filter, bool], b: Lowering, x: Value, sizes: list[int] | None, aligns: bool, scales: list[float] | None
) -> Value:
    """Bytes are rounded after each axis, as in PyTorch."""
    if not isinstance(x.element, FloatType) and x.element is not UI8:
        raise b.error(f"interpolates {x.element}, which is not supported: convert the image to floats first")
    (filter, smooths), y = how, b.convert(x, F32) if x.element is UI8 else widened(b, x)
    for axis, new in reversed(list(enumerate(_sizes(b, x, sizes, scales), 2))):
        old, scale = x.shape[axis], scales[axis - 2] if scales else None
        if new == old and scale in (None, 1):
            continue
        pixels = Term(b, b.iota([new], 0, y.element))
        if aligns:
            step = _step(b, (old - 1) * smallest(new - 1, 1), largest(new - 1, 1), None, y.element)
        else:
            step = _step(b, old, new, scale, y.element)
        places = Term(b, rounded(b, ((pixels if aligns and not smooths else pixels + 0.5) * step).value))
        places = places if aligns and not smooths else places - 0.5
        places = maximum(places, 0) if filter is LINEAR and not smooths else places
        stretch = max(float(b.array(step.value)), 1) if smooths else 1
        y = resizing.filtered(b, y, axis, places.value, filter, stretch, drops_outside=smooths)
        y = apply("clamp", 0, floor(Term(b, y) + 0.5), 255).value if x.element is UI8 else y
    return b.convert(y, x.element)


@RULES.op("grid_sampler_2d", "grid_sampler_3d")
def _sample(b: Lowering, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Value:
    return resizing.sample_grid(
        b, x, grid, (LINEAR, None, _CUBIC)[mode], ("zeros", "border", "reflection")[padding], aligns
    )
