"""exp, expm1, tanh and logistic. Each writes its argument as `n ln 2 + r`, with a whole `n` and `|r| <= ln 2 / 2`."""

import math

from befit.codegen.arithmetic import coefficients
from befit.codegen.arithmetic.floats import (
    as_integer,
    clamped,
    estrin,
    exponent_bias,
    fma,
    has_sign_bit,
    mantissa_bits,
)
from befit.codegen.llvm import Register
from befit.codegen.target import Target

LOG2_E = 1 / math.log(2)

HEADROOM = {32: 64, 64: 512}
"""A result that may be subnormal is first made this many binary places larger, so that it is rounded only once."""

_EXP_RANGE = {32: (-120.0, 89.0), 64: (-800.0, 710.0)}
_SATURATION = {32: 20.0, 64: 40.0}
"""Past this, `1 + exp(-x)` is 1."""


def nearest_whole(x: Register, factor: float, offset: int = 0) -> tuple[Register, Register]:
    """`n`, the whole number nearest to `x * factor`, and an integer whose low bits are those of `n + offset`."""
    aligner = 1.5 * 2 ** mantissa_bits(x) + offset
    aligned = fma(x, factor, aligner)
    return aligned - aligner, as_integer(aligned)


def power_of_two(biased_exponent: Register, like: Register) -> Register:
    return (biased_exponent << mantissa_bits(like)).bitcast(like.scalar)


def _minus_multiple_of_ln2(x: Register, n: Register) -> Register:
    high, low = coefficients.LN2[x.bits]
    return fma(n, -low, fma(n, -high, x))


def expm1_near_zero(r: Register, terms: tuple[float, ...] | None = None) -> Register:
    return fma(r * r, estrin(r, terms or coefficients.EXP[r.bits]), r)


def exp(x: Register, target: Target, tail: Register | None = None) -> Register:
    """Of `x + tail`, where `tail` is below the last place of `x`."""
    x = clamped(x, *_EXP_RANGE[x.bits])
    n, exponent = nearest_whole(x, LOG2_E, 2 * exponent_bias(x))
    high, low = coefficients.LN2[x.bits]
    r = _minus_multiple_of_ln2(x, n) if tail is None else fma(n, -high, x) + fma(n, -low, tail)
    # 2**n is out of range at both ends, so it comes as two factors.
    second = has_sign_bit(x).select(x.like(2.0 ** -HEADROOM[x.bits]), 2.0)
    first = ((exponent << mantissa_bits(x)) - as_integer(second)).bitcast(x.scalar)
    return fma(expm1_near_zero(r), first, first) * second


def expm1(x: Register, target: Target) -> Register:
    inside = clamped(x, -_SATURATION[x.bits], _EXP_RANGE[x.bits][1])
    n, exponent = nearest_whole(inside, LOG2_E, exponent_bias(x))
    large = x > 1  # there 2**n may overflow, so the sum is formed at half its size
    scale = power_of_two(exponent + large.resize(exponent.scalar), x)
    total = fma(expm1_near_zero(_minus_multiple_of_ln2(inside, n)), scale, scale - large.select(x.like(0.5), 1))
    return large.select(total + total, total).intrinsic("copysign", x)


def tanh(x: Register, target: Target) -> Register:
    """The addition formula, from `tanh(n ln 2 / 2) = (2**n - 1) / (2**n + 1)` and `tanh r = r / (r coth r)`."""
    limit = _SATURATION[x.bits] / 2
    x = clamped(x, -limit, limit)
    n, exponent = nearest_whole(x, 2 * LOG2_E, exponent_bias(x))
    r = fma(n, -math.log(2) / 2, x)  # the error grows with n, but its effect shrinks faster
    r_coth_r = estrin(r * r, coefficients.COTH[x.bits])
    scale = power_of_two(exponent, x)
    above, below = 1 + scale, 1 - scale
    return fma(-below, r_coth_r, above * r) / fma(above, r_coth_r, -(below * r))


def logistic(x: Register, target: Target) -> Register:
    """From `exp r = (c + r) / (c - r)` with `c = r coth(r / 2)`, so that one division does for both fractions."""
    headroom = 32 if x.bits == 32 else 64
    x = clamped(x, -105.0 if x.bits == 32 else -750.0, _SATURATION[x.bits])
    minus_n, exponent = nearest_whole(x, -LOG2_E, exponent_bias(x) - headroom)
    high, low = coefficients.LN2[x.bits]
    r = fma(minus_n, low, fma(minus_n, high, x))
    c = estrin(r * r, [2 * term / 4**degree for degree, term in enumerate(coefficients.COTH[x.bits])])
    numerator = fma(c, 2.0**-headroom, r * 2.0**-headroom)
    return numerator / fma(c - r, power_of_two(exponent, x), numerator)
