"""Arithmetic, comparisons and conversions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from befit.dialects.stablehlo import formula
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, is_nan, log, maximum, minimum, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate, floor_divide, floor_modulo, magnitude
from befit.importers.graphs.shared.random import uniform
from befit.importers.graphs.shared.shapes import broadcast_shape, stack
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.pytorch.rules.operands import Operand, cast, common_type, terms
from befit.ir import F64, I1, I32, ComplexType, FloatType, Type, Value
from befit.ir.dtypes import dtype_of

RULES = Rules()

_SAME_IN_CHLO = "acos acosh asin asinh atan atanh cosh erf erfc lgamma sinh"
_SAME_IN_STABLEHLO = {
    "atan2": "atan2", "cos": "cosine", "exp": "exponential", "expm1": "exponential_minus_one", "log": "log",
    "log1p": "log_plus_one", "neg": "negate", "rsqrt": "rsqrt", "sigmoid": "logistic", "sin": "sine", "sqrt": "sqrt",
    "tan": "tan", "tanh": "tanh", "maximum": "maximum", "minimum": "minimum", "bitwise_not": "not",
    "logical_not": "not", "logical_and": "and", "logical_or": "or", "logical_xor": "xor",
    "erfinv": "chlo.erf_inv", "nextafter": "chlo.next_after",
    **{name: f"chlo.{name}" for name in _SAME_IN_CHLO.split()},
    **{
        f"{op}.{overload}": name
        for op, name in {
            "mul": "multiply", "fmod": "remainder", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
        }.items()
        for overload in ("Tensor", "Scalar")
    },
    **{f"bitwise_{name}.Scalar_Tensor": name for name in ("and", "or", "xor")},
}  # fmt: skip


def _rounding(function: Callable[[Term], Term]) -> Callable[[Term], Term]:
    return lambda x: function(x) if isinstance(x.element, FloatType) else x


def _clamp(x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _softplus(x: Term, beta: Term, threshold: Term) -> Term:
    return where(x * beta > threshold, x, formula.log1p(formula.exp(x * beta)) / beta)


def _greatest_divisor(x: Term, y: Term) -> Term:
    def goes_on(hlo: Hlo, _: Value, rest: Value) -> Value:
        return hlo.reduce([hlo.compare("NE", rest, 0)], [False], range(len(rest.shape)), Hlo.or_)[0]

    def step(hlo: Hlo, *pair: Value) -> list[Value]:
        first, second = formula.terms(hlo, pair)
        return [where(second.equals(0), first, second).value, where(second.equals(0), 0, first % second).value]

    return Term(x.hlo, magnitude(x.hlo, x.hlo.while_(x.hlo.broadcast(x.value, y.value), goes_on, step)[0]))


_FORMULAS: dict[str, Callable[..., Term]] = {
    **{op: functools.partial(apply, name) for op, name in _SAME_IN_STABLEHLO.items()},
    **dict.fromkeys(("clamp", "clamp.Tensor", "hardtanh"), _clamp),
    **dict.fromkeys(("__lshift__.Scalar", "__lshift__.Tensor", "bitwise_left_shift.Tensor"), operator.lshift),
    **dict.fromkeys(("__rshift__.Scalar", "__rshift__.Tensor", "bitwise_right_shift.Tensor"), operator.rshift),
    **dict.fromkeys(("copysign.Tensor", "copysign.Scalar"), formula.copysign),
    **dict.fromkeys(("bitwise_left_shift.Tensor_Scalar", "bitwise_left_shift.Scalar_Tensor"), operator.lshift),
    **dict.fromkeys(("bitwise_right_shift.Tensor_Scalar", "bitwise_right_shift.Scalar_Tensor"), operator.rshift),
    "gcd": _greatest_divisor,
    "lcm": lambda x, y: Term(x.hlo, magnitude(x.hlo, (x / maximum(_greatest_divisor(x, y), 1) * y).value)),
    "ceil": _rounding(lambda x: apply("ceil", x)),
    "floor": _rounding(formula.floor),
    "round": _rounding(formula.rint),
    "trunc": _rounding(lambda x: where(x < 0, apply("ceil", x), formula.floor(x))),
    "sign": lambda x: x if x.element is I1 else (x > 0).to(x.element) - (x < 0).to(x.element),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "exp2": lambda x: x.full(2) ** x,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "digamma": lambda x: where(x.equals(0), -1 / x, apply("chlo.digamma", x)),
    "hypot": lambda x, y: abs(apply("complex", x, y)),
    "fmax": lambda x, y: where(is_nan(y) | (x > y), x, y),
    "fmin": lambda x, y: where(is_nan(y) | (x < y), x, y),
    "relu": lambda x: maximum(x, 0),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x * scale, formula.expm1(x * inner) * (alpha * scale)),
    "silu": lambda x: x * apply("logistic", x),
    "softplus": _softplus,
}


@RULES.family(_FORMULAS)
def _formula(function: Callable[..., Term], b: Lowering, *operands: Any, dtype: Type) -> Value:
    given = iter(terms(b, dtype, *(x for x in operands if x is not None)))
    return function(*(None if x is None else next(given) for x in operands)).to(dtype).value


@RULES.family({f"{op}.{kind}": op for op in ("add", "sub") for kind in ("Tensor", "Scalar")})
def _add(op: str, b: Lowering, x: Operand, y: Operand, alpha: Operand, *, dtype: Type) -> Value:
    first, second, factor = terms(b, dtype, x, y, alpha)
    second = second if alpha == 1 else second * factor
    return (first + second if op == "add" else first - second).to(dtype).value


def _floored(b: Lowering, x: Term, y: Term) -> Term:
    """By way of the remainder, as in Python: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    if not isinstance(x.element, FloatType):
        return Term(b, floor_divide(b, x.value, y.value))
    rest = x % y
    quotient = formula.rint((x - rest) / y) - (rest.differs(0) & ((rest < 0) ^ (y < 0))).to(x.element)
    return where(y.equals(0), x / y, quotient)


