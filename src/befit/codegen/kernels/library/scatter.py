"""`stablehlo.scatter`, in place. Updates to one element come in a fixed order, and those out of range are dropped.

The updates may be a fused expression, as the products of a sparse matrix's entries are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import emit_block
from befit.codegen.arithmetic.elements import is_signed
from befit.codegen.arithmetic.floats import any_lane
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import share
from befit.codegen.kernels.library.job import Job, Offset, Worker, counting, digits, nested, runs, weighted
from befit.codegen.llvm import Register
from befit.ir import I64, Operation, Type
from befit.kernels.indices import ZERO, Index, Position, strides_of
from befit.kernels.library import has_list_of_rows
from befit.kernels.lookups import as_gather, indices_of, part_dims
from befit.sizes import is_open

_FAR_OUTSIDE = 1 << 61
_OPEN_BITS = 48
"""No address has more."""


@dataclass(frozen=True)
class _Loop:
    """A dimension of the updates, and how a step along it moves through each of the three tensors."""

    size: int
    update_stride: int
    result_stride: int
    index_stride: int = 0
    indexed_axis: int | None = None
    """For a window whose start comes from the indices: the axis of the result that it lies along."""

    def moved(self, step: Offset, lanes: int = 1) -> Index:
        """How far through the updates so many steps lead."""
        first = ZERO + step if isinstance(step, int) else Index.symbol(self.size - lanes + 1, step)
        return (first + Index.of((), range(lanes))) * self.update_stride


def _loops(op: Operation) -> tuple[list[_Loop], list[_Loop], list[_Loop]]:
    """Those whose steps touch different elements, those through the indices, and those within a window."""
    dims, independent, scattered, windows = part_dims(op), list[_Loop](), list[_Loop](), list[_Loop]()
    in_result, in_indices, in_updates = (strides_of(x.shape) for x in (op.results[0], indices_of(op), op.operands[-1]))
    for at, (size, axis, index_dim) in enumerate(dims):
        loop = _Loop(size, in_updates[at], 0 if axis is None else in_result[axis])
        if index_dim is not None:
            (scattered if axis is None else independent).append(replace(loop, index_stride=in_indices[index_dim]))
        elif axis in as_gather(op).start_index_map:
            windows.append(replace(loop, indexed_axis=axis))
        else:
            (independent if any(dim.indices is not None for dim in dims[at:]) else windows).append(loop)
    windows = [window for window in windows if window.size != 1]
    return independent, scattered, windows if op.operands[-1].producer else _merged(windows)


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
    op, (independent, scattered, windows) = job.op, _loops(job.op)
    numbers, shape, indices = as_gather(op), op.results[0].shape, indices_of(op)
    component_stride = math.prod(indices.shape[numbers.index_vector_dim + 1 :])
    outer, sizes = independent + scattered, [loop.size for loop in independent]

    def update(worker: Worker, steps: Sequence[Offset]) -> None:
        vector = worker.operands[len(op.results)].at(weighted(steps, [loop.index_stride for loop in outer]))
        starts = {
            axis: _widened(vector.load(component * component_stride), indices.element)
            for component, axis in enumerate(numbers.start_index_map)
        }
        inside = worker.code.constant("i1", 1)
        for axis in sorted(starts.keys() - {window.indexed_axis for window in windows}):
            inside &= starts[axis].compare("ult", shape[axis])
        place = weighted(steps, [loop.result_stride for loop in outer])
        place += weighted(list(starts.values()), [strides_of(shape)[axis] for axis in starts])
        with worker.code.when(inside):
            _update_window(worker, windows, starts, place, sum(map(_Loop.moved, outer, steps), ZERO))

    if job.schedule.shared != 0 and has_list_of_rows(op):
        for worker, step in _in_disjoint_parts(job, indices.tensor.size):
            update(worker, [step if loop.size != 1 else 0 for loop in outer])
    else:
        with job.each(math.prod(sizes)) as (worker, item):
            fixed = digits(item, sizes)
            for moving in nested(worker.code, [(0, loop.size) for loop in scattered]):
                update(worker, [*fixed, *moving])


def _in_disjoint_parts(job: Job, count: int) -> Iterator[tuple[Worker, Offset]]:
    """Indices that turn out to be sorted are cut where they change, and no two parts then touch the same element.

    Threads share the parts. Each also takes turns among several, so that an update seldom waits for the one before.
    Indices that are not sorted are one part, whatever the op has promised.
    """
    with job.each(1) as (worker, _):
        code, indices = worker.code, worker.operands[len(job.op.results)]
        worker.shared(8).store(code.index(0))
        with code.forever() as end:
            for start, lanes in runs(code, 1, count, 64):
                code.exit_if(any_lane(indices.load(start, lanes) < indices.load(start - 1, lanes)), end)
            worker.shared(8).store(code.index(1))
            code.exit_if(code.constant("i1", 1), end)
    tasks, turns, bits = job.schedule.tasks, job.schedule.lanes, _OPEN_BITS if is_open(count) else count.bit_length()
    with job.frame.ranges(tasks, grain=1) as (frame, begin, stop):
        worker, code = Worker(job, frame, begin), frame.code
        indices, cuts = worker.operands[len(job.op.results)], worker.scratch(I64, turns + 1)
        for turn in counting(code, 0, turns + 1):
            start = share(begin * turns + (stop - begin) * turn, count, tasks * turns)
            last = code.variable((start - 1).intrinsic("smax", 0))
            index = indices.load(last.get())
            for level in counting(code, 0, bits):  # a binary search for the end of this index's run
                further = (last.get() + code.index(1 << bits - 1).lshr(level)).intrinsic("smin", count - 1)
                last.set(indices.load(further).compare("eq", index).select(further, last.get()))
            cuts.store(turn, (start > 0).select((worker.shared(8).load("i64") > 0).select(last.get() + 1, count), 0))
        firsts, common = [cuts.load(turn) for turn in range(turns)], code.index(count if turns > 1 else 0)
        for turn, first in enumerate(firsts):
            common = common.intrinsic("smin", cuts.load(turn + 1) - first)
        for step in counting(code, 0, common if turns > 1 else 0):
            # The mask changes nothing. It keeps LLVM from making a pointer for each part of each operand, and spilling.
            yield from ((worker, first + step & (1 << bits) - 1) for first in firsts)
        for turn in counting(code, 0, turns):
            yield from ((worker, step) for step in counting(code, cuts.load(turn) + common, cuts.load(turn + 1)))


def _widened(index: Register, element: Type) -> Register:
    """As an `i64` that is small enough to add to."""
    wide = index.resize("i64", is_signed(element))
    if index.bits < 64:
        return wide
    if is_signed(element):
        return wide.intrinsic("smax", -_FAR_OUTSIDE).intrinsic("smin", _FAR_OUTSIDE)
    return wide.intrinsic("umin", _FAR_OUTSIDE)


def _update_window(
    worker: Worker, windows: Sequence[_Loop], starts: dict[int, Register], place: Offset, source: Index
) -> None:
    if not windows:
        _update(worker, place, source)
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
            _update(worker, place + step, source + window.moved(step, width))
    else:
        for step in counting(worker.code, first, last):
            moved = place + step * window.result_stride, source + window.moved(step)
            _update_window(worker, inner, starts, *moved)


class _Updates(Evaluator):
    def clamped(self, index: Register, element: Type, most: int) -> Register:
        """In a loop over single elements, a branch that is never taken costs a quarter less time than clamping."""
        wide = self.code.variable(index.resize("i64", is_signed(element)))
        with self.code.when(wide.get().compare("ugt", most), rarely=True):
            wide.set(super().clamped(index, element, most))
        return wide.get()


def _update(worker: Worker, place: Offset, source: Index) -> None:
    results, evaluator, lanes = worker.results, _Updates(worker.frame), source.lanes
    current = [result.load(place, lanes) for result in results]
    updates = [
        evaluator.value(x, Position(x.shape, source)).splat(lanes) for x in worker.op.operands[len(results) + 1 :]
    ]
    for result, value in zip(results, emit_block(worker.op.body, current + updates, worker.target)):
        result.store(place, value)
