"""Running sums, products and extremes in linear time. JAX writes them as a `reduce_window` as long as the axis."""

from collections.abc import Iterator, Sequence

from befit.codegen.arithmetic import emit_block
from befit.codegen.kernels.library.job import Job, Offset, Worker, around, runs
from befit.codegen.llvm import Function, Register, Variable
from befit.ir import FloatType
from befit.kernels.library import direction_of
from befit.sizes import is_open

_Row = list[Register]
"""One register for each input."""

_BLOCK = 64
"""Floats are summed in blocks of so many vectors, then blocks of blocks, so rounding errors grow as the logarithm."""


def emit_cumulative(job: Job) -> None:
    direction = direction_of(job.op)
    assert direction
    outer, length, inner = around(job.op.operands[0].shape, direction[0])
    # Wide rows are cut into strips for the threads. Not dividing evenly would cost a second copy of the code.
    strip = next((size for size in (64, 32, 16) if inner % size == 0), inner)
    strips = inner // strip
    with job.each(outer * strips) as (worker, item):
        origin = item.binary("udiv", strips) * (length * inner) + item.binary("urem", strips) * strip
        lanes = worker.lanes(*(result.element for result in worker.results))
        for column, width in runs(worker.code, 0, strip, 2 * lanes):
            steps = max(lanes // inner, 1) if width == inner else 1
            _Scan(worker, origin + column, length, inner, width, backwards=direction[1]).emit(steps)


class _Scan:
    """Runs down `width` neighbouring columns. Where rows are narrow, one vector holds several steps."""

    def __init__(self, worker: Worker, origin: Offset, length: int, stride: int, width: int, backwards: bool) -> None:
        self.worker, self.origin, self.length, self.stride = worker, origin, length, stride
        self.width, self.backwards = width, backwards

    def emit(self, steps: int) -> None:
        initial = [buffer.load(0).splat(self.width) for buffer in self.worker.operands[len(self.worker.results) :]]
        self._blocks(0, self.length, steps, initial, None, steps * _BLOCK**4 if is_open(self.length) else self.length)

    def _blocks(self, start: Offset, size: Offset, steps: int, initial: _Row, outside: _Row | None, most: int) -> _Row:
        """Stores the running values of a stretch, after `outside`, the total before it. Gives the stretch's total.

        The blocks are cut as for a size of `most`.
        """
        if most <= steps * _BLOCK or not isinstance(self.worker.results[0].element, FloatType):
            return self._vectors(start, size, steps, initial, outside)
        code, block = self.worker.code, steps * _BLOCK
        while block * _BLOCK < most:
            block *= _BLOCK
        totals = [code.variable(register) for register in initial]
        for first, count in runs(code, 0, size, block) if isinstance(size, int) else _open_blocks(code, size, block):
            before, longest = _values(totals), count if isinstance(count, int) else block
            total = self._blocks(start + first, count, steps, initial, self._after(outside, before), longest)
            _assign(totals, self._after(before, total))
        return _values(totals)

    def _vectors(self, start: Offset, size: Offset, steps: int, initial: _Row, outside: _Row | None) -> _Row:
        worker, width = self.worker, self.width
        carry = [worker.code.variable(register) for register in initial]
        for step, count in runs(worker.code, 0, size, steps):
            first = self.length - count - (start + step) if self.backwards else start + step
            offset, lanes = self.origin + first * self.stride, count * width
            order = [lane % width + (count - 1 - lane // width) * width for lane in range(lanes)]
            order = order if self.backwards else sorted(order)
            loaded = [buffer.load(offset, lanes).shuffle(order) for buffer in worker.operands[: len(carry)]]
            local, before = self._within(loaded), _values(carry)
            _assign(carry, self._after(before, [register.shuffle(range(lanes - width, lanes)) for register in local]))
            running = self._after(self._after(outside, before), local)
            for result, register in zip(worker.results, running):
                result.store(offset, register.shuffle(order))
        return _values(carry)

    def _within(self, row: _Row) -> _Row:
        """The running values of one vector. Each round joins the halves of blocks that are twice as long."""
        lanes, width = range(row[0].lanes), self.width
        for level in range((len(lanes) // width - 1).bit_length()):
            late = [lane // width >> level & 1 for lane in lanes]
            ends = [((lane // width >> level << level) - 1) * width + lane % width for lane in lanes]
            earlier = [register.shuffle([ends[lane] if late[lane] else lane for lane in lanes]) for register in row]
            picks = [lane + len(lanes) * late[lane] for lane in lanes]
            row = [old.shuffle(picks, new) for old, new in zip(row, self._after(earlier, row))]
        return row

    def _after(self, earlier: _Row | None, later: _Row) -> _Row:
        if earlier is None:
            return later
        earlier = [register.shuffle([lane % register.lanes for lane in range(later[0].lanes)]) for register in earlier]
        arguments = later + earlier if self.backwards else earlier + later
        return emit_block(self.worker.op.body, arguments, self.worker.target)


def _open_blocks(code: Function, size: Offset, block: int) -> Iterator[tuple[Offset, Offset]]:
    with code.loop(0, size, block) as first:
        yield first, (size - first).intrinsic("smin", block)


def _values(variables: Sequence[Variable]) -> _Row:
    return [variable.get() for variable in variables]


def _assign(variables: Sequence[Variable], row: _Row) -> None:
    for variable, register in zip(variables, row):
        variable.set(register)
