"""Gathers and scatters.

TensorFlow on a CPU raises an error for an index out of range. Here that happens if the index is known when compiling.
Otherwise a gather gives NaN, or 0 where there is no NaN, and a scatter drops the update.
"""

import math
from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.elements import bit_width
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import (
    one_hot,
    reverse_sequence,
    scatter_slices,
    take,
    take_slices,
    top_k,
)
from befit.importers.graphs.shared.reductions import identity_of
from befit.importers.graphs.table import Rules
from befit.importers.tensorflow.rules.elementwise import lowered, raised
from befit.ir import I1, I32, FloatType, Type, Value
from befit.ir.dtypes import Array, dtype_of
from befit.sizes import is_open, surely

RULES = Rules()

COMBINERS: dict[str, Body | None] = {
    "Update": None,
    "Add": Hlo.add,
    "Sub": Hlo.subtract,
    "Min": lowered,
    "Max": raised,
}


def _checked(
    b: Lowering,
    gathered: Value,
    indices: Value,
    bounds: Sequence[int],
    dimensions: Sequence[int],
    lenient: bool = False,
) -> Value:
    """The last dimension of `indices` pairs with `bounds`, and its others are the result's `dimensions`."""
    if b.is_known(indices) and 0 not in indices.shape:
        rows = b.array(indices).reshape(-1, len(bounds))
        checks = [rows.min(initial=0) >= 0, *(int(most) < bound for most, bound in zip(rows.max(0), bounds))]
        if all(map(surely, checks)):
            return gathered
        if not lenient and not all(map(b.holds, checks)):
            raise b.error(f"has an index that is out of range for the sizes {list(bounds)}")
    if dtype_of(indices.element).itemsize < 4:
        indices = b.convert(indices, I32)
    valid = b.and_(b.compare("GE", indices, 0), b.compare("LT", indices, b.constant(bounds, indices.element)))
    if len(bounds) == 1:
        valid = b.reshape(valid, valid.shape[:-1])
    else:
        (valid,) = b.reduce([valid], [True], [len(valid.shape) - 1], Hlo.and_)
    fill = math.nan if isinstance(gathered.element, FloatType) and not lenient else 0
    return b.select(b.broadcast_in_dim(valid, gathered.shape, dimensions), gathered, fill)


@RULES.op("GatherV2", "Gather")
def gather(b: Lowering, x: Value, indices: Value, axis: int = 0, *, batch_dims: int = 0) -> Value:
    axis, rank = b.axis(axis, len(x.shape)), len(indices.shape)
    batch_dims += rank if batch_dims < 0 else 0
    dimensions = [*range(batch_dims), *range(axis, axis + rank - batch_dims)]
    gathered = take(b, x, indices, axis, batch_dims)
    return _checked(b, gathered, b.reshape(indices, (*indices.shape, 1)), [x.shape[axis]], dimensions)


