"""sin, cos, tan and atan2, and the remainder, which like them takes whole periods off its argument."""

import math

from befit.codegen.arithmetic import coefficients
from befit.codegen.arithmetic.exponential import nearest_whole
from befit.codegen.arithmetic.floats import (
    estrin,
    flip_sign,
    fma,
    has_sign_bit,
    is_nan,
    magnitude,
    mantissa_bits,
    sign_bit,
)
from befit.codegen.arithmetic.rare_lanes import corrected, from_libm
from befit.codegen.llvm import Register
from befit.codegen.target import Target


class _Angle:
    """`|x|` as a number of quarter turns, and the sine and cosine of what is left."""

    def __init__(self, x: Register, target: Target) -> None:
        self.x = x
        r = magnitude(x)
        self.is_huge = r > (2.0**18 if x.bits == 32 else 2.0**36 if target.has_fma else 2.0**20)
        n, self.quarters = nearest_whole(r, 2 / math.pi)
        for part in coefficients.HALF_PI[x.bits] if target.has_fma else coefficients.SHORT_HALF_PI[x.bits]:
            r = fma(n, -part, r)
        square = r * r
        self.sine = fma(r * square, estrin(square, coefficients.SIN[x.bits]), r)
        self.cosine = fma(square, estrin(square, coefficients.COS[x.bits]), 1)
        self.odd_quarter = self.quarters << x.bits - 1

    def sign_of_half_turn(self, quarters: Register) -> Register:
        return quarters.lshr(1) << self.x.bits - 1

    def finish(self, name: str, value: Register, sign: Register) -> Register:
        return corrected(flip_sign(value, sign), self.is_huge, name, from_libm(name), [self.x])


def sin(x: Register, target: Target) -> Register:
    angle = _Angle(x, target)
    value = (angle.odd_quarter < 0).select(angle.cosine, angle.sine)
    return angle.finish("sin", value, angle.sign_of_half_turn(angle.quarters) ^ sign_bit(x))


def cos(x: Register, target: Target) -> Register:
    angle = _Angle(x, target)
    value = (angle.odd_quarter < 0).select(angle.sine, angle.cosine)
    return angle.finish("cos", value, angle.sign_of_half_turn(angle.quarters + 1))


def tan(x: Register, target: Target) -> Register:
    angle = _Angle(x, target)
    odd = angle.odd_quarter < 0
    value = odd.select(angle.cosine, angle.sine) / odd.select(angle.sine, angle.cosine)
    return angle.finish("tan", value, angle.odd_quarter ^ sign_bit(x))


def atan2(y: Register, x: Register, target: Target) -> Register:
    """Finds the angle in the first octant, and mirrors it into place."""
    rise, run = magnitude(y), magnitude(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    slope = rise.compare("eq", run).select((rise > 0).select(x.like(1), 0), slope)  # two zeros, or two infinities
    square = slope * slope
    angle = fma(slope * square, estrin(square, coefficients.ATAN[x.bits]), slope)
    leftward = has_sign_bit(x)
    axis = steep.select(math.pi / 2, leftward.select(x.like(math.pi), 0))
    return (axis + (steep ^ leftward).select(-angle, angle)).intrinsic("copysign", y)


def remainder(x: Register, y: Register, target: Target) -> Register:
    """C's `fmod`, which is exact."""
    if not target.has_fma:
        return from_libm("fmod")(x, y)
    dividend, divisor = magnitude(x), magnitude(y)
    quotient = (dividend / divisor).intrinsic("trunc")
    rest = fma(-quotient, divisor, dividend)
    rare = is_nan(rest) | (quotient >= 2.0 ** mantissa_bits(x))
    rest = (rest < 0).select(rest + divisor, rest)  # the division may have rounded up to a whole number
    return corrected(rest.intrinsic("copysign", x), rare, "fmod", from_libm("fmod"), [x, y])
