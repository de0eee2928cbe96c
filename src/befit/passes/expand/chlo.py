"""The chlo dialect on real numbers."""

import math
from collections.abc import Callable

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.dialects.stablehlo.formula import Term, apply, atan2, is_inf, is_nan, terms, where
from befit.dialects.stablehlo.inference.chlo import BROADCASTING, broadcast_operands
from befit.ir import (
    F32,
    F64,
    UI64,
    Attribute,
    DenseElementsAttr,
    DialectAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    Operation,
    Value,
)
from befit.ir.rewriting import Rules
from befit.passes.expand import real_math

RULES: Rules[Hlo] = Rules()


def _next_after(x: Term, y: Term) -> Term:
    bits = x.bits()
    smallest = where(y < 0, bits.full(1 - 2 ** (bit_width(x.element) - 1)), 1)
    stepped = where(x.equals(0), smallest, where((x < y) ^ (x > 0), bits - 1, bits + 1))
    return where(is_nan(x), x, where(is_nan(y) | x.equals(y), y, stepped.bitcast(x.element)))


def _multiply_high(x: Term, y: Term) -> Term:
    width, is_signed = bit_width(x.element), kind_of(x.element) == "signed"
    if width < 64:
        wide = IntegerType(max(8, 2 * width), "" if is_signed else "u")
        return (x.to(wide) * y.to(wide) >> width).to(x.element)
    (x_high, x_low), (y_high, y_low) = ((word >> 32, word & (2**32 - 1)) for word in (x.to(UI64), y.to(UI64)))
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = (x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & (2**32 - 1)) >> 32)).to(x.element)
    return high - where(x < 0, y, 0) - where(y < 0, x, 0) if is_signed else high


_IN_OWN_PRECISION: dict[str, Callable[..., Term]] = {
    "chlo.atan": lambda x: atan2(x, 1),
    "chlo.conj": lambda x: x,
    "chlo.is_inf": is_inf,
    "chlo.is_neg_inf": lambda x: x.to(F64).equals(-math.inf),
    "chlo.is_pos_inf": lambda x: x.to(F64).equals(math.inf),
    "chlo.mulhi": _multiply_high,
    "chlo.next_after": _next_after,
    "chlo.square": lambda x: x * x,
    "chlo.tan": lambda x: apply("tan", x),
}
_IN_FLOAT64: dict[str, Callable[..., Term]] = {
    "chlo.acos": real_math.acos,
    "chlo.acosh": real_math.acosh,
    "chlo.asin": real_math.asin,
    "chlo.asinh": real_math.asinh,
    "chlo.atanh": real_math.atanh,
    "chlo.bessel_i1e": real_math.bessel_i1e,
    "chlo.cosh": real_math.cosh,
    "chlo.digamma": real_math.digamma,
    "chlo.erf_inv": real_math.erf_inv,
    "chlo.lgamma": real_math.lgamma,
    "chlo.polygamma": real_math.polygamma,
    "chlo.sinh": real_math.sinh,
    "chlo.zeta": real_math.zeta,
}


@RULES.on(*_IN_OWN_PRECISION)
def _in_own_precision(hlo: Hlo, op: Operation) -> Value:
    return _IN_OWN_PRECISION[op.name](*terms(hlo, op.operands)).value


@RULES.on("chlo.erf_inv")
def _narrow_erf_inv(hlo: Hlo, op: Operation) -> Value | None:
    """Every normal draw goes through this, so it stays in float32."""
    (x,) = terms(hlo, op.operands)
    return None if x.element is F64 else real_math.erf_inv_in_float32(x.to(F32)).to(x.element).value


@RULES.on(*_IN_FLOAT64)
def _in_float64(hlo: Hlo, op: Operation) -> Value:
    return _IN_FLOAT64[op.name](*(x.to(F64) for x in terms(hlo, op.operands))).to(op.result.element).value


@RULES.on("chlo.constant")
def _constant(hlo: Hlo, op: Operation) -> Value:
    return hlo.constant(op.get("value", DenseElementsAttr).array)


@RULES.on("chlo.constant_like")
def _constant_like(hlo: Hlo, op: Operation) -> Value | None:
    value = op.attributes.get("value")
    return (
        hlo.full(op.result.shape, value.value, op.result.element)
        if isinstance(value, FloatAttr | IntegerAttr)
        else None
    )


@RULES.on(*(f"chlo.broadcast_{name}" for name in BROADCASTING))
def _broadcasting(hlo: Hlo, op: Operation) -> Value:
    name, (shape, placements) = op.name.removeprefix("chlo.broadcast_"), broadcast_operands(op)
    operands = [hlo.broadcast_in_dim(value, shape, axes) for value, axes in zip(op.operands, placements)]
    enums: dict[str, Attribute] = {
        key: EnumAttr(*value.body.strip("<>").split()[:2])
        for key, value in op.attributes.items()
        if isinstance(value, DialectAttr) and key in ("comparison_direction", "compare_type")
    }
    is_chlo = f"chlo.{name}" in _IN_OWN_PRECISION | _IN_FLOAT64
    return hlo.single(f"chlo.{name}" if is_chlo else name, *operands, like=None, **enums)
