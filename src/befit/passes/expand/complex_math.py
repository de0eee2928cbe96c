"""Functions of complex numbers on pairs of real terms, with the branch cuts and signed zeros of C99.

The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from befit.dialects.stablehlo import formula as real
from befit.dialects.stablehlo.formula import Term, copysign, is_finite, is_inf, is_nan, where
from befit.passes.expand import real_math


@dataclass(frozen=True, eq=False)
class Complex:
    re: Term
    im: Term

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __abs__(self) -> Term:
        return real_math.hypot(self.re, self.im)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing and so overflows only when it must."""
        is_flat = abs(other.re) >= abs(other.im)
        top, bottom = choose(is_flat, self, self.over_i()), choose(is_flat, other, other.over_i())
        ratio = bottom.im / bottom.re
        scale = bottom.re + bottom.im * ratio
        quotient = Complex((top.re + top.im * ratio) / scale, (top.im - top.re * ratio) / scale)
        vanishes = (is_inf(other.re) | is_inf(other.im)) & is_finite(self.re) & is_finite(self.im)
        by_zero = Complex(self.re / other.re, self.im / other.re)
        return choose(other.is_zero(), by_zero, choose(vanishes, self.full(0), quotient))

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def plus(self, number: float) -> Complex:
        return Complex(self.re + number, self.im)

    def full(self, number: complex) -> Complex:
        return Complex(self.re.full(number.real), self.re.full(number.imag))

    def is_zero(self) -> Term:
        return self.re.equals(0) & self.im.equals(0)

    def has_nan(self) -> Term:
        return is_nan(self.re) | is_nan(self.im)


def choose(condition: Term, on_true: Complex, on_false: Complex) -> Complex:
    return Complex(where(condition, on_true.re, on_false.re), where(condition, on_true.im, on_false.im))


def compare(direction: str, z: Complex, w: Complex) -> Term:
    """Lexicographic, the real parts first."""
    if direction in ("EQ", "NE"):
        is_equal = z.re.equals(w.re) & z.im.equals(w.im)
        return is_equal if direction == "EQ" else ~is_equal
    left, right = (where(z.re.equals(w.re), side.im, side.re) for side in (z, w))
    return Term(left.hlo, left.hlo.compare(direction, left.value, right.value))


def maximum(z: Complex, w: Complex) -> Complex:
    return choose(z.has_nan() | (compare("GE", z, w) & ~w.has_nan()), z, w)


def minimum(z: Complex, w: Complex) -> Complex:
    return choose(z.has_nan() | (compare("LE", z, w) & ~w.has_nan()), z, w)


def square(z: Complex) -> Complex:
    return Complex(_scaled(abs(z.re) + abs(z.im), abs(z.re) - abs(z.im)), 2 * (z.re * z.im))


def sign(z: Complex) -> Complex:
    size = abs(z)
    unit = choose(z.is_zero(), z, Complex(z.re / size, z.im / size))
    return choose(z.has_nan(), z.full(complex(math.nan, math.nan)), unit)


def _scaled(size: Term, factor: Term) -> Term:
    """A product in which an exact zero wins over an overflow."""
    return where(factor.equals(0), where(size < 0, -factor, factor), size * factor)


def _from_polar(z: Complex) -> Complex:
    """The number of size `exp(z.re)` at the angle `z.im`."""
    is_large = z.re > 700
    size = real.exp(where(is_large, z.re / 2, z.re))
    again = where(is_large, size, 1)
    return Complex(size * real.cos(z.im) * again, _scaled(again, _scaled(size, real.sin(z.im))))


def exp(z: Complex) -> Complex:
    return choose(z.re.equals(-math.inf) & ~is_finite(z.im), z.full(0), _from_polar(z))


def expm1(z: Complex) -> Complex:
    """C has none. As in NumPy and XLA, an angle that is not finite always gives NaN."""
    half, whole = real.sin(z.im / 2), _from_polar(z)
    return Complex(where(abs(z.re) < 1, real.expm1(z.re) * real.cos(z.im) - 2 * half * half, whole.re - 1), whole.im)


def log(z: Complex) -> Complex:
    large, small = real.maximum(abs(z.re), abs(z.im)), real.minimum(abs(z.re), abs(z.im))
    ratio = where(large.equals(0), 0, small / large)
    is_near_one = (large > 0.5) & (large < 2)
    excess = where(is_near_one, (large - 1) * (large + 1) + small * small, ratio * ratio)
    size = real.log1p(excess) / 2 + where(is_near_one, 0, real.log(large))
    return Complex(where(is_inf(z.re) | is_inf(z.im), math.inf, size), real.atan2(z.im, z.re))


def log1p(z: Complex) -> Complex:
    general, near_zero = log(z.plus(1)), real.log1p(z.re * (2 + z.re) + z.im * z.im) / 2
    return Complex(where((abs(z.re) < 0.5) & (abs(z.im) < 0.5), near_zero, general.re), general.im)


