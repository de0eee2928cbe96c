"""Quantized arithmetic as the specification defines it: dequantize, compute in floats, quantize."""

import numpy as np

from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.formula import Term, apply, rint
from befit.ir import I32, I64, DenseElementsAttr, Operation, TensorType, Type, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()

_OTHER_ARITHMETIC = """
    batch_norm_grad batch_norm_inference batch_norm_training cholesky convolution dot dot_general triangular_solve
"""


def _parameter(
    hlo: Hlo, value: Value, quantized: UniformQuantizedType, numbers: tuple[float, ...], element: Type
) -> Term:
    trailing = () if quantized.axis is None else (-1,) + (1,) * (len(value.shape) - quantized.axis - 1)
    return Term(hlo, hlo.constant(np.reshape(numbers, trailing), element))


def _dequantize(hlo: Hlo, value: Value) -> Value:
    if not isinstance(quantized := value.element, UniformQuantizedType):
        return value
    wide = I32 if quantized.storage.width < 32 else I64
    stored = Term(hlo, hlo.bitcast(value, quantized.storage)).to(wide)
    steps = (stored - _parameter(hlo, value, quantized, quantized.zero_points, wide)).to(quantized.expressed)
    return (steps * _parameter(hlo, value, quantized, quantized.scales, quantized.expressed)).value


def _quantize(hlo: Hlo, value: Value, quantized: Type) -> Value:
    if not isinstance(quantized, UniformQuantizedType):
        return value
    scales, zero_points = (
        _parameter(hlo, value, quantized, numbers, quantized.expressed)
        for numbers in (quantized.scales, quantized.zero_points)
    )
    steps = Term(hlo, value).to(quantized.expressed) / scales + zero_points
    stored = rint(apply("clamp", quantized.storage_min, steps, quantized.storage_max)).to(quantized.storage)
    return hlo.bitcast(stored.value, quantized)


def _is_quantized(value: Value) -> bool:
    return isinstance(value.type, TensorType) and isinstance(value.element, UniformQuantizedType)


@RULES.on("stablehlo.uniform_dequantize", "stablehlo.uniform_quantize")
def _requantize(hlo: Hlo, op: Operation) -> Value:
    return _quantize(hlo, _dequantize(hlo, op.operands[0]), op.result.element)


@RULES.on(*ELEMENTWISE, *(f"stablehlo.{name}" for name in _OTHER_ARITHMETIC.split()))
def _in_floats(hlo: Hlo, op: Operation) -> list[Value] | None:
    if not any(map(_is_quantized, (*op.operands, *op.results))):
        return None
    types = [TensorType(x.shape, getattr(x.element, "expressed", x.element)) for x in op.results]
    results = hlo.create(op.name, [_dequantize(hlo, value) for value in op.operands], types, op.attributes).results
    return [_quantize(hlo, value, result.element) for value, result in zip(results, op.results)]


@RULES.on("stablehlo.constant")
def _constant(hlo: Hlo, op: Operation) -> Value | None:
    if not isinstance(quantized := op.result.element, UniformQuantizedType):
        return None
    return hlo.bitcast(hlo.constant(op.get("value", DenseElementsAttr).array, quantized.storage), quantized)
