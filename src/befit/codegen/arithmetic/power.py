"""pow and cbrt."""

import math
from fractions import Fraction

from befit.codegen.arithmetic import coefficients, exponential, logarithm
from befit.codegen.arithmetic.floats import (
    clamped,
    estrin,
    exact_product,
    exact_sum,
    exponent_bias,
    fma,
    has_sign_bit,
    is_finite,
    magnitude,
)
from befit.codegen.llvm import Register
from befit.codegen.target import Target

_TWO_THIRDS_TAIL = float(Fraction(2, 3) - Fraction(2 / 3))


def power(x: Register, y: Register, target: Target) -> Register:
    """`exp(y log |x|)`, with the special cases of C's `pow`."""
    size = magnitude(x)
    result = _single_power(size, y) if x.bits == 32 else _double_power(size, y, target)
    result = (size.compare("eq", 1) & y.compare("ord", 0) | x.compare("eq", 1) | y.compare("eq", 0)).select(1, result)
    is_whole = _is_whole(y)
    is_odd = is_whole & ~_is_whole(y * 0.5)
    result = (has_sign_bit(x) & is_odd).select(-result, result)
    return ((x < 0) & is_finite(x) & ~is_whole).select(math.nan, result)


def _is_whole(x: Register) -> Register:
    return x.intrinsic("trunc").compare("eq", x)


def _single_power(x: Register, y: Register) -> Register:
    """In doubles, whose range and precision leave room for short series and no care about overflow."""
    x, y = x.cast("fpext", "double"), y.cast("fpext", "double")
    k, m = logarithm.split(x)
    log = logarithm.log_at_edges(x, logarithm.from_parts(k, m - 1, coefficients.POWER_LOG[32]))
    product = clamped(y * log, -120, 120)
    n, exponent = exponential.nearest_whole(product, exponential.LOG2_E, exponent_bias(x))
    scale = exponential.power_of_two(exponent, x)
    fraction = exponential.expm1_near_zero(fma(n, -math.log(2), product), coefficients.POWER_EXP[32])
    return fma(fraction, scale, scale).cast("fptrunc", "float")


def _double_power(x: Register, y: Register, target: Target) -> Register:
    log, log_tail = _long_log(x, target)
    product, tail = exact_product(y, logarithm.log_at_edges(x, log), target)
    return exponential.exp(product, target, (magnitude(product) < 750).select(fma(y, log_tail, tail), 0))


def _long_log(x: Register, target: Target) -> tuple[Register, Register]:
    """The logarithm as a sum of two doubles, good to 64 bits: `k ln 2 + 2 s + 2 s**3 / 3 + s**5 P(s**2)`."""
    k, m = logarithm.split_any(x)
    divisor, divisor_tail = exact_sum(m.like(1), m)
    f, inverse = m - 1, 1 / divisor
    s = f * inverse
    back, back_tail = exact_product(s, divisor, target)
    s_tail = fma(-s, divisor_tail, f - back - back_tail) * inverse

    square, square_tail = exact_product(s, s, target)
    cube, cube_tail = exact_product(square, s, target)
    second, tail = exact_product(cube, cube.like(2 / 3), target)
    tail = fma(fma(square_tail, s, cube_tail), 2 / 3, fma(cube, _TWO_THIRDS_TAIL, tail))
    tail = fma(s_tail, estrin(square, [2, 2, 2]), tail)
    tail = fma(cube * square, estrin(square, coefficients.POWER_LOG[64]), tail)

    high, low = coefficients.LN2[64]
    series, series_tail = exact_sum(s + s, second)
    total, total_tail = exact_sum(k * high, series)
    return exact_sum(total, fma(k, low, series_tail + total_tail) + tail)


def cbrt(x: Register, target: Target) -> Register:
    """A step of Newton's method mends the last bits of `exp(log |x| / 3)`."""
    size = magnitude(x)
    k, m = logarithm.split_any(size)
    guess = exponential.exp(logarithm.from_parts(k, m - 1) * (1 / 3), target)
    root = fma(size / (guess * guess) - guess, 1 / 3, guess)
    return (is_finite(x) & (size > 0)).select(root.intrinsic("copysign", x), x)
