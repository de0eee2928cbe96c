"""Arithmetic, comparisons and conversions. Operands broadcast as in NumPy."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate, floor_divide, floor_modulo
from befit.importers.graphs.table import Rules
from befit.ir import F32, I1, I32, UI8, ComplexType, IntegerType, Type, Value
from befit.sizes import unify

RULES = Rules()

_SAME_IN_STABLEHLO = {
    "Abs": "abs", "Add": "add", "AddV2": "add", "Atan2": "atan2", "BitwiseAnd": "and", "BitwiseOr": "or",
    "BitwiseXor": "xor", "Ceil": "ceil", "Complex": "complex", "ComplexAbs": "abs", "Cos": "cosine", "Div": "divide",
    "Exp": "exponential", "Expm1": "exponential_minus_one", "Floor": "floor", "Imag": "imag", "Invert": "not",
    "IsFinite": "is_finite", "Log": "log", "Log1p": "log_plus_one", "LogicalAnd": "and", "LogicalNot": "not",
    "LogicalOr": "or", "Maximum": "maximum", "Mod": "remainder", "Mul": "multiply",
    "Neg": "negate", "Real": "real", "RealDiv": "divide", "Rint": "round_nearest_even", "Rsqrt": "rsqrt",
    "Sigmoid": "logistic", "Sign": "sign", "Sin": "sine", "Sqrt": "sqrt", "Sub": "subtract", "Tan": "tan",
    "Tanh": "tanh", "TruncateMod": "remainder",
    "Acos": "chlo.acos", "Acosh": "chlo.acosh", "Asin": "chlo.asin", "Asinh": "chlo.asinh", "Atan": "chlo.atan",
    "Atanh": "chlo.atanh", "BesselI1e": "chlo.bessel_i1e", "Cosh": "chlo.cosh",
    "Erf": "chlo.erf", "Erfc": "chlo.erfc", "Erfinv": "chlo.erf_inv", "Lgamma": "chlo.lgamma",
    "NextAfter": "chlo.next_after", "Polygamma": "chlo.polygamma", "Sinh": "chlo.sinh", "Zeta": "chlo.zeta",
}  # fmt: skip


@RULES.family(_SAME_IN_STABLEHLO)
def _same(name: str, b: Lowering, *operands: Value) -> Value:
    return b.apply(name, *operands)


@RULES.family({"Less": "LT", "LessEqual": "LE", "Greater": "GT", "GreaterEqual": "GE"})
def _compare(direction: str, b: Lowering, x: Value, y: Value) -> Value:
    return b.compare(direction, x, y)


@RULES.family({"Equal": "EQ", "NotEqual": "NE"})
def _equal(direction: str, b: Lowering, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    clash = not all(1 in sizes or unify(*sizes) for sizes in zip(reversed(x.shape), reversed(y.shape)))
    return b.constant(direction == "NE") if clash and not incompatible_shape_error else b.compare(direction, x, y)


@RULES.op("Minimum")
def _minimum(b: Lowering, x: Value, y: Value) -> Value:
    """`tf.math.bincount` sizes its result as `min(most, max(least, size))`, which is known if the bounds meet."""
    inner = y.producer
    if inner and inner.name == "stablehlo.maximum" and x.type is y.type and isinstance(x.element, IntegerType):
        least = inner.operands[0]
        if b.is_known(x) and b.is_known(least) and (b.array(x) <= b.array(least)).all():
            return x
    return b.minimum(x, y)


@RULES.op("Digamma")
def _digamma(b: Lowering, x: Value) -> Value:
    return b.select(b.compare("EQ", x, 0), -math.inf, b.apply("chlo.digamma", x))


@RULES.op("IsNan")
def _is_nan(b: Lowering, x: Value) -> Value:
    return b.compare("NE", x, x)


@RULES.op("IsInf")
def _is_infinite(b: Lowering, x: Value) -> Value:
    return b.compare("EQ", b.apply("abs", x), math.inf)


@RULES.op("SelectV2")
def _select(b: Lowering, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@RULES.op("Select")
def _select_rows(b: Lowering, condition: Value, x: Value, y: Value) -> Value:
    """The condition lines up with the first dimensions, not the last."""
    return b.select(b.broadcast_in_dim(condition, x.shape, range(len(condition.shape))), x, y)


def lowered(b: Hlo, x: Value, bound: Value) -> Value:
    """C++'s `min`, on which a bound of NaN has no effect."""
    return b.select(b.compare("LT", bound, x), bound, x)


def raised(b: Hlo, x: Value, bound: Value) -> Value:
    return b.select(b.compare("GT", bound, x), bound, x)


