"""log and log1p. Both write their argument as `2**k * m`, with a whole `k` and `m` within a factor of √2 from 1."""

import math

from befit.codegen.arithmetic import coefficients
from befit.codegen.arithmetic.floats import as_integer, bit_pattern, estrin, exponent_bias, fma, mantissa_bits
from befit.codegen.arithmetic.rare_lanes import corrected
from befit.codegen.llvm import Register
from befit.codegen.target import Target


def split(x: Register) -> tuple[Register, Register]:
    """`k` and `m` of a positive normal number."""
    width, bits = mantissa_bits(x), as_integer(x)
    excess = bits - bit_pattern(math.sqrt(0.5), x)
    m = (bits - (excess & -1 << width)).bitcast(x.scalar)
    if x.bits == 32:
        return (excess >> width).cast("sitofp", x.scalar), m
    # AVX2 cannot convert 64-bit integers, so the twelve bits of k are put into the mantissa of a large number.
    aligner = 2.0**width + 2048
    return (excess.lshr(width) ^ bit_pattern(aligner, x)).bitcast(x.scalar) - aligner, m


def split_any(x: Register) -> tuple[Register, Register]:
    """`k` and `m` of a positive number that may be subnormal."""
    subnormal = x < _smallest_normal(x)
    k, m = split(subnormal.select(x * 2.0**x.bits, x))
    return k - subnormal.select(x.like(x.bits), 0), m


def from_parts(k: Register, f: Register, terms: tuple[float, ...] | None = None) -> Register:
    """`log(2**k * (1 + f))`, by the series of `2 atanh s` for `s = f / (2 + f)`. Its first term is `f - s f`."""
    s = f / (f + 2)
    square = s * s
    series = estrin(square, terms or coefficients.LOG[f.bits])
    return fma(k, math.log(2), fma(s, fma(square, series, -f), f))


def log_at_edges(x: Register, inside: Register) -> Register:
    """`inside` for a positive finite `x`, and its logarithm for any other."""
    edge = x.compare("eq", 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(inside, edge)


def careful_log(x: Register) -> Register:
    k, m = split_any(x)
    return log_at_edges(x, from_parts(k, m - 1))


def log(x: Register, target: Target) -> Register:
    k, m = split(x)
    return corrected(from_parts(k, m - 1), _is_outside(x, math.inf), "log", careful_log, [x])


def log1p(x: Register, target: Target) -> Register:
    rounded = x + 1
    k, m = split(rounded)
    scale = (as_integer(m) - as_integer(rounded) + bit_pattern(1, x)).bitcast(x.scalar)
    result = from_parts(k, fma(x, scale, scale - 1)).intrinsic("copysign", x)
    return corrected(result, _is_outside(rounded, 1 / _smallest_normal(x)), "log", careful_log, [rounded])


def _smallest_normal(like: Register) -> float:
    return 2.0 ** (1 - exponent_bias(like))


def _is_outside(x: Register, limit: float) -> Register:
    """Whether `x` is anything but a positive normal number below `limit`."""
    least = bit_pattern(_smallest_normal(x), x)
    return (as_integer(x) - least).compare("uge", bit_pattern(limit, x) - least)
