"""Quantized tensors, held as their stored integers."""

import numpy as np

from befit.dialects.quant.types import UniformQuantizedType
from befit.ir import Block, Operation, TensorType, Type
from befit.ir.dtypes import Array, dtype_of
from befit.reference.numbers import convert, widen
from befit.reference.rules import Rule


def is_quantized(type: Type) -> bool:
    return isinstance(type, TensorType) and isinstance(type.element, UniformQuantizedType)


def _parameters(element: UniformQuantizedType, rank: int) -> tuple[Array, Array]:
    shape = () if element.axis is None else (-1,) + (1,) * (rank - element.axis - 1)
    scales = convert(np.reshape(element.scales, shape), dtype_of(element.expressed))
    return widen(scales), np.reshape(element.zero_points, shape)


def _dequantize(x: Array, element: Type) -> Array:
    if not isinstance(element, UniformQuantizedType):
        return x
    scales, zero_points = _parameters(element, x.ndim)
    return convert(np.asarray((x.astype(np.int64) - zero_points) * scales), dtype_of(element.expressed))


def _quantize(x: Array, element: Type) -> Array:
    if not isinstance(element, UniformQuantizedType):
        return x
    (scales, zero_points), expressed = _parameters(element, x.ndim), dtype_of(element.expressed)
    steps = widen(convert(np.asarray(widen(x) / scales), expressed))
    shifted = widen(convert(np.asarray(steps + zero_points), expressed))
    stored = np.rint(np.clip(shifted, element.storage_min, element.storage_max))
    return convert(np.asarray(stored), dtype_of(element.storage))


def _expressed(type: Type) -> Type:
    if isinstance(type, TensorType) and isinstance(type.element, UniformQuantizedType):
        return TensorType(type.shape, type.element.expressed)
    return type


def on_expressed_values(rule: Rule, op: Operation, *operands: Array) -> list[Array]:
    """The specification's `dequantize_op_quantize`."""
    stand_ins = Block(_expressed(value.type) for value in op.operands).arguments
    float_op = Operation(op.name, stand_ins, [_expressed(value.type) for value in op.results], op.attributes)
    results = rule(float_op, *(_dequantize(x, value.element) for x, value in zip(operands, op.operands)))
    listed = results if isinstance(results, list) else [results]
    return [_quantize(np.asarray(x), value.element) for x, value in zip(listed, op.results)]
