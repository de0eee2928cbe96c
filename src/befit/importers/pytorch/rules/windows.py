"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import windows
from befit.importers.graphs.shared.indexing import take, take_along
from befit.importers.graphs.shared.reductions import mean, position_of, reduce, widened
from befit.importers.graphs.shared.windows import Sliding
from befit.importers.graphs.table import Rules
from befit.ir import I64, Value
from befit.sizes import is_open, largest

RULES = Rules()


def _each(numbers: int | Sequence[int], count: int) -> list[int]:
    """One number stands for all axes."""
    listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return listed * count if len(listed) == 1 else listed


def _sliding(
    count: int, window: Any, strides: Any, padding: Any, dilations: Any = 1, rounds_up: bool = False
) -> Sliding:
    pads = [(amount, amount) for amount in _each(padding, count)]
    sliding = Sliding(_each(window, count), _each(strides or window, count), pads, _each(dilations, count))
    return sliding.rounding_up() if rounds_up else sliding


def _check_fits(b: Lowering, x: Value, sliding: Sliding) -> None:
    sides = zip(x.shape[-len(sliding.window) :], sliding.pads, sliding.spans)
    if not all(b.holds(size + sum(pair) >= span) for size, pair, span in sides):
        raise b.error(f"has a window of {sliding.spans}, which is larger than its input, {x.type}")


@RULES.op("convolution")
def _convolution(
    b: Lowering,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: list[int],
    padding: list[int],
    dilations: list[int],
    is_transposed: bool,
    extra: list[int],
    groups: int,
) -> Value:
    count = len(kernel.shape) - 2
    sliding = _sliding(count, kernel.shape[2:], strides, padding, dilations)
    if is_transposed:
        pads = [(low, high - more) for (low, high), more in zip(sliding.pads, _each(extra, count))]
        y = windows.convolve_transposed(b, x, kernel, sliding._replace(pads=pads), groups)
    else:
        _check_fits(b, x, sliding)
        y = windows.convolve(b, x, kernel, sliding, groups)
    return windows.add_along_channels(b, y, bias)


@RULES.family({f"max_pool{count}d_with_indices": count for count in (2, 3)})
def _max_pool(count: int, b: Lowering, x: Value, *how: Any) -> list[Value]:
    sliding = _sliding(count, *how)
    _check_fits(b, x, sliding)
    numbers = windows.pixel_numbers(b, x.shape[-count:])
    return [windows.max_pool(b, x, sliding), windows.max_pool_places(b, x, numbers, sliding)]


@RULES.family({f"avg_pool{count}d": count for count in (1, 2, 3)})
def _average_pool(
    count: int,
    b: Lowering,
    x: Value,
    window: list[int],
    strides: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    sliding = _sliding(count, window, strides, padding, 1, rounds_up)
    _check_fits(b, x, sliding)
    if divisor is not None:
        return b.convert(b.divide(windows.window_sums(b, widened(b, x), sliding), divisor), x.element)
    return windows.average_pool(
        b, x, sliding, _sliding(count, window, strides, padding).pads if counts_padding else None
    )


def _members(b: Lowering, size: int, count: int) -> Value:
    """[count, size]: whether a pixel is in a window of an adaptive pool."""
    window, pixel = (b.iota((count, size), axis, I64) for axis in (0, 1))
    ends_after = b.compare("GT", b.multiply(b.add(pixel, 1), count), b.multiply(window, size))
    return b.and_(ends_after, b.compare("LT", b.multiply(pixel, count), b.multiply(b.add(window, 1), size)))


def _spread(b: Lowering, x: Value, axis: int, count: int, outside: float) -> Value:
    """With a new dimension for the windows before `axis`, and `outside` for the pixels that are not in a window."""
    shape = (*x.shape[:axis], count, *x.shape[axis:])
    copies = b.broadcast_in_dim(x, shape, [at for at in range(len(shape)) if at != axis])
    return b.select(b.broadcast_in_dim(_members(b, x.shape[axis], count), shape, [axis, axis + 1]), copies, outside)


@RULES.op("adaptive_avg_pool1d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average(b: Lowering, x: Value, counts: list[int]) -> Value:
    y = widened(b, x)
    for axis, count in enumerate(counts, len(x.shape) - len(counts)):
        size = y.shape[axis]
        if count in (1, size) or (not is_open(size, count) and size % count == 0):
            parts = count, 1 if count == size else size // count
            y = mean(b, b.reshape(y, (*y.shape[:axis], *parts, *y.shape[axis + 1 :])), [axis + 1])
        else:
            sums = b.sum(_spread(b, y, axis, count, 0), [axis + 1])
            sizes = b.folded(b.sum(b.convert(_members(b, size, count), y.element), [1]))
            y = b.divide(sums, b.broadcast_in_dim(sizes, sums.shape, [axis]))
    return b.convert(y, x.element)


@RULES.op("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_maximum(b: Lowering, x: Value, counts: list[int]) -> list[Value]:
    places = b.broadcast_to(windows.pixel_numbers(b, x.shape[-len(counts) :]), x.shape)
    for axis, count in zip(reversed(range(len(x.shape))), reversed(counts)):
        spread = _spread(b, x, axis, count, -math.inf)
        places = take_along(b, places, position_of(Hlo.maximum, b, spread, axis + 1, nan_wins=True), axis)
        x = reduce(b, Hlo.maximum, spread, [axis + 1])
    return [x, places]


@RULES.op("fractional_max_pool2d", "fractional_max_pool3d")
def _fractional_maximum(b: Lowering, x: Value, window: list[int], counts: list[int], samples: Value) -> list[Value]:
    """A plane has a random number for each axis, which shifts its windows. Of two, the width's comes first."""
    rank, planes = len(counts), math.prod(x.shape[: -len(counts)])
    shape, taps = (planes, *counts, *_each(window, rank)), math.prod(_each(window, rank))
    shifts, pixels = b.reshape(samples, (planes, rank)), Term(b, b.full(shape, 0, I64))
    for axis, (size, count, span) in enumerate(zip(x.shape[-rank:], counts, shape[-rank:])):
        column = 1 - axis if rank == 2 else axis
        shift, number = Term(b, b.slice_along(shifts, 1, column, column + 1)), Term(b, b.iota([count], 0, x.element))
        step = Term(b, b.constant(size - span, x.element)) / largest(count - 1, 1)
        starts = where(number < count - 1, ((number + shift) * step).to(I64) - (shift * step).to(I64), size - span)
        places = b.add(b.broadcast_in_dim(starts.value, shape, [0, 1 + axis]), b.iota(shape, 1 + rank + axis, I64))
        pixels = pixels * size + Term(b, places)
    places = b.reshape(pixels.value, (planes, math.prod(counts), taps))
    values = take(b, b.reshape(x, (planes, math.prod(x.shape[-rank:]))), places, 1, 1)
    best = position_of(Hlo.maximum, b, values, 2, nan_wins=True)
    return [b.reshape(take(b, each, best, 2, 2), (*x.shape[:-rank], *counts)) for each in (values, places)]


@RULES.op("col2im")
def _fold(b: Lowering, x: Value, space: list[int], window: Any, dilations: Any, padding: Any, strides: Any) -> Value:
    columns = b.reshape(x, (1, *x.shape)[-3:])
    image = windows.fold_columns(b, columns, space, _sliding(2, window, strides, padding, dilations))
    return b.reshape(image, image.shape[-len(x.shape) - 1 :])
