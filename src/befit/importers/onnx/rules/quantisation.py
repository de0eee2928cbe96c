"""Quantised tensors, and products and convolutions of integers. Their sums are exact."""

from collections.abc import Sequence

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, rint, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.networks import per_channel
from befit.importers.graphs.shared.products import matmul
from befit.importers.graphs.shared.resizing import repeated
from befit.importers.graphs.table import Rules
from befit.importers.onnx.elements import ELEMENTS
from befit.importers.onnx.rules.elementwise import cast
from befit.importers.onnx.rules.networks import Window, convolution
from befit.ir import F32, I32, UI8, IntegerType, Type, Value
from befit.ir.dtypes import dtype_of

RULES = Rules()


def _spread(b: Lowering, x: Value, shape: Sequence[int], axis: int, block: int = 0) -> Value:
    """A scale or a zero point is for the whole tensor, for each place along the axis, or for each block of them."""
    if x.tensor.size == 1:
        return b.reshape(x, ())
    if not block:
        return b.broadcast_in_dim(x, shape, [b.axis(axis, len(shape))])
    return b.slice_along(repeated(b, x, b.axis(axis, len(shape)), block), axis, 0, shape[axis])


def _levels(b: Lowering, x: Term, zero: Value | None, element: Type, saturates: bool = True) -> Value:
    offset = 0 if zero is None else Term(b, zero).to(F32)
    if not isinstance(element, IntegerType):
        return cast(b, (x.to(F32) if zero is None else x.to(F32) + offset).value, element, saturates)
    least = 0 if element.sign == "u" else -(1 << element.width - 1)
    return apply("clamp", least, rint(x).to(F32) + offset, least + (1 << element.width) - 1).to(element).value


@RULES.op("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantise(
    b: Lowering,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    common, element = ELEMENTS.get(precision, scale.element), zero.element if zero else ELEMENTS.get(output_dtype, UI8)
    common = F32 if dtype_of(common).itemsize == 1 or isinstance(common, IntegerType) else common
    ratio = Term(b, x).to(common) / Term(b, _spread(b, scale, x.shape, axis, block_size)).to(common)
    return _levels(b, ratio, zero and _spread(b, zero, x.shape, axis, block_size), element, bool(saturate))


@RULES.op("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantise(
    b: Lowering,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = Term(b, x).to(F32)
    steps = steps - Term(b, _spread(b, zero, x.shape, axis, block_size)).to(F32) if zero else steps
    return (
        (steps * Term(b, _spread(b, scale, x.shape, axis, block_size)).to(F32))
        .to(ELEMENTS.get(output_dtype, scale.element))
        .value
    )


@RULES.op("DynamicQuantizeLinear")
def _quantise_to_fit(b: Lowering, x: Value) -> list[Value]:
    low, high = (Term(b, b.reduce([x], [0], range(len(x.shape)), extreme)[0]) for extreme in (Hlo.minimum, Hlo.maximum))
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = _levels(b, -low / scale, None, UI8)
    return [_levels(b, Term(b, x) / scale, zero, UI8), scale.value, zero]


def _centred(b: Lowering, x: Value, zero: Value | None, axis: int) -> Value:
    wide = I32 if isinstance(x.element, IntegerType) else F32
    return (
        b.convert(x, wide) if zero is None else b.subtract(b.convert(x, wide), b.convert(_per(b, zero, x, axis), wide))
    )


def _per(b: Lowering, parameter: Value, x: Value, axis: int) -> Value:
    return parameter if len(parameter.shape) > 1 else _spread(b, parameter, x.shape, axis)


@RULES.op("MatMulInteger")
def _integer_product(
    b: Lowering, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    return matmul(b, _centred(b, x, x_zero, -2), _centred(b, y, y_zero, -1))


@RULES.op("ConvInteger")
def _integer_convolution(
    b: Lowering,
    x: Value,
    kernel: Value,
    x_zero: Value | None = None,
    kernel_zero: Value | None = None,
    *,
    window: Window,
    group: int = 1,
) -> Value:
    return convolution(b, _centred(b, x, x_zero, 1), _centred(b, kernel, kernel_zero, 0), window=window, group=group)


@RULES.op("com.microsoft.MatMulIntegerToFloat")
def _product_in_floats(
    b: Lowering,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = b.convert(_integer_product(b, x, y, x_zero, y_zero), F32)
    scale = b.multiply(b.convert(_per(b, x_scale, sums, -2), F32), b.convert(_per(b, y_scale, sums, -1), F32))
    return b.multiply(sums, scale) if bias is None else b.add(b.multiply(sums, scale), bias)


@RULES.op("com.microsoft.DynamicQuantizeMatMul")
def _quantising_product(
    b: Lowering, x: Value, y: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    levels, own_scale, own_zero = _quantise_to_fit(b, x)
    return _product_in_floats(b, levels, y, own_scale, scale, own_zero, zero, bias)


@RULES.op("QLinearMatMul")
def _quantised_product(b: Lowering, *operands: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    exact = Term(b, _product_in_floats(b, x, y, x_scale, y_scale, x_zero, y_zero))
    return _levels(
        b, exact / Term(b, _per(b, scale, exact.value, -2)).to(F32), _per(b, zero, exact.value, -2), zero.element
    )


@RULES.op("QLinearConv")
def _quantised_convolution(b: Lowering, *operands: Value, window: Window, group: int = 1) -> Value:
    x, x_scale, x_zero, kernel, kernel_scale, kernel_zero, scale, zero, bias = (*operands, None)[:9]
    assert x and x_scale and kernel and kernel_scale and scale and zero
    sums = per_channel(
        b, _integer_convolution(b, x, kernel, x_zero, kernel_zero, window=window, group=group), None, bias
    )
    factor = _per(b, b.divide(b.multiply(x_scale, kernel_scale), scale), sums, 1)
    return _levels(b, Term(b, sums).to(F32) * Term(b, factor), b.reshape(zero, ()), zero.element)


def _unpacked(b: Lowering, data: Value, rows: int, bits: int, count: int) -> Value:
    """So many numbers of each row. The first lies in the lowest bits of its byte."""
    packed = b.reshape(data, (rows, -1, 1))
    shifts = b.constant(range(0, 8, bits), UI8)
    numbers = b.and_(b.apply("shift_right_logical", packed, shifts), (1 << bits) - 1)
    return b.slice_along(b.reshape(numbers, (rows, -1)), 1, 0, count)


@RULES.op("com.microsoft.MatMulNBits")
def _narrow_product(
    b: Lowering,
    x: Value,
    weights: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
) -> Value:
    if groups is not None:
        raise b.error("has an index of groups, which is not supported")
    blocks = -(-k // block_size)
    if zeros is None:
        zeros = b.full((n, blocks), 1 << bits - 1, UI8)
    else:
        zeros = _unpacked(b, zeros, n, bits, blocks) if zeros.element is UI8 else b.reshape(zeros, (n, blocks))
    matrix = _dequantise(
        b, _unpacked(b, weights, n, bits, k), b.reshape(scales, (n, blocks)), zeros, block_size=block_size
    )
    product = matmul(b, x, b.transpose(matrix, (1, 0)))
    return product if bias is None else b.add(product, bias)
