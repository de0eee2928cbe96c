"""Shortening chains of ops that only move data."""

import operator
from collections.abc import Sequence
from typing import cast

import numpy as np

from befit.dialects.common import is_static
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import combining_op, identity_of
from befit.ir import DenseArrayAttr, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import if_same_type, integer_of, inverse, made_by, squeezed, wide_dims
from befit.sizes import largest, smallest

RULES: Rules[Hlo] = Rules()
STATIC_RULES: Rules[Hlo] = Rules()

_DIMENSIONS = {"stablehlo.transpose": "permutation", "stablehlo.broadcast_in_dim": "broadcast_dimensions"}
_PADDING = ("edge_padding_low", "edge_padding_high", "interior_padding")
_STEPS = "bitcast_convert broadcast_in_dim concatenate convert pad reshape reverse slice transpose"


@RULES.on(*(f"stablehlo.{name}" for name in _STEPS.split()))
def drop_identity(hlo: Hlo, op: Operation) -> Value | None:
    source = op.operands[0]
    if source.type is not op.result.type:
        return None
    match op.name.removeprefix("stablehlo."):
        case "transpose" | "broadcast_in_dim":
            is_identity = list(dims := op.integers(_DIMENSIONS[op.name])) == sorted(dims)
        case "concatenate":
            is_identity = len(op.operands) == 1
        case "pad":
            is_identity = all(amount == 0 for name in _PADDING for amount in op.integers(name))
        case "reverse":
            is_identity = isinstance(source.type, TensorType) and all(
                source.shape[dim] == 1 for dim in op.integers("dimensions")
            )
        case "reshape" | "slice":
            is_identity = is_static(source.type)
        case _:
            is_identity = True
    return source if is_identity else None


@RULES.on("stablehlo.reshape", *_DIMENSIONS)
def merge_steps_of_one_kind(hlo: Hlo, op: Operation) -> Value | None:
    if not (inner := made_by(op.operands[0], op.name)):
        return None
    attributes = dict(op.attributes)
    if name := _DIMENSIONS.get(op.name):
        table, keys = (inner, op) if op.name == "stablehlo.transpose" else (op, inner)
        attributes[name] = DenseArrayAttr.of(table.integers(name)[dim] for dim in keys.integers(name))
    elif not is_static(inner.operands[0].type):
        return None
    return hlo.create(op.name, inner.operands, [op.result.type], attributes).result


