"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from befit import sizes
from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.formula import Term, maximum, sqrt
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import reductions
from befit.importers.graphs.shared.indexing import take_along
from befit.importers.graphs.shared.reductions import position_of, reduce, sort_keys, widened
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast
from befit.importers.pytorch.rules.shapes import at_least_1d, axis_of
from befit.ir import I1, I32, I64, ComplexType, IntegerAttr, TensorType, Type, Value

RULES = Rules()

Axes = int | list[int] | None


def _axes(b: Lowering, x: Value, axes: Axes) -> list[int]:
    """None and no axes both mean all."""
    listed = [axes] if isinstance(axes, int) else axes or range(len(x.shape))
    return [b.axis(axis, len(x.shape)) for axis in listed] if x.shape else []


@RULES.family(
    dict.fromkeys(("sum", "sum.dim_IntList"), Hlo.add)
    | dict.fromkeys(("prod", "prod.dim_int"), Hlo.multiply)
    | {"amax": Hlo.maximum, "max": Hlo.maximum, "amin": Hlo.minimum, "min": Hlo.minimum}
)
def _reduce(combine: Body, b: Lowering, x: Value, axes: Axes = None, keep: bool = False, *, dtype: Type) -> Value:
    chosen = _axes(b, x, axes)
    if combine in (Hlo.maximum, Hlo.minimum) and not all(b.holds(x.shape[axis] >= 1) for axis in chosen):
        raise b.error("looks for the extreme of an empty dimension")
    return b.convert(reduce(b, combine, widened(b, cast(b, x, dtype)), chosen, keep), dtype)


@RULES.op("_is_all_true")
def _all(b: Lowering, x: Value) -> Value:
    return reduce(b, Hlo.and_, x, _axes(b, x, None), False)


@RULES.op("any", "any.dim", "any.dims", "_is_any_true")
def _any(b: Lowering, x: Value, axes: Axes = None, keep: bool = False, *, dtype: Type) -> Value:
    return b.convert(reduce(b, Hlo.or_, cast(b, x, I1), [] if axes == [] else _axes(b, x, axes), keep), dtype)


@RULES.op("mean", "mean.dim")
def _mean(b: Lowering, x: Value, axes: Axes = None, keep: bool = False, *, dtype: Type) -> Value:
    return reductions.mean(b, cast(b, x, dtype), _axes(b, x, axes), keep_dims=keep)


@RULES.op("var.correction", "var.dim")
def _variance(b: Lowering, x: Value, axes: Axes, correction: Operand | None, keep: bool, *, dtype: Type) -> Value:
    chosen, x = _axes(b, x, axes), widened(b, x)
    deviation = b.subtract(x, reductions.mean(b, x, chosen, keep_dims=True))
    deviation = b.apply("abs", deviation) if isinstance(x.element, ComplexType) else deviation
    total = Term(b, reduce(b, Hlo.add, b.multiply(deviation, deviation), chosen, keep))
    count, less = (
        Term(b, cast(b, number, total.element))
        for number in (math.prod(x.shape[axis] for axis in chosen), 1 if correction is None else correction)
    )
    return (total / maximum(count - less, 0)).to(dtype).value


@RULES.op("var_mean.correction")
def _variance_and_mean(b: Lowering, x: Value, axes: Axes, correction: Any, keep: bool, *, dtype: Type) -> list[Value]:
    return [_variance(b, x, axes, correction, keep, dtype=dtype), _mean(b, x, axes, keep, dtype=x.element)]


def norm(b: Lowering, x: Value, order: float, axes: Sequence[int], keep: bool = False) -> Value:
    size = Term(b, b.apply("abs", widened(b, x)))
    if math.isinf(order):
        return reduce(b, Hlo.maximum if order > 0 else Hlo.minimum, size.value, axes, keep)
    parts = size.differs(0).to(size.element) if order == 0 else size * size if order == 2 else size**order
    total = Term(b, reduce(b, Hlo.add, (size if order == 1 else parts).value, axes, keep))
    return (total if order in (0, 1) else sqrt(total) if order == 2 else total ** (1 / order)).value


@RULES.op("linalg_vector_norm")
def _norm(b: Lowering, x: Value, order: float, axes: Axes, keep: bool, *, dtype: Type) -> Value:
    x = x if isinstance(x.element, ComplexType) else cast(b, x, dtype)
    return b.convert(norm(b, x, order, _axes(b, x, axes), keep), dtype)


@RULES.family({"argmax": Hlo.maximum, "argmin": Hlo.minimum})
def _position(extreme: Body, b: Lowering, x: Value, axis: int | None, keep: bool) -> Value:
    chosen = _axes(b, x, axis)
    line = b.reshape(x, [x.tensor.size]) if axis is None or not x.shape else x
    found = position_of(extreme, b, line, axis or 0, nan_wins=True)
    return b.reshape(found, [1 if at in chosen else size for at, size in enumerate(x.shape)]) if keep else found


@RULES.family({"max.dim": Hlo.maximum, "min.dim": Hlo.minimum})
def _extreme(extreme: Body, b: Lowering, x: Value, axis: int, keep: bool) -> list[Value]:
    return [_reduce(extreme, b, x, axis, keep, dtype=x.element), _position(extreme, b, x, axis, keep)]


@RULES.family({"cumsum": Hlo.add, "cumprod": Hlo.multiply})
def _running(combine: Body, b: Lowering, x: Value, axis: int, *, dtype: Type) -> Value:
    return b.reshape(reductions.running(combine, b, at_least_1d(b, cast(b, x, dtype)), axis), x.shape)


