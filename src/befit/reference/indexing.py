"""Gather and scatter."""

from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.inference.indexing import as_gather
from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.accumulation import prepare, rounded
from befit.reference.numbers import as_indices
from befit.reference.rules import Lanewise, in_dialect


def _coordinates(
    numbers: GatherDimensions, indices: Array, window: Sequence[int], last_starts: Sequence[int] | None
) -> list[Array]:
    """For each element of a gather's result, its position along each dimension of the operand.

    `window` has a size for each operand dimension. Starts are clamped to `last_starts`, if given.
    """
    vector_axis = numbers.index_vector_dim
    vectors = as_indices(indices[..., None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, -1))
    grid = vectors.shape[:-1]
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    window_axes = [axis for axis in range(len(window)) if axis not in dropped]
    rank = len(grid) + len(window_axes)
    grid_places = [place for place in range(rank) if place not in numbers.offset_dims]

    def counting(size: int, place: int) -> Array:
        return np.expand_dims(np.arange(size), tuple(other for other in range(rank) if other != place))

    positions: list[Array] = [np.zeros((1,) * rank, np.int64) for _ in window]
    for component, axis in enumerate(numbers.start_index_map):
        starts = np.expand_dims(vectors[..., component], numbers.offset_dims)
        positions[axis] = starts if last_starts is None else np.clip(starts, 0, last_starts[axis])
    for axis, index_axis in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        grid_axis = index_axis - (index_axis > vector_axis)
        positions[axis] = counting(grid[grid_axis], grid_places[grid_axis])
    for axis, place in zip(window_axes, numbers.offset_dims):
        positions[axis] = positions[axis] + counting(window[axis], place)
    whole_grid = np.expand_dims(np.broadcast_to(0, grid), numbers.offset_dims)
    return list(np.broadcast_arrays(*positions, whole_grid))


def _gather(op: Operation, x: Array, indices: Array, sizes: Array | None = None) -> Array:
    window = op.integers("slice_sizes") if sizes is None else sizes.tolist()
    last_starts = [whole - size for whole, size in zip(x.shape, window)]
    numbers = op.get("dimension_numbers", GatherDimensions)
    *positions, zeros = _coordinates(numbers, indices, window, last_starts)
    if not x.size:
        return np.zeros(zeros.shape, x.dtype)
    if 0 in window:  # a collapsed dimension of size 0 lets its start lie past the end
        positions = [np.minimum(position, size - 1) for position, size in zip(positions, x.shape)]
    return np.broadcast_to(x[tuple(positions)], zeros.shape)


def combine_at(targets: Sequence[Array], places: Array, updates: Sequence[Array], combine: Lanewise) -> None:
    """Update flat arrays in the order of `places`. Each round takes one update for every place that has one left."""
    by_place = np.argsort(places, kind="stable")
    ordered = places[by_place]
    turns = np.arange(places.size) - np.searchsorted(ordered, ordered)
    by_turn = by_place[np.argsort(turns, kind="stable")]
    for chosen in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):
        at = places[chosen]
        results = combine(*(target[at] for target in targets), *(update[chosen] for update in updates))
        for target, result in zip(targets, results):
            target[at] = result


def _scatter(op: Operation, regions: Sequence[Lanewise], *operands: Array) -> list[Array]:
    count = len(op.results)
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, numbers = inputs[0].shape, as_gather(op.get("scatter_dimension_numbers", ScatterDimensions))
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    sizes = iter(updates[0].shape[place] for place in numbers.offset_dims)
    window = [1 if axis in dropped else next(sizes) for axis in range(len(shape))]
    *positions, places = _coordinates(numbers, indices, window, None)
    inside = np.ones(places.shape, bool)
    for position, size in zip(positions, shape):
        inside &= (position >= 0) & (position < size)
        places = places * size + position
    targets, kept, combine = prepare(op, regions[0], [*inputs, *(update[inside] for update in updates)])
    results = [target.flatten() for target in targets]
    combine_at(results, np.asarray(places)[inside], kept, combine)
    return rounded(op, [result.reshape(shape) for result in results])


RULES = in_dialect("stablehlo", {"dynamic_gather": _gather, "gather": _gather, "scatter": _scatter})
