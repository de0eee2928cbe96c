"""Elementary and special functions of real numbers, written for float64."""

import functools
import math
from fractions import Fraction

from befit.dialects.stablehlo.formula import (
    Term,
    apply,
    atan2,
    copysign,
    exp,
    expm1,
    floor,
    is_inf,
    log,
    log1p,
    maximum,
    minimum,
    polynomial,
    rint,
    sin,
    sqrt,
    tan,
    where,
)

HUGE = 2.0**28
"""Beside the square of this, 1 is lost in rounding."""

_ASYMPTOTIC = 10
"""From here on, the asymptotic series of the gamma family reach full precision."""


def hypot(x: Term, y: Term) -> Term:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = small / large
    return where(is_inf(x) | is_inf(y), math.inf, where(large.equals(0), 0, large * sqrt(1 + ratio * ratio)))


def sinh(x: Term) -> Term:
    grown, root = expm1(abs(x)), exp(abs(x) / 2)  # exp(x) overflows before sinh(x) does
    return copysign(where(abs(x) < 700, (grown + grown / (grown + 1)) / 2, root / 2 * root), x)


def cosh(x: Term) -> Term:
    grown, root = exp(abs(x)), exp(abs(x) / 2)
    return where(abs(x) < 700, (grown + 1 / grown) / 2, root / 2 * root)


def asin(x: Term) -> Term:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Term) -> Term:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    return copysign(where(size < HUGE, log1p(size + square / (1 + sqrt(1 + square))), log(size) + math.log(2)), x)


def acosh(x: Term) -> Term:
    return where(x < HUGE, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)), log(x) + math.log(2))


def atanh(x: Term) -> Term:
    return copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def _reflected(x: Term) -> tuple[Term, Term]:
    """The positive argument that the reflection formula uses, and pi times the distance from `x` to an integer."""
    return where(x < 0, 1 - x, x), math.pi * (x - rint(x))


def lgamma(x: Term) -> Term:
    """Stirling's series, after the recurrence has carried a small argument up to where it holds."""
    positive, angle = _reflected(x)
    is_small = positive < _ASYMPTOTIC
    rising = functools.reduce(lambda product, step: product * (positive + step), range(1, _ASYMPTOTIC), positive)
    z = where(is_small, positive + _ASYMPTOTIC, positive)
    series = polynomial(1 / (z * z), [float(_bernoulli(n) / (n * (n - 1))) for n in range(2, 18, 2)]) / z
    stirling = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    result = stirling - log(where(is_small, rising, 1))
    result = where(x < 0, math.log(math.pi) - log(abs(sin(angle))) - result, result)
    return where(is_inf(x) | x.equals(0), math.inf, where(x.equals(1) | x.equals(2), 0, result))


def digamma(x: Term) -> Term:
    positive, angle = _reflected(x)
    z = positive + _ASYMPTOTIC
    result = log(z) - 0.5 / z - polynomial(1 / (z * z), [0, *(float(_bernoulli(n) / n) for n in range(2, 18, 2))])
    for step in reversed(range(_ASYMPTOTIC)):
        result -= 1 / (positive + step)
    return where((x <= 0) & x.equals(floor(x)), math.nan, where(x < 0, result - math.pi / tan(angle), result))


def zeta(s: Term, q: Term) -> Term:
    """Hurwitz's zeta function: its first terms, and the Euler-Maclaurin formula for the rest."""
    total = functools.reduce(lambda total, step: total + (q + step) ** -s, range(1, 2 * _ASYMPTOTIC), q**-s)
    z = q + 2 * _ASYMPTOTIC
    factor, tail = s / z, z / (s - 1) + 0.5
    for n in range(2, 22, 2):
        tail += factor * float(_bernoulli(n) / math.factorial(n))
        factor *= (s + (n - 1)) * (s + n) / (z * z)
    weight = z**-s
    total = where(weight.equals(0), total, total + weight * tail)
    at_pole = where((s / 2).equals(floor(s / 2)), s.full(math.inf), math.nan)  # at an odd one, the sides differ in sign
    total = where((q <= 0) & q.equals(floor(q)), at_pole, where((q < 0) & s.differs(floor(s)), math.nan, total))
    return where(s < 1, math.nan, where(s.equals(1), math.inf, total))


def polygamma(n: Term, x: Term) -> Term:
    result = where((n % 2).equals(0), -n.full(1), 1) * exp(lgamma(n + 1)) * zeta(n + 1, x)
    return where((n < 0) | n.differs(floor(n)), math.nan, where(n.equals(0), digamma(x), result))


def bessel_i1e(x: Term) -> Term:
    """The power series, whose terms are all positive, and from 20 on Hankel's asymptotic one."""
    size = abs(x)
    powers = [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(36)]
    hankel = [math.prod(((2 * j - 1) ** 2 - 4) / (8 * j) for j in range(1, k + 1)) for k in range(24)]
    near = polynomial(size * size / 4, powers) * (size / 2) * exp(-size)
    return copysign(where(size < 20, near, polynomial(1 / size, hankel) / (math.sqrt(2 * math.pi) * sqrt(size))), x)


# From Giles, "Approximating the erfinv function" (2011).
_ERF_INV_CENTRE = (
    1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087, -4.39150654e-06, -3.5233877e-06,
    3.43273939e-07, 2.81022636e-08,
)  # fmt: skip
_ERF_INV_TAIL = (
    2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773, -0.00367342844, 0.00134934322,
    0.000100950558, -0.000200214257,
)  # fmt: skip


def erf_inv_in_float32(x: Term) -> Term:
    w = -log((1 - x) * (1 + x))
    ratio = where(w < 5, polynomial(w - 2.5, _ERF_INV_CENTRE), polynomial(sqrt(w) - 3, _ERF_INV_TAIL))
    return x * where(abs(x).equals(1), math.inf, ratio)


def erf_inv(x: Term) -> Term:
    """A first guess, and two of Halley's steps."""
    size = abs(x)
    w = -log(1 - size)
    y = where(w < 16, erf_inv_in_float32(size), sqrt(w - log(math.pi * w) / 2))
    for _ in range(2):
        miss = where(size < 0.5, apply("chlo.erf", y) - size, (1 - size) - apply("chlo.erfc", y))
        step = miss * exp(y * y) * (math.sqrt(math.pi) / 2)
        y -= step / (1 + y * step)
    return copysign(where(size.equals(1), math.inf, y), x)
