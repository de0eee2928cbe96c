"""Identities of StableHLO that hold for every input and any shape. `reference.folding` computes constants."""

from collections.abc import Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.branches import taken_branch
from befit.ir import Builder, DenseArrayAttr, FloatType, IntegerType, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.passes.canonicalize.constants import equals, integer_of, put_constant_last

RULES: Rules[Builder] = Rules()

_NEUTRAL = {
    "add": -0.0, "subtract": 0.0, "multiply": 1, "divide": 1, "and": -1, "or": 0, "xor": 0, "shift_left": 0,
    "shift_right_arithmetic": 0, "shift_right_logical": 0,
}  # fmt: skip
_ABSORBING = {"multiply": 0, "and": 0, "or": -1}
"""For integers only: a float times zero may be NaN or minus zero."""


def _named(*names: str) -> list[str]:
    return [f"stablehlo.{name}" for listed in names for name in listed.split()]


def _instead(op: Operation, values: Value | Sequence[Value]) -> Sequence[Value] | None:
    """The values, if they have the very types of the results. Compatible ones would change the types of users."""
    values = (values,) if isinstance(values, Value) else values
    return values if types_of(values) == types_of(op.results) else None


def _source(op: Operation, name: str | None = None) -> Operation | None:
    """The op that made the first operand, if it has this name, or by default the op's own."""
    inner = op.operands[0].producer
    return inner if inner and inner.name == (name or op.name) else None


def _is_static(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.is_static


def _rebuilt(builder: Builder, op: Operation, operand: Value, **lists: Sequence[int]) -> Value:
    attributes = op.attributes | {name: DenseArrayAttr.of(values) for name, values in lists.items()}
    return builder.create(op.name, [operand], [op.result.type], attributes).result


RULES.on(*_named("add and maximum minimum multiply or xor"))(put_constant_last)


@RULES.on(*_named(*_NEUTRAL))
def drop_neutral_operand(builder: Builder, op: Operation) -> Sequence[Value] | None:
    (left, right), name = op.operands, op.name.removeprefix("stablehlo.")
    if name in _ABSORBING and integer_of(right) is not None and equals(right, _ABSORBING[name]):
        return _instead(op, right)
    return _instead(op, left) if equals(right, _NEUTRAL[name]) else None


@RULES.on(*_named("and or maximum minimum"))
def combine_with_itself(builder: Builder, op: Operation) -> Sequence[Value] | None:
    return _instead(op, op.operands[0]) if op.operands[0] is op.operands[1] else None


@RULES.on(*_named("negate not"))
def cancel_involution(builder: Builder, op: Operation) -> Sequence[Value] | None:
    inner, type = _source(op), op.result.type
    is_exact = isinstance(type, TensorType) and isinstance(type.element, IntegerType | FloatType)
    return _instead(op, inner.operands[0]) if inner and is_exact else None


@RULES.on("stablehlo.select")
def decide_select(builder: Builder, op: Operation) -> Sequence[Value] | None:
    predicate, on_true, on_false = op.operands
    known = 1 if on_true is on_false else integer_of(predicate)
    return None if known is None else _instead(op, on_true if known else on_false)


@RULES.on(*_named("convert bitcast_convert reshape slice"))
def drop_step_to_same_type(builder: Builder, op: Operation) -> Sequence[Value] | None:
    return _instead(op, op.operands[0]) if _is_static(op.result) or op.name.endswith("convert") else None


@RULES.on("stablehlo.reshape")
def merge_reshapes(builder: Builder, op: Operation) -> Value | None:
    inner = _source(op)
    return _rebuilt(builder, op, inner.operands[0]) if inner and _is_static(inner.operands[0]) else None


@RULES.on("stablehlo.transpose")
def merge_transposes(builder: Builder, op: Operation) -> Value | Sequence[Value] | None:
    order = op.integers("permutation")
    if inner := _source(op):
        first = inner.integers("permutation")
        return _rebuilt(builder, op, inner.operands[0], permutation=[first[axis] for axis in order])
    return _instead(op, op.operands[0]) if order == tuple(range(len(order))) else None


@RULES.on("stablehlo.broadcast_in_dim")
def merge_broadcasts(builder: Builder, op: Operation) -> Value | Sequence[Value] | None:
    targets = op.integers("broadcast_dimensions")
    if inner := _source(op):
        merged = [targets[axis] for axis in inner.integers("broadcast_dimensions")]
        return _rebuilt(builder, op, inner.operands[0], broadcast_dimensions=merged)
    return _instead(op, op.operands[0]) if targets == tuple(range(len(targets))) else None


@RULES.on("stablehlo.concatenate")
def drop_empty_pieces(builder: Builder, op: Operation) -> Sequence[Value] | None:
    axis = op.integer("dimension")
    pieces = [piece for piece in op.operands if not _is_static(piece) or piece.shape[axis]] or [op.operands[0]]
    if len(pieces) == 1:
        return _instead(op, pieces)
    if len(pieces) == len(op.operands):
        return None
    op.set_operands(pieces)
    return op.results


@RULES.on("stablehlo.pad", "stablehlo.reverse")
def drop_idle_movement(builder: Builder, op: Operation) -> Sequence[Value] | None:
    if op.name == "stablehlo.reverse":
        is_idle = not op.integers("dimensions")
    else:
        is_idle = not any(
            any(op.integers(name)) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
        )
    return _instead(op, op.operands[0]) if is_idle else None


@RULES.on("stablehlo.get_tuple_element")
def look_into_tuple(builder: Builder, op: Operation) -> Sequence[Value] | None:
    inner = _source(op, "stablehlo.tuple")
    return _instead(op, inner.operands[op.integer("index")]) if inner else None


@RULES.on("stablehlo.real", "stablehlo.imag")
def look_into_complex(builder: Builder, op: Operation) -> Sequence[Value] | None:
    inner = _source(op, "stablehlo.complex")
    return _instead(op, inner.operands[op.name == "stablehlo.imag"]) if inner else None


@RULES.on("stablehlo.if", "stablehlo.case")
def take_known_branch(builder: Builder, op: Operation) -> Sequence[Value] | None:
    index = 0 if len(op.regions) == 1 else integer_of(op.operands[0])
    if index is None:
        return None
    branch = taken_branch(op, index)
    return None if _instead(op, branch.terminator.operands) is None else builder.splice(branch)
