"""Shortening chains of ops that only move data, and turning general indexing into slices where it is no more."""

import functools

import numpy as np

from befit.compiler.tensor.matching import constant_of, inverse, made_by, splat_of, squeezed, wide_dims
from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I1, I64, UI64, Operation, Value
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


def _start_vector(hlo: Hlo, indices: Value, dims: tuple[int, ...], rank: int) -> list[Value]:
    """The start along every dimension, from a lone index vector that names those along `dims`."""
    flat = hlo.reshape(indices, [len(dims)])
    if flat.element is UI64:
        flat = hlo.minimum(flat, 2**62)
    given = {
        dim: hlo.reshape(hlo.slice_along(hlo.convert(flat, I64), 0, at, at + 1), []) for at, dim in enumerate(dims)
    }
    return [given.get(dim) or hlo.constant(0, I64) for dim in range(rank)]


@RULES.on("stablehlo.gather")
def gather_one_slice(hlo: Hlo, op: Operation) -> Value | None:
    (source, indices), numbers = op.operands, op.get("dimension_numbers", GatherDimensions)
    if indices.tensor.size != len(numbers.start_index_map) or not indices.tensor.size:
        return None
    starts = _start_vector(hlo, indices, numbers.start_index_map, len(source.shape))
    return hlo.reshape(hlo.dynamic_slice(source, starts, op.integers("slice_sizes")), op.result.shape)


@RULES.on("stablehlo.gather")
def gather_evenly_spaced(hlo: Hlo, op: Operation) -> Value | None:
    """`x[:, ::2]` and `x[numpy.arange(n)]` reach StableHLO as gathers along one dimension."""
    (source, indices), numbers = op.operands, op.get("dimension_numbers", GatherDimensions)
    constant, dims = constant_of(indices), numbers.start_index_map
    if not constant or len(dims) != 1 or numbers.collapsed_slice_dims != dims or numbers.operand_batching_dims:
        return None
    (dim,), places = dims, constant.array.astype(np.int64).ravel()
    shape = (*source.shape[:dim], len(places), *source.shape[dim + 1 :])
    steps = set(np.diff(places).tolist())
    if op.result.shape != shape or dim in numbers.offset_dims or len(steps) != 1 or min(steps) <= 0:
        return None
    is_inside = places[0] >= 0 and places[-1] < source.shape[dim]
    return hlo.slice_along(source, dim, int(places[0]), int(places[-1]) + 1, min(steps)) if is_inside else None


def _is_surely_inside(indices: Value, greatest: list[int]) -> bool:
    constant = constant_of(indices)
    return constant is not None and all(0 <= int(at) <= most for at, most in zip(constant.array.flat, greatest))


@RULES.on("stablehlo.scatter")
def scatter_one_window(hlo: Hlo, op: Operation) -> Value | None:
    """`x.at[i].set(v)` and its kin become a read, an update in place, and a test that `i` is in range."""
    numbers = op.get("scatter_dimension_numbers", ScatterDimensions)
    dims, combine = numbers.scatter_dims_to_operand_dims, op.body
    if len(op.results) != 1 or op.operands[1].tensor.size != len(dims) or not dims:
        return None
    target, indices, update = op.operands
    arguments = set[Value](combine.arguments)
    if any(set(step.operands) - arguments for step in combine if step is not combine.last) or op.captures():
        return None
    if any(value.element is not target.element for value in (op.result, *arguments)) or any(
        not x.operands for x in combine
    ):
        return None
    window = (update.shape[dim] for dim in numbers.update_window_dims)
    absent = numbers.inserted_window_dims + numbers.input_batching_dims
    sizes = [1 if dim in absent else next(window) for dim in range(len(target.shape))]
    if any(sizes[dim] > 1 for dim in dims) and not _is_surely_inside(
        indices, [target.shape[d] - sizes[d] for d in dims]
    ):
        return None  # part of the window may be in range
    starts = _start_vector(hlo, indices, dims, len(sizes))
    bounds = [
        hlo.and_(hlo.compare("GE", starts[dim], 0), hlo.compare("LE", starts[dim], target.shape[dim] - sizes[dim]))
        for dim in dims
    ]
    old = hlo.dynamic_slice(target, starts, sizes)
    values: dict[Value, Value] = dict(zip(combine.arguments, (old, hlo.reshape(update, sizes))))
    for step in list(combine)[:-1]:
        values.update(zip(step.results, hlo.like(step, [values[operand] for operand in step.operands])))
    fits = functools.reduce(hlo.and_, bounds, hlo.constant(True, I1))
    return hlo.dynamic_update_slice(target, hlo.select(fits, values[combine.terminator.operands[0]], old), starts)