def sqrt(z: Complex) -> Complex:
    scale = where((abs(z.re) > 1) | (abs(z.im) > 1), z.re.full(0.5), 2.0**27)
    x, y = z.re * scale * scale, z.im * scale * scale
    major = real.sqrt((abs(x) + real_math.hypot(x, y)) / 2) / scale
    minor = where(z.is_zero(), 0, abs(z.im) / (2 * major))
    root = Complex(where(z.re >= 0, major, minor), copysign(where(z.re >= 0, minor, major), z.im))
    return choose(is_inf(z.im), Complex(abs(z.im), z.im), root)


def cbrt(z: Complex) -> Complex:
    size, angle = real.apply("cbrt", abs(z)), real.atan2(z.im, z.re) / 3
    return Complex(size * real.cos(angle), _scaled(size, real.sin(angle)))


def power(z: Complex, w: Complex) -> Complex:
    general = choose(z.is_zero() & (w.re > 0), z.full(0), exp(w * log(z)))
    return choose(w.is_zero() | (z.re.equals(1) & z.im.equals(0)), z.full(1), general)


def remainder(z: Complex, w: Complex) -> Complex:
    quotient = z / w
    return z - w * Complex(*(copysign(real.floor(abs(part)), part) for part in (quotient.re, quotient.im)))


def sinh(z: Complex) -> Complex:
    return Complex(real_math.sinh(z.re) * real.cos(z.im), _scaled(real_math.cosh(z.re), real.sin(z.im)))


def cosh(z: Complex) -> Complex:
    return Complex(real_math.cosh(z.re) * real.cos(z.im), _scaled(real_math.sinh(z.re), real.sin(z.im)))


def tanh(z: Complex) -> Complex:
    slope, grown = real.tan(z.im), real_math.sinh(z.re)
    secant2 = 1 + slope * slope
    scale = 1 + secant2 * grown * grown
    near = Complex(secant2 * real.sqrt(1 + grown * grown) * grown / scale, slope / scale)
    ripple = where(is_inf(z.re), copysign(z.im.full(0), z.im), 4 * slope / secant2 * real.exp(-2 * abs(z.re)))
    far = Complex(copysign(z.re.full(1), z.re), ripple)
    result = choose(is_inf(z.re) | ((abs(z.re) > 22) & is_finite(z.im)), far, near)
    return Complex(result.re, where(z.im.equals(0), z.im, result.im))


def logistic(z: Complex) -> Complex:
    is_left = z.re < 0
    small = exp(choose(is_left, z, -z))
    return choose(is_left, small, z.full(1)) / small.plus(1)


def atan2(y: Complex, x: Complex) -> Complex:
    return log((x + y.times_i()) / sqrt(x * x + y * y)).over_i()


def _far_out(z: Complex) -> tuple[Term, Term]:
    """Where 1 is lost beside z * z, and log |2z|. There the products of two roots would overflow."""
    return (abs(z.re) > real_math.HUGE) | (abs(z.im) > real_math.HUGE), log(z).re + math.log(2)


def asin(z: Complex) -> Complex:
    (is_far, size), a, b = _far_out(z), sqrt((-z).plus(1)), sqrt(z.plus(1))
    near = Complex(real.atan2(z.re, a.re * b.re - a.im * b.im), real_math.asinh(a.re * b.im - a.im * b.re))
    result = choose(is_far, Complex(real.atan2(z.re, abs(z.im)), copysign(size, z.im)), near)
    return Complex(where(z.re.equals(0), z.re, result.re), result.im)


def acos(z: Complex) -> Complex:
    (is_far, size), a, b = _far_out(z), sqrt((-z).plus(1)), sqrt(z.plus(1))
    near = Complex(2 * real.atan2(a.re, b.re), real_math.asinh(b.re * a.im - b.im * a.re))
    result = choose(is_far, Complex(real.atan2(abs(z.im), z.re), -copysign(size, z.im)), near)
    return Complex(where(z.re.equals(0), math.pi / 2, result.re), result.im)


def acosh(z: Complex) -> Complex:
    angle = acos(z)
    return Complex(abs(angle.im), copysign(angle.re, z.im))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.re), z.im
    distance = real_math.hypot(1 - x, y)
    size = where(distance < 2.0**-500, math.log(2) - real.log(distance), real.log1p(4 * (x / distance) / distance) / 2)
    angle = real.atan2(2 * y, (1 - x) * (1 + x) - y * y)
    angle = where(distance > 2.0**500, copysign(y.full(math.pi), y), angle)
    size = where(is_inf(distance) | x.equals(0), 0, size / 2)
    return Complex(copysign(size, z.re), where(is_nan(y), y, angle / 2))
