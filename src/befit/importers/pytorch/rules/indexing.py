"""Gathers and scatters. An index that is out of range fails the call."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.formula import Term, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import floor_divide
from befit.importers.graphs.shared.indexing import in_range, put_along, scatter_slices, take, take_along, take_slices
from befit.importers.graphs.shared.reductions import identity_of, running
from befit.importers.graphs.shared.searches import true_positions
from befit.importers.graphs.shared.shapes import broadcast_shape, stack
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast
from befit.importers.pytorch.rules.reductions import norm
from befit.importers.pytorch.rules.shapes import at_least_1d, axis_of
from befit.ir import I1, I32, I64, UI8, IntegerType, Value

RULES = Rules()

_COMBINE: dict[str, Body] = {
    "sum": Hlo.add, "add": Hlo.add, "mean": Hlo.add, "prod": Hlo.multiply, "multiply": Hlo.multiply,
    "amax": Hlo.maximum, "amin": Hlo.minimum,
}  # fmt: skip


@RULES.op("embedding")
def _embedding(b: Lowering, table: Value, ids: Value, *_: Any) -> Value:
    return take(b, table, in_range(b, ids, table.shape[0], from_end=False), 0)


@RULES.op("embedding_renorm")
def _shorten_rows(b: Lowering, table: Value, ids: Value, most: float, order: float) -> Value:
    places = in_range(b, b.reshape(ids, (ids.tensor.size, 1)), table.shape[0])
    rows = take_slices(b, table, places)
    length = Term(b, norm(b, rows, order, [1], keep=True))
    shorter = Term(b, rows) * where(length > most, most / (length + 1e-7), 1).to(table.element)
    return scatter_slices(b, table, places, shorter.value, None)


@RULES.op("index_select")
def _index_select(b: Lowering, x: Value, axis: int, indices: Value) -> Value:
    axis, rows = axis_of(b, x, axis), at_least_1d(b, x)
    taken = take(b, rows, in_range(b, at_least_1d(b, indices), rows.shape[axis], from_end=False), axis)
    return taken if x.shape else b.reshape(taken, ())


@RULES.op("gather")
def _gather(b: Lowering, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    axis, x = axis_of(b, x, axis), at_least_1d(b, x)
    if indices.tensor.size == 0:
        return b.full(indices.shape, 0, x.element)
    places = in_range(b, at_least_1d(b, indices), x.shape[axis], from_end=False)
    if not all(b.holds(count <= size) for at, (count, size) in enumerate(zip(places.shape, x.shape)) if at != axis):
        raise b.error(f"has indices of {indices.type}, which reach past {x.type}")
    return b.reshape(take_along(b, x, places, axis), indices.shape)


def _scattered(b: Lowering, x: Value, axis: int, indices: Value, source: Operand, combine: Body | None) -> Value:
    if indices.tensor.size == 0:
        return x
    axis, target, updates = axis_of(b, x, axis), at_least_1d(b, x), cast(b, source, x.element)
    places = in_range(b, at_least_1d(b, indices), target.shape[axis], from_end=False)
    if updates.shape:
        updates = b.slice(updates, [0] * len(places.shape), places.shape)
    return b.reshape(put_along(b, target, places, b.broadcast_to(updates, places.shape), axis, combine), x.shape)


@RULES.op("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def _scatter(b: Lowering, x: Value, axis: int, indices: Value, source: Operand, how: str | None = None) -> Value:
    return _scattered(b, x, axis, indices, source, _COMBINE[how] if how else None)


@RULES.op("scatter_add", "scatter_reduce.two")
def _scatter_reduce(
    b: Lowering, x: Value, axis: int, indices: Value, source: Value, how: str = "sum", include_self: bool = True
) -> Value:
    combine = _COMBINE[how]
    start = x if include_self else _scattered(b, x, axis, indices, identity_of(combine, x.element), None)
    result = _scattered(b, start, axis, indices, source, combine)
    if how != "mean":
        return result
    counts = _scattered(b, b.full(x.shape, int(include_self), I32), axis, indices, 1, Hlo.add)
    divide = floor_divide if isinstance(x.element, IntegerType) else Hlo.divide
    return divide(b, result, b.convert(b.maximum(counts, 1), x.element))


@RULES.op("index_reduce")
def _index_reduce(b: Lowering, x: Value, axis: int, indices: Value, source: Value, how: str, own: bool) -> Value:
    axis, rows = axis_of(b, x, axis), at_least_1d(b, source)
    places = b.broadcast_in_dim(at_least_1d(b, indices), rows.shape, [axis])
    return _scatter_reduce(b, x, axis, places, rows, how, own)


@RULES.op("put")
def _put(b: Lowering, x: Value, indices: Value, source: Value, accumulate: bool) -> Value:
    line, places, values = (b.reshape(each, [each.tensor.size]) for each in (x, indices, source))
    return b.reshape(_index_put(b, line, [places], values, accumulate), x.shape)


class _Indices:
    """NumPy's advanced indexing: tensors that broadcast together, each for one axis, or a mask for several."""

    def __init__(self, b: Lowering, x: Value, indices: Sequence[Value | None]) -> None:
        columns: list[Value | None] = []
        for index in indices:
            if index is None or index.element not in (I1, UI8):
                columns.append(index and in_range(b, b.convert(index, I64), x.shape[len(columns)]))
                continue
            if not b.agree(index.shape, x.shape[len(columns) : len(columns) + len(index.shape)]):
                raise b.error(f"has a mask of {index.type}, which does not match {x.type}")
            found = true_positions(b, index)
            columns += [b.reshape(b.slice_along(found, 1, at, at + 1), found.shape[:1]) for at in range(found.shape[1])]
        self.axes = [axis for axis, column in enumerate(columns) if column]
        self.columns = [column for column in columns if column]
        self.shape = functools.reduce(broadcast_shape, (column.shape for column in self.columns), list[int]())
        self.places = stack(b, *(b.broadcast_to(column, self.shape) for column in self.columns), axis=-1)
        others = [axis for axis in range(len(x.shape)) if axis not in self.axes]
        self.to_front = [*self.axes, *others]
        """Transposes the tensor so that the indexed axes come first."""
        self.taken_shape = [*self.shape, *(x.shape[axis] for axis in others)]
        before, count = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0, len(self.shape)
        self.to_place = [*range(count, count + before), *range(count), *range(count + before, count + len(others))]
        """Transposes what was taken from that. Where indexed axes are neighbours, the new ones take their place."""


