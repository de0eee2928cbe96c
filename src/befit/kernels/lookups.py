"""Where a gather reads and a scatter writes. A scatter is described as the gather that would read its updates back."""

from typing import NamedTuple

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.ir import Operation, Value


class PartDim(NamedTuple):
    """A dimension of a gather's result, or of a scatter's updates."""

    size: int
    source: int | None
    """The dimension of the source that it runs along, if any."""
    indices: int | None
    """That of the indices. With none, it lies within a window."""


def as_gather(op: Operation) -> GatherDimensions:
    if op.name == "stablehlo.gather":
        return op.get("dimension_numbers", GatherDimensions)
    # The two have the same fields under other names.
    return GatherDimensions(*op.get("scatter_dimension_numbers", ScatterDimensions).fields().values())


def indices_of(op: Operation) -> Value:
    return op.operands[len(op.results)]


def part_dims(op: Operation) -> list[PartDim]:
    numbers, part = as_gather(op), op.result if op.name == "stablehlo.gather" else op.operands[-1]
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    windows = (dim for dim in range(len(op.operands[0].shape)) if dim not in dropped)
    batches = (dim for dim in range(len(indices_of(op).shape)) if dim != numbers.index_vector_dim)
    paired = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims))
    dims = [None if dim in numbers.offset_dims else next(batches) for dim in range(len(part.shape))]
    return [PartDim(size, next(windows) if at is None else paired.get(at), at) for size, at in zip(part.shape, dims)]


def window_sizes(op: Operation) -> list[int]:
    """What one index vector reaches along each dimension of the source."""
    sizes = {dim.source: dim.size for dim in part_dims(op) if dim.indices is None}
    return [sizes.get(dim, 1) for dim in range(len(op.operands[0].shape))]
