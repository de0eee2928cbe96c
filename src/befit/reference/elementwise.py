"""Ops that work element by element. They broadcast their operands, so that a region can run on whole arrays."""

import operator
from collections.abc import Callable

import numpy as np

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import DenseElementsAttr, Operation
from befit.ir.dtypes import Array, float_info
from befit.reference.numbers import bits_of, complex_of, convert, from_bits, kind, total_order, widen, width
from befit.reference.rules import Rule, in_dialect, result_dtype

Function = Callable[..., Array]

_DIRECTIONS = {
    "EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge
}  # fmt: skip


def widened(function: Function) -> Rule:
    """Compute in 64 bits, then round or wrap to the result's type."""
    return lambda op, *operands: convert(np.asarray(function(*map(widen, operands))), result_dtype(op))


def _exact(function: Function) -> Rule:
    """For a function that NumPy already rounds correctly in float32, which saves the widening."""
    general = widened(function)
    return lambda op, *operands: function(*operands) if operands[0].dtype == np.float32 else general(op, *operands)


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        quotient = x / y
        return np.asarray(x - y * complex_of(np.trunc(quotient.real), np.trunc(quotient.imag)))
    return np.where(y == 0, x, np.fmod(x, y)) if _is_integer(x) else np.asarray(np.fmod(x, y))


def _divide(x: Array, y: Array) -> Array:
    """An integer divided by zero has every bit set, and the smallest divided by -1 is itself."""
    if not _is_integer(x):
        return np.asarray(x / y)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _power(x: Array, y: Array) -> Array:
    if not _is_integer(x):
        return np.asarray(np.power(x, y))
    return np.where(y < 0, np.where(np.abs(x) == 1, np.power(x, y & 1), 0), np.power(x, np.maximum(y, 0)))


def _extreme(is_maximum: bool) -> Function:
    def choose(x: Array, y: Array) -> Array:
        result = np.maximum(x, y) if is_maximum else np.minimum(x, y)
        if x.dtype.kind != "f":
            return np.asarray(result)
        return np.where(x == y, np.where(np.signbit(x) == is_maximum, y, x), result)  # -0 is below +0

    return choose


_maximum, _minimum = _extreme(True), _extreme(False)


def _sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        unit = np.where(x == 0, x, complex_of(x.real / np.abs(x), x.imag / np.abs(x)))
        return np.where(np.isnan(x), complex(np.nan, np.nan), unit)
    return np.where(x == 0, x, np.sign(x))


def _round_away_from_zero(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _logistic(x: Array) -> Array:
    return np.asarray(np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))))


