"""Ops that combine or order elements with a region."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from befit.dialects.stablehlo.windows import Window, window_of
from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.accumulation import prepare, rounded
from befit.reference.indexing import combine_at
from befit.reference.movement import pad
from befit.reference.rules import Lanewise, in_dialect


def _reduce(op: Operation, regions: Sequence[Lanewise], *operands: Array) -> list[Array]:
    """Combines neighbours, level by level, so that the order of the elements is kept."""
    inputs, initials, combine = prepare(op, regions[0], operands)
    axes = sorted(op.integers("dimensions"))
    shape = [size for axis, size in enumerate(inputs[0].shape) if axis not in axes]
    count = math.prod(inputs[0].shape[axis] for axis in axes)
    rows = [np.moveaxis(x, axes, range(len(axes))).reshape(count, *shape) for x in inputs]
    while (count := len(rows[0])) > 1:
        pairs = combine(*(x[: count - 1 : 2] for x in rows), *(x[1::2] for x in rows))
        rows = [np.concatenate([paired, x[-1:]]) for paired, x in zip(pairs, rows)] if count % 2 else pairs
    results = [np.broadcast_to(initial, shape) for initial in initials]
    return rounded(op, combine(*results, *(x[0, ...] for x in rows)) if count else results)


def window_elements(x: Array, fill: Array | int, window: Window) -> Iterator[Array]:
    """For each offset in the window, in row-major order, the element that it covers at every position.

    The window slides along the last dimensions of `x`.
    """
    leading = (0,) * (x.ndim - len(window.dimensions))
    counts = window.positions(x.shape[len(leading) :])
    if 0 in counts:
        return
    low, high = (leading + tuple(pair[side] for pair in window.padding) for side in (0, 1))
    padded = pad(x, fill, low, high, leading + tuple(dilation - 1 for dilation in window.base_dilations))
    for offsets in np.ndindex(window.dimensions):
        firsts = [offset * dilation for offset, dilation in zip(offsets, window.window_dilations)]
        steps = zip(firsts, counts, window.strides)
        ranges = [slice(first, first + count * stride, stride) for first, count, stride in steps]
        yield np.asarray(padded[tuple([slice(None)] * len(leading) + ranges)])


def _reduce_window(op: Operation, regions: Sequence[Lanewise], *operands: Array) -> list[Array]:
    (inputs, initials, combine), window = prepare(op, regions[0], operands), window_of(op)
    results = [np.broadcast_to(initial, window.positions(inputs[0].shape)) for initial in initials]
    for elements in zip(*(window_elements(x, initial, window) for x, initial in zip(inputs, initials))):
        results = combine(*results, *elements)
    return rounded(op, results)


def _select_and_scatter(op: Operation, regions: Sequence[Lanewise], x: Array, source: Array, initial: Array) -> Array:
    (select, combine), window = regions, window_of(op)
    best, chosen = np.zeros(source.shape, x.dtype), np.full(source.shape, -1)
    places = np.arange(x.size).reshape(x.shape)
    for element, place in zip(window_elements(x, 0, window), window_elements(places, -1, window)):
        is_better = (place >= 0) & ((chosen < 0) | ~select(best, element)[0])
        best, chosen = np.where(is_better, element, best), np.where(is_better, place, chosen)
    (updates,), (start,), combine = prepare(op, combine, [source, initial])
    result = np.full(x.size, start)
    combine_at([result], chosen[chosen >= 0], [updates[chosen >= 0]], combine)
    return rounded(op, [result.reshape(x.shape)])[0]


def _sorting_network(size: int) -> Iterator[tuple[Array, Array]]:
    """The layers of a bitonic network in which every exchange puts the smaller element first."""
    places = np.arange(size)
    for level in range(1, max(size - 1, 0).bit_length() + 1):
        for mask in (2**level - 1, *(2**bit for bit in reversed(range(level - 1)))):
            first = places[(places < places ^ mask) & (places ^ mask < size)]
            yield first, first ^ mask


def sort(operands: Sequence[Array], axis: int, comparator: Lanewise) -> list[Array]:
    """Stable, and a permutation whatever the comparator does."""
    rows = [np.moveaxis(x, axis, 0).copy() for x in operands]
    origins = np.indices(rows[0].shape)[0]

    def precedes(first: Array, second: Array) -> Array:
        return comparator(*(x[places] for x in rows for places in (first, second)))[0]

    for first, second in _sorting_network(len(origins)):
        is_before, is_after = precedes(first, second), precedes(second, first)
        swaps = np.where(is_before == is_after, origins[second] < origins[first], is_after)
        for x in (*rows, origins):
            x[first], x[second] = np.where(swaps, x[second], x[first]), np.where(swaps, x[first], x[second])
    return [np.moveaxis(x, 0, axis) for x in rows]


RULES = in_dialect(
    "stablehlo",
    {
        "map": lambda op, regions, *operands: regions[0](*operands),
        "reduce": _reduce,
        "reduce_window": _reduce_window,
        "select_and_scatter": _select_and_scatter,
        "sort": lambda op, regions, *operands: sort(operands, op.integer("dimension", -1), regions[0]),
    },
)
