"""Quantised tensors as export has them: plain integers, between ops that scale them."""

from typing import Any

from befit.dialects.stablehlo.formula import Term, apply, rint
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.products import matmul
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast
from befit.ir import F32, I32, Type, Value

RULES = Rules()

_PER_TENSOR = "per_tensor", "per_tensor.tensor", "per_tensor.tensor2"
_KINDS = dict.fromkeys(_PER_TENSOR, False) | {"per_channel": True}


def _parameters(b: Lowering, x: Value, per_channel: bool, scale: Operand, zero: Any, *rest: Any) -> list[Term]:
    """The scale, the zero point, the least level and the greatest. Per channel, an axis stands before the last two."""
    pair = [cast(b, each, F32) for each in (scale, 0 if zero is None else zero)]
    axes = [b.axis(rest[0], len(x.shape))] if per_channel else []
    spread = [b.broadcast_in_dim(y, x.shape, axes) if axes and y.shape else b.reshape(y, ()) for y in pair]
    return [Term(b, y) for y in (*spread, *(b.reshape(cast(b, end, F32), ()) for end in rest[len(axes) :][:2]))]


def _unbounded_levels(b: Lowering, x: Value, scale: Term, zero: Term) -> Term:
    return rint(Term(b, x).to(F32) * (1 / scale)) + zero


@RULES.family({f"quantized_decomposed.quantize_{kind}": flag for kind, flag in _KINDS.items()})
def _quantise(per_channel: bool, b: Lowering, x: Value, *how: Any, dtype: Type) -> Value:
    scale, zero, least, most = _parameters(b, x, per_channel, *how)
    return apply("clamp", least, _unbounded_levels(b, x, scale, zero), most).to(dtype).value


@RULES.family({f"quantized_decomposed.dequantize_{kind}": flag for kind, flag in _KINDS.items()})
def _dequantise(per_channel: bool, b: Lowering, x: Value, *how: Any, dtype: Type) -> Value:
    scale, zero, *_ = _parameters(b, x, per_channel, *how)
    return ((Term(b, x).to(F32) - zero) * scale).to(dtype).value


@RULES.family({f"fake_quantize_per_{kind}_affine_cachemask": kind == "channel" for kind in ("tensor", "channel")})
def _round_to_levels(per_channel: bool, b: Lowering, x: Value, *how: Any) -> list[Value]:
    """The second result says which elements were in range."""
    scale, zero, least, most = _parameters(b, x, per_channel, *how)
    levels = _unbounded_levels(b, x, scale, zero)
    rounded = (apply("clamp", least, levels, most) - zero) * scale
    return [rounded.to(x.element).value, ((levels >= least) & (levels <= most)).value]


@RULES.op("_int_mm")
def _integer_product(b: Lowering, x: Value, y: Value) -> Value:
    return matmul(b, b.convert(x, I32), b.convert(y, I32))