@RULES.op("index.Tensor", "_unsafe_index.Tensor")
def _index(b: Lowering, x: Value, indices: list[Value | None]) -> Value:
    at = _Indices(b, x, indices)
    if len(at.axes) == 1:
        return take(b, x, at.columns[0], at.axes[0])
    return b.transpose(take_slices(b, b.transpose(x, at.to_front), at.places), at.to_place)


@RULES.op("index_put", "_unsafe_index_put")
def _index_put(b: Lowering, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> Value:
    values, (*whole, mask) = cast(b, values, x.element), indices
    if mask and mask.element is I1 and not any(whole) and values.tensor.size == 1:  # no need to count what is true
        axes, value = range(len(whole), len(whole) + len(mask.shape)), b.reshape(values, ())
        return b.select(b.broadcast_in_dim(mask, x.shape, axes), b.add(x, value) if accumulate else value, x)
    at = _Indices(b, x, indices)
    shape = [at.taken_shape[axis] for axis in at.to_place]
    values = b.reshape(values, values.shape[max(len(values.shape) - len(shape), 0) :])
    broadcast_shape(shape, values.shape)
    updates = b.transpose(b.broadcast_to(values, shape), np.argsort(at.to_place).tolist())
    result = scatter_slices(b, b.transpose(x, at.to_front), at.places, updates, Hlo.add if accumulate else None)
    return b.transpose(result, np.argsort(at.to_front).tolist())


@RULES.op("nonzero")
def _nonzero(b: Lowering, x: Value) -> Value:
    found = true_positions(b, at_least_1d(b, x))
    return b.slice_along(found, 1, 0, len(x.shape))


@RULES.op("nonzero_static")
def _first_nonzero(b: Lowering, x: Value, count: int, fill: int) -> Value:
    is_set = b.reshape(cast(b, x, I1), [x.tensor.size])
    ranks = b.select(is_set, running(Hlo.add, b, b.convert(is_set, I64), 0, exclusive=True), -1)
    places = b.reshape(ranks, (x.tensor.size, 1))
    columns = [b.reshape(b.iota(x.shape, axis, I64), places.shape) for axis in range(len(x.shape))]
    start = b.full((count, len(x.shape)), fill, I64)
    return scatter_slices(b, start, places, b.concatenate(columns, 1), None) if columns else start


@RULES.op("masked_select")
def _masked_select(b: Lowering, x: Value, mask: Value) -> Value:
    shape = broadcast_shape(x.shape, mask.shape)
    x, mask = (b.reshape(b.broadcast_to(each, shape), [math.prod(shape)]) for each in (x, mask))
    return _index(b, x, [mask])


@RULES.op("masked_scatter")
def _masked_scatter(b: Lowering, x: Value, mask: Value, source: Value) -> Value:
    shape = broadcast_shape(x.shape, mask.shape)
    chosen = b.reshape(b.broadcast_to(mask, shape), [math.prod(shape)])
    counts = running(Hlo.add, b, b.convert(chosen, I64), 0)
    counts = b.checked(
        counts, b.compare("LE", counts, source.tensor.size), "the mask asks for more than the source has"
    )
    taken = take(b, b.reshape(source, [source.tensor.size]), b.maximum(b.subtract(counts, 1), 0), 0)
    return b.select(b.reshape(chosen, shape), b.reshape(taken, shape), x)


def _groups(b: Lowering, starts: Value, count: int) -> Value:
    """For each of `count` places in a row, the number of the last group that starts at or before it."""
    places, ones = b.reshape(starts, (starts.shape[0], 1)), b.full(starts.shape, 1, I64)
    return b.subtract(running(Hlo.add, b, scatter_slices(b, b.full([count], 0, I64), places, ones, Hlo.add), 0), 1)


@RULES.op("repeat_interleave.Tensor")
def _repeat_each(b: Lowering, counts: Value, total: int | None) -> Value:
    counts = b.checked(counts, b.compare("GE", counts, 0), "a count of repeats is negative")
    total = b.integer(b.sum(counts, [0])) if total is None else total
    return b.convert(_groups(b, running(Hlo.add, b, counts, 0, exclusive=True), total), counts.element)


@RULES.op("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    b: Lowering,
    table: Value,
    ids: Value,
    offsets: Value,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding: int,
) -> list[Value | None]:
    """The modes are sum, mean and maximum. The other three results only serve the gradient."""
    rows, count, bags = _embedding(b, table, ids), ids.shape[0], offsets.shape[0] - include_last_offset
    rows = rows if weights is None else b.multiply(rows, b.reshape(weights, (count, 1)))
    bag = _groups(b, in_range(b, offsets, count + 1, from_end=False), count)
    places = b.reshape(b.select(b.compare("EQ", ids, padding), -1, bag), (count, 1))  # a scatter drops -1
    sizes = scatter_slices(b, b.full((bags, 1), 0, I32), places, b.full((count, 1), 1, I32), Hlo.add)
    combine = Hlo.maximum if mode == 2 else Hlo.add
    start = b.full((bags, table.shape[1]), identity_of(combine, rows.element), rows.element)
    result = scatter_slices(b, start, places, rows, combine)
    result = b.divide(result, b.convert(sizes, rows.element)) if mode == 1 else result
    return [b.select(b.compare("EQ", sizes, 0), 0, result), None, None, None]
