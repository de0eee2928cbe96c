"""Normalisation and attention."""

import math
from collections.abc import Callable
from typing import Any

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import networks
from befit.importers.graphs.shared.linear_algebra import diagonal_numbers
from befit.importers.graphs.shared.products import einsum
from befit.importers.graphs.shared.reductions import mean, reduce, widened
from befit.importers.graphs.shared.resizing import repeated
from befit.importers.graphs.shared.shapes import broadcast_shape
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.pytorch.rules.operands import Operand, cast
from befit.importers.pytorch.rules.random import dropout
from befit.importers.pytorch.rules.shapes import at_least_1d
from befit.ir import I1, Type, Value

RULES = Rules()


@RULES.family({"_softmax": networks.softmax, "_log_softmax": networks.log_softmax})
def _softmax(function: Callable[..., Value], b: Lowering, x: Value, axis: int, widens: bool, *, dtype: Type) -> Value:
    return b.reshape(function(b, at_least_1d(b, cast(b, x, dtype)), axis=axis), x.shape)


@RULES.op("gelu")
def _gelu(b: Lowering, x: Value, approximate: str) -> Value:
    return networks.gelu(b, x, by_tanh=approximate == "tanh")


@RULES.op("native_layer_norm")
def _layer_norm(
    b: Lowering, x: Value, shape: list[int], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    y, *statistics = networks.standardised(b, widened(b, x), list(range(-len(shape), 0)), epsilon)
    y = y if scale is None else b.multiply(y, b.convert(scale, y.element))
    y = y if bias is None else b.add(y, b.convert(bias, y.element))
    return [b.convert(each, x.element) for each in (y, *statistics)]


@RULES.op("native_group_norm")
def _group_norm(
    b: Lowering, x: Value, scale: Any, bias: Any, batch: int, channels: int, pixels: int, groups: int, epsilon: float
) -> list[Value]:
    grouped = b.reshape(widened(b, x), (x.shape[0], groups, channels // groups, *x.shape[2:]))
    y, *statistics = networks.standardised(b, grouped, list(range(2, len(grouped.shape))), epsilon)
    y = networks.per_channel(b, b.reshape(y, x.shape), scale, bias)
    return [b.convert(each, x.element) for each in (y, *(b.reshape(z, (x.shape[0], groups)) for z in statistics))]


@RULES.op("_native_batch_norm_legit_no_training")
def _batch_norm(
    b: Lowering, x: Value, scale: Any, bias: Any, centre: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    nothing = b.full([0], 0, x.element)
    return [networks.batch_norm(b, x, scale, bias, centre, variance, epsilon), nothing, nothing]


def _all_but_channels(x: Value) -> list[int]:
    return [0, *range(2, len(x.shape))]


@RULES.op("_native_batch_norm_legit.no_stats")
def _batch_norm_of_batch(
    b: Lowering, x: Value, scale: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> list[Value]:
    y, *statistics = networks.standardised(b, widened(b, x), _all_but_channels(x), epsilon)
    results = networks.per_channel(b, y, scale, bias), *(b.reshape(each, x.shape[1:2]) for each in statistics)
    return [b.convert(each, x.element) for each in results]


@RULES.op("_native_batch_norm_legit_functional")
def _batch_norm_that_learns(
    b: Lowering, x: Value, scale: Any, bias: Any, centre: Value, variance: Value, training: bool, *numbers: float
) -> list[Value]:
    """What export makes of `_native_batch_norm_legit`. Its last results are the new running statistics."""
    if not training:
        return [*_batch_norm(b, x, scale, bias, centre, variance, *numbers), centre, variance]
    momentum, axes, wide = numbers[0], _all_but_channels(x), widened(b, x)
    deviation = b.subtract(wide, mean(b, wide, axes, keep_dims=True))
    spread = b.divide(b.sum(b.multiply(deviation, deviation), axes), math.prod(x.shape[axis] for axis in axes) - 1)
    moved = (
        b.add(b.multiply(old, 1 - momentum), b.convert(b.multiply(new, momentum), old.element))
        for old, new in ((centre, mean(b, wide, axes)), (variance, spread))
    )
    return [*_batch_norm_of_batch(b, x, scale, bias, training, *numbers), *moved]


@RULES.op("scaled_dot_product_attention")
def _attention(
    b: Lowering,
    state: Variable | None,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropped: float,
    is_causal: bool,
    scale: Operand | None,
    shares_heads: bool,
    *,
    dtype: Type,
) -> Value:
    query, key, value = (widened(b, x) for x in (query, key, value))
    if shares_heads:
        key, value = (repeated(b, x, len(x.shape) - 3, query.shape[-3] // x.shape[-3]) for x in (key, value))
    scores = einsum(b, query, key, equation="...qd,...kd->...qk")
    element = scores.element
    factor = b.folded(b.apply("rsqrt", b.constant(query.shape[-1], element))) if scale is None else scale
    scores = b.multiply(scores, cast(b, factor, element))
    if is_causal:
        scores = b.select(b.compare("LE", diagonal_numbers(b, scores.shape), 0), scores, -math.inf)
    if mask is not None:
        broadcast_shape(scores.shape, mask.shape)
        scores = b.select(mask, scores, -math.inf) if mask.element is I1 else b.add(scores, cast(b, mask, element))
    weights = networks.softmax(b, scores)
    weights = weights if state is None else dropout(b, state, weights, dropped, True)[0]
    result = einsum(b, weights, value, equation="...qk,...kd->...qd")
    if mask is not None:  # a query that may see no key gives zeros, where softmax gives NaN
        sees = at_least_1d(b, mask if mask.element is I1 else b.compare("NE", mask, -math.inf))
        result = b.select(reduce(b, Hlo.or_, sees, [-1], keep_dims=True), result, 0)
    return b.convert(result, dtype)