@RULES.op("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "true_divide.Tensor")
def _divide(b: Lowering, x: Operand, y: Operand, rounding: str | None = None, *, dtype: Type) -> Value:
    first, second = terms(b, dtype, x, y)
    quotient = _floored(b, first, second) if rounding == "floor" else first / second
    return (_FORMULAS["trunc"](quotient) if rounding == "trunc" else quotient).to(dtype).value


@RULES.op("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def _remainder(b: Lowering, x: Operand, y: Operand, *, dtype: Type) -> Value:
    return b.convert(floor_modulo(b, *(term.value for term in terms(b, dtype, x, y))), dtype)


_POWERS: dict[float, Callable[[Term], Term]] = {
    1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x, 0.5: formula.sqrt, -0.5: lambda x: apply("rsqrt", x),
    -1: lambda x: 1 / x, -2: lambda x: 1 / (x * x),
}  # fmt: skip


@RULES.op("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def _power(b: Lowering, x: Operand, y: Operand, *, dtype: Type) -> Value:
    base, exponent = terms(b, dtype, x, y)
    return (_POWERS[y](base) if isinstance(y, int | float) and y in _POWERS else base**exponent).to(dtype).value


@RULES.family({f"{op}.{kind}": op for op in ("eq", "ne", "lt", "le", "gt", "ge") for kind in ("Tensor", "Scalar")})
def _compare(direction: str, b: Lowering, x: Operand, y: Operand) -> Value:
    element = common_type(x, y)
    first, second = (term.to(element).value for term in terms(b, element, x, y))
    return b.compare(direction.upper(), first, second)


@RULES.op("where.self")
def _where(b: Lowering, condition: Value, x: Operand, y: Operand, *, dtype: Type) -> Value:
    terms(b, I1, condition, x, y)  # for its check that they broadcast
    return b.select(cast(b, condition, I1), cast(b, x, dtype), cast(b, y, dtype))


@RULES.op("abs")
def _absolute(b: Lowering, x: Value) -> Value:
    return magnitude(b, x)


@RULES.op("round.decimals")
def _round(b: Lowering, x: Value, decimals: int) -> Value:
    number, power = terms(b, x.element, x, 10.0 ** abs(decimals))
    rounded = formula.rint(number * power) / power if decimals >= 0 else formula.rint(number / power) * power
    return rounded.to(x.element).value


def _times_two_to_the(x: Term, exponent: Term) -> Term:
    """In float64, and in two halves, since the power alone may overflow."""
    half, two = formula.floor(exponent.to(F64) / 2), Term(x.hlo, x.hlo.constant(2, F64))
    half = where(formula.is_finite(half), half, 0)
    wide = ComplexType(F64) if isinstance(x.element, ComplexType) else F64
    return x.to(wide) * (two**half).to(wide) * (two ** (exponent.to(F64) - half)).to(wide)


@RULES.op("ldexp.Tensor")
def _scale(b: Lowering, x: Value, exponent: Value, *, dtype: Type) -> Value:
    broadcast_shape(x.shape, exponent.shape)
    return _times_two_to_the(Term(b, x), Term(b, exponent)).to(dtype).value


@RULES.op("frexp.Tensor")
def _mantissa_and_exponent(b: Lowering, x: Value) -> list[Value]:
    number = Term(b, x).to(F64)
    is_tiny = abs(number) < 2.0**-1000  # a subnormal number has no exponent in its bits
    biased = abs(where(is_tiny, number * 2.0**100, number)).bits() >> 52
    exponent = where(formula.is_finite(number) & number.differs(0), where(is_tiny, biased - 100, biased) - 1022, 0)
    return [_times_two_to_the(number, -exponent).to(x.element).value, exponent.to(I32).value]


@RULES.op("rrelu_with_noise_functional")
def _randomised_relu(
    b: Lowering, state: Variable | None, x: Value, noise: Value, low: float, high: float, is_training: bool
) -> list[Value]:
    if state is None:
        return [_formula(_FORMULAS["leaky_relu"], b, x, (low + high) / 2, dtype=x.element), noise]
    slopes = b.add(b.multiply(uniform(b, state, x.shape, x.element), high - low), low)
    slopes = b.select(b.compare("LE", x, 0), slopes, 1)
    return [b.multiply(x, slopes), slopes]


@RULES.op("isnan")
def _is_nan(b: Lowering, x: Value) -> Value:
    return b.compare("NE", x, x)


@RULES.op("isinf")
def _is_infinite(b: Lowering, x: Value) -> Value:
    if isinstance(x.element, ComplexType):
        return b.or_(_is_infinite(b, b.apply("real", x)), _is_infinite(b, b.apply("imag", x)))
    return formula.is_inf(Term(b, x)).value if isinstance(x.element, FloatType) else b.full(x.shape, False, I1)


@RULES.op("signbit")
def _sign_bit(b: Lowering, x: Value) -> Value:
    return b.compare("LT", Term(b, x).bits().value if isinstance(x.element, FloatType) else x, 0)


@RULES.op("_to_copy", "clone", "alias", "lift_fresh_copy", "prims.convert_element_type")
def _convert(b: Lowering, x: Value, *, dtype: Type) -> Value:
    return cast(b, x, dtype)


@RULES.op("view.dtype")
def _bitcast(b: Lowering, x: Value, *, dtype: Type) -> Value:
    """Between types of different widths, the last dimension grows or shrinks."""
    old, new = (dtype_of(element).itemsize for element in (x.element, dtype))
    if old == new:
        return b.bitcast(x, dtype)
    *outer, last = x.shape
    pieces = b.reshape(x, (*outer, last * old // new, new // old)) if new > old else x
    return b.reshape(b.bitcast(pieces, dtype), (*outer, last * old // new))


@RULES.op("complex")
def _complex(b: Lowering, real: Value, imaginary: Value) -> Value:
    return b.apply("complex", real, imaginary)


@RULES.op("polar")
def _polar(b: Lowering, radius: Value, angle: Value) -> Value:
    return b.apply("complex", *(b.multiply(radius, b.apply(name, angle)) for name in ("cosine", "sine")))


@RULES.op("angle")
def _angle(b: Lowering, x: Value, *, dtype: Type) -> Value:
    if isinstance(x.element, ComplexType):
        return b.apply("atan2", b.apply("imag", x), b.apply("real", x))
    (real,) = terms(b, dtype, x)
    return where(is_nan(real), real, where(real < 0, math.pi, real.full(0))).to(dtype).value


@RULES.op("_conj", "_conj_physical")
def _conjugate(b: Lowering, x: Value) -> Value:
    return conjugate(b, x)


@RULES.op("view_as_real")
def _as_pairs(b: Lowering, x: Value) -> Value:
    return stack(b, b.apply("real", x), b.apply("imag", x), axis=-1)


@RULES.op("view_as_complex")
def _from_pairs(b: Lowering, x: Value) -> Value:
    return b.apply("complex", *(b.reshape(b.slice_along(x, -1, at, at + 1), x.shape[:-1]) for at in (0, 1)))