@RULES.family({"cummax": Hlo.maximum, "cummin": Hlo.minimum})
def _running_extreme(extreme: Body, b: Lowering, x: Value, axis: int) -> list[Value]:
    """The last of equal elements wins."""
    axis, line = axis_of(b, x, axis), at_least_1d(b, x)
    best = reductions.running(extreme, b, line, axis)
    is_best = b.or_(b.compare("EQ", line, best), b.compare("NE", line, line))
    places = reductions.running(Hlo.maximum, b, b.select(is_best, b.iota(line.shape, axis, I64), 0), axis)
    return [b.reshape(best, x.shape), b.reshape(places, x.shape)]


@RULES.op("sort")
def sort(b: Lowering, x: Value, axis: int, is_descending: bool) -> list[Value]:
    axis, line = axis_of(b, x, axis), at_least_1d(b, x)
    inputs = [sort_keys(b, line, is_descending), line, b.iota(line.shape, axis, I64)]
    results = b.sort(inputs, axis, lambda hlo, first, second, *_: hlo.compare("LT", first, second))
    return [b.reshape(result, x.shape) for result in results[1:]]


@RULES.op("sort.stable")
def _stable_sort(b: Lowering, x: Value, is_stable: bool | None, axis: int, is_descending: bool) -> list[Value]:
    return sort(b, x, axis, is_descending)


@RULES.op("topk")
def _top(b: Lowering, x: Value, k: int, axis: int, largest: bool, is_sorted: bool) -> list[Value]:
    if not x.shape:
        return [x, b.constant(0, I64)]
    axis, last = b.axis(axis, len(x.shape)), len(x.shape) - 1
    if not b.holds(k <= x.shape[axis]):
        raise b.error(f"asks for the top {k} of {x.shape[axis]}")
    swap = [last if at == axis else axis if at == last else at for at in range(last + 1)]
    keys = b.transpose(sort_keys(b, x, not largest), swap)
    types = [TensorType((*keys.shape[:-1], k), element) for element in (keys.element, I32)]
    places = b.transpose(b.create("chlo.top_k", [keys], types, {"k": IntegerAttr(k)}).results[1], swap)
    return [take_along(b, x, places, axis), b.convert(places, I64)]


@RULES.op("kthvalue")
def _kth(b: Lowering, x: Value, k: int, axis: int, keep: bool) -> list[Value]:
    axis = axis_of(b, x, axis)
    shape = [1 if at == axis else size for at, size in enumerate(x.shape) if keep or at != axis]
    return [b.reshape(b.slice_along(y, axis, k - 1, k), shape) for y in sort(b, at_least_1d(b, x), axis, False)]


@RULES.op("median", "median.dim")
def _median(b: Lowering, x: Value, axis: int | None = None, keep: bool = False) -> list[Value]:
    """The lower of two in the middle, or a NaN if there is one."""
    x, axis = (b.reshape(x, [x.tensor.size]), 0) if axis is None else (x, axis)
    size = at_least_1d(b, x).shape[axis]
    middle, last = (_kth(b, x, k, axis, keep) for k in ((size + 1) // 2, size))
    return [b.select(b.compare("NE", last[0], last[0]), *pair) for pair in zip(last, middle)]


def _chosen(b: Lowering, x: Value, axis: int, keep: bool, choose: Callable[[Value, int], Value]) -> list[Value]:
    """An element of each line, and its index. `choose` gives its place in the sorted line, and keeps the axis."""
    axis, line = axis_of(b, x, axis), at_least_1d(b, x)
    if not b.holds(line.shape[axis] >= 1):
        raise b.error("chooses from an empty dimension")
    ordered = sort(b, line, axis, False)
    place, shape = (
        choose(ordered[0], axis),
        [1 if at == axis else n for at, n in enumerate(x.shape) if keep or at != axis],
    )
    return [b.reshape(take_along(b, each, place, axis), shape) for each in ordered]


@RULES.op("nanmedian", "nanmedian.dim")
def _median_of_numbers(b: Lowering, x: Value, axis: int | None = None, keep: bool = False) -> list[Value]:
    def middle(ordered: Value, axis: int) -> Value:
        count = reduce(b, Hlo.add, b.convert(b.compare("EQ", ordered, ordered), I64), [axis], keep_dims=True)
        return b.divide(b.subtract(count, 1), 2)

    return _chosen(b, b.reshape(x, [x.tensor.size]) if axis is None else x, axis or 0, keep, middle)


@RULES.op("mode")
def _commonest(b: Lowering, x: Value, axis: int, keep: bool) -> list[Value]:
    """The least of those that are as common."""

    def end_of_longest_run(ordered: Value, axis: int) -> Value:
        steps, shift = b.iota(ordered.shape, axis, I64), [int(at == axis) for at in range(len(ordered.shape))]
        is_head = b.compare("NE", ordered, b.pad(ordered, 0, shift, [-amount for amount in shift]))
        lengths = b.subtract(steps, reductions.running(Hlo.maximum, b, b.select(is_head, steps, 0), axis))
        return _position(Hlo.maximum, b, lengths, axis, True)

    return _chosen(b, x, axis, keep, end_of_longest_run)


@RULES.op("logcumsumexp")
def _running_log_sum(b: Lowering, x: Value, axis: int) -> Value:
    axis, line = axis_of(b, x, axis), widened(b, at_least_1d(b, x))
    window = [sizes.largest(size, 1) if at == axis else 1 for at, size in enumerate(line.shape)]
    padding = [(size - 1, 0) for size in window]
    (totals,) = b.reduce_window([line], [-math.inf], window, reductions.log_add_exp, padding=padding)
    return b.reshape(b.convert(totals, x.element), x.shape)