@RULES.op("ClipByValue")
def _clip(b: Lowering, x: Value, low: Value, high: Value) -> Value:
    return raised(b, lowered(b, x, high), low)


@RULES.op("Cast")
def _cast(b: Lowering, x: Value, *, dst_t: Type, truncate: bool = False) -> Value:
    if truncate and kind_of(x.element) == kind_of(dst_t) == "float" and bit_width(dst_t) < bit_width(x.element):
        raise b.error("narrows floats by truncating, which is not supported")
    if isinstance(x.element, ComplexType) and not isinstance(dst_t, ComplexType):
        x = b.apply("real", x)
    if dst_t is I1 and x.element is not I1:
        return b.compare("NE", x, 0)
    if kind_of(x.element) == "float" and isinstance(dst_t, IntegerType) and dst_t.width < 32:
        x = b.convert(x, I32)  # as a CPU does it, so that 300.0 wraps to a byte where StableHLO would saturate
    return b.convert(x, dst_t)


@RULES.op("Bitcast")
def _bitcast(b: Lowering, x: Value, *, type: Type) -> Value:
    return b.bitcast(x, type)


@RULES.op("AddN")
def _add_all(b: Lowering, *terms: Value) -> Value:
    return functools.reduce(b.add, terms)


@RULES.op("Square")
def _square(b: Lowering, x: Value) -> Value:
    return b.multiply(x, x)


@RULES.op("SquaredDifference")
def _squared_difference(b: Lowering, x: Value, y: Value) -> Value:
    difference = b.subtract(x, y)
    return b.multiply(difference, conjugate(b, difference))


@RULES.op("Reciprocal", "Inv")
def _reciprocal(b: Lowering, x: Value) -> Value:
    return b.divide(1, x)


@RULES.op("Pow")
def _power(b: Lowering, x: Value, y: Value) -> Value:
    """Squares and cubes, as in the tanh form of GELU, are far cheaper as products."""
    if b.is_known(y) and y.tensor.size == 1 and len(y.shape) <= len(x.shape) and b.array(y).item() in (1, 2, 3):
        return functools.reduce(b.multiply, [x] * int(b.array(y).item().real))
    return b.apply("power", x, y)


@RULES.op("Round")
def _round(b: Lowering, x: Value) -> Value:
    return x if isinstance(x.element, IntegerType) else b.apply("round_nearest_even", x)


@RULES.op("TruncateDiv")
def _truncate_divide(b: Lowering, x: Value, y: Value) -> Value:
    quotient = b.divide(x, y)
    if isinstance(x.element, IntegerType):
        return quotient
    return b.select(b.compare("LT", quotient, 0), b.apply("ceil", quotient), b.apply("floor", quotient))


RULES.op("FloorDiv")(floor_divide)


RULES.op("FloorMod")(floor_modulo)


@RULES.family({"DivNoNan": "divide", "MulNoNan": "multiply"})
def zero_if_second_is(name: str, b: Lowering, x: Value, y: Value) -> Value:
    return b.select(b.compare("EQ", y, 0), 0, b.apply(name, x, y))


@RULES.family({"Xlogy": "log", "Xlog1py": "log_plus_one"})
def _times_logarithm(name: str, b: Lowering, x: Value, y: Value) -> Value:
    return b.select(b.compare("EQ", x, 0), 0, b.multiply(x, b.apply(name, y)))


@RULES.op("Xdivy")
def _divide_unless_zero(b: Lowering, x: Value, y: Value) -> Value:
    return b.select(b.compare("EQ", x, 0), 0, b.divide(x, y))


@RULES.family({"LeftShift": "left", "RightShift": "right"})
def _shift(direction: str, b: Lowering, x: Value, y: Value) -> Value:
    kind = "" if direction == "left" else "_arithmetic" if kind_of(x.element) == "signed" else "_logical"
    return b.apply(f"shift_{direction}{kind}", x, b.minimum(b.maximum(y, 0), bit_width(x.element) - 1))


@RULES.op("PopulationCount")
def _count_bits(b: Lowering, x: Value) -> Value:
    return b.convert(b.apply("popcnt", x), UI8)


@RULES.op("Bucketize")
def _bucketize(b: Lowering, x: Value, *, boundaries: Sequence[float]) -> Value:
    if isinstance(x.element, IntegerType):
        x = b.convert(x, F32)
    below = b.compare("LT", b.reshape(x, (*x.shape, 1)), b.constant(np.array(boundaries), x.element))
    return b.subtract(len(boundaries), b.sum(b.convert(below, I32), [len(x.shape)]))


RULES.op("Conj")(conjugate)


@RULES.op("Angle")
def _angle(b: Lowering, x: Value) -> Value:
    return b.apply("atan2", b.apply("imag", x), b.apply("real", x))
