"""Reductions, running totals and selections along axes."""

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate
from befit.importers.graphs.shared.reductions import log_add_exp, mean, position_of, reduce, running, widened
from befit.importers.graphs.table import Rules
from befit.ir import F64, IntegerType, Value

RULES = Rules()


@RULES.family(
    {"Sum": Hlo.add, "Prod": Hlo.multiply, "Max": Hlo.maximum, "Min": Hlo.minimum, "Any": Hlo.or_, "All": Hlo.and_}
)
def _reduce(combine: Body, b: Lowering, x: Value, axes: list[int], *, keep_dims: bool = False) -> Value:
    return b.convert(reduce(b, combine, widened(b, x), axes, keep_dims), x.element)


RULES.op("Mean")(mean)


@RULES.op("EuclideanNorm")
def _norm(b: Lowering, x: Value, axes: list[int], *, keep_dims: bool = False) -> Value:
    terms = widened(b, x)
    squares = reduce(b, Hlo.add, b.multiply(terms, conjugate(b, terms)), axes, keep_dims)
    squares = b.convert(squares, F64) if isinstance(x.element, IntegerType) else squares
    return b.convert(b.apply("sqrt", squares), x.element)


@RULES.op("L2Loss")
def _half_sum_of_squares(b: Lowering, x: Value) -> Value:
    return b.multiply(_reduce(Hlo.add, b, b.multiply(x, x), list(range(len(x.shape)))), 0.5)


RULES.family({"ArgMax": Hlo.maximum, "ArgMin": Hlo.minimum})(position_of)


RULES.family({"Cumsum": Hlo.add, "Cumprod": Hlo.multiply})(running)


@RULES.op("CumulativeLogsumexp")
def _running_logsumexp(b: Lowering, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return running(log_add_exp, b, x, axis, exclusive=exclusive, reverse=reverse)
