"""The ops of the domain `com.microsoft` that ONNX Runtime's quantiser writes in the place of whole layers."""

import functools
from collections.abc import Callable, Sequence

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.networks import softmax
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules import networks, quantisation, recurrent, transformers
from befit.importers.onnx.rules.elementwise import activated
from befit.importers.onnx.rules.indexing import gather
from befit.importers.onnx.rules.networks import Window
from befit.importers.onnx.rules.quantisation import centred, dequantise, quantise_to_fit
from befit.ir import F32, I32, UI8, Value

RULES = Rules()

_Operand = Value | None


def _requantised(b: Lowering, y: Value, scale: _Operand, zero: _Operand, like: Value) -> Value:
    return quantisation.quantise(b, y, b.tensor(scale), zero or b.constant(0, like.element))


def _in_floats(b: Lowering, function: Callable[..., Value], operands: Sequence[_Operand]) -> Value:
    """Each input is followed by its scale and its zero point. Last come those of the result."""
    count = (len(operands) - 1) // 3
    scale, zero = (*operands[3 * count :], None)[:2]
    inputs = [[b.tensor(x) for x in operands[3 * at : 3 * at + 2]] for at in range(count)]
    reals = (dequantise(b, x, own, own_zero) for (x, own), own_zero in zip(inputs, operands[2::3]))
    return _requantised(b, function(*reals), scale, zero, inputs[0][0])


@RULES.family({"com.microsoft.QLinearAdd": Hlo.add, "com.microsoft.QLinearMul": Hlo.multiply})
def _arithmetic(combine: Callable[..., Value], b: Lowering, *operands: _Operand) -> Value:
    return _in_floats(b, functools.partial(combine, b), operands)


@RULES.op("com.microsoft.QLinearSigmoid")
def _sigmoid(b: Lowering, *operands: _Operand) -> Value:
    return _in_floats(b, lambda x: b.apply("logistic", x), operands)


