"""`stablehlo.scatter`, in place. Updates to one element come in a fixed order, and those out of range are dropped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import emit_block
from befit.codegen.arithmetic.elements import is_signed
from befit.codegen.kernels.library.job import Job, Offset, Worker, counting, digits, nested, runs, weighted
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.ir import Operation, Type
from befit.kernels.indices import strides_of

_FAR_OUTSIDE = 1 << 61


@dataclass(frozen=True)
class _Loop:
    """A dimension of the updates, and how a step along it moves through each of the three tensors."""

    size: int
    update_stride: int
    result_stride: int
    index_stride: int = 0
    indexed_axis: int | None = None
    """For a window whose start comes from the indices: the axis of the result that it lies along."""


def _loops(op: Operation, numbers: ScatterDimensions) -> tuple[list[_Loop], list[_Loop], list[_Loop]]:
    """Those whose steps touch different elements, those through the indices, and those within a window."""
    shape, indices, updates = op.results[0].shape, op.operands[len(op.results)].shape, op.operands[-1].shape
    dropped = numbers.inserted_window_dims + numbers.input_batching_dims
    window_axes = iter(axis for axis in range(len(shape)) if axis not in dropped)
    index_dims = iter(dim for dim in range(len(indices)) if dim != numbers.index_vector_dim)
    batch_axes = dict(zip(numbers.scatter_indices_batching_dims, numbers.input_batching_dims))
    last_outer = max(set(range(len(updates))) - set(numbers.update_window_dims), default=-1)
    independent: list[_Loop] = []
    scattered: list[_Loop] = []
    windows: list[_Loop] = []
    for dim, (size, stride) in enumerate(zip(updates, strides_of(updates))):
        if dim in numbers.update_window_dims:
            axis = next(window_axes)
            indexed = axis if axis in numbers.scatter_dims_to_operand_dims else None
            loop = _Loop(size, stride, strides_of(shape)[axis], indexed_axis=indexed)
            (independent if indexed is None and dim < last_outer else windows).append(loop)
        else:
            index_dim = next(index_dims)
            result_stride = strides_of(shape)[batch_axes[index_dim]] if index_dim in batch_axes else 0
            loop = _Loop(size, stride, result_stride, strides_of(indices)[index_dim])
            (independent if index_dim in batch_axes else scattered).append(loop)
    return independent, scattered, _merged([window for window in windows if window.size > 1])


def _merged(windows: list[_Loop]) -> list[_Loop]:
    """Joins the last dimensions while they are one run in memory."""
    if len(windows) < 2:
        return windows
    *others, outer, inner = windows
    spans = inner.size * inner.update_stride, inner.size * inner.result_stride
    if (outer.update_stride, outer.result_stride) != spans or (outer.indexed_axis, inner.indexed_axis) != (None, None):
        return windows
    return _merged([*others, replace(inner, size=outer.size * inner.size)])


def emit_scatter(job: Job) -> None:
    op = job.op
    numbers = op.get("scatter_dimension_numbers", ScatterDimensions)
    independent, scattered, windows = _loops(op, numbers)
    shape, indices = op.results[0].shape, op.operands[len(op.results)]
    component_stride = math.prod(indices.shape[numbers.index_vector_dim + 1 :])
    outer, sizes = independent + scattered, [loop.size for loop in independent]
    with job.each(math.prod(sizes)) as (worker, item):
        code, fixed = worker.code, digits(item, sizes)
        for moving in nested(code, [(0, loop.size) for loop in scattered]):
            steps = [*fixed, *moving]
            vector = worker.operands[len(op.results)].at(weighted(steps, [loop.index_stride for loop in outer]))
            starts = {
                axis: _widened(vector.load(component * component_stride), indices.element)
                for component, axis in enumerate(numbers.scatter_dims_to_operand_dims)
            }
            inside = code.constant("i1", 1)
            for axis in sorted(starts.keys() - {window.indexed_axis for window in windows}):
                inside &= starts[axis].compare("ult", shape[axis])
            place = weighted(steps, [loop.result_stride for loop in outer])
            place += weighted(list(starts.values()), [strides_of(shape)[axis] for axis in starts])
            with code.when(inside):
                _update_window(worker, windows, starts, place, weighted(steps, [loop.update_stride for loop in outer]))


def _widened(index: Register, element: Type) -> Register:
    """As an `i64` that is small enough to add to."""
    wide = index.resize("i64", is_signed(element))
    if index.bits < 64:
        return wide
    if is_signed(element):
        return wide.intrinsic("smax", -_FAR_OUTSIDE).intrinsic("smin", _FAR_OUTSIDE)
    return wide.intrinsic("umin", _FAR_OUTSIDE)


def _update_window(
    worker: Worker, windows: Sequence[_Loop], starts: dict[int, Register], place: Offset, source: Offset
) -> None:
    if not windows:
        _update(worker, place, source, 1)
        return
    window, *inner = windows
    first: Offset = 0
    last: Offset = window.size
    if (axis := window.indexed_axis) is not None:
        first = (-starts[axis]).intrinsic("smax", 0)
        last = (worker.op.results[0].shape[axis] - starts[axis]).intrinsic("smin", window.size)
    if not inner and window.result_stride == window.update_stride == 1:
        lanes = worker.lanes(*(result.element for result in worker.results))
        for step, width in runs(worker.code, first, last, lanes):
            _update(worker, place + step, source + step, width)
    else:
        for step in counting(worker.code, first, last):
            moved = place + step * window.result_stride, source + step * window.update_stride
            _update_window(worker, inner, starts, *moved)


def _update(worker: Worker, place: Offset, source: Offset, lanes: int) -> None:
    results = worker.results
    current = [result.load(place, lanes) for result in results]
    updates = [update.load(source, lanes) for update in worker.operands[len(results) + 1 :]]
    for result, value in zip(results, emit_block(worker.op.body, current + updates, worker.target)):
        result.store(place, value)
