"""Special functions that chlo lacks, written for float64."""

import math

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import (
    Term,
    apply,
    cos,
    exp,
    is_inf,
    is_nan,
    log,
    minimum,
    polynomial,
    sin,
    sqrt,
    terms,
    where,
)
from befit.ir import F64, I32, Value


def erfcx(x: Term) -> Term:
    """exp(x^2) erfc(x). The asymptotic series takes over before erfc underflows."""
    series = polynomial(1 / (x * x), [math.prod(0.5 - j for j in range(1, k + 1)) for k in range(8)])
    return where(x < 25, exp(x * x) * apply("chlo.erfc", x), series / math.sqrt(math.pi) / x)


def normal_quantile(p: Term) -> Term:
    """In the tails, 2p - 1 has lost the digits of p. So there, Newton's steps on the logarithm follow a first guess."""
    tail = minimum(p, 1 - p)
    w = log(tail) * -2
    t = sqrt(w - log(w * (2 * math.pi)))
    for _ in range(3):
        ratio = erfcx(t * math.sqrt(0.5))
        t += (log(ratio / 2) + (w - t * t) / 2) * ratio * math.sqrt(math.pi / 2)
    t = where(tail.equals(0), math.inf, t)
    return where(tail < 1e-3, where(p < 0.5, -t, t), apply("chlo.erf_inv", p * 2 - 1) * math.sqrt(2))


# Bessel functions of the order 0 or 1


def _series(order: int, x: Term, sign: int, count: int, by_digamma: bool = False) -> Term:
    """That of I, or with the sign -1 that of J. Weighed by the digamma function, it is a part of K or of Y."""

    def weight(k: int) -> float:
        digammas = [math.fsum(1 / j for j in range(1, n + 1)) - np.euler_gamma for n in (k, k + order)]
        return (sum(digammas) / 2 if by_digamma else 1) / (math.factorial(k) * math.factorial(k + order))

    total = polynomial(x * x * (sign / 4), [weight(k) for k in range(count)])
    return total * (x / 2) if order else total


def _singular_series(order: int, x: Term, sign: int) -> Term:
    """Y times pi/2 for the sign -1. For the sign 1, it is K of the order 1, and -K of the order 0."""
    total = log(x / 2) * _series(order, x, sign, 16) - _series(order, x, sign, 16, by_digamma=True)
    return where(x.equals(0), sign * math.inf, total + sign / x) if order else total


def _integral(order: int, z: Term) -> Term:
    """exp(z) K(z), as the integral over u > 0 of 2 exp(-u^2) (1 + u^2/z)^order / sqrt(2z + u^2).

    The trapezoid rule reaches full precision where the root's zeros are at least 2 away from the real axis.
    """
    hlo, step, axis = z.hlo, 0.3, len(z.value.shape)
    nodes = (np.arange(21) + 0.5) * step
    squares, weights = terms(hlo, [hlo.constant(x, z.element) for x in (nodes**2, 2 * step * np.exp(-(nodes**2)))])
    z = Term(hlo, hlo.reshape(z.value, (*z.value.shape, 1)))
    values = weights / sqrt(z * 2 + squares)
    return Term(hlo, hlo.sum((values * (squares / z + 1) if order else values).value, [axis]))


def scaled_bessel_i(order: int, x: Term) -> Term:
    """exp(-|x|) I(x). From 20 on, it is Hankel's asymptotic series."""
    if order:
        return apply("chlo.bessel_i1e", x)
    size, hankel = abs(x), [math.prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(24)]
    far = polynomial(1 / size, hankel) / (math.sqrt(2 * math.pi) * sqrt(size))
    return where(size < 20, _series(0, x, 1, 36) * exp(-size), far)


def bessel_i(order: int, x: Term) -> Term:
    root = exp(abs(x) / 2)  # exp(x) overflows before I(x) does
    return scaled_bessel_i(order, x) * root * root


def scaled_bessel_k(order: int, x: Term) -> Term:
    """exp(x) K(x)."""
    near = _singular_series(order, x, 1) * exp(x)
    return where(x < 2, near if order else -near, _integral(order, x))


def bessel_k(order: int, x: Term) -> Term:
    return scaled_bessel_k(order, x) * exp(-x)


def _hankel(order: int, x: Term) -> Term:
    """J + iY, from K on the imaginary axis."""
    turn = apply("complex", -cos(x), -sin(x)) if order else apply("complex", sin(x), -cos(x))
    return _integral(order, apply("complex", x.full(0), -x)) * turn * (2 / math.pi)


def bessel_j(order: int, x: Term) -> Term:
    far = apply("real", _hankel(order, abs(x)))
    return where(abs(x) < 4, _series(order, x, -1, 16), where(x < 0, -far, far) if order else far)


def bessel_y(order: int, x: Term) -> Term:
    return where(x < 4, _singular_series(order, x, -1) * (2 / math.pi), apply("imag", _hankel(order, x)))


# The incomplete gamma function

_NEARLY_NORMAL = 1e7
"""From this shape on, Wilson and Hilferty's approximation is closer than the sums, which also grow long."""


def incomplete_gamma(is_upper: bool, a: Term, x: Term) -> Term:
    """Regularised. The lower one has a series that converges fast for x < a + 1, and the upper one a continued fraction
    that does elsewhere. One loop takes a step of both."""
    hlo = a.hlo
    a, x = terms(hlo, hlo.broadcast(a.value, x.value))
    by_series = x < a + 1

    def step(hlo: Hlo, *state: Value) -> list[Value]:
        number, goes_on, total, term, lower, upper, shape, at, sums = terms(
            hlo, [*state, a.value, x.value, by_series.value]
        )
        n = number.to(F64)
        term *= at / (shape + n)
        above, below = n * (shape - n), at - shape + (n * 2 + 1)  # Lentz's method
        lower, upper = 1 / (below + above * lower), below + above / upper
        new = where(sums, total + term, total * lower * upper)
        moves = goes_on & (abs(new - total) > abs(new) * 2.0**-51)
        return [each.value for each in (number + 1, moves, where(goes_on, new, total), term, lower, upper)]

    def any_goes_on(hlo: Hlo, number: Value, goes_on: Value, *_: Value) -> Value:
        return hlo.reduce([goes_on], [False], range(len(goes_on.shape)), Hlo.or_)[0]

    first, starts = 1 / (x - a + 1), (a > 0) & (a < _NEARLY_NORMAL) & (x > 0) & ~is_inf(x)
    state = [starts, where(by_series, 1, first), a.full(1), first, a.full(math.inf)]
    total = Term(hlo, hlo.while_([hlo.constant(1, I32), *(each.value for each in state)], any_goes_on, step)[2])
    share = total * exp(a * log(x) - x - apply("chlo.lgamma", where(by_series, a + 1, a)))
    result = where(by_series ^ is_upper, share, 1 - share)
    deviations = (apply("cbrt", x / a) - 1 + 1 / (a * 9)) * sqrt(a * 4.5)
    result = where(a < _NEARLY_NORMAL, result, apply("chlo.erfc", deviations if is_upper else -deviations) / 2)
    is_all, is_none = a.equals(0) | is_inf(x), x.equals(0) | is_inf(a)
    result = where(is_all | is_none, (is_all ^ is_upper).to(F64), result)
    return where((a < 0) | (x < 0) | is_nan(a + x) | (is_all & is_none), math.nan, result)
