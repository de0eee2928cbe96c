"""Converting between element types, and between values and their bits."""

import functools
from typing import Any

import numpy as np

from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.ir import Type
from befit.ir.dtypes import Array, dtype_of, element_of

DType = np.dtype[Any]

_WIDEST = {
    "boolean": np.bool_,
    "signed": np.int64,
    "unsigned": np.uint64,
    "float": np.float64,
    "complex": np.complex128,
}


@functools.cache
def kind(dtype: DType) -> str:
    return kind_of(element_of(dtype))


@functools.cache
def width(dtype: DType) -> int:
    return bit_width(element_of(dtype))


def storage_dtype(element: Type) -> DType:
    return dtype_of(element.storage if isinstance(element, UniformQuantizedType) else element)


def widen(x: Array) -> Array:
    """The same values in the widest dtype of their kind."""
    return x.astype(_WIDEST[kind(x.dtype)], copy=False)


def as_indices(x: Array) -> Array:
    """Signed indices that are as far out of range as `x`, but to which an offset can be added."""
    wide = widen(x)
    return np.asarray(np.clip(wide, 0 if wide.dtype == np.uint64 else -(2**62), 2**62), np.int64)


def convert(x: Array, dtype: DType) -> Array:
    """Integers wrap. Floats round to the nearest float, or towards zero to the nearest integer, with NaN as 0."""
    if x.dtype == dtype:
        return x
    source, target = kind(x.dtype), kind(dtype)
    if source == "complex" and target != "complex":
        return convert(x.real, dtype)
    if x.dtype.kind not in "biufc" or x.dtype.itemsize == 1:
        x = widen(x)
    if target == "boolean":
        return np.asarray(x != 0)
    if source == "float" and target in ("signed", "unsigned"):
        return _saturate(widen(x), dtype)
    if target == "float" and width(dtype) < 32:
        x = _round_to_odd(x.astype(np.float64))
    return x.astype(dtype)


def _saturate(x: Array, dtype: DType) -> Array:
    least = -(2 ** (width(dtype) - 1)) if kind(dtype) == "signed" else 0
    greatest, wide = least + 2 ** width(dtype) - 1, _WIDEST[kind(dtype)]
    is_high = x >= float(greatest)
    inside: Array = np.where(is_high | np.isnan(x), 0, np.maximum(x, least)).astype(wide)
    return np.where(is_high, np.array(greatest, wide), inside).astype(dtype)


def _round_to_odd(x: Array) -> Array:
    """A float32 that rounds to any narrower float as `x` does. ml_dtypes would round twice."""
    nearest = x.astype(np.float32)
    other = np.nextafter(nearest, np.where(x > nearest, np.float32(np.inf), np.float32(-np.inf)))
    return np.where((nearest != x) & (nearest.view(np.uint32) & 1 == 0), other, nearest)


def bits_of(x: Array) -> Array:
    """The bits of each real element, as uint64."""
    return np.asarray(x.view(f"u{x.dtype.itemsize}").astype(np.uint64) & np.uint64(2 ** width(x.dtype) - 1))


def from_bits(bits: Array, dtype: DType) -> Array:
    return np.asarray(bits & np.uint64(2 ** width(dtype) - 1)).astype(f"u{dtype.itemsize}").view(dtype)


def total_order(x: Array) -> Array:
    """Integers that sort as IEEE 754's total order sorts floats: -NaN, -inf, ..., -0, +0, ..., inf, NaN."""
    if x.dtype.name == "float8_e8m0fnu":  # it has no sign
        return bits_of(x)
    bits, sign = bits_of(x), np.uint64(1 << (width(x.dtype) - 1))
    magnitude = (bits & ~sign).astype(np.int64)
    return np.where(bits & sign, ~magnitude, magnitude)


def bitcast(x: Array, dtype: DType) -> Array:
    """Elements split into, or are joined from, a last dimension that starts with their lowest bits."""
    source, target = width(x.dtype), width(dtype)
    if source == target and source % 8 == 0:
        return x.view(dtype)
    shape = (*x.shape, source // target) if source > target else x.shape[:-1] if source < target else x.shape
    octets = np.ravel(x).view(np.uint8)
    if source % 8 or target % 8:
        bits = np.unpackbits(octets, bitorder="little").reshape(-1, 8 * x.dtype.itemsize)[:, :source]
        octets = np.packbits(bits.reshape(-1, target), axis=1, bitorder="little").ravel()
    return octets.view(dtype).reshape(shape)


def complex_of(real: Array, imaginary: Array) -> Array:
    """Unlike `real + 1j * imaginary`, this keeps infinities and signed zeros."""
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return bitcast(parts, np.dtype(f"c{2 * parts.dtype.itemsize}"))
