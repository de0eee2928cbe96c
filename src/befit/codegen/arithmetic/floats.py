"""The exact operations on `float` and `double`, and the pieces that the approximated ones are built from."""

import math
import re
import struct
from collections.abc import Sequence

from befit.codegen.llvm import Operand, Register
from befit.codegen.target import Target

_LITERAL = re.compile(r"(?:splat \(\w+ )?0x([0-9A-F]{16})\)?")


def mantissa_bits(x: Register) -> int:
    return 23 if x.bits == 32 else 52


def exponent_bias(x: Register) -> int:
    return 127 if x.bits == 32 else 1023


def as_integer(x: Register) -> Register:
    return x.bitcast(f"i{x.bits}")


def bit_pattern(value: float, like: Register) -> int:
    return int.from_bytes(struct.pack("<f" if like.bits == 32 else "<d", value), "little")


def sign_bit(x: Register) -> Register:
    return as_integer(x) & 1 << x.bits - 1


def has_sign_bit(x: Register) -> Register:
    return as_integer(x) < 0


def flip_sign(x: Register, sign: Register) -> Register:
    return (as_integer(x) ^ sign).bitcast(x.scalar)


def magnitude(x: Register) -> Register:
    return x.intrinsic("fabs")


def is_nan(x: Register) -> Register:
    return x.compare("uno", 0)


def is_finite(x: Register) -> Register:
    return magnitude(x) < math.inf


def any_lane(mask: Register) -> Register:
    return mask.bitcast(f"i{mask.lanes}").compare("ne", 0)


def fma(a: Register, b: Operand, c: Operand) -> Register:
    """`a * b + c`, rounded once on a CPU that can."""
    return a.intrinsic("fmuladd", b, c)


def at_least(x: Register, bound: Operand) -> Register:
    """One instruction on x86. It gives `x` if either is NaN, or if both are zeros."""
    return (x < bound).select(bound, x)


def at_most(x: Register, bound: Operand) -> Register:
    return (x > bound).select(bound, x)


def clamped(x: Register, low: float, high: float) -> Register:
    return at_most(at_least(x, low), high)


def horner(x: Register, coefficients: Sequence[Operand]) -> Register:
    """The polynomial with these coefficients, lowest first, in the fewest instructions."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def estrin(x: Register, coefficients: Sequence[Operand]) -> Register:
    """The same polynomial as a tree: a few squarings more, for a latency that is logarithmic in the degree."""
    if len(coefficients) <= 3:
        return horner(x, coefficients)
    pairs = [fma(x, odd, even) for even, odd in zip(coefficients[::2], coefficients[1::2])]
    return estrin(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def exact_product(a: Register, b: Register, target: Target) -> tuple[Register, Register]:
    """The rounded product, and what rounding took from it."""
    product = a * b
    if target.has_fma:
        return product, fma(a, b, -product)
    a_high, b_high = ((as_integer(x) & -1 << mantissa_bits(x) // 2 + 1).bitcast(x.scalar) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(larger: Register, smaller: Register) -> tuple[Register, Register]:
    total = larger + smaller
    return total, smaller - (total - larger)


def sign(x: Register) -> Register:
    return x.compare("one", 0).select(x.like(1).intrinsic("copysign", x), x)


def maximum(a: Register, b: Register, target: Target) -> Register:
    """IEEE 754's maximum: NaN wins, and +0 is above -0. x86 has only `a > b ? a : b` to make it from."""
    if not target.is_x86:
        return a.intrinsic("maximum", b)
    for x, other in ((a, b), (b, a)):
        if (bound := _known_number(other)) is not None:
            return (x <= 0).select(other, x) if bit_pattern(bound, x) == 0 else at_least(x, other)
    both_ways = as_integer(at_least(a, b)) & as_integer(at_least(b, a))
    return (both_ways | a.compare("uno", b).resize(both_ways.scalar)).bitcast(a.scalar)


def minimum(a: Register, b: Register, target: Target) -> Register:
    if not target.is_x86:
        return a.intrinsic("minimum", b)
    for x, other in ((a, b), (b, a)):
        if (bound := _known_number(other)) is not None and (bound != 0 or bit_pattern(bound, x) == 0):
            return at_most(x, other)
    # The two orders differ only for NaN and for zeros, where the one with more bits set is the right one.
    return (as_integer(at_most(a, b)) | as_integer(at_most(b, a))).bitcast(a.scalar)


def _known_number(x: Register) -> float | None:
    """The value that every lane has, if that is a constant other than NaN."""
    literal = _LITERAL.fullmatch(x.name)
    value: float = struct.unpack(">d", bytes.fromhex(literal[1]))[0] if literal else math.nan
    return None if math.isnan(value) else value
