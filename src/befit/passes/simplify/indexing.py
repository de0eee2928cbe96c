"""Turning gathers and scatters into slices and updates, where they are no more than that."""

import functools

import numpy as np

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import I1, I64, UI64, Operation, Value
from befit.ir.rewriting import Rules
from befit.kernels.lookups import window_sizes
from befit.passes.simplify.matching import constant_of, made_by
from befit.sizes import surely

STATIC_RULES: Rules[Hlo] = Rules()

FAR_OUTSIDE = 2**62


def as_i64(hlo: Hlo, indices: Value) -> Value:
    """Those that would wrap stay out of range."""
    return hlo.convert(hlo.minimum(indices, FAR_OUTSIDE) if indices.element is UI64 else indices, I64)


def _is_one_index_vector(indices: Value, vector_dim: int) -> bool:
    return all(size == 1 for dim, size in enumerate(indices.shape) if dim != vector_dim)


def _start_vector(hlo: Hlo, indices: Value, dims: tuple[int, ...], rank: int) -> list[Value]:
    """The start along every dimension, from a lone index vector that names those along `dims`."""
    flat = as_i64(hlo, hlo.reshape(indices, [len(dims)]))
    given = {dim: hlo.reshape(hlo.slice_along(flat, 0, at, at + 1), []) for at, dim in enumerate(dims)}
    return [given.get(dim) or hlo.constant(0, I64) for dim in range(rank)]


@STATIC_RULES.on("stablehlo.gather")
def gather_one_slice(hlo: Hlo, op: Operation) -> Value | None:
    (source, indices), numbers = op.operands, op.get("dimension_numbers", GatherDimensions)
    if not _is_one_index_vector(indices, numbers.index_vector_dim):
        return None
    starts = _start_vector(hlo, indices, numbers.start_index_map, len(source.shape))
    return hlo.reshape(hlo.dynamic_slice(source, starts, op.integers("slice_sizes")), op.result.shape)


@STATIC_RULES.on("stablehlo.gather")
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


@STATIC_RULES.on("stablehlo.gather")
def drop_idle_indices(hlo: Hlo, op: Operation) -> Value | None:
    """An index into a dimension that is taken whole is clamped to 0. `vmap` of a dynamic slice has such indices."""
    (source, indices), numbers = op.operands, op.get("dimension_numbers", GatherDimensions)
    joined, sizes = made_by(indices, "stablehlo.concatenate"), op.integers("slice_sizes")
    if not joined or joined.integer("dimension") != numbers.index_vector_dim:
        return None
    kept = {dim: x for dim, x in zip(numbers.start_index_map, joined.operands) if sizes[dim] != source.shape[dim]}
    if any(x.shape[numbers.index_vector_dim] != 1 for x in joined.operands) or not 0 < len(kept) < len(joined.operands):
        return None
    fewer = hlo.concatenate(list(kept.values()), numbers.index_vector_dim)
    return hlo.gather(source, fewer, numbers.replace(start_index_map=tuple(kept)), sizes)


def _is_surely_inside(indices: Value, greatest: list[int]) -> bool:
    constant = constant_of(indices)
    return constant is not None and all(0 <= int(at) <= most for at, most in zip(constant.array.flat, greatest))


@STATIC_RULES.on("stablehlo.scatter")
def scatter_one_window(hlo: Hlo, op: Operation) -> Value | None:
    """`x.at[i].set(v)` and updates like it become a read, an update in place, and a test that `i` is in range."""
    numbers = op.get("scatter_dimension_numbers", ScatterDimensions)
    dims, combine = numbers.scatter_dims_to_operand_dims, op.body
    if len(op.results) != 1 or not _is_one_index_vector(op.operands[1], numbers.index_vector_dim):
        return None
    target, indices, update = op.operands
    arguments, steps = set[Value](combine.arguments), list(combine)[:-1]
    if any(step.name not in ELEMENTWISE or set(step.operands) - arguments for step in steps) or op.captures():
        return None
    if any(value.element is not target.element for value in (op.result, *arguments)):
        return None
    sizes = window_sizes(op)
    if not all(surely(size <= whole) for size, whole in zip(sizes, target.shape)):
        return None
    if any(sizes[dim] != 1 for dim in dims) and not _is_surely_inside(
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
    for step in steps:
        values.update(zip(step.results, hlo.like(step, [values[operand] for operand in step.operands])))
    fits = functools.reduce(hlo.and_, bounds, hlo.constant(True, I1))
    return hlo.dynamic_update_slice(target, hlo.select(fits, values[combine.terminator.operands[0]], old), starts)
