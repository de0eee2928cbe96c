"""Gathers, scatters and searches. An index may count from the end, and one that is out of range fails the call."""

import math
from collections.abc import Callable
from typing import Literal

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.elements import kind_of
from befit.importers.graphs.control import loop
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import searches
from befit.importers.graphs.shared.arithmetic import floor_divide
from befit.importers.graphs.shared.indexing import (
    in_range,
    one_hot,
    put_along,
    reverse_sequence,
    scatter_slices,
    take,
    take_along,
    take_slices,
    top_k,
)
from befit.importers.graphs.shared.shapes import stack
from befit.importers.graphs.table import Rules
from befit.ir import F32, F64, I32, I64, FloatType, IntegerType, Value
from befit.sizes import surely

RULES = Rules()

_Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINERS: dict[str, Body | None] = {
    "none": None,
    "add": Hlo.add,
    "mul": Hlo.multiply,
    "max": Hlo.maximum,
    "min": Hlo.minimum,
}


def _reduced(b: Lowering, x: Value, updates: Value, reduction: str, scatter: Callable[..., Value]) -> Value:
    """`scatter` takes a target, updates and a way to combine them. A mean counts the target's own element in."""
    if reduction != "mean":
        return scatter(x, updates, _COMBINERS[reduction])
    wide = (
        F64 if isinstance(x.element, FloatType) else IntegerType(64, "u") if kind_of(x.element) == "unsigned" else I64
    )
    sums = scatter(b.convert(x, wide), b.convert(updates, wide), Hlo.add)
    counts = scatter(b.full(x.shape, 1, wide), b.full(updates.shape, 1, wide), Hlo.add)
    return b.convert(b.divide(sums, counts) if wide is F64 else floor_divide(b, sums, counts), x.element)


