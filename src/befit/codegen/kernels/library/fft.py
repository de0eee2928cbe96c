"""`stablehlo.fft`, one axis at a time. Each sequence is copied into split planes, transformed and copied back."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.library.butterflies import Planes, Transform, repeated, unit_roots
from befit.codegen.kernels.library.job import Buffer, Job, Offset, Worker, around, counting, overlapping, runs
from befit.codegen.kernels.library.numbers import Number, load_interleaved, store_interleaved
from befit.codegen.kernels.memory import transposed
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.ir import F32, F64
from befit.ir.dtypes import Array, element_bytes, tensor_bytes
from befit.machine import CACHE_LINE
from befit.sizes import ceil_div, surely

_Place = Callable[[Worker], Register]
"""Finds a tensor from within a task."""
_Load = Callable[[Offset, int], Number]
"""Gives so many elements, from a position on, of each sequence of a strip."""


def _operand(worker: Worker) -> Register:
    return worker.operand_pointer(0)


def _result(worker: Worker) -> Register:
    return worker.result_pointer(0)


def emit_fft(job: Job) -> None:
    op = job.op
    kind, (source,), result = op.get("fft_type", EnumAttr).value, op.operands, op.result
    if real_part(result.element) not in (F32, F64):
        raise op.error(f"is not supported on elements of type {source.element}")
    *leading, last = range(-len(op.integers("fft_length")), 0)
    if kind == "IRFFT":
        # The complex axes come first, and the operand must stay as it is.
        places: list[_Place] = [_operand, *[lambda worker: worker.shared(tensor_bytes(source.tensor))] * len(leading)]
        for axis, before, after in zip(leading, places, places[1:]):
            _complex_axis(job, source.shape, axis, before, after, inverse=True)
        _real_from_spectrum(job, places[-1])
        return
    if kind == "RFFT":
        _spectrum_of_real(job)
    else:
        _complex_axis(job, result.shape, last, _operand, _result, kind == "IFFT")
    for axis in leading:
        _complex_axis(job, result.shape, axis, _result, _result, kind == "IFFT")


class _Strip:
    """The sequences that are transformed together, one in each lane: neighbouring columns, or else rows."""

    def __init__(self, worker: Worker, item: Register, outer: int, inner: int, width: int) -> None:
        self.worker, self.code, self.element = worker, worker.code, real_part(worker.op.result.element)
        self._inner, self.width = inner, width
        self.step = max(worker.lanes(self.element) // width, 1)
        """How many elements of each sequence fill a vector."""
        strips = math.ceil(inner / width)
        self._row = overlapping(item, width, outer) if width > inner else item.binary("udiv", strips)
        self._column = item.binary("urem", strips) * width

    def _origin(self, place: _Place, length: int, parts: int) -> Buffer:
        return Buffer(place(self.worker), self.element).at((self._row * (length * self._inner) + self._column) * parts)

    def _runs(self, length: int) -> Iterator[tuple[Offset, int, int]]:
        """The first element, the number of elements and the number of columns in each run of memory."""
        width, inner = self.width, self._inner
        if width == inner:
            yield from ((start, count, width) for start, count in runs(self.code, 0, length, self.step))
            return
        for columns in sorted({width, inner % width or width}):
            with self.code.when((inner - self._column).intrinsic("smin", width).compare("eq", columns)):
                yield from ((row, 1, columns) for row in counting(self.code, 0, length))

    def read(self, place: _Place, length: int, parts: int, planes: Planes) -> None:
        given, width = self._origin(place, length, parts), self.width

        def store(start: Offset, numbers: Sequence[Register]) -> None:
            planes.store(start * width, Number.of(*numbers, numbers[0].like(0)) if parts == 1 else Number.of(*numbers))

        if width > self._inner:
            for start, count in runs(self.code, 0, length, width // parts):
                rows = [given.load((start + row * length) * parts, count * parts) for row in range(width)]
                columns = transposed([_widened(row, width) for row in rows])
                for i in range(count):
                    store(start + i, columns[i * parts : (i + 1) * parts])
        else:
            for start, count, columns_here in self._runs(length):
                pointer = given.at(start * (self._inner * parts)).pointer
                number = load_interleaved(pointer, memory_scalar(self.element), parts, count * columns_here)
                store(start, [_widened(part, count * width) for part in number.parts])

    def write(self, place: _Place, length: int, parts: int, load: _Load) -> None:
        wanted, width = self._origin(place, length, parts), self.width
        if width > self._inner:
            for start, count in runs(self.code, 0, length, width // parts):
                columns = [part for i in range(count) for part in load(start + i, 1).parts[:parts]]
                for row, vector in enumerate(transposed((columns * width)[:width])):
                    wanted.store((start + row * length) * parts, vector.shuffle(range(count * parts)))
        else:
            for start, count, columns_here in self._runs(length):
                number = Number(load(start, count).parts[:parts]).shuffle(range(count * columns_here))
                store_interleaved(wanted.at(start * (self._inner * parts)).pointer, number)

    def loader(self, planes: Planes, scale: float = 1) -> _Load:
        return lambda start, count: planes.load(start * self.width, count * self.width).scaled(scale)

    def mirrored(self, load: _Load, end: int, start: Offset, count: int) -> Number:
        """The conjugates of the elements at `end - start`, `end - start - 1` and so on."""
        backwards = np.arange(count * self.width).reshape(count, -1)[::-1]
        return load(end + 1 - count - start, count).shuffle(backwards.ravel().tolist()).conjugate()

    def untangler(self, load: _Load, half: int, turns: Array) -> _Load:
        """A real sequence of even length is transformed as half as many complex numbers, its even and odd elements as
        their parts. This turns that transform into the real one, and back."""
        table = Planes.table(self.code, self.element, turns)

        def untangled(start: Offset, count: int) -> Number:
            own, mirrored = load(start, count), self.mirrored(load, half, start, count)
            return (own + mirrored).plus_product(repeated(table.load(start, count), self.width), own - mirrored)

        return untangled


def _widened(vector: Register, lanes: int) -> Register:
    return vector.shuffle([lane % vector.lanes for lane in range(lanes)])


@contextmanager
def _strips(job: Job, shape: tuple[int, ...], axis: int, length: int) -> Iterator[tuple[_Strip, Transform]]:
    element, (outer, _, inner) = real_part(job.op.result.element), around(shape, axis)
    # The last strip of rows overlaps another, which is safe since the last axis is never transformed in place.
    by_rows = axis == -1 and job.schedule.lanes >= 4 and surely(job.schedule.lanes <= outer)
    width = job.schedule.lanes if by_rows else min(inner, CACHE_LINE // element_bytes(element))
    with job.each(ceil_div(outer, width) if by_rows else outer * math.ceil(inner / width)) as (worker, item):
        yield _Strip(worker, item, outer, inner, width), Transform(worker, element, length, width)


def _complex_axis(job: Job, shape: tuple[int, ...], axis: int, source: _Place, result: _Place, inverse: bool) -> None:
    length = shape[axis]
    with _strips(job, shape, axis, length) as (strip, transform):
        strip.read(source, length, 2, transform.input)
        strip.write(result, length, 2, strip.loader(transform.run(inverse), 1 / length if inverse else 1))


def _spectrum_of_real(job: Job) -> None:
    shape = job.op.operands[0].shape
    length, half, parts = shape[-1], shape[-1] // 2, 2 - shape[-1] % 2
    with _strips(job, shape, -1, length // parts) as (strip, transform):
        strip.read(_operand, length // parts, parts, transform.input)
        planes = transform.run(inverse=False)
        load = strip.loader(planes)
        if parts == 2:
            planes.store(half * strip.width, load(0, 1))
            load = strip.untangler(strip.loader(planes, 0.5), half, -1j * unit_roots(np.arange(half + 1), length))
        strip.write(_result, half + 1, 2, load)


def _real_from_spectrum(job: Job, source: _Place) -> None:
    """The imaginary parts of the lowest and the highest frequency, which a real sequence cannot have, are ignored."""
    shape = job.op.result.shape
    length, half, parts = shape[-1], shape[-1] // 2, 2 - shape[-1] % 2
    with _strips(job, shape, -1, length // parts) as (strip, transform):
        given, width = transform.spare if parts == 2 else transform.input, strip.width
        strip.read(source, half + 1, 2, given)
        load = strip.loader(given)
        for end in (0, half)[:parts]:
            given.imaginary.at(end * width).clear(width)
        if parts == 2:
            untangled = strip.untangler(load, half, 1j * unit_roots(np.arange(half), length).conj())
            for start, count in runs(strip.code, 0, half, strip.step):
                transform.input.store(start * width, untangled(start, count))
        else:
            for start, count in runs(strip.code, 1, half + 1, strip.step):
                given.store((half + start) * width, strip.mirrored(load, half + 1, start, count))
        strip.write(_result, length // parts, parts, strip.loader(transform.run(inverse=True), 1 / length))
