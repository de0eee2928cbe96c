"""Floats of 4 to 16 bits. They are stored as bits, and computed with as `float`."""

import functools
import math
from typing import NamedTuple

import numpy as np

from befit.codegen.arithmetic.elements import register_scalar
from befit.codegen.arithmetic.floats import as_integer, bit_pattern, exponent_bias, is_nan, magnitude, mantissa_bits
from befit.codegen.llvm import Register
from befit.codegen.target import Target
from befit.ir import BF16, F16, Type
from befit.ir.dtypes import dtype_of, float_info


class Layout(NamedTuple):
    """A format's fields, and the codes that it gives to special values."""

    mantissa_bits: int
    exponent_bits: int
    least_exponent: int
    """That of the smallest normal number."""
    largest: int
    overflow: int
    """What infinity becomes: itself, NaN or the largest number."""
    nan: int
    """What NaN becomes. A format that has none gives a zero."""
    has_infinity: bool

    @property
    def sign(self) -> int:
        return 1 << self.mantissa_bits + self.exponent_bits

    @property
    def nan_is_negative_zero(self) -> bool:
        return self.overflow == self.sign


@functools.cache
def layout_of(element: Type) -> Layout:
    dtype = dtype_of(element)
    info = float_info(dtype)
    specials = np.array([float(info.max), math.inf, math.nan]).astype(dtype)
    largest, overflow, nan = specials.view(f"u{dtype.itemsize}").tolist()
    return Layout(info.nmant, info.nexp, info.minexp, largest, overflow, nan, math.isinf(float(specials[1])))


def _converts_halves(target: Target) -> bool:
    return "f16c" in target.features or not target.is_x86


def decode(bits: Register, element: Type, target: Target) -> Register:
    """The `float` with the same value."""
    if element is F16 and _converts_halves(target):
        return bits.bitcast("half").cast("fpext", "float")
    code = bits.resize("i32", signed=False)
    if element is BF16:
        return (code << 16).bitcast("float")
    layout = layout_of(element)
    if layout.mantissa_bits == 0:
        power = (code << 23).intrinsic("umax", 1 << 22).bitcast("float")
        return code.compare("eq", layout.nan).select(math.nan, power)
    size = code & layout.sign - 1
    normal = ((size << 23 - layout.mantissa_bits) + (126 + layout.least_exponent << 23)).bitcast("float")
    subnormal = size.cast("sitofp", "float") * 2.0 ** (layout.least_exponent - layout.mantissa_bits)
    value = (size < 1 << layout.mantissa_bits).select(subnormal, normal)
    is_special = code.compare("eq", layout.nan) if layout.nan_is_negative_zero else size > layout.largest
    value = is_special.select(math.nan, value)
    if layout.has_infinity:
        value = size.compare("eq", layout.overflow).select(math.inf, value)
    sign = (code & layout.sign) << 31 - layout.mantissa_bits - layout.exponent_bits
    return (as_integer(value) | sign).bitcast("float")


def encode(x: Register, element: Type, target: Target) -> Register:
    """The bits of the value nearest to a `float` or a `double`, with ties to even."""
    if x.bits == 32 and element is F16 and _converts_halves(target):
        return x.cast("fptrunc", "half").bitcast("i16")
    bits = as_integer(x)
    if x.bits == 32 and element is BF16:
        return is_nan(x).select(bits | 1 << 22, _plus_half(bits, 16)).lshr(16).resize("i16")
    layout = layout_of(element)
    if layout.mantissa_bits == 0:
        return _encode_power_of_two(x, layout).resize("i8")
    size = magnitude(x)
    dropped = mantissa_bits(x) - layout.mantissa_bits
    rebias = exponent_bias(x) + layout.least_exponent - 1 << layout.mantissa_bits
    normal = _plus_half(as_integer(size), dropped).lshr(dropped) - rebias
    # Added to this, a subnormal is rounded by the CPU and lands in the lowest bits.
    aligner = 2.0 ** (layout.least_exponent + dropped)
    subnormal = as_integer(size + aligner) - bit_pattern(aligner, x)
    code = (size < 2.0**layout.least_exponent).select(subnormal, normal)
    code = is_nan(x).select(layout.nan, (code > layout.largest).select(layout.overflow, code))
    sign = bits.lshr(x.bits - 1) * layout.sign
    signed = code.compare("eq", 0).select(code, code | sign) if layout.nan_is_negative_zero else code ^ sign
    return signed.resize(register_scalar(element))


def _encode_power_of_two(x: Register, layout: Layout) -> Register:
    """For the format that is all exponent: it has no sign and no zero, and its ties round up."""
    width = mantissa_bits(x)
    code = (as_integer(x) + (1 << width - 1)).lshr(width) - (exponent_bias(x) + layout.least_exponent)
    code = (x < 1.5 * 2.0**layout.least_exponent).select(0, code.intrinsic("smax", 1))
    return ((x > 0) & (code <= layout.largest)).select(code, layout.nan)


def _plus_half(bits: Register, dropped: int) -> Register:
    """Adds what makes cutting off the lowest bits round to the nearest, with ties to even."""
    return bits + ((1 << dropped - 1) - 1) + (bits.lshr(dropped) & 1)


def reduce_precision(bits: Register, source: Layout, exponent_bits: int, mantissa_bits: int) -> Register:
    """Rounds the bits of an IEEE float to narrower fields, which have no subnormals."""
    size = bits & source.sign - 1
    rounded = size
    if (dropped := source.mantissa_bits - mantissa_bits) > 0:
        rounded = _plus_half(size, dropped) & -1 << dropped
    if exponent_bits < source.exponent_bits:
        exponent = rounded.lshr(source.mantissa_bits) + (source.least_exponent - 1)
        bias = (1 << exponent_bits - 1) - 1
        rounded = (exponent <= -bias).select(0, (exponent > bias).select(source.overflow, rounded))
    nan = bits if mantissa_bits else bits.like(source.overflow)  # without a mantissa, NaN cannot be told from infinity
    return (size > source.overflow).select(nan, rounded | bits & source.sign)