@RULES.op("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(b: Lowering, *operands: _Operand, alpha: float = 0.01) -> Value:
    return _in_floats(b, lambda x: activated(b, x, "LeakyRelu", [alpha]), operands)


@RULES.op("com.microsoft.QLinearSoftmax")
def _softmax(b: Lowering, *operands: _Operand, axis: int = -1, opset: int) -> Value:
    return _in_floats(b, lambda x: networks.along_rows(softmax, b, x, axis=axis, opset=opset), operands)


@RULES.op("com.microsoft.QLinearWhere")
def _select(b: Lowering, condition: Value, *operands: _Operand) -> Value:
    return _in_floats(b, functools.partial(b.select, condition), operands)


@RULES.op("com.microsoft.QLinearConcat")
def _concatenate(b: Lowering, scale: Value, zero: _Operand, *parts: _Operand, axis: int) -> Value:
    return _in_floats(b, lambda *reals: b.concatenate(reals, b.axis(axis, len(reals[0].shape))), [*parts, scale, zero])


def _pooled(b: Lowering, pool: Callable[[Lowering, Value], Value], channels_last: int, x: Value) -> Value:
    if not channels_last:
        return pool(b, x)
    last = len(x.shape) - 1
    return b.transpose(pool(b, b.transpose(x, (0, last, *range(1, last)))), (0, *range(2, last + 1), 1))


@RULES.op("com.microsoft.QLinearGlobalAveragePool")
def _global_mean(b: Lowering, *operands: _Operand, channels_last: int = 0) -> Value:
    return _in_floats(b, functools.partial(_pooled, b, networks.global_mean, channels_last), operands)


@RULES.op("com.microsoft.QLinearAveragePool")
def _average_pool(
    b: Lowering, *operands: _Operand, window: Window, count_include_pad: int = 0, channels_last: int = 0
) -> Value:
    pool = functools.partial(networks.average_pool, window=window, count_include_pad=count_include_pad)
    return _in_floats(b, functools.partial(_pooled, b, pool, channels_last), operands)


@RULES.op("com.microsoft.QGemm")
def _scaled_product(
    b: Lowering,
    x: Value,
    x_scale: Value,
    x_zero: _Operand,
    y: Value,
    y_scale: Value,
    y_zero: _Operand,
    bias: _Operand = None,
    scale: _Operand = None,
    zero: _Operand = None,
    *,
    alpha: float = 1,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    """The bias is in the units of the sums. Without a scale, the result stays in floats."""
    x, y = (b.transpose(z, (1, 0) if swaps else (0, 1)) for z, swaps in ((x, trans_a), (y, trans_b)))
    sums = quantisation.integer_product(b, x, y, x_zero, y_zero)
    real = dequantise(b, b.add(sums, bias) if bias else sums, b.multiply(b.multiply(x_scale, alpha), y_scale))
    return _requantised(b, real, scale, zero, x) if scale else real


@RULES.op("com.microsoft.QAttention")
def _attention(
    b: Lowering,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    scale: Value,
    *operands: _Operand,
    heads: transformers.Heads,
) -> list[Value]:
    mask, x_zero, zero, past = (*operands, *[None] * 4)[:4]
    projected = quantisation.product_in_floats(b, x, weights, x_scale, scale, x_zero, zero, bias)
    return transformers.self_attention(b, projected, mask, past, None, heads)


@RULES.op("com.microsoft.QEmbedLayerNormalization")
def _embed(b: Lowering, ids: Value, segment_ids: _Operand, *operands: _Operand, epsilon: float = 1e-12) -> list[Value]:
    """Three tables, a scale and a shift come first. After the mask come their scales, and then their zero points."""
    levels, mask, steps, zeros = operands[:5], operands[5], operands[6:11], operands[11:]
    indices = ids, b.iota(ids.shape[1:], 0), segment_ids, None, None
    *rows, scale, shift = (
        x and dequantise(b, gather(b, x, at) if at else x, b.tensor(step), zero)
        for x, at, step, zero in zip(levels, indices, steps, zeros)
    )
    return transformers.embedded(b, rows, b.tensor(scale), shift, mask, epsilon)[:2]


@RULES.op("com.microsoft.DynamicQuantizeLSTM")
def _long_short_term(b: Lowering, *operands: _Operand, layer: recurrent.Layer, input_forget: int = 0) -> list[Value]:
    """The weights are [direction, input, gate]. The whole input is quantised at once, and the state at each step."""

    def prepared(weights: _Operand, scale: _Operand, zero: _Operand) -> tuple[Value, recurrent.Times]:
        weights, scale, zero = map(b.tensor, (weights, scale, zero))
        scales, zeros = (b.reshape(each, (weights.shape[0], 1, -1)) for each in (scale, zero))

        def times(x: Term, own: Value, direction: int) -> Term:
            levels, step, offset = (Term(x.hlo, each) for each in quantise_to_fit(x.hlo, x.value))
            numbers = DotDimensions((), (), (len(x.value.shape) - 1,), (1,))
            sums = Term(x.hlo, x.hlo.dot_general((levels.to(I32) - offset.to(I32)).value, own, numbers))
            factor = x.hlo.reshape(x.hlo.slice_along(scales, 0, direction, direction + 1), [-1])
            return sums.to(F32) * (step * Term(x.hlo, factor))

        return b.transpose(centred(b, weights, zeros, 0), (0, 2, 1)), times

    (weights, of_input), (back, of_state) = (
        prepared(operands[1], *operands[8:10]),
        prepared(operands[2], *operands[10:]),
    )
    given = [operands[0], weights, back, *operands[3:8]]
    return recurrent.long_short_term(b, given, layer, input_forget, of_input, of_state)


@RULES.op("com.microsoft.GatherBlockQuantized")
def _gather(
    b: Lowering,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: _Operand = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """Only the rows that are taken are widened. Bytes hold several numbers each, and their usual zero is the middle."""
    axis, along = (b.axis(each, len(table.shape)) for each in (gather_axis, quantize_axis))
    if axis == along:
        raise b.error("gathers along the axis of its blocks, which is not supported")
    levels, scales = (gather(b, x, indices, axis=axis) for x in (table, scales))
    zeros = zeros and gather(b, zeros, indices, axis=axis)
    if table.element is UI8:
        levels = quantisation.unpacked(b, levels, bits, levels.shape[-1] * 8 // bits)
        zeros = quantisation.unpacked(b, zeros, bits, scales.shape[-1]) if zeros else b.constant(1 << bits - 1, UI8)
    along += (len(indices.shape) - 1) * (along > axis)
    return dequantise(b, levels, scales, zeros, axis=along, block_size=block_size)
