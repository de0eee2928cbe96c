"""Sampling an image between its pixels."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from befit.dialects.stablehlo.formula import Term, floor, maximum, minimum, rint, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.reductions import widened
from befit.ir import I1, I32, I64, FloatType, Value
from befit.sizes import is_open


def pick(b: Lowering, x: Value, pixels: Value, axis: int) -> Value:
    size = x.shape[axis]
    if b.is_known(pixels) and not is_open(size):
        factor = pixels.shape[0] // size
        if np.array_equal(b.array(pixels), np.arange(size).repeat(factor)):
            return repeated(b, x, axis, factor)
    return take(b, x, b.folded(b.minimum(b.maximum(b.convert(pixels, I32), 0), size - 1)), axis)


def repeated(b: Lowering, x: Value, axis: int, factor: int) -> Value:
    """Each element so many times in a row. That needs no gather."""
    shape = (*x.shape[: axis + 1], factor, *x.shape[axis + 1 :])
    wide = b.broadcast_in_dim(x, shape, [at for at in range(len(shape)) if at != axis + 1])
    return b.reshape(wide, (*x.shape[:axis], x.shape[axis] * factor, *x.shape[axis + 1 :]))


class Filter(NamedTuple):
    radius: int
    weight: Callable[[Term], Term]
    """At a distance that is not negative."""


LINEAR = Filter(1, lambda distance: maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    def weight(d: Term) -> Term:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return where(d <= 1, near, where(d < 2, far, 0))

    return Filter(2, weight)


def filtered(
    b: Lowering, x: Value, axis: int, positions: Value, filter: Filter, stretch: float = 1, drops_outside: bool = False
) -> Value:
    """The floats at these positions of one axis. A filter that is stretched smooths what it shrinks.

    A tap outside the image reads the edge, unless it is dropped. Then the others make up for its weight.
    """
    at, reach, size = Term(b, positions), math.ceil(filter.radius * stretch), x.shape[axis]
    pixels = [floor(at) + offset for offset in range(1 - reach, reach + 1)]
    weights = [filter.weight(abs(at - pixel) / stretch) for pixel in pixels]
    if drops_outside:
        weights = [where((pixel >= 0) & (pixel < size), weight, 0) for pixel, weight in zip(pixels, weights)]
    total = functools.reduce(operator.add, weights) if drops_outside or stretch != 1 else 1
    terms = []
    for pixel, weight in zip(pixels, weights):
        picked, share = pick(b, x, pixel.value, axis), b.folded((weight / total).to(x.element).value)
        terms.append(b.multiply(picked, b.broadcast_in_dim(share, picked.shape, [axis])))
    return functools.reduce(b.add, terms)


def sample(
    b: Lowering, x: Value, places: Sequence[Term], filter: Filter | None, outside: Callable[[Term, int], Term] | None
) -> Value:
    """From an image [batch, channel, space...], at one place [batch, any...] along each axis. No filter takes the
    nearest, and so does a place that is an integer.

    `outside` brings a pixel into a side of so many. Without it, the image is surrounded by zeros.
    """
    batch, channels, *space = x.shape
    flat, taps = b.reshape(x, (batch, channels, math.prod(space))), []
    for at in places:
        if filter and isinstance(at.element, FloatType):
            pixels = [floor(at) + offset for offset in range(1 - filter.radius, filter.radius + 1)]
            taps.append([(pixel, filter.weight(abs(at - pixel))) for pixel in pixels])
        else:
            taps.append([(rint(at) if isinstance(at.element, FloatType) else at, places[-1].full(1))])
    terms = []
    for corner in itertools.product(*taps):
        number, weight, is_inside = places[0].to(I64).full(0), places[-1].full(1), places[0].to(I1).full(1)
        for (pixel, share), size in zip(corner, space):
            pixel = outside(pixel, size) if outside else pixel
            number, weight, is_inside = (
                number * size + pixel.to(I64),
                weight * share,
                is_inside & (pixel >= 0) & (pixel < size),
            )
        picked, dims = (
            take(b, flat, where(is_inside, number, 0).value, 2, 1),
            [0, *range(2, len(weight.value.shape) + 1)],
        )
        share_of, keeps = (
            b.broadcast_in_dim(each.value, picked.shape, dims) for each in (weight.to(x.element), is_inside)
        )
        terms.append(b.select(keeps, b.multiply(picked, share_of), 0))
    return functools.reduce(b.add, terms)


def sample_grid(b: Lowering, x: Value, grid: Value, filter: Filter | None, padding: str, align_corners: bool) -> Value:
    """`grid` has the coordinates in its last dimension, innermost first, from -1 to 1. `padding` is "zeros", "border"
    or "reflection"."""

    def brought_in(at: Term, size: int) -> Term:
        if padding == "reflection":
            low, span = (0.0, at.full(0) + (size - 1)) if align_corners else (-0.5, at.full(0) + size)
            folded = abs(at - low) % maximum(span * 2, 1)
            at = minimum(folded, span * 2 - folded) + low
        return minimum(maximum(at, 0), size - 1)

    places = []
    for axis, size in enumerate(x.shape[2:], 1):
        column = grid.shape[-1] - axis
        unit = Term(b, widened(b, b.reshape(b.slice_along(grid, -1, column, column + 1), grid.shape[:-1]))) + 1
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        places.append(at if padding == "zeros" or (filter and filter.radius > 1) else brought_in(at, size))
    return b.convert(sample(b, widened(b, x), places, filter, None if padding == "zeros" else brought_in), x.element)
