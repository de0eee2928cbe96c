"""Arithmetic that StableHLO spells otherwise than the frameworks do."""

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import kind_of
from befit.importers.graphs.interpreter import Lowering
from befit.ir import I32, ComplexType, FloatType, IntegerAttr, IntegerType, Value
from befit.ir.dtypes import dtype_of, float_info


def magnitude(b: Hlo, x: Value) -> Value:
    """StableHLO's `abs` takes only numbers that have a sign."""
    return x if kind_of(x.element) in ("boolean", "unsigned") else b.apply("abs", x)


def rounded(b: Hlo, product: Value) -> Value:
    """Keeps a product from being fused into an add, where TensorFlow's two roundings decide an index or a level."""
    if not isinstance(product.element, FloatType):
        return product
    info = float_info(dtype_of(product.element))
    return b.apply(
        "reduce_precision",
        product,
        exponent_bits=IntegerAttr(info.nexp, I32),
        mantissa_bits=IntegerAttr(info.nmant, I32),
    )


def _rounds_down(b: Lowering, remainder: Value, y: Value) -> Value:
    """Whether truncating and flooring a quotient differ."""
    return b.and_(b.compare("NE", b.compare("LT", remainder, 0), b.compare("LT", y, 0)), b.compare("NE", remainder, 0))


def floor_divide(b: Lowering, x: Value, y: Value) -> Value:
    quotient = b.divide(x, y)
    if not isinstance(x.element, IntegerType):
        return b.apply("floor", quotient)
    return b.select(_rounds_down(b, b.apply("remainder", x, y), y), b.subtract(quotient, 1), quotient)


def floor_modulo(b: Lowering, x: Value, y: Value) -> Value:
    remainder = b.apply("remainder", x, y)
    return b.select(_rounds_down(b, remainder, y), b.add(remainder, y), remainder)


def conjugate(b: Lowering, x: Value) -> Value:
    if not isinstance(x.element, ComplexType):
        return x
    return b.apply("complex", b.apply("real", x), b.apply("negate", b.apply("imag", x)))
