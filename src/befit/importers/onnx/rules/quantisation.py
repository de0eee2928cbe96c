"""Quantised tensors, and products and convolutions of integers. Their sums are exact."""

import math
from collections.abc import Sequence

from befit.dialects.packing import PANEL
from befit.dialects.stablehlo.builder import Body, Hlo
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


def _whole_levels(x: Term, zero: Value | None, element: IntegerType) -> Value:
    least, offset = 0 if element.sign == "u" else -(1 << element.width - 1), Term(x.hlo, zero).to(F32) if zero else 0
    return apply("clamp", least, rint(x).to(F32) + offset, least + (1 << element.width) - 1).to(element).value


def _levels(b: Lowering, x: Term, zero: Value | None, element: Type, saturates: bool = True) -> Value:
    if isinstance(element, IntegerType):
        return _whole_levels(x, zero, element)
    return cast(b, (x.to(F32) if zero is None else x.to(F32) + Term(b, zero).to(F32)).value, element, saturates)


@RULES.op("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantise(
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
def dequantise(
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
def quantise_to_fit(b: Hlo, x: Value) -> list[Value]:
    def bound(extreme: Body) -> Term:
        """Row by row first, which can be done where the rows are made."""
        (rows,) = b.reduce([x], [0], range(len(x.shape))[-1:], extreme)
        return Term(b, b.reduce([rows], [0], range(len(rows.shape)), extreme)[0])

    low, high = bound(Hlo.minimum), bound(Hlo.maximum)
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = _whole_levels(-low / scale, None, UI8)
    return [_whole_levels(Term(b, x) / scale, zero, UI8), scale.value, zero]


def centred(b: Lowering, x: Value, zero: Value | None, axis: int) -> Value:
    wide = I32 if isinstance(x.element, IntegerType) else F32
    return (
        b.convert(x, wide) if zero is None else b.subtract(b.convert(x, wide), b.convert(_per(b, zero, x, axis), wide))
    )


def _per(b: Lowering, parameter: Value, x: Value, axis: int) -> Value:
    return parameter if len(parameter.shape) > 1 else _spread(b, parameter, x.shape, axis)


@RULES.op("MatMulInteger")
def integer_product(b: Lowering, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None) -> Value:
    return matmul(b, centred(b, x, x_zero, -2), centred(b, y, y_zero, -1))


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
    return convolution(b, centred(b, x, x_zero, 1), centred(b, kernel, kernel_zero, 0), window=window, group=group)


@RULES.op("com.microsoft.MatMulIntegerToFloat")
def product_in_floats(
    b: Lowering,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = b.convert(integer_product(b, x, y, x_zero, y_zero), F32)
    scale = b.multiply(b.convert(_per(b, x_scale, sums, -2), F32), b.convert(_per(b, y_scale, sums, -1), F32))
    return b.multiply(sums, scale) if bias is None else b.add(b.multiply(sums, scale), bias)


@RULES.op("com.microsoft.DynamicQuantizeMatMul")
def _quantising_product(
    b: Lowering, x: Value, y: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    levels, own_scale, own_zero = quantise_to_fit(b, x)
    return product_in_floats(b, levels, y, own_scale, scale, own_zero, zero, bias)


@RULES.op("QLinearMatMul")
def _quantised_product(b: Lowering, *operands: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    exact = Term(b, product_in_floats(b, x, y, x_scale, y_scale, x_zero, y_zero))
    return _levels(
        b, exact / Term(b, _per(b, scale, exact.value, -2)).to(F32), _per(b, zero, exact.value, -2), zero.element
    )


@RULES.op("QLinearConv")
def _quantised_convolution(b: Lowering, *operands: Value | None, window: Window, group: int = 1) -> Value:
    x, x_scale, x_zero, kernel, kernel_scale, kernel_zero, scale, zero, bias = (*operands, None)[:9]
    x, x_scale, kernel, kernel_scale, scale, zero = map(b.tensor, (x, x_scale, kernel, kernel_scale, scale, zero))
    sums = per_channel(
        b, _integer_convolution(b, x, kernel, x_zero, kernel_zero, window=window, group=group), None, bias
    )
    factor = _per(b, b.divide(b.multiply(x_scale, kernel_scale), scale), sums, 1)
    return _levels(b, Term(b, sums).to(F32) * Term(b, factor), b.reshape(zero, ()), zero.element)


def unpacked(b: Lowering, data: Value, bits: int, count: int, axis: int = -1) -> Value:
    """So many numbers along the axis. The first lies in the lowest bits of its byte."""
    if (each := 8 * dtype_of(data.element).itemsize // bits) == 1:
        return b.slice_along(data, axis, 0, count)
    axis = b.axis(axis, len(data.shape))
    before, size, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    shifts = b.multiply(b.iota((*before, size, each, *after), axis + 1, data.element), bits)
    numbers = b.apply("shift_right_logical", b.reshape(data, (*before, size, 1, *after)), shifts)
    return b.slice_along(b.reshape(b.and_(numbers, (1 << bits) - 1), (*before, size * each, *after)), axis, 0, count)


def _widened_on_the_way(
    b: Lowering, weights: Value, scales: Value, zeros: Value | None, bits: int, depth: int, block_size: int
) -> Value:
    """From a row of bytes for each column to floats, [depth, column]. The bytes are first laid out in panels, so that a
    product widens whole vectors as they lie."""
    columns, blocks = scales.shape

    def in_panels(x: Value, *word: int) -> Value:
        split = b.reshape(x, (-1, columns if columns % PANEL else PANEL, x.shape[1] // math.prod(word), *word))
        return b.transpose(split, (0, 2, 1, 3)[: len(split.shape)])

    # Shifts are cheapest on words, which are as wide as the floats that they become.
    levels = unpacked(b, in_panels(weights) if bits == 8 else b.bitcast(in_panels(weights, 4), I32), bits, depth, 1)
    if zeros is None:
        zeros = b.constant(1 << bits - 1, UI8)
    else:
        zeros = unpacked(b, in_panels(zeros), bits, blocks, 1) if zeros.element is UI8 else in_panels(zeros)
    wide = dequantise(b, levels, in_panels(scales), zeros, block_size=block_size)
    return b.reshape(b.transpose(wide, (1, 0, 2)), (depth, columns))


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
    weights, scales = b.reshape(weights, (n, -1)), b.reshape(scales, (n, -(-k // block_size)))
    matrix = _widened_on_the_way(b, weights, scales, zeros and b.reshape(zeros, (n, -1)), bits, k, block_size)
    product = matmul(b, x, matrix)
    return product if bias is None else b.add(product, bias)
