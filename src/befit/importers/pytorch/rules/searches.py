"""Finding, counting and placing values."""

from typing import Any

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import scatter_slices, take_along
from befit.importers.graphs.shared.reductions import running
from befit.importers.graphs.shared.searches import placed
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast, common_type
from befit.importers.pytorch.rules.reductions import sort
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


@RULES.op("unique_consecutive")
def _runs(b: Lowering, x: Value, wants_inverse: bool, wants_counts: bool, axis: int | None = None) -> list[Value]:
    if axis is not None and len(x.shape) > 1:
        raise b.error("compares whole rows, which is not supported")
    line = b.reshape(x, [x.tensor.size])
    is_head = b.or_(b.compare("EQ", b.iota(line.shape, 0), 0), b.compare("NE", line, b.pad(line, 0, [1], [-1])))
    heads = b.convert(is_head, I64)
    numbers, count = b.subtract(running(Hlo.add, b, heads, 0), 1), b.integer(b.sum(heads, [0]))
    values = placed(b, line, b.select(is_head, numbers, -1), count)
    return [values, b.reshape(numbers, x.shape), _totals(b, count, numbers, b.full(line.shape, 1, I64))]


@RULES.op("_unique2")
def _unique(b: Lowering, x: Value, *_: bool) -> list[Value]:
    ordered, order = sort(b, b.reshape(x, [x.tensor.size]), 0, False)
    values, numbers, counts = _runs(b, ordered, True, True)
    return [values, b.reshape(placed(b, numbers, order, x.tensor.size), x.shape), counts]


@RULES.op("bincount")
def _count_each(b: Lowering, x: Value, weights: Value | None, least: int, *, dtype: Type) -> Value:
    x = b.checked(b.convert(x, I64), b.compare("GE", x, 0), "counts a negative number")
    count = b.integer(b.maximum(b.add(b.reduce([x], [-1], [0], Hlo.maximum)[0], 1), least))
    return _totals(b, count, x, b.full(x.shape, 1, dtype) if weights is None else cast(b, weights, dtype))


@RULES.op("histc")
def _histogram(b: Lowering, x: Value, count: int, low: float, high: float) -> Value:
    if low == high:
        raise b.error("takes its range from the data, which is not supported: give `min` and `max`")
    line = b.reshape(x, [x.tensor.size])
    line = line if isinstance(x.element, FloatType) else b.convert(line, F64)
    bins = b.minimum(b.convert(b.divide(b.multiply(b.subtract(line, low), count), high - low), I64), count - 1)
    is_inside = b.and_(b.compare("GE", line, low), b.compare("LE", line, high))
    return b.convert(_totals(b, count, bins, b.convert(is_inside, I64)), x.element)
