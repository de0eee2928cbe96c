"""Arithmetic, comparisons, activations and conversions. Operands broadcast as in NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.dialects.stablehlo.formula import Term, apply, copysign, exp, expm1, log1p, maximum, minimum, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import floor_modulo, magnitude
from befit.importers.graphs.shared.networks import gelu
from befit.importers.graphs.shared.reductions import widened
from befit.importers.graphs.table import Rules
from befit.importers.onnx.elements import ELEMENTS
from befit.ir import F32, F64, I1, I32, I64, FloatType, IntegerType, Type, Value
from befit.ir.dtypes import dtype_of, float_info
from befit.passes.shapes.varying import is_found
from befit.sizes import assume, typical

RULES = Rules()

_SAME_IN_STABLEHLO = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseNot": "not", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Ceil": "ceil", "Cos": "cosine", "Exp": "exponential", "Expm1": "exponential_minus_one",
    "Floor": "floor", "Log": "log", "Log1p": "log_plus_one", "Mul": "multiply", "Neg": "negate", "Not": "not",
    "Or": "or", "Round": "round_nearest_even", "Sigmoid": "logistic", "Sin": "sine", "Sqrt": "sqrt", "Sub": "subtract",
    "Tan": "tan", "Tanh": "tanh", "Xor": "xor",
    "Acos": "chlo.acos", "Acosh": "chlo.acosh", "Asin": "chlo.asin", "Asinh": "chlo.asinh", "Atan": "chlo.atan",
    "Atanh": "chlo.atanh", "Cosh": "chlo.cosh", "Erf": "chlo.erf", "Sinh": "chlo.sinh",
}  # fmt: skip

_Activations = dict[str, tuple[Callable[..., Term], tuple[float, ...]]]
_ACTIVATIONS: _Activations = {
    "Relu": (lambda x: maximum(x, 0), ()),
    "LeakyRelu": (lambda x, alpha: where(x < 0, x * alpha, x), (0.01,)),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
    "Elu": (lambda x, alpha: where(x < 0, expm1(x) * alpha, x), (1,)),
    "HardSigmoid": (lambda x, alpha, beta: minimum(maximum(x * alpha + beta, 0), 1), (0.2, 0.5)),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Softplus": (lambda x: maximum(x, 0) + log1p(exp(-abs(x))), ()),
}
"""Each with the defaults of its alpha and its beta."""
NAMED_ACTIVATIONS: _Activations = {
    **_ACTIVATIONS,
    "Sigmoid": (lambda x: apply("logistic", x), ()),
    "Tanh": (lambda x: apply("tanh", x), ()),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "ScaledTanh": (lambda x, alpha, beta: apply("tanh", x * beta) * alpha, (1, 1)),
    "Clip": (lambda x, low, high: minimum(maximum(x, low), high), (-math.inf, math.inf)),
}
"""Those that recurrent cells and fused layers name in an attribute."""


@RULES.family(_SAME_IN_STABLEHLO)
def _same(name: str, b: Lowering, *operands: Value) -> Value:
    return b.apply(name, *operands)


def activated(b: Lowering, x: Value, name: str, parameters: Sequence[float | None]) -> Value:
    """A parameter that is missing has its default. No name stands for no activation."""
    if not name:
        return x
    if name not in NAMED_ACTIVATIONS:
        raise b.error(f"has the activation '{name}', which is not supported")
    function, defaults = NAMED_ACTIVATIONS[name]
    pairs = zip([*parameters, None, None], defaults)
    return function(Term(b, x), *(usual if given is None else given for given, usual in pairs)).value


@RULES.family({name: name for name in _ACTIVATIONS})
def _activation(name: str, b: Lowering, x: Value, *, alpha: float | None = None, beta: float | None = None) -> Value:
    return activated(b, x, name, [alpha, beta])


@RULES.op("Selu")
def _selu(b: Lowering, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return b.multiply(activated(b, x, "Elu", [alpha]), gamma)


@RULES.op("PRelu")
def _parametric_relu(b: Lowering, x: Value, slope: Value) -> Value:
    return b.select(b.compare("LT", x, 0), b.multiply(x, slope), x)


@RULES.op("Shrink")
def _shrink(b: Lowering, x: Value, *, bias: float = 0, lambd: float = 0.5) -> Value:
    t = Term(b, x if isinstance(x.element, FloatType) else b.convert(x, F64))
    return where(t < -lambd, t + bias, where(t > lambd, t - bias, 0)).to(x.element).value


@RULES.op("Gelu", "com.microsoft.Gelu")
def _gelu(b: Lowering, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return gelu(b, x, approximate == "tanh")


RULES.op("Abs")(magnitude)


@RULES.op("Sign")
def _sign(b: Lowering, x: Value) -> Value:
    return b.minimum(x, 1) if kind_of(x.element) == "unsigned" else b.apply("sign", x)


@RULES.op("Div")
def _divide(b: Lowering, x: Value, y: Value) -> Value:
    """Of a size such as `n - 1`, the build is for where it is not negative. That keeps the quotient's expression
    short."""
    if x.element in (I32, I64) and x.tensor.size == y.tensor.size == 1 and b.is_known(y) and b.integer(y) > 0:
        (size,) = b.entries(x)
        if (
            not isinstance(size, Value)
            and not is_found(size)
            and typical(size) >= 0
            and b.runs == 1
            and assume(size >= 0)
        ):
            return b.full(max(x.shape, y.shape), size // b.integer(y), x.element)
    return b.divide(x, y)


@RULES.op("Reciprocal")
def _reciprocal(b: Lowering, x: Value) -> Value:
    return b.divide(1, x)


@RULES.family({"Equal": "EQ", "Less": "LT", "LessOrEqual": "LE", "Greater": "GT", "GreaterOrEqual": "GE"})
def _compare(direction: str, b: Lowering, x: Value, y: Value) -> Value:
    return b.compare(direction, x, y)


@RULES.family({"Max": Hlo.maximum, "Min": Hlo.minimum, "Sum": Hlo.add})
def _of_all(combine: Callable[[Hlo, Value, Value], Value], b: Lowering, *operands: Value) -> Value:
    return functools.reduce(functools.partial(combine, b), operands)


@RULES.op("Mean")
def _mean(b: Lowering, *operands: Value) -> Value:
    return b.divide(_of_all(Hlo.add, b, *operands), len(operands))


@RULES.op("Where")
def _select(b: Lowering, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@RULES.op("Clip")
def _clip(b: Lowering, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    for combine, bound in (b.maximum, low), (b.minimum, high):
        x = x if bound is None else combine(x, b.convert(b.reshape(bound, ()), x.element))
    return x


@RULES.op("Pow")
def _power(b: Lowering, x: Value, y: Value) -> Value:
    """Squares and cubes are far cheaper as products."""
    if b.is_known(y) and y.tensor.size == 1 and len(y.shape) <= len(x.shape) and b.array(y).item() in (1, 2, 3):
        return functools.reduce(b.multiply, [x] * int(b.array(y).item()))
    are_whole = isinstance(x.element, IntegerType) and isinstance(y.element, IntegerType)
    common = x.element if x.element is y.element else I64 if are_whole else F64
    return b.convert(b.apply("power", b.convert(x, common), b.convert(y, common)), x.element)


@RULES.op("Mod")
def _modulo(b: Lowering, x: Value, y: Value, *, fmod: int = 0) -> Value:
    if fmod:
        return b.apply("remainder", x, y)
    rest = Term(b, floor_modulo(b, x, y))
    if not isinstance(x.element, FloatType):
        return rest.value
    return where(rest.equals(0), copysign(rest, Term(b, b.broadcast_to(y, rest.value.shape))), rest).value


@RULES.op("BitShift")
def _shift(b: Lowering, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return (Term(b, x) << Term(b, y) if direction == "LEFT" else Term(b, x) >> Term(b, y)).value


@RULES.op("IsNaN")
def _is_nan(b: Lowering, x: Value) -> Value:
    return b.compare("NE", x, x)


@RULES.op("IsInf")
def _is_infinite(b: Lowering, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    t = Term(b, widened(b, x))
    return ((t.equals(-math.inf) & detect_negative) | (t.equals(math.inf) & detect_positive)).value


def cast(b: Lowering, x: Value, element: Type, saturates: bool = True) -> Value:
    if element is x.element:
        return x
    if element is I1:
        return b.compare("NE", x, 0)
    if element is ELEMENTS[24]:
        raise b.error(f"rounds to {element}, which is not supported")
    if isinstance(element, FloatType) and bit_width(element) <= 8 and saturates:
        most = float(float_info(dtype_of(element)).max)
        x = apply("clamp", -most, Term(b, b.convert(x, F64 if x.element is F64 else F32)), most).value
    elif isinstance(x.element, FloatType) and isinstance(element, IntegerType) and element.width < 32:
        x = b.convert(x, I32)  # as a CPU does it, so that 300.0 wraps to a byte where StableHLO would saturate
        if element.width < 8:  # the standard leaves this open, and its own implementation gives 0
            x = b.select(b.compare("EQ", b.convert(b.convert(x, element), I32), x), x, 0)
    return b.convert(x, element)


@RULES.op("Cast")
def _cast(b: Lowering, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if to not in ELEMENTS:
        raise b.error("casts to a string, or to a type that is not supported")
    return cast(b, x, ELEMENTS[to], bool(saturate))


@RULES.op("CastLike")
def _cast_like(b: Lowering, x: Value, other: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(b, x, other.element, bool(saturate))


@RULES.op("BitCast")
def _bitcast(b: Lowering, x: Value, *, to: int) -> Value:
    return b.convert(x, ELEMENTS[to]) if I1 in (x.element, ELEMENTS[to]) else b.bitcast(x, ELEMENTS[to])
