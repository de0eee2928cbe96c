"""Shortening chains of ops that only move data."""

import numpy as np

from befit.compiler.tensor.matching import inverse, made_by, splat_of, squeezed, wide_dims
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.reshape")
def merge_reshape(hlo: Hlo, op: Operation) -> Value | None:
    source, shape = op.operands[0], op.result.shape
    if source.shape == shape:
        return source
    if inner := made_by(source, "stablehlo.reshape"):
        return hlo.reshape(inner.operands[0], shape)
    if (inner := made_by(source, "stablehlo.broadcast_in_dim")) and squeezed(source.shape) == squeezed(shape):
        moved = dict(zip(wide_dims(source.shape), wide_dims(shape)))
        return (
            hlo.broadcast_in_dim(inner.operands[0], shape, map(moved.__getitem__, _spread_dims(inner)))
            if _is_tidy(inner)
            else None
        )
    return None


def _spread_dims(broadcast: Operation) -> tuple[int, ...]:
    return broadcast.integers("broadcast_dimensions")


def _is_tidy(broadcast: Operation) -> bool:
    return 1 not in broadcast.operands[0].shape


@RULES.on("stablehlo.broadcast_in_dim")
def tidy_broadcast(hlo: Hlo, op: Operation) -> Value | None:
    """In the end a broadcast adds elements, and has a source without unit dimensions."""
    source, shape, dims = op.operands[0], op.result.shape, _spread_dims(op)
    if not _is_tidy(op):
        kept = [dims[dim] for dim in wide_dims(source.shape)]
        return hlo.broadcast_in_dim(hlo.reshape(source, squeezed(source.shape)), shape, kept)
    if source.tensor.size == op.result.tensor.size:
        return hlo.reshape(hlo.transpose(source, inverse(dims)), shape)
    if inner := made_by(source, "stablehlo.broadcast_in_dim"):
        return hlo.broadcast_in_dim(inner.operands[0], shape, [dims[dim] for dim in _spread_dims(inner)])
    return None


@RULES.on("stablehlo.transpose")
def merge_transpose(hlo: Hlo, op: Operation) -> Value | None:
    source, order = op.operands[0], op.integers("permutation")
    if [dim for dim in order if source.shape[dim] != 1] == wide_dims(source.shape):
        return hlo.reshape(source, op.result.shape)
    if inner := made_by(source, "stablehlo.transpose"):
        return hlo.transpose(inner.operands[0], [inner.integers("permutation")[dim] for dim in order])
    if inner := made_by(source, "stablehlo.broadcast_in_dim"):
        return hlo.broadcast_in_dim(inner.operands[0], op.result.shape, map(order.index, _spread_dims(inner)))
    return None


@RULES.on("stablehlo.slice")
def merge_slice(hlo: Hlo, op: Operation) -> Value | None:
    source, shape = op.operands[0], op.result.shape
    starts, steps = np.array(op.integers("start_indices"), int), np.array(op.integers("strides"), int)

    def sliced(value: Value, starts: np.ndarray, steps: np.ndarray) -> Value:
        return hlo.slice(value, starts, starts + (np.array(shape, int) - 1) * steps + 1, steps)

    if source.shape == shape:
        return source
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


@RULES.on("stablehlo.concatenate", "stablehlo.pad", "stablehlo.reverse")
def drop_idle_movement(hlo: Hlo, op: Operation) -> Value | None:
    source = op.operands[0]
    match op.name:
        case "stablehlo.concatenate":
            is_idle = len(op.operands) == 1
        case "stablehlo.pad":
            is_idle = source.shape == op.result.shape and not any(
                op.integers("edge_padding_low") + op.integers("interior_padding")
            )
        case _:
            is_idle = all(source.shape[dim] == 1 for dim in op.integers("dimensions"))
    return source if is_idle else None


def known_starts(starts: list[Value], whole: tuple[int, ...], part: tuple[int, ...]) -> list[int] | None:
    """Where a dynamic slice begins, if that is certain."""
    known = [0 if outer == inner else splat_of(start) for start, outer, inner in zip(starts, whole, part)]
    clamped = [min(max(int(at), 0), outer - inner) for at, outer, inner in zip(known, whole, part) if at is not None]
    return clamped if len(clamped) == len(known) else None


@RULES.on("stablehlo.dynamic_slice")
def fix_dynamic_slice(hlo: Hlo, op: Operation) -> Value | None:
    (source, *starts), shape = op.operands, op.result.shape
    known = known_starts(starts, source.shape, shape)
    return None if known is None else hlo.slice(source, known, np.add(known, shape))


@RULES.on("stablehlo.dynamic_update_slice")
def drop_overwritten_target(hlo: Hlo, op: Operation) -> Value | None:
    return op.operands[1] if op.operands[1].shape == op.result.shape else None