@RULES.op("GatherNd")
def gather_slices(b: Lowering, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    *batch, depth = indices.shape
    gathered = take_slices(b, x, indices)
    return _checked(b, gathered, indices, x.shape[:depth], range(len(batch)), lenient=bad_indices_policy == "IGNORE")


@RULES.family({f"TensorScatter{name}": combine for name, combine in COMBINERS.items()})
def _tensor_scatter(combine: Body | None, b: Lowering, x: Value, indices: Value, updates: Value) -> Value:
    return scatter_slices(b, x, indices, updates, combine)


@RULES.op("ScatterNd")
def _scatter_into_zeros(b: Lowering, indices: Value, updates: Value, shape: list[int]) -> Value:
    combine = Hlo.or_ if updates.element is I1 else Hlo.add
    return scatter_slices(b, b.full(shape, 0, updates.element), indices, updates, combine)


@RULES.family({f"UnsortedSegment{name}": name for name in ("Sum", "Prod", "Min", "Max")})
def _segments(kind: str, b: Lowering, data: Value, segments: Value, count: int) -> Value:
    """An empty segment of a minimum or a maximum gives the last finite number."""
    dtype = dtype_of(data.element)
    combine: Body
    if kind in ("Min", "Max"):
        combine = Hlo.minimum if kind == "Min" else Hlo.maximum
        initial = identity_of(combine, data.element)
        if isinstance(data.element, FloatType):
            initial = float(np.nextafter(dtype.type(initial), dtype.type(0)))
    else:
        combine, initial = (Hlo.add, 0) if kind == "Sum" else (Hlo.multiply, 1)
    start = b.full((count, *data.shape[len(segments.shape) :]), initial, data.element)
    return scatter_slices(b, start, b.reshape(segments, (*segments.shape, 1)), data, combine)


@RULES.family({"SegmentSum": "Sum", "SegmentProd": "Prod"})
def _sorted_segments(kind: str, b: Lowering, data: Value, segments: Value) -> Value:
    (last,) = b.reduce([segments], [-1], [0], Hlo.maximum)
    return _segments(kind, b, data, segments, b.integer(b.add(last, 1)))


@RULES.op("Bincount")
def _flat_bincount(b: Lowering, values: Value, size: int, weights: Value) -> Value:
    return _bincount(b, b.reshape(values, [values.tensor.size]), size, weights)


@RULES.op("DenseBincount")
def _bincount(b: Lowering, values: Value, size: int, weights: Value, *, binary_output: bool = False) -> Value:
    """A matrix is counted row by row."""
    shape = values.shape or (1,)
    indices = b.reshape(values, (*shape, 1))
    if len(shape) == 2:
        indices = b.concatenate([b.iota(indices.shape, 0, indices.element), indices], 2)
    is_weighted = weights.tensor.size != 0 and not binary_output
    amounts = b.reshape(weights, shape) if is_weighted else b.full(shape, 1, weights.element)
    counts = b.full((*shape[:-1], size), 0, weights.element)
    return scatter_slices(b, counts, indices, amounts, None if binary_output else Hlo.add)


RULES.op("OneHot")(one_hot)


@RULES.family({"LowerBound": False, "UpperBound": True})
def _search_sorted(is_upper: bool, b: Lowering, rows: Value, values: Value, *, out_type: Type = I32) -> Value:
    """The steps of C++'s `lower_bound` and `upper_bound`. Among NaNs, other steps would end in other places."""
    size = rows.shape[1]
    low, high = (b.full(values.shape, end, out_type) for end in (0, size))
    for _ in range(bit_width(out_type) - 1 if is_open(size) else size.bit_length()):
        middle = b.add(low, b.apply("shift_right_logical", b.subtract(high, low), 1))
        probe = take(b, rows, middle, 1, 1)
        is_before = b.apply("not", b.compare("LT", values, probe)) if is_upper else b.compare("LT", probe, values)
        low, high = b.select(is_before, b.minimum(b.add(middle, 1), high), low), b.select(is_before, high, middle)
    return low


RULES.op("TopKV2")(top_k)


@RULES.op("InTopKV2")
def _in_top_k(b: Lowering, scores: Value, targets: Value, k: Value) -> Value:
    """Ties count in the target's favour. A score that is not finite, or a target out of range, gives false."""
    own = gather(b, scores, b.reshape(targets, (*targets.shape, 1)), 1, batch_dims=1)
    ahead = b.sum(b.convert(b.compare("GT", scores, own), k.element), [1])
    finite = b.and_(b.apply("is_finite", scores), b.apply("is_finite", own))
    return b.and_(b.compare("LT", ahead, k), b.reduce([finite], [True], [1], Hlo.and_)[0])


RULES.op("ReverseSequence")(reverse_sequence)


@RULES.op("InvertPermutation")
def _invert_permutation(b: Lowering, x: Value) -> Value:
    return scatter_slices(b, x, b.reshape(x, (*x.shape, 1)), b.iota(x.shape, 0, x.element), None)


@RULES.op("DynamicStitch")
def _stitch(b: Lowering, *operands: Value) -> Value:
    """The first half of the operands says where the rows of the second half go. A later row wins."""
    places, parts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    row = parts[0].shape[len(places[0].shape) :]
    rows = b.concatenate([b.reshape(part, (place.tensor.size, *row)) for place, part in zip(places, parts)], 0)
    sources = {
        target: source for source, target in enumerate(at for place in places for at in b.array(place).ravel().tolist())
    }
    return take(b, rows, b.constant([sources.get(at, 0) for at in range(max(sources, default=-1) + 1)], I32), 0)


@RULES.op("ListDiff")
def _list_difference(b: Lowering, x: Array, y: Array, *, out_idx: Type = I32) -> list[Value]:
    kept = np.flatnonzero(~np.isin(x, y))
    return [b.constant(x[kept]), b.constant(kept, out_idx)]