@RULES.on("stablehlo.concatenate")
def drop_empty_pieces(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
    axis = op.integer("dimension")
    pieces = [piece for piece in op.operands if not is_static(piece.type) or piece.shape[axis] != 0]
    if len(pieces) in (0, len(op.operands)):
        return None
    op.set_operands(pieces)
    return op.results


@STATIC_RULES.on("stablehlo.concatenate")
def rejoin_slices(hlo: Hlo, op: Operation) -> Value | None:
    """Pieces that make up the tensor they were cut from, as the two parts of a complex one do."""
    axis, cuts = op.integer("dimension"), [made_by(piece, "stablehlo.slice") for piece in op.operands]
    if not cuts[0] or (whole := cuts[0].operands[0]).type is not op.result.type:
        return None
    start = 0
    for cut in cuts:
        if not cut or cut.operands[0] is not whole or set(cut.integers("strides")) != {1}:
            return None
        if cut.integers("start_indices")[axis] != start:
            return None
        start += cut.result.shape[axis]
    return whole


@STATIC_RULES.on("stablehlo.reduce")
def reduce_single_element(hlo: Hlo, op: Operation) -> Value | None:
    """As in the bounds check of `jnp.take`. A reduction would keep the lookup from fusing with its users."""
    source, result, combining = op.operands[0], op.results[0], combining_op(op.body)
    if not combining or identity_of(op.body) is None:
        return None
    if 0 in result.shape or source.tensor.size != result.tensor.size or source.element is not result.element:
        return None
    given = hlo.broadcast_to(op.operands[1], result.shape), hlo.reshape(source, result.shape)
    return hlo.like(combining, [given[x.index] for x in combining.operands])[0]


@RULES.on("stablehlo.get_tuple_element")
def look_into_tuple(hlo: Hlo, op: Operation) -> Value | None:
    inner = made_by(op.operands[0], "stablehlo.tuple")
    return if_same_type(op, inner.operands[op.integer("index")]) if inner else None


def _broadcast_dims(broadcast: Operation) -> tuple[int, ...]:
    return broadcast.integers("broadcast_dimensions")


@STATIC_RULES.on("stablehlo.reshape")
def reshape_broadcast(hlo: Hlo, op: Operation) -> Value | None:
    """A reshape that only adds or drops dimensions of size 1 becomes part of the broadcast before it."""
    source, shape = op.operands[0], op.result.shape
    inner = made_by(source, "stablehlo.broadcast_in_dim")
    if not inner or 1 in inner.operands[0].shape or squeezed(source.shape) != squeezed(shape):
        return None
    moved = dict(zip(wide_dims(source.shape), wide_dims(shape)))
    return hlo.broadcast_in_dim(inner.operands[0], shape, [moved[dim] for dim in _broadcast_dims(inner)])


@STATIC_RULES.on("stablehlo.broadcast_in_dim")
def normalize_broadcast(hlo: Hlo, op: Operation) -> Value | None:
    """Leaves only broadcasts that add elements, and whose source has no dimension of size 1."""
    source, shape, dims = op.operands[0], op.result.shape, _broadcast_dims(op)
    if 1 in source.shape:
        kept = [dims[dim] for dim in wide_dims(source.shape)]
        return hlo.broadcast_in_dim(hlo.reshape(source, squeezed(source.shape)), shape, kept)
    if source.tensor.size == op.result.tensor.size:
        return hlo.reshape(hlo.transpose(source, inverse(dims)), shape)
    return None


@STATIC_RULES.on("stablehlo.transpose")
def drop_transpose(hlo: Hlo, op: Operation) -> Value | None:
    """One that moves only dimensions of size 1 is a reshape, and one of a broadcast is another broadcast."""
    source, order = op.operands[0], op.integers("permutation")
    if [dim for dim in order if source.shape[dim] != 1] == wide_dims(source.shape):
        return hlo.reshape(source, op.result.shape)
    if inner := made_by(source, "stablehlo.broadcast_in_dim"):
        return hlo.broadcast_in_dim(inner.operands[0], op.result.shape, map(order.index, _broadcast_dims(inner)))
    return None


@STATIC_RULES.on("stablehlo.slice")
def merge_slice(hlo: Hlo, op: Operation) -> Value | None:
    source, shape = op.operands[0], op.result.shape
    starts, steps = (np.array(op.integers(name), object) for name in ("start_indices", "strides"))

    def sliced(value: Value, starts: np.ndarray, steps: np.ndarray) -> Value:
        return hlo.slice(value, starts, starts + (np.array(shape, object) - 1) * steps + 1, steps)

    if inner := made_by(source, "stablehlo.slice"):
        return sliced(
            inner.operands[0],
            inner.integers("start_indices") + starts * inner.integers("strides"),
            steps * inner.integers("strides"),
        )
    if inner := made_by(source, "stablehlo.concatenate"):
        dim = inner.integer("dimension")
        for piece in inner.operands:
            if starts[dim] >= 0 and starts[dim] + (shape[dim] - 1) * steps[dim] < piece.shape[dim]:
                return sliced(piece, starts, steps)
            starts[dim] -= piece.shape[dim]
    return None


def known_starts(starts: list[Value], whole: tuple[int, ...], part: tuple[int, ...]) -> list[int] | None:
    """Where a dynamic slice begins, if that is certain."""
    known = [0 if outer == inner else integer_of(start) for start, outer, inner in zip(starts, whole, part)]
    places = (place for place in zip(known, whole, part) if place[0] is not None)
    clamped = [0 if at == 0 else smallest(largest(cast(int, at), 0), outer - inner) for at, outer, inner in places]
    return clamped if len(clamped) == len(known) else None


@STATIC_RULES.on("stablehlo.dynamic_slice")
def fix_dynamic_slice(hlo: Hlo, op: Operation) -> Value | None:
    (source, *starts), shape = op.operands, op.result.shape
    known = known_starts(starts, source.shape, shape)
    return None if known is None else hlo.slice(source, known, map(operator.add, known, shape))


@STATIC_RULES.on("stablehlo.dynamic_update_slice")
def drop_overwritten_target(hlo: Hlo, op: Operation) -> Value | None:
    return op.operands[1] if op.operands[1].shape == op.result.shape else None
