"""Slices as Python counts them, by bounds that are numbers, open sizes or data."""

from typing import NamedTuple

from befit.dialects.stablehlo.formula import Term, maximum, minimum
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import take
from befit.ir import I64, Value
from befit.passes.shapes.varying import is_found
from befit.sizes import assume, ceil_div, evaluate, is_open, largest, smallest, surely, typical

_SMALL_SIZE = 8
_ENDLESS = 2**31 - 1
"""A bound this far out stands for an end of any open size."""


class Range(NamedTuple):
    """Positions in a dimension, from the lowest on. They are taken in reverse if `step` is negative."""

    start: int
    length: int
    step: int = 1

    @property
    def stop(self) -> int:
        return self.start + largest((self.length - 1) * abs(self.step) + 1, 0)


def from_start(b: Lowering, index: int | Value, size: int) -> int | Value:
    """A negative index counts from the end. If it may have either sign, the build is for the one that is meant: `n - 5`
    and `100 - n` count from the start, and `1 - n` from the end."""
    if not isinstance(index, Value):
        if not is_found(index) or surely(index >= 0) or surely(index < 0):
            is_ahead = typical(index) >= 0 or evaluate(index, {}, _SMALL_SIZE) > 0
            return index if is_ahead and assume(index >= 0) else index + size * assume(index < 0)
        index = b.constant(index, I64)
    return b.select(b.compare("LT", index, 0), b.add(index, size), index)


def between(b: Lowering, start: int | Value | None, stop: int | Value | None, step: int, size: int) -> Range:
    def edge(index: int | Value | None, default: int) -> int:
        """From 0 to `size`: the gap before that element, or the one after it if the step is negative."""
        if is_open(size) and not isinstance(index, Value | None) and not is_open(index) and abs(index) >= _ENDLESS:
            return size if index > 0 else 0
        position = default if index is None else from_start(b, index, size)
        if isinstance(position, Value):
            return b.integer(
                b.minimum(b.maximum(b.add(b.minimum(b.convert(position, I64), size), int(step < 0)), 0), size)
            )
        return default if index is None else smallest(largest(position + (step < 0), 0), size)

    low, high = (edge(start, 0), edge(stop, size)) if step > 0 else (edge(stop, 0), edge(start, size))
    length = ceil_div(largest(high - low, 0), abs(step))
    return Range(low if step > 0 else high - Range(0, length, step).stop, length, step)


def sliced(
    b: Lowering, x: Value, axis: int, start: int | Value | None, stop: int | Value | None, step: int = 1
) -> Value:
    """Python's `start:stop:step` of one axis."""
    span = between(b, start, stop, step, x.shape[axis])
    part = b.slice_along(x, axis, span.start, span.stop, abs(step))
    return b.reverse(part, [axis] * (step < 0))


def padded(b: Lowering, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """By "edge", "reflect" or "wrap", as NumPy has them. A negative amount cuts."""
    x = b.slice_along(x, axis, largest(-before, 0), x.shape[axis] - largest(-after, 0))
    before, after, size = largest(before, 0), largest(after, 0), x.shape[axis]
    if (before, after) == (0, 0):
        return x
    margins = []
    for first, count in (-before, before), (size, after):
        at = Term(b, b.iota([count], 0, I64)) + first
        if mode != "edge":
            period = largest(size if mode == "wrap" else 2 * size - 2, 1)
            at = (at % period + period) % period
            at = at if mode == "wrap" else minimum(at, period - at)
        margins.append(take(b, x, b.folded(minimum(maximum(at, 0), size - 1).value), axis))
    return b.concatenate([margins[0], x, margins[1]], axis)
