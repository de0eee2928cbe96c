"""`stablehlo.select_and_scatter`, the gradient of pooling. Padding is never selected."""

import math
from collections.abc import Iterator, Sequence

from befit.codegen.arithmetic import emit_block, register_scalar
from befit.codegen.kernels.library.job import Buffer, Job, Offset, Worker, nested, runs, weighted
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.windows import Window, window_of
from befit.kernels.indices import strides_of
from befit.sizes import possibly

_UNROLLED_WINDOW = 3

_Ranges = Sequence[tuple[Offset, Offset]]


def emit_select_and_scatter(job: Job) -> None:
    """Leading dimensions that the window does not span are shared among threads, and trailing ones among lanes."""
    window, shape, sources = window_of(job.op), job.op.operands[0].shape, job.op.operands[1].shape
    settings = zip(window.dimensions, window.strides, window.padding)
    spanned = [axis for axis, setting in enumerate(settings) if setting != (1, 1, (0, 0))] or [len(shape)]
    axes = range(spanned[0], min(spanned[-1] + 1, len(shape)))
    strides, source_strides = ([strides_of(sizes)[axis] for axis in axes] for sizes in (shape, sources))
    slab, source_slab = (math.prod(sizes[axes.start :]) for sizes in (shape, sources))
    with job.each(math.prod(shape[: axes.start])) as (worker, item):
        code, (operand, source, initial), (result,) = worker.code, worker.operands, worker.results
        operand, source, result = operand.at(item * slab), source.at(item * source_slab), result.at(item * slab)
        lanes, fill = worker.lanes(operand.element), initial.load(0)
        for start, width in runs(code, 0, slab, lanes):
            result.store(start, fill.splat(width))
        for position in nested(code, [(0, sources[axis]) for axis in axes]):
            corner = [step * window.strides[axis] - window.padding[axis][0] for step, axis in zip(position, axes)]
            ranges = [_inside(worker, window, axis, start) for axis, start in zip(axes, corner)]
            for start, width in runs(code, 0, math.prod(shape[axes.stop :]), lanes):
                place = weighted(corner, strides) + start
                update = source.load(weighted(position, source_strides) + start, width)
                chosen = _select(worker, operand.at(place), ranges, strides, width)
                _scatter(worker, result.at(place), ranges, strides, chosen, update)


def _inside(worker: Worker, window: Window, axis: int, start: Offset) -> tuple[Offset, Offset]:
    """The part of a window along one axis that is not padding."""
    size, (low, high), first = window.dimensions[axis], window.padding[axis], worker.code.index(start)
    room = worker.op.operands[0].shape[axis] - first
    return (-first).intrinsic("smax", 0) if possibly(low > 0) else 0, room.intrinsic("smin", size) if possibly(
        high > 0
    ) else size


def _places(worker: Worker, ranges: _Ranges, strides: Sequence[int]) -> Iterator[tuple[Offset, Register]]:
    """Each element's offset from the window's corner, and its number in the window."""
    count = worker.code.variable(worker.code.constant("i32", 0))
    for steps in nested(worker.code, ranges, _UNROLLED_WINDOW):
        yield weighted(steps, strides), count.get()
        count.set(count.get() + 1)


def _select(worker: Worker, operand: Buffer, ranges: _Ranges, strides: Sequence[int], lanes: int) -> Register:
    """For each lane, the number of the element that is selected."""
    code = worker.code
    best = code.variable(code.constant(register_scalar(operand.element), 0, lanes))
    chosen = code.variable(code.constant("i32", 0, lanes))
    for offset, number in _places(worker, ranges, strides):
        value = operand.load(offset, lanes)
        (keeps,) = emit_block(worker.op.body, [best.get(), value], worker.target)
        keeps &= number > 0
        best.set(keeps.select(best.get(), value))
        chosen.set(keeps.select(chosen.get(), number))
    return chosen.get()


def _scatter(
    worker: Worker, result: Buffer, ranges: _Ranges, strides: Sequence[int], chosen: Register, update: Register
) -> None:
    for offset, number in _places(worker, ranges, strides):
        current = result.load(offset, update.lanes)
        (combined,) = emit_block(worker.op.regions[1].blocks[0], [current, update], worker.target)
        result.store(offset, chosen.compare("eq", number).select(combined, current))
