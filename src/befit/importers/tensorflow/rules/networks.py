"""Activations, normalisation and losses."""

import functools
import math

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate, rounded
from befit.importers.graphs.shared.networks import log_softmax, softmax, softplus
from befit.importers.graphs.shared.reductions import mean, reduce, widened
from befit.importers.graphs.table import Rules
from befit.importers.tensorflow.rules.elementwise import zero_if_second_is
from befit.ir import F32, F64, Value

RULES = Rules()

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _channel_axis(x: Value, data_format: str) -> int:
    return 1 if data_format.startswith("NC") else len(x.shape) - 1


@RULES.op("BiasAdd")
def _add_bias(b: Lowering, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return b.add(x, b.broadcast_in_dim(bias, x.shape, [_channel_axis(x, data_format)]))


@RULES.op("Relu")
def _relu(b: Lowering, x: Value) -> Value:
    return b.maximum(x, 0)


@RULES.op("Relu6")
def _relu6(b: Lowering, x: Value) -> Value:
    return b.minimum(b.maximum(x, 0), 6)


@RULES.op("LeakyRelu")
def _leaky_relu(b: Lowering, x: Value, *, alpha: float = 0.20000000298023224) -> Value:
    return b.select(b.compare("GT", x, 0), x, b.multiply(x, alpha))


@RULES.op("Elu")
def _elu(b: Lowering, x: Value) -> Value:
    return b.select(b.compare("LT", x, 0), b.apply("exponential_minus_one", x), x)


@RULES.op("Selu")
def _selu(b: Lowering, x: Value) -> Value:
    negative = b.multiply(b.apply("exponential_minus_one", x), _SELU_SCALE * _SELU_ALPHA)
    return b.select(b.compare("LT", x, 0), negative, b.multiply(x, _SELU_SCALE))


RULES.op("Softplus")(softplus)


@RULES.op("Softsign")
def _softsign(b: Lowering, x: Value) -> Value:
    return b.divide(x, b.add(b.apply("abs", x), 1))


RULES.op("Softmax")(softmax)


RULES.op("LogSoftmax")(log_softmax)


@RULES.op("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(b: Lowering, logits: Value, labels: Value) -> list[Value]:
    """The loss, and its gradient."""
    logits, labels = b.broadcast(logits, labels)
    loss = b.apply("negate", b.sum(b.multiply(labels, log_softmax(b, logits)), [1]))
    return [loss, b.subtract(softmax(b, logits), labels)]


@RULES.op("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(b: Lowering, logits: Value, labels: Value) -> list[Value]:
    is_label = b.compare("EQ", b.reshape(labels, (*labels.shape, 1)), b.iota(logits.shape, 1, labels.element))
    loss = b.apply("negate", b.sum(b.select(is_label, log_softmax(b, logits), 0), [1]))
    loss = b.select(reduce(b, Hlo.or_, is_label, [1]), loss, float("nan"))
    return [loss, b.subtract(softmax(b, logits), b.convert(is_label, logits.element))]


@RULES.op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(
    b: Lowering,
    x: Value,
    scale: Value,
    offset: Value,
    moving_mean: Value,
    moving_variance: Value,
    *,
    epsilon: float = 9.999999747378752e-05,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    """tf-keras also writes layer normalisation this way, as training on a reshaped input."""
    axis, wide = _channel_axis(x, data_format), b.convert(x, scale.element)
    broadcast = functools.partial(b.broadcast_in_dim, shape=x.shape, dimensions=[axis])
    centre, variance, statistics = moving_mean, moving_variance, [moving_mean, moving_variance]
    if is_training:
        others = [at for at in range(len(x.shape)) if at != axis]
        centre = mean(b, wide, others)
        variance = mean(b, b.multiply(deviation := b.subtract(wide, broadcast(centre)), deviation), others)
        count = b.constant(math.prod(x.shape[at] for at in others), F64)
        correction = b.convert(b.divide(count, b.maximum(b.subtract(count, 1), 1)), variance.element)
        statistics = [centre, b.multiply(variance, b.folded(correction))]
        if exponential_avg_factor != 1:
            statistics = [
                b.add(b.multiply(old, 1 - exponential_avg_factor), b.multiply(new, exponential_avg_factor))
                for old, new in zip((moving_mean, moving_variance), statistics)
            ]
    factor = b.multiply(scale, b.apply("rsqrt", b.add(variance, epsilon)))
    y = b.add(b.multiply(b.subtract(wide, broadcast(centre)), broadcast(factor)), broadcast(offset))
    return [b.convert(y, x.element), *statistics]


@RULES.op("LRN")
def _local_response(
    b: Lowering, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    padding = [(0, 0)] * 3 + [(depth_radius, depth_radius)]
    (sums,) = b.reduce_window([b.multiply(x, x)], [0], [1, 1, 1, 2 * depth_radius + 1], Hlo.add, padding=padding)
    return b.multiply(x, b.apply("power", b.add(b.multiply(sums, alpha), bias), -beta))


@RULES.op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(
    b: Lowering, x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """Rounds to a grid between `low` and `high`, moved so that zero lies on it."""
    first, last = int(narrow_range), 2**num_bits - 1
    step = b.divide(b.subtract(high, low), last - first)
    zero = b.minimum(b.maximum(b.apply("round_nearest_afz", b.subtract(first, b.divide(low, step))), first), last)
    bottom, top = (rounded(b, b.multiply(b.subtract(level, zero), step)) for level in (first, last))
    above = b.subtract(b.minimum(b.maximum(x, bottom), top), bottom)
    levels = b.apply("floor", b.add(rounded(b, b.multiply(above, b.divide(last - first, b.subtract(high, low)))), 0.5))
    is_unset = b.and_(b.compare("EQ", low, 0), b.compare("EQ", high, 0))
    return b.select(is_unset, 0, b.multiply(b.add(levels, b.subtract(first, zero)), step))


@RULES.op("FakeQuantWithMinMaxArgs")
def _fake_quantize_fixed(
    b: Lowering, x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fake_quantize(
        b, x, b.constant(min, F32), b.constant(max, F32), num_bits=num_bits, narrow_range=narrow_range
    )


# The gradients that a function needs to train dense layers, or to differentiate them by their input.


@RULES.op("BiasAddGrad")
def _bias_gradient(b: Lowering, gradient: Value, *, data_format: str = "NHWC") -> Value:
    axes = [at for at in range(len(gradient.shape)) if at != _channel_axis(gradient, data_format)]
    return b.convert(b.sum(widened(b, gradient), axes), gradient.element)


@RULES.op("ReluGrad")
def _relu_gradient(b: Lowering, gradient: Value, x: Value) -> Value:
    """A product, not a choice: a gradient that is not finite gets through as NaN."""
    return b.multiply(gradient, b.convert(b.compare("GT", x, 0), gradient.element))


@RULES.op("TanhGrad")
def _tanh_gradient(b: Lowering, y: Value, gradient: Value) -> Value:
    return b.multiply(gradient, b.subtract(1, b.multiply(y, y)))


@RULES.op("SigmoidGrad")
def _sigmoid_gradient(b: Lowering, y: Value, gradient: Value) -> Value:
    return b.multiply(b.multiply(gradient, y), b.subtract(1, y))


@RULES.op("SqrtGrad")
def _sqrt_gradient(b: Lowering, y: Value, gradient: Value) -> Value:
    """A gradient of 0 stays 0 where the slope is infinite, so that a mask can hide that point."""
    return zero_if_second_is("multiply", b, b.divide(0.5, conjugate(b, y)), gradient)


@RULES.op("RsqrtGrad")
def _rsqrt_gradient(b: Lowering, y: Value, gradient: Value) -> Value:
    y = conjugate(b, y)
    slope = b.multiply(b.multiply(b.multiply(gradient, y), -0.5), b.multiply(y, y))
    return b.select(b.compare("EQ", gradient, 0), 0, slope)
