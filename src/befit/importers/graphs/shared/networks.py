"""Activations and normalisation."""

import math

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.reductions import mean, reduce, widened
from befit.ir import Value


def softplus(b: Lowering, x: Value) -> Value:
    small = b.apply("exponential", b.apply("negate", b.apply("abs", x)))
    return b.add(b.maximum(x, 0), b.apply("log_plus_one", small))


def _shifted(b: Lowering, logits: Value, axis: int) -> tuple[Value, Value, Value]:
    """The logits less their maximum, the exponentials of that, and the sums of those."""
    x = widened(b, logits)
    shifted = b.subtract(x, reduce(b, Hlo.maximum, x, [axis], keep_dims=True))
    exponentials = b.apply("exponential", shifted)
    return shifted, exponentials, reduce(b, Hlo.add, exponentials, [axis], keep_dims=True)


def softmax(b: Lowering, logits: Value, *, axis: int = -1) -> Value:
    _, exponentials, total = _shifted(b, logits, axis)
    return b.convert(b.divide(exponentials, total), logits.element)


def log_softmax(b: Lowering, logits: Value, *, axis: int = -1) -> Value:
    """The greatest term, which is 1, stays out of the sum, so that the others are not lost beside it."""
    shifted, exponentials, _ = _shifted(b, logits, axis)
    is_top = b.compare("EQ", shifted, 0)
    parts = b.select(is_top, 0, exponentials), b.convert(is_top, shifted.element)
    others, tops = (reduce(b, Hlo.add, part, [axis], keep_dims=True) for part in parts)
    return b.convert(b.subtract(shifted, b.apply("log_plus_one", b.add(others, b.subtract(tops, 1)))), logits.element)


def standardised(b: Lowering, x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With mean 0 and variance 1 along the axes. Also the mean and the factor, in which those axes have the size 1."""
    centre = mean(b, x, axes, keep_dims=True)
    deviation = b.subtract(x, centre)
    factor = b.apply("rsqrt", b.add(mean(b, b.multiply(deviation, deviation), axes, keep_dims=True), epsilon))
    return b.multiply(deviation, factor), centre, factor


def per_channel(b: Lowering, x: Value, scale: Value | None, bias: Value | None) -> Value:
    """The channels are dimension 1."""
    for combine, vector in (b.multiply, scale), (b.add, bias):
        x = x if vector is None else combine(x, b.broadcast_in_dim(b.convert(vector, x.element), x.shape, [1]))
    return x


def batch_norm(
    b: Lowering, x: Value, scale: Value | None, bias: Value | None, centre: Value, variance: Value, epsilon: float
) -> Value:
    """As a scale and a bias for each channel, which follow from the weights alone."""
    wide = widened(b, x)
    factor = b.apply("rsqrt", b.add(b.convert(variance, wide.element), epsilon))
    factor = factor if scale is None else b.multiply(factor, b.convert(scale, wide.element))
    shift = b.subtract(
        0 if bias is None else b.convert(bias, wide.element), b.multiply(b.convert(centre, wide.element), factor)
    )
    return b.convert(per_channel(b, wide, factor, shift), x.element)


def gelu(b: Lowering, x: Value, by_tanh: bool = False) -> Value:
    t = Term(b, widened(b, x))
    if by_tanh:  # 1 + tanh(u) and 1 + erf(u) would lose the digits of a small result
        return (t * apply("logistic", math.sqrt(8 / math.pi) * (t + 0.044715 * (t * t * t)))).to(x.element).value
    return (t * 0.5 * apply("chlo.erfc", t * -math.sqrt(0.5))).to(x.element).value
