"""erf and erfc. Each is one formula over the whole range, arranged so that rounding errors fade as it levels off."""

import math

from befit.codegen.arithmetic import coefficients
from befit.codegen.arithmetic.exponential import HEADROOM, LOG2_E, expm1_near_zero, nearest_whole, power_of_two
from befit.codegen.arithmetic.floats import (
    at_most,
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
    """From a polynomial for the odds, `erf / (1 - erf)`."""
    a = at_most(magnitude(x), 8.0)
    first, *others = coefficients.ERF_ODDS[x.bits]
    odds_over_a = fma(a, estrin(a, others), first)
    return flip_sign(a * odds_over_a / fma(a, odds_over_a, 1), sign_bit(x))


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
