"""Reductions, running totals and selections along axes."""

import math
from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.dialects.stablehlo.formula import Term
from befit.importers.graphs.interpreter import Lowering
from befit.ir import F32, F64, I1, I32, I64, FloatType, IntegerType, Type, Value
from befit.ir.dtypes import dtype_of
from befit.sizes import assume, largest


def widened(b: Lowering, x: Value) -> Value:
    """Frameworks add up narrow floats in float32."""
    return b.convert(x, F32) if isinstance(x.element, FloatType) and x.element not in (F32, F64) else x


def identity_of(combine: Body, element: Type) -> float:
    if combine in (Hlo.add, Hlo.or_):
        return 0
    if combine in (Hlo.multiply, Hlo.and_):
        return 1
    if element is I1:
        return combine is Hlo.minimum
    if isinstance(element, FloatType):
        return math.inf if combine is Hlo.minimum else -math.inf
    bounds = np.iinfo(dtype_of(element))
    return bounds.max if combine is Hlo.minimum else bounds.min


def reduce(b: Lowering, combine: Body, x: Value, axes: Sequence[int], keep_dims: bool = False) -> Value:
    dimensions = sorted({b.axis(axis, len(x.shape)) for axis in axes})
    if not dimensions:
        return x
    (result,) = b.reduce([x], [identity_of(combine, x.element)], dimensions, combine)
    return (
        b.reshape(result, [1 if at in dimensions else size for at, size in enumerate(x.shape)]) if keep_dims else result
    )


def mean(b: Lowering, x: Value, axes: list[int], *, keep_dims: bool = False) -> Value:
    terms = b.convert(x, IntegerType(64, x.element.sign)) if isinstance(x.element, IntegerType) else widened(b, x)
    count = math.prod(x.shape[axis] for axis in {b.axis(axis, len(x.shape)) for axis in axes})
    count = largest(count, 1) if isinstance(x.element, IntegerType) else count  # the mean of no integers is 0
    return b.convert(b.divide(reduce(b, Hlo.add, terms, axes, keep_dims), count), x.element)


def position_of(
    extreme: Body, b: Lowering, x: Value, axis: int, *, output_type: Type = I64, nan_wins: bool = False
) -> Value:
    """The first of equal elements wins."""
    axis = b.axis(axis, len(x.shape))
    if not assume(x.shape[axis] >= 1):
        raise b.error("looks for the extreme of an empty dimension")
    x = b.convert(x, I32) if x.element is I1 else x
    worst = identity_of(extreme, x.element)
    if isinstance(x.element, FloatType) and not nan_wins:
        x = b.select(b.compare("EQ", x, x), x, worst)

    def better(hlo: Hlo, best: Value, best_at: Value, value: Value, at: Value) -> list[Value]:
        beats = hlo.compare("GT" if extreme is Hlo.maximum else "LT", best, value)
        stays = hlo.or_(beats, hlo.and_(hlo.compare("EQ", best, value), hlo.compare("LT", best_at, at)))
        if nan_wins:
            is_nan, meets_nan = hlo.compare("NE", best, best), hlo.compare("NE", value, value)
            beats = hlo.or_(beats, is_nan)
            stays = hlo.select(is_nan, hlo.or_(hlo.apply("not", meets_nan), hlo.compare("LT", best_at, at)), stays)
        return [hlo.select(beats, best, value), hlo.select(stays, best_at, at)]

    return b.convert(b.reduce([x, b.iota(x.shape, axis)], [worst, 0], [axis], better)[1], output_type)


def running(
    combine: Body, b: Lowering, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    axis, initial = b.axis(axis, len(x.shape)), identity_of(combine, x.element)
    if x.tensor.size == 0:
        return x

    def along(here: int, elsewhere: int = 0) -> list[int]:
        return [here if at == axis else elsewhere for at in range(len(x.shape))]

    terms = widened(b, x)
    if exclusive:
        shift = -1 if reverse else 1
        terms = b.pad(terms, initial, along(shift), along(-shift))
    window = largest(x.shape[axis], 1)
    padding = zip(*[along(window - 1), along(0)][:: -1 if reverse else 1])
    (totals,) = b.reduce_window([terms], [initial], along(window, 1), combine, padding=list(padding))
    return b.convert(totals, x.element)


def sort_keys(b: Lowering, x: Value, is_descending: bool = False) -> Value:
    """Integers that rise in the order wanted. Both zeros are equal, and every NaN is the greatest."""
    keys = Term(b, b.convert(x, I32) if x.element is I1 else widened(b, x))
    if isinstance(x.element, FloatType):
        size = abs(keys).bits()
        top = keys.full(math.inf).bits() + 1
        keys = Term(b, b.select((keys < 0).value, (-size).value, b.minimum(size.value, top.value)))
    return (~keys if is_descending else keys).value


def log_add_exp(hlo: Hlo, x: Value, y: Value) -> Value:
    high, low = hlo.maximum(x, y), hlo.minimum(x, y)
    total = hlo.add(high, hlo.apply("log_plus_one", hlo.apply("exponential", hlo.subtract(low, high))))
    return hlo.select(hlo.apply("is_finite", high), total, high)
