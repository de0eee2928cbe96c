"""Floats of every MLIR format between bit patterns and decimal text, exactly and digit for digit as LLVM prints."""

import functools
import math
import struct
from fractions import Fraction
from typing import Literal, NamedTuple

from befit.ir import F32, F64, FloatType


class _Layout(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "all ones is NaN", "minus zero is NaN", "none"] = "ieee"

    @property
    def sign(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def beyond_finite(self) -> int:
        """The smallest magnitude, as bits, that is not a finite number. Overflow gives this pattern."""
        if self.specials == "ieee":
            return self.sign - (1 << self.fraction_bits)
        return self.sign - 1 if self.specials == "all ones is NaN" else self.sign


_LAYOUTS = {
    "f4E2M1FN": _Layout(2, 1, 1, "none"),
    "f6E2M3FN": _Layout(2, 3, 1, "none"),
    "f6E3M2FN": _Layout(3, 2, 3, "none"),
    "f8E3M4": _Layout(3, 4, 3),
    "f8E4M3": _Layout(4, 3, 7),
    "f8E4M3B11FNUZ": _Layout(4, 3, 11, "minus zero is NaN"),
    "f8E4M3FN": _Layout(4, 3, 7, "all ones is NaN"),
    "f8E4M3FNUZ": _Layout(4, 3, 8, "minus zero is NaN"),
    "f8E5M2": _Layout(5, 2, 15),
    "f8E5M2FNUZ": _Layout(5, 2, 16, "minus zero is NaN"),
    "f8E8M0FNU": _Layout(8, 0, 127, "all ones is NaN"),  # no sign, no zero and no subnormals
    "bf16": _Layout(8, 7, 127),
    "f16": _Layout(5, 10, 15),
    "tf32": _Layout(8, 10, 127),
    "f32": _Layout(8, 23, 127),
    "f64": _Layout(11, 52, 1023),
    "f80": _Layout(15, 63, 16383),  # with the leading one stored, as bit 63
    "f128": _Layout(15, 112, 16383),
}
_BEYOND_EVERY_FORMAT = 10_000
"""A decimal exponent at which any literal of a permitted length has overflowed or vanished."""


def bits_from_decimal(spelling: str, type: FloatType) -> int:
    """The nearest value, ties to even. Like MLIR, formats no wider than a double are rounded by way of one."""
    if type is F64 or (type is F32 and abs(float(spelling)) < 3e38):
        return int.from_bytes(struct.pack("<d" if type is F64 else "<f", float(spelling)), "little")
    if type.width > 64:
        digits, _, exponent = spelling.lower().partition("e")
        scale = max(-_BEYOND_EVERY_FORMAT, min(int(exponent or 0), _BEYOND_EVERY_FORMAT))
        magnitude = abs(Fraction(digits)) * Fraction(10) ** scale
    else:
        magnitude = Fraction(min(abs(float(spelling)), 1e300))
    bits = _encode(spelling.startswith("-"), magnitude, _LAYOUTS[type.name])
    if type.name == "f80":
        return (bits >> 63 << 64) | bool(bits >> 63 & 0x7FFF) << 63 | bits % (1 << 63)
    return bits % (1 << type.width)


def _encode(negative: bool, magnitude: Fraction, layout: _Layout) -> int:
    lowest = 1 - layout.bias if layout.fraction_bits else -layout.bias
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    exponent = max(exponent - (magnitude < Fraction(2) ** exponent), lowest) if magnitude else lowest
    significand = round(magnitude / Fraction(2) ** (exponent - layout.fraction_bits))
    # The significand's leading one, or the carry of rounding it, adds into the exponent field.
    bits = max(0, ((exponent + layout.bias - 1) << layout.fraction_bits) + significand)
    bits = min(bits, layout.beyond_finite - (layout.specials == "none"))
    if negative and (bits or layout.specials != "minus zero is NaN"):
        bits |= layout.sign
    return bits


@functools.lru_cache(maxsize=4096)
def spell(bits: int, type: FloatType) -> str:
    """Six digits if they give the value back, else all that the format needs, else the bits in hexadecimal."""
    layout = _LAYOUTS[type.name]
    packed = (bits >> 64 << 63) | bits % (1 << 63) if type.name == "f80" else bits
    sign, magnitude = "-" if packed & layout.sign else "", packed % layout.sign
    if magnitude < layout.beyond_finite:
        field, significand = divmod(magnitude, 1 << layout.fraction_bits)
        if field or not layout.fraction_bits:
            significand += 1 << layout.fraction_bits
        else:
            field = 1
        exponent = field - layout.bias - layout.fraction_bits
        digits, power = _decimal_digits(significand, exponent, 6)
        short = f"{sign}{digits[0]}.{digits[1:]:0<6}e{power + len(digits) - 1:+03}"
        if bits_from_decimal(short, type) == bits:
            return short
        precision = 2 + (layout.fraction_bits + 1) * 59 // 196
        full = sign + _natural(*_decimal_digits(significand, exponent, precision), precision)
        if "." in full and ((type.width <= 64 and significand) or bits_from_decimal(full, type) == bits):
            return full
    return f"0x{bits:X}"


def spell_real(value: float) -> str:
    return spell(int.from_bytes(struct.pack("<d", value), "little"), F64)


def _decimal_digits(significand: int, exponent: int, precision: int) -> tuple[str, int]:
    """At most `precision` digits of `significand * 2**exponent`, and the power of ten of the last.

    LLVM cuts off the digits that an estimate (59/196 is just under log10(2)) calls surplus, and only then rounds.
    """
    if significand == 0:
        return "0", 0
    zeros = (significand & -significand).bit_length() - 1
    significand, exponent = significand >> zeros, exponent + zeros
    number, power = (significand << exponent, 0) if exponent >= 0 else (significand * 5**-exponent, exponent)
    surplus = max(0, number.bit_length() - math.ceil(precision * 196 / 59)) * 59 // 196
    number, power = number // 10**surplus, power + surplus
    if (extra := len(str(number)) - precision) > 0:
        number, power = (number // 10 ** (extra - 1) + 5) // 10, power + extra
    digits = str(number).rstrip("0")
    return digits, power + len(str(number)) - len(digits)


def _natural(digits: str, power: int, precision: int) -> str:
    """Positional notation where it takes at most three zeros of padding, else scientific."""
    leading = power + len(digits) - 1
    if power > 3 or (power >= 0 and leading >= precision) or leading < -3:
        return f"{digits[0]}.{digits[1:] or '0'}E{leading:+}"
    if power >= 0:
        return digits + "0" * power
    return f"{digits[: leading + 1]}.{digits[leading + 1 :]}" if leading >= 0 else f"0.{'0' * (-leading - 1)}{digits}"
