"""erf and erfc."""

import math

from befit.codegen.arithmetic import coefficients
from befit.codegen.arithmetic.exponential import HEADROOM, LOG2_E, expm1_near_zero, nearest_whole, power_of_two
from befit.codegen.arithmetic.floats import (
    at_most,
    clamped,
    estrin,
    exact_product,
    exponent_bias,
    flip_sign,
    fma,
    has_sign_bit,
    horner,
    magnitude,
    sign_bit,
)
from befit.codegen.llvm import Register
from befit.codegen.target import Target


def erf(x: Register, target: Target) -> Register:
    if x.bits == 32:
        x = clamped(x, -4, 4)
        square = x * x
        p, q = (horner(square, terms[32]) for terms in (coefficients.ERF_NUMERATOR, coefficients.ERF_DENOMINATOR))
        return clamped(x * p / q, -1, 1)
    a, square = magnitude(x), x * x
    near_zero = fma(a, fma(square, estrin(square, coefficients.ERF_NEAR_ZERO[64]), 2 / math.sqrt(math.pi) - 1), a)
    return flip_sign((a < 1).select(near_zero, 1 - erfc(a, target)), sign_bit(x))


def erfc(x: Register, target: Target) -> Register:
    """`exp(-a**2) / (a √π + P(a) / Q(a))` for `a = |x|`."""
    a = at_most(magnitude(x), 10.5 if x.bits == 32 else 27.5)
    headroom = HEADROOM[x.bits]
    square, square_tail = exact_product(a, a, target)
    n, exponent = nearest_whole(square, -LOG2_E, exponent_bias(x) + headroom)
    high, low = coefficients.LN2[x.bits]
    r = fma(-a, a, n * -high) if target.has_fma else n * -high - square - square_tail
    scale = power_of_two(exponent, x)
    gaussian = fma(expm1_near_zero(fma(n, -low, r)), scale, scale)

    p = horner(a, [term * 2.0**headroom for term in coefficients.ERFC_NUMERATOR[x.bits]])
    q = horner(a, coefficients.ERFC_DENOMINATOR[x.bits])
    tail = gaussian * (q / fma(a * (math.sqrt(math.pi) * 2.0**headroom), q, p))
    return has_sign_bit(x).select(2 - tail, tail)
