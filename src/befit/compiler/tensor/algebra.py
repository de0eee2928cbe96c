"""Identities of elementwise ops. Each holds for every input: NaN, infinities and signed zeros too."""

import math

import numpy as np

from befit.compiler.tensor.matching import made_by, splat_of
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import F32, F64, I1, FloatType, Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()

_NEUTRAL = {"add": -0.0, "multiply": 1, "or": 0, "xor": 0, "maximum": -math.inf, "minimum": math.inf}
_NEUTRAL_ON_THE_RIGHT = {"subtract": 0.0, "divide": 1, "power": 1, "shift_left": 0, "shift_right_logical": 0}


def _is(value: Value, number: float) -> bool:
    splat = splat_of(value)
    if splat is None or float(splat) != number:
        return False
    return not isinstance(value.element, FloatType) or math.copysign(1, float(splat)) == math.copysign(1, number)


@RULES.on(*(f"stablehlo.{name}" for name in _NEUTRAL | _NEUTRAL_ON_THE_RIGHT))
def drop_neutral_operand(hlo: Hlo, op: Operation) -> Value | None:
    name, (left, right) = op.name.removeprefix("stablehlo."), op.operands
    if name in _NEUTRAL:
        return right if _is(left, _NEUTRAL[name]) else left if _is(right, _NEUTRAL[name]) else None
    return left if _is(right, _NEUTRAL_ON_THE_RIGHT[name]) else None


@RULES.on("stablehlo.and", "stablehlo.or")
def decide_logic(hlo: Hlo, op: Operation) -> Value | None:
    """One known truth value either decides the result, or leaves it to the other operand."""
    if op.result.element is I1:
        for one, other in (op.operands, op.operands[::-1]):
            if (known := splat_of(one)) is not None:
                return one if bool(known) == (op.name == "stablehlo.or") else other
    return op.operands[0] if op.operands[0] is op.operands[1] else None


@RULES.on("stablehlo.convert", "stablehlo.bitcast_convert")
def drop_needless_conversion(hlo: Hlo, op: Operation) -> Value | None:
    source = op.operands[0]
    if source.type is op.result.type:
        return source
    if op.name == "stablehlo.bitcast_convert" and (inner := made_by(source, op.name)):
        return inner.operands[0] if inner.operands[0].type is op.result.type else None
    return None


@RULES.on("stablehlo.select")
def decide_select(hlo: Hlo, op: Operation) -> Value | None:
    predicate, on_true, on_false = op.operands
    known = splat_of(predicate)
    return on_true if on_true is on_false else None if known is None else on_true if known else on_false


@RULES.on("stablehlo.divide")
def multiply_by_exact_reciprocal(hlo: Hlo, op: Operation) -> Value | None:
    divisor = splat_of(op.operands[1])
    if divisor is None or op.result.element not in (F32, F64) or not 1e-30 < abs(float(divisor)) < 1e30:
        return None
    return hlo.multiply(op.operands[0], 1 / float(divisor)) if abs(np.frexp(divisor)[0]) == 0.5 else None


@RULES.on("stablehlo.power")
def square_by_multiplying(hlo: Hlo, op: Operation) -> Value | None:
    return hlo.multiply(op.operands[0], op.operands[0]) if _is(op.operands[1], 2) else None


@RULES.on(*ELEMENTWISE)
def compute_before_broadcasting(hlo: Hlo, op: Operation) -> Value | None:
    """Work on broadcasts alone is done once for each distinct element."""
    if not op.result.shape:
        return None
    broadcasts = {x: made_by(x, "stablehlo.broadcast_in_dim") for x in op.operands if splat_of(x) is None}
    sources = {x: broadcast for x, broadcast in broadcasts.items() if broadcast}
    if not sources or len(sources) < len(broadcasts):
        return None
    shape = op.result.shape
    varying = sorted(
        {
            dim
            for broadcast in sources.values()
            for dim, size in zip(broadcast.integers("broadcast_dimensions"), broadcast.operands[0].shape)
            if size != 1
        }
    )
    small = [shape[dim] for dim in varying]
    if math.prod(small) == op.result.tensor.size:
        return None

    def shrunk(operand: Value) -> Value:
        if operand not in sources:
            return hlo.constant(np.broadcast_to(np.asarray(splat_of(operand)), small))
        source, dims = sources[operand].operands[0], sources[operand].integers("broadcast_dimensions")
        kept = [(varying.index(dim), size) for dim, size in zip(dims, source.shape) if size != 1]
        return hlo.broadcast_in_dim(hlo.reshape(source, [size for _, size in kept]), small, [dim for dim, _ in kept])

    return hlo.broadcast_in_dim(hlo.like(op, map(shrunk, op.operands))[0], shape, varying)