@RULES.op("Gather")
def gather(b: Lowering, x: Value, indices: Value, *, axis: int = 0) -> Value:
    size = x.shape[axis := b.axis(axis, len(x.shape))]
    at = b.entries(indices)[0] if indices.tensor.size == 1 else indices
    if not isinstance(at, Value) and surely((at := at + size * surely(at < 0)) >= 0) and surely(at < size):
        row = b.slice_along(x, axis, at, at + 1)  # which is a mere view
        return b.reshape(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return take(b, x, in_range(b, indices, size), axis)


@RULES.op("GatherElements")
def _gather_elements(b: Lowering, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take_along(b, x, in_range(b, indices, x.shape[axis]), b.axis(axis, len(x.shape)))


@RULES.op("GatherND")
def _gather_slices(b: Lowering, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return take_slices(b, x, in_range(b, indices, x.shape[batch_dims:][: indices.shape[-1]]), batch_dims)


@RULES.op("ScatterElements", "Scatter")
def _scatter_elements(
    b: Lowering, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: _Reduction = "none"
) -> Value:
    places = in_range(b, indices, x.shape[axis])
    axis = b.axis(axis, len(x.shape))
    return _reduced(b, x, updates, reduction, lambda old, new, combine: put_along(b, old, places, new, axis, combine))


@RULES.op("ScatterND")
def _scatter_slices(b: Lowering, x: Value, indices: Value, updates: Value, *, reduction: _Reduction = "none") -> Value:
    places = in_range(b, indices, x.shape[: indices.shape[-1]])
    return _reduced(b, x, updates, reduction, lambda old, new, combine: scatter_slices(b, old, places, new, combine))


@RULES.op("TensorScatter")
def update_cache(
    b: Lowering,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = b.axis(axis, len(cache.shape))
    shape = (*update.shape[: axis + 1], 1)
    places = b.iota(shape, axis, I64)
    places = places if starts is None else b.add(places, b.broadcast_in_dim(b.convert(starts, I64), shape, [0]))
    places = b.apply("remainder", places, cache.shape[axis]) if mode == "circular" else places
    parts = [*(b.iota(shape, at, I64) for at in range(axis)), in_range(b, places, cache.shape[axis], from_end=False)]
    return scatter_slices(b, cache, b.concatenate(parts, axis + 1), update, None)


@RULES.op("OneHot")
def _one_hot(b: Lowering, indices: Value, depth: Value, values: Value, *, axis: int = -1, opset: int) -> Value:
    count, indices = b.integer(b.convert(depth, I64)), b.convert(indices, I64)
    if opset >= 11:
        indices = b.select(b.compare("LT", indices, 0), b.add(indices, count), indices)
    off, on = (b.reshape(b.slice_along(values, 0, at, at + 1), ()) for at in (0, 1))
    return one_hot(b, indices, count, on, off, axis=axis)


@RULES.op("ReverseSequence")
def _reverse_sequence(b: Lowering, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return reverse_sequence(b, x, lengths, seq_dim=time_axis, batch_dim=batch_axis)


@RULES.op("TopK")
def _top_k(b: Lowering, x: Value, k: Value, *, axis: int = -1, largest: int = 1) -> list[Value]:
    order, last = list(range(len(x.shape))), len(x.shape) - 1
    order[axis], order[last] = last, order[axis]
    x = b.transpose(x, order)
    keys = x if largest else b.apply("negate" if isinstance(x.element, FloatType) else "not", x)
    _, places = top_k(b, keys, b.integer(k), index_type=I64)
    return [b.transpose(each, order) for each in (take(b, x, places, last, last), places)]


@RULES.op("NonZero")
def _nonzero(b: Lowering, x: Value) -> Value:
    return b.transpose(searches.true_positions(b, x), [1, 0])


@RULES.op("Compress")
def _compress(b: Lowering, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = b.reshape(searches.true_positions(b, condition), [-1])
    return gather(b, b.reshape(x, [-1]) if axis is None else x, places, axis=axis or 0)


@RULES.op("Unique")
def _unique(b: Lowering, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (b.reshape(x, [x.tensor.size]), 0) if axis is None else (x, b.axis(axis, len(x.shape)))
    firsts, numbers, counts = searches.distinct_slices(b, x, axis)
    if not sorted:
        steps = b.iota(firsts.shape, 0, I64)
        firsts, counts, order = b.sort([firsts, counts, steps], 0, lambda hlo, p, q, *_: hlo.compare("LT", p, q))
        numbers = take(b, searches.placed(b, steps, order, firsts.shape[0]), numbers, 0)
    return [take(b, x, firsts, axis), firsts, numbers, counts]


@RULES.op("NonMaxSuppression")
def _non_max_suppression(
    b: Lowering, boxes: Value, scores: Value, *limits: Value | None, center_point_box: int = 0
) -> Value:
    """Gives a row of the image, the class and the box for each that is kept."""
    given = [*limits, None, None, None]
    most, overlap, least = (
        b.constant(usual, F32) if x is None else b.reshape(x, ()) for x, usual in zip(given, (0, 0, -math.inf))
    )
    (batch, classes, count), most = scores.shape, b.convert(b.minimum(most, 2**30), I32)
    if center_point_box:
        centres, halves = b.slice_along(boxes, 2, 0, 2), b.divide(b.slice_along(boxes, 2, 2, 4), 2)
        boxes = b.concatenate([b.subtract(centres, halves), b.add(centres, halves)], 2)

    def one_class(b: Lowering, at: Value, table: Value) -> list[Value]:
        image, kind = b.divide(at, classes), b.apply("remainder", at, classes)
        own_boxes = b.reshape(b.dynamic_slice(boxes, [image, 0, 0], (1, count, 4)), (count, 4))
        own_scores = b.reshape(b.dynamic_slice(scores, [image, kind, 0], (1, 1, count)), [count])
        chosen, kept = searches.suppress(b, own_boxes, own_scores, most, overlap, least)
        row = b.select(b.compare("LT", b.iota(chosen.shape, 0), kept), chosen, -1)
        return [b.add(at, 1), b.dynamic_update_slice(table, b.reshape(row, (1, 1, -1)), [image, kind, 0])]

    state = b.constant(0, I32), b.full((batch, classes, count + 1), -1, I32)
    _, table = loop(b, *state, cond=lambda b, at, _: [b.compare("LT", at, batch * classes)], body=one_class)
    places = searches.true_positions(b, b.compare("GE", table, 0))
    return b.concatenate(
        [b.slice_along(places, 1, 0, 2), stack(b, b.convert(take_slices(b, table, places), I64), axis=1)], 1
    )
