"""Rules for ops that read or write at positions known only at run time."""

import math
from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    Shape,
    common_element,
    common_shape,
    per_dimension,
    reducer_elements,
    require,
    require_axes,
    require_kind,
    shapes_agree,
    sizes_agree,
    without,
)
from befit.ir import DYNAMIC, Operation, TensorType, Value
from befit.sizes import expect, is_open, largest


def _require_within(op: Operation, sizes: Shape, bounds: Shape, what: str, places: int = 1) -> None:
    """An open operand may be too small if there are no `places` to read it at."""
    pairs = [pair for pair in zip(sizes, bounds) if DYNAMIC not in pair]
    rooms = (largest(bound - size, -places) if is_open(size, bound) else bound - size for size, bound in pairs)
    fits = all(expect(size >= 0) for size, _ in pairs) and all(expect(room >= 0) for room in rooms)
    require(op, fits and len(sizes) == len(bounds), f"{what} that fits into its operand")


def _require_starts(op: Operation, starts: Sequence[Value]) -> None:
    require(op, len(starts) == len(op.operands[0].shape), "one start index for each dimension")
    for start in starts:
        require_kind(op, start, "signed unsigned")
        require(op, not start.shape and start.element is starts[0].element, "start indices of rank 0 and of one type")


def _dynamic_slice(op: Operation) -> TensorType:
    operand, *starts = op.operands
    _require_starts(op, starts)
    _require_within(op, op.integers("slice_sizes"), operand.shape, "a slice")
    return TensorType(op.integers("slice_sizes"), operand.element)


def _dynamic_update_slice(op: Operation) -> TensorType:
    operand, update, *starts = op.operands
    _require_starts(op, starts)
    _require_within(op, update.shape, operand.shape, "an update")
    common_element(op, [operand, update])
    return operand.tensor


def _index_grid(op: Operation, operand: Value, indices: Value, numbers: GatherDimensions) -> Shape:
    """Check dimension numbers, and give the shape of the grid of index vectors."""
    rank, vector_axis = len(operand.shape), numbers.index_vector_dim
    batching, index_batching = numbers.operand_batching_dims, numbers.start_indices_batching_dims
    require_kind(op, indices, "signed unsigned")
    require(op, 0 <= vector_axis <= len(indices.shape), "an index vector dimension within the rank of the indices")
    vector_size = (*indices.shape, 1)[vector_axis]
    require(op, sizes_agree(vector_size, len(numbers.start_index_map)), "an operand dimension for each index")
    require_axes(op, numbers.start_index_map + batching, rank, "its indexed and batching dimensions")
    require_axes(op, numbers.collapsed_slice_dims + batching, rank, "its dropped and batching dimensions")
    require_axes(op, index_batching, len(indices.shape), "the batching dimensions of its indices")
    require(op, vector_axis not in index_batching, "an index vector dimension that is not a batching dimension")
    batches = [operand.shape[axis] for axis in batching], [indices.shape[axis] for axis in index_batching]
    require(op, shapes_agree(*batches), "batching dimensions of equal sizes")
    window_axes, grid = numbers.offset_dims, without(indices.shape, [vector_axis])
    accounted = len(window_axes) + len(numbers.collapsed_slice_dims) + len(batching)
    require(op, accounted == rank, "each operand dimension to be a window, dropped or batching dimension")
    require_axes(op, window_axes, len(window_axes) + len(grid), "its window dimensions")
    require(op, list(window_axes) == sorted(window_axes), "sorted window dimensions")
    return grid


def _gather(op: Operation) -> TensorType:
    operand, indices = op.operands[:2]
    numbers, rank = op.get("dimension_numbers", GatherDimensions), len(operand.shape)
    grid = _index_grid(op, operand, indices, numbers)
    sizes = per_dimension(op, "slice_sizes", rank) if len(op.operands) == 2 else (DYNAMIC,) * rank
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    places = math.prod(grid) if is_open(*grid) and not is_open(*without(sizes, dropped)) else 1
    _require_within(op, sizes, operand.shape, "a slice", places)
    require(
        op,
        all(expect(sizes[axis] <= 1) for axis in dropped),
        "slices of size 1 along collapsed and batching dimensions",
    )
    shape = list(grid)
    for axis, size in zip(numbers.offset_dims, without(sizes, dropped)):
        shape.insert(axis, size)
    return TensorType(tuple(shape), operand.element)


def as_gather(numbers: ScatterDimensions) -> GatherDimensions:
    """The numbers of the gather that reads what a scatter writes."""
    return GatherDimensions(*numbers.fields().values())


def _scatter(op: Operation) -> list[TensorType]:
    count = len(op.operands) // 2
    require(op, count and len(op.operands) % 2, "as many updates as inputs")
    inputs, indices, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    shape = common_shape(op, [value.shape for value in inputs], "inputs")
    update_shape = common_shape(op, [value.shape for value in updates], "updates")
    numbers = as_gather(op.get("scatter_dimension_numbers", ScatterDimensions))
    grid = _index_grid(op, inputs[0], indices, numbers)
    require(op, len(update_shape) == len(grid) + len(numbers.offset_dims), "updates with one window for each index")
    require(op, shapes_agree(without(update_shape, numbers.offset_dims), grid), "one window for each index")
    bounds = without(shape, numbers.collapsed_slice_dims + numbers.operand_batching_dims)
    _require_within(op, tuple(update_shape[axis] for axis in numbers.offset_dims), bounds, "a window")
    for pair in zip(inputs, updates):
        common_element(op, pair)
    return [TensorType(shape, element) for element in reducer_elements(op, 0, inputs)]


def index_select_axes(op: Operation) -> tuple[int, int]:
    """The indexed dimension and the number of batch dimensions, either of which may count from the end."""
    axis, batches = op.integer("dim"), op.integer("batch_dims")
    return axis + len(op.operands[0].shape) * (axis < 0), batches + len(op.operands[1].shape) * (batches < 0)


def _torch_index_select(op: Operation) -> TensorType:
    (source, indices), (axis, batches) = op.operands, index_select_axes(op)
    require_kind(op, indices, "signed unsigned")
    require(op, 0 <= batches <= axis < len(source.shape), "a dimension of its operand, after the batch dimensions")
    require(op, shapes_agree(source.shape[:batches], indices.shape[:batches]), "batch dimensions of equal sizes")
    return TensorType(source.shape[:axis] + indices.shape[batches:] + source.shape[axis + 1 :], source.element)


RULES: dict[str, Rule] = {
    "dynamic_gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
    "torch_index_select": _torch_index_select,
}
