"""Identities of elementwise ops. Each holds for every input: NaN, infinities and signed zeros too."""

import math

import numpy as np

from befit.dialects.common import scalar_type
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import F32, F64, FloatType, IntegerType, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import if_same_type, made_by, splat_of

RULES: Rules[Hlo] = Rules()
STATIC_RULES: Rules[Hlo] = Rules()

_NEUTRAL = {"add": -0.0, "multiply": 1, "and": -1, "or": 0, "xor": 0, "maximum": -math.inf, "minimum": math.inf}
_NEUTRAL_ON_THE_RIGHT = {
    "subtract": 0.0, "divide": 1, "power": 1, "shift_left": 0, "shift_right_arithmetic": 0, "shift_right_logical": 0,
}  # fmt: skip
_ABSORBING = {"multiply": 0, "and": 0, "or": -1}
"""For integers only: a float times zero may be NaN or minus zero."""


def _is(value: Value, number: float) -> bool:
    """Whether every element is this number. A zero's sign counts, and for integers -1 is all ones."""
    if (splat := splat_of(value)) is None:
        return False
    if isinstance(value.element, IntegerType):
        ones = 2**value.element.width - 1
        return int(splat) == number or (number == -1 and int(splat) == ones)
    is_equal = isinstance(value.element, FloatType) and float(splat) == number
    return is_equal and math.copysign(1, float(splat)) == math.copysign(1, number)


@RULES.on(*(f"stablehlo.{name}" for name in _NEUTRAL | _NEUTRAL_ON_THE_RIGHT))
def drop_neutral_operand(hlo: Hlo, op: Operation) -> Value | None:
    name, (left, right) = op.name.removeprefix("stablehlo."), op.operands
    if name in _NEUTRAL and _is(left, _NEUTRAL[name]):
        return if_same_type(op, right)
    neutral = _NEUTRAL[name] if name in _NEUTRAL else _NEUTRAL_ON_THE_RIGHT[name]
    return if_same_type(op, left) if _is(right, neutral) else None


@RULES.on(*(f"stablehlo.{name}" for name in _ABSORBING))
def keep_absorbing_operand(hlo: Hlo, op: Operation) -> Value | None:
    for operand in op.operands if isinstance(scalar_type(op.result.type), IntegerType) else ():
        if _is(operand, _ABSORBING[op.name.removeprefix("stablehlo.")]):
            return if_same_type(op, operand)
    return None


@RULES.on("stablehlo.and", "stablehlo.or", "stablehlo.maximum", "stablehlo.minimum")
def combine_with_itself(hlo: Hlo, op: Operation) -> Value | None:
    return if_same_type(op, op.operands[0]) if op.operands[0] is op.operands[1] else None


@RULES.on("stablehlo.negate", "stablehlo.not", "stablehlo.bitcast_convert")
def cancel_inverse(hlo: Hlo, op: Operation) -> Value | None:
    """A quantized negation saturates, and so has no inverse."""
    inner = made_by(op.operands[0], op.name)
    is_real = isinstance(scalar_type(op.result.type), IntegerType | FloatType)
    return if_same_type(op, inner.operands[0]) if inner and (is_real or op.name.endswith("convert")) else None


@RULES.on("stablehlo.select")
def decide_select(hlo: Hlo, op: Operation) -> Value | None:
    predicate, on_true, on_false = op.operands
    known = True if on_true is on_false else splat_of(predicate)
    return None if known is None else if_same_type(op, on_true if known else on_false)


@RULES.on("stablehlo.real", "stablehlo.imag")
def look_into_complex(hlo: Hlo, op: Operation) -> Value | None:
    inner = made_by(op.operands[0], "stablehlo.complex")
    return if_same_type(op, inner.operands[op.name == "stablehlo.imag"]) if inner else None


@STATIC_RULES.on("stablehlo.divide")
def multiply_by_exact_reciprocal(hlo: Hlo, op: Operation) -> Value | None:
    divisor = splat_of(op.operands[1])
    if divisor is None or op.result.element not in (F32, F64) or not 1e-30 < abs(float(divisor)) < 1e30:
        return None
    return hlo.multiply(op.operands[0], 1 / float(divisor)) if abs(np.frexp(divisor)[0]) == 0.5 else None


@STATIC_RULES.on("stablehlo.power")
def square_by_multiplying(hlo: Hlo, op: Operation) -> Value | None:
    return hlo.multiply(op.operands[0], op.operands[0]) if _is(op.operands[1], 2) else None


@STATIC_RULES.on(*ELEMENTWISE)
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
            return hlo.splat(small, np.asarray(splat_of(operand)))
        source, dims = sources[operand].operands[0], sources[operand].integers("broadcast_dimensions")
        kept = [(varying.index(dim), size) for dim, size in zip(dims, source.shape) if size != 1]
        return hlo.broadcast_in_dim(hlo.reshape(source, [size for _, size in kept]), small, [dim for dim, _ in kept])

    return hlo.broadcast_in_dim(hlo.like(op, map(shrunk, op.operands))[0], shape, varying)