def _log_plus_one(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.asarray(np.log1p(x))
    near_zero = complex_of(np.log1p(x.real * (2 + x.real) + x.imag**2) / 2, np.arctan2(x.imag, 1 + x.real))
    return np.asarray(np.where(np.abs(x) < 0.5, near_zero, np.log(complex_of(1 + x.real, x.imag))))


def _tanh(x: Array) -> Array:
    """Of an imaginary infinity, C99 and XLA give NaN in both parts. Later C, and so NumPy, keeps the real zero."""
    is_lost = np.isfinite(x.real) & ~np.isfinite(x.imag)
    return np.asarray(np.where(is_lost, complex(np.nan, np.nan), np.tanh(x)) if x.dtype.kind == "c" else np.tanh(x))


def _tan(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.asarray(np.tan(x))
    turned = _tanh(complex_of(-x.imag, x.real))
    return complex_of(turned.imag, -turned.real)


def _atan2(y: Array, x: Array) -> Array:
    return np.asarray(-1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if x.dtype.kind == "c" else np.arctan2(y, x))


def _cube_root(x: Array) -> Array:
    return np.asarray(np.cbrt(np.abs(x)) * np.exp(1j * np.angle(x) / 3) if x.dtype.kind == "c" else np.cbrt(x))


def _shift_left(op: Operation, x: Array, amount: Array) -> Array:
    return from_bits(np.where(bits_of(amount) < 64, bits_of(x) << bits_of(amount), np.uint64(0)), x.dtype)


def _shift_right_logical(op: Operation, x: Array, amount: Array) -> Array:
    return from_bits(np.where(bits_of(amount) < 64, bits_of(x) >> bits_of(amount), np.uint64(0)), x.dtype)


def _shift_right_arithmetic(op: Operation, x: Array, amount: Array) -> Array:
    spare = 64 - width(x.dtype)
    extended = np.asarray(bits_of(x) << np.uint64(spare)).view(np.int64) >> spare
    return from_bits(np.asarray(extended >> np.minimum(bits_of(amount), 63).astype(np.int64)).view(np.uint64), x.dtype)


def _count_leading_zeros(op: Operation, x: Array) -> Array:
    smeared = bits_of(x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> np.uint64(distance))
    return convert(np.asarray(width(x.dtype) - np.bitwise_count(smeared)), x.dtype)


def compare(x: Array, y: Array, direction: str, is_total: bool) -> Array:
    key = total_order if is_total and kind(x.dtype) == "float" else widen
    return np.asarray(_DIRECTIONS[direction](key(x), key(y)))


def _compare(op: Operation, x: Array, y: Array) -> Array:
    is_total = op.attributes.get("compare_type") is EnumAttr("comparison_type", "TOTALORDER")
    return compare(x, y, op.get("comparison_direction", EnumAttr).value, is_total)


def _reduce_precision(op: Operation, x: Array) -> Array:
    own, wide = float_info(x.dtype), widen(x)
    exponent_bits, mantissa_bits = op.integer("exponent_bits"), op.integer("mantissa_bits")
    if exponent_bits >= own.nexp and mantissa_bits >= max(own.nmant, 1):
        return x
    if own.nexp < 5 or x.dtype.name.endswith(("fn", "fnuz", "fnu")):  # XLA widens these first
        return convert(_reduce_precision(op, x.astype(np.float32)), x.dtype)
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = bits_of(x)
        ties_to_even = ((bits >> np.uint64(dropped)) & np.uint64(1)) + np.uint64(2 ** (dropped - 1) - 1)
        rounded = widen(from_bits((bits + ties_to_even) >> np.uint64(dropped) << np.uint64(dropped), x.dtype))
        wide = np.where(np.signbit(rounded) == np.signbit(wide), rounded, wide * np.inf)  # a carry is an overflow
    if exponent_bits < own.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        size = np.where(np.abs(wide) >= 2.0 ** (bias + 1), np.inf, np.where(np.abs(wide) < 2.0 ** (1 - bias), 0, wide))
        wide = np.copysign(size, wide)
    not_a_number = x if mantissa_bits else convert(np.array(np.inf), x.dtype)  # a NaN needs a mantissa
    return np.where(np.isnan(widen(x)), not_a_number, convert(np.asarray(wide), x.dtype))


def _multiply_add(op: Operation, a: Array, b: Array, c: Array) -> Array:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return np.asarray(a.astype(wide) * b + c).astype(a.dtype)


def _lookup(op: Operation, x: Array) -> Array:
    return np.asarray(op.get("table", DenseElementsAttr).array[x.view(np.uint8)])


RULES: dict[str, Rule] = {"flow.lookup": _lookup, "flow.multiply_add": _multiply_add}
RULES |= in_dialect(
    "stablehlo",
    {
        "abs": _exact(np.abs),
        "add": _exact(np.add),
        "and": widened(np.bitwise_and),
        "atan2": widened(_atan2),
        "cbrt": widened(_cube_root),
        "ceil": _exact(np.ceil),
        "clamp": _exact(lambda low, x, high: _minimum(_maximum(x, low), high)),
        "compare": _compare,
        "complex": lambda op, real, imaginary: complex_of(real, imaginary),
        "convert": lambda op, x: convert(x, result_dtype(op)),
        "cosine": widened(np.cos),
        "count_leading_zeros": _count_leading_zeros,
        "divide": _exact(_divide),
        "exponential": widened(np.exp),
        "exponential_minus_one": widened(np.expm1),
        "floor": _exact(np.floor),
        "imag": widened(np.imag),
        "is_finite": _exact(np.isfinite),
        "log": widened(np.log),
        "log_plus_one": widened(_log_plus_one),
        "logistic": widened(_logistic),
        "maximum": _exact(_maximum),
        "minimum": _exact(_minimum),
        "multiply": _exact(np.multiply),
        "negate": _exact(np.negative),
        "not": widened(np.invert),
        "or": widened(np.bitwise_or),
        "popcnt": lambda op, x: convert(np.asarray(np.bitwise_count(bits_of(x))), x.dtype),
        "power": widened(_power),
        "real": widened(np.real),
        "reduce_precision": _reduce_precision,
        "remainder": widened(_remainder),
        "round_nearest_afz": widened(_round_away_from_zero),
        "round_nearest_even": _exact(np.rint),
        "rsqrt": widened(lambda x: 1 / np.sqrt(x)),
        "select": lambda op, predicate, on_true, on_false: np.where(predicate, on_true, on_false),
        "shift_left": _shift_left,
        "shift_right_arithmetic": _shift_right_arithmetic,
        "shift_right_logical": _shift_right_logical,
        "sign": widened(_sign),
        "sine": widened(np.sin),
        "sqrt": _exact(np.sqrt),
        "subtract": _exact(np.subtract),
        "tan": widened(_tan),
        "tanh": widened(_tanh),
        "xor": widened(np.bitwise_xor),
    },
)
