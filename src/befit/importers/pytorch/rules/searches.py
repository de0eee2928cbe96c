"""Finding, counting and placing values."""

from collections.abc import Callable
from typing import Any

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, is_finite, minimum
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import scatter_slices, take, take_along
from befit.importers.graphs.shared.reductions import reduce
from befit.importers.graphs.shared.searches import distinct_slices, runs
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast, common_type
from befit.ir import F64, I32, I64, FloatType, Type, Value

RULES = Rules()


@RULES.op("searchsorted.Tensor", "searchsorted.Scalar")
def _search(
    b: Lowering, edges: Value, x: Operand, out_int32: bool, right: bool, side: str | None = None, order: Any = None
) -> Value:
    """Counts the edges that come before each value."""
    element, last = common_type(edges, x), len(edges.shape) - 1
    edges = cast(b, edges if order is None else take_along(b, edges, order, last), element)
    values = cast(b, x, element)
    rank, shape = len(values.shape), (*values.shape, edges.shape[-1])
    pair = b.broadcast_in_dim(edges, shape, [*range(last), rank]), b.broadcast_in_dim(values, shape, range(rank))
    is_before = b.apply("not", b.compare("GT" if right or side == "right" else "GE", *pair))
    return b.sum(b.convert(is_before, I32 if out_int32 else I64), [rank])


@RULES.op("bucketize.Tensor", "bucketize.Scalar")
def _bucketize(b: Lowering, x: Operand, edges: Value, out_int32: bool, right: bool) -> Value:
    return _search(b, edges, x, out_int32, right)


def _totals(b: Lowering, count: int, bins: Value, amounts: Value) -> Value:
    """An amount whose bin is out of range is dropped."""
    return scatter_slices(b, b.full([count], 0, amounts.element), b.reshape(bins, (*bins.shape, 1)), amounts, Hlo.add)


_Finder = Callable[[Lowering, Value, int], tuple[Value, Value, Value]]


def _found(find: _Finder, b: Lowering, x: Value, axis: int | None) -> list[Value]:
    line, along = (b.reshape(x, [x.tensor.size]), 0) if axis is None else (x, b.axis(axis, len(x.shape)))
    firsts, numbers, counts = find(b, line, along)
    return [take(b, line, firsts, along), b.reshape(numbers, x.shape) if axis is None else numbers, counts]


@RULES.op("unique_consecutive")
def _runs(b: Lowering, x: Value, inverts: bool, counts: bool, axis: int | None) -> list[Value]:
    return _found(runs, b, x, axis)


@RULES.op("_unique", "_unique2")
def _unique(b: Lowering, x: Value, *_: bool) -> list[Value]:
    return _found(distinct_slices, b, x, None)


@RULES.family({"unique_dim": distinct_slices, "unique_dim_consecutive": runs})
def _unique_slices(find: _Finder, b: Lowering, x: Value, axis: int, *_: bool) -> list[Value]:
    return _found(find, b, x, axis)


@RULES.op("bincount")
def _count_each(b: Lowering, x: Value, weights: Value | None, least: int, *, dtype: Type) -> Value:
    x = b.checked(b.convert(x, I64), b.compare("GE", x, 0), "counts a negative number")
    count = b.integer(b.maximum(b.add(b.reduce([x], [-1], [0], Hlo.maximum)[0], 1), least))
    return _totals(b, count, x, b.full(x.shape, 1, dtype) if weights is None else cast(b, weights, dtype))


@RULES.op("histc")
def _histogram(b: Lowering, x: Value, count: int, low: float, high: float) -> Value:
    """An empty range stands for that of the data, and is widened if that is empty too."""
    line = b.reshape(x, [x.tensor.size])
    at = Term(b, line if isinstance(x.element, FloatType) else b.convert(line, F64))
    first, last = (Term(b, b.constant(end, at.element)) for end in (low, high))
    if low == high:
        first, last = (Term(b, reduce(b, extreme, at.value, [0])) for extreme in (Hlo.minimum, Hlo.maximum))
        margin = first.equals(last).to(at.element)
        first, last = first - margin, last + margin
    bins = minimum(((at - first) * count / (last - first)).to(I64), count - 1).value
    if low == high:
        is_bounded = is_finite(last - first) | Term(b, b.compare("EQ", b.constant(line.shape[0], I64), 0))
        bins = b.checked(bins, is_bounded.value, "the range of the data is not finite")
    is_inside = ((at >= first) & (at <= last)).value
    return b.convert(_totals(b, count, bins, b.convert(is_inside, I64)), x.element)
