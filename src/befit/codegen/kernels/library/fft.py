"""`stablehlo.fft`, one axis at a time. Each sequence is copied into split planes, transformed and copied back."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.library.butterflies import Planes, Transform, unit_roots
from befit.codegen.kernels.library.job import Buffer, Job, Offset, Worker, around, counting, runs
from befit.codegen.kernels.library.numbers import Number, load_interleaved, store_interleaved
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.ir import F32, F64
from befit.ir.dtypes import element_bytes, tensor_bytes

_Place = Callable[[Worker], Register]
"""Finds a tensor from within a task."""

_COLUMN_BYTES = 32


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


@contextmanager
def _each(job: Job, count: int, length: int, width: int = 1) -> Iterator[tuple[Worker, Register, Transform]]:
    with job.each(count) as (worker, item):
        yield worker, item, Transform(worker, real_part(job.op.result.element), length, width)


def _load(numbers: Buffer, offset: Offset, lanes: int) -> Number:
    return load_interleaved(numbers.at(2 * offset).pointer, memory_scalar(numbers.element), 2, lanes)


def _store(numbers: Buffer, offset: Offset, number: Number) -> None:
    store_interleaved(numbers.at(2 * offset).pointer, number)


def _complex_axis(job: Job, shape: tuple[int, ...], axis: int, source: _Place, result: _Place, inverse: bool) -> None:
    """Along any axis but the last, neighbouring columns are transformed together."""
    element, (outer, length, inner) = real_part(job.op.result.element), around(shape, axis)
    width = min(inner, _COLUMN_BYTES // element_bytes(element))
    strips = math.ceil(inner / width)
    with _each(job, outer * strips, length, width) as (worker, item, transform):
        strip = item.binary("urem", strips)
        origin = item.binary("udiv", strips) * (length * inner) + strip * width
        given, wanted = (Buffer(place(worker), element).at(2 * origin) for place in (source, result))

        def pieces() -> Iterator[tuple[Offset, Offset, int, int]]:
            """The offsets of each run in the tensor and in the planes, and its lengths there."""
            if width == inner:
                yield from ((at, at, n, n) for at, n in runs(worker.code, 0, length * width, worker.lanes(element)))
                return
            for columns in sorted({width, inner % width or width}):
                with worker.code.when((inner - strip * width).intrinsic("smin", width).compare("eq", columns)):
                    yield from ((row * inner, row * width, columns, width) for row in counting(worker.code, 0, length))

        for outside, inside, lanes, room in pieces():
            transform.input.store(inside, _load(given, outside, lanes).shuffle([i % lanes for i in range(room)]))
        planes, _ = transform.run(inverse)
        for outside, inside, lanes, _ in pieces():
            _store(wanted, outside, planes.load(inside, lanes).scaled(1 / length if inverse else 1))


# A real sequence of even length is transformed as half as many complex numbers, its even and odd elements as their
# parts. `_untangled` turns that transform into the real one, and back.


def _mirrored(load: Callable[[Offset, int], Number], end: int, start: Offset, lanes: int) -> Number:
    """The conjugates of the elements at `end - start`, `end - start - 1` and so on."""
    return load(end + 1 - lanes - start, lanes).shuffle(range(lanes)[::-1]).conjugate()


def _untangled(load: Callable[[Offset, int], Number], half: int, turns: Planes, start: Offset, lanes: int) -> Number:
    own, mirrored = load(start, lanes), _mirrored(load, half, start, lanes)
    return (own + mirrored).plus_product(turns.load(start, lanes), own - mirrored)


def _spectrum_of_real(job: Job) -> None:
    element, (rows, length, _) = job.op.operands[0].element, around(job.op.operands[0].shape, -1)
    half, is_even = length // 2, length % 2 == 0
    with _each(job, rows, half if is_even else length) as (worker, row, transform):
        code, lanes = worker.code, worker.lanes(element)
        given, wanted = worker.operands[0].at(row * length), Buffer(_result(worker), element).at(row * 2 * (half + 1))
        for start, count in runs(code, 0, half if is_even else length, lanes):
            if is_even:
                transform.input.store(start, _load(given, start, count))
            else:
                real = given.load(start, count)
                transform.input.store(start, Number.of(real, real.like(0)))
        planes, _ = transform.run(inverse=False)
        if is_even:
            planes.store(half, planes.load(0, 1))
            turns = Planes.table(code, element, -1j * unit_roots(np.arange(half + 1), length))
            for start, count in runs(code, 0, half + 1, lanes):
                _store(wanted, start, _untangled(planes.load, half, turns, start, count).scaled(0.5))
        else:
            for start, count in runs(code, 0, half + 1, lanes):
                _store(wanted, start, planes.load(start, count))


def _real_from_spectrum(job: Job, source: _Place) -> None:
    """The imaginary parts of the lowest and the highest frequency, which a real sequence cannot have, are ignored."""
    element, (rows, length, _) = job.op.result.element, around(job.op.result.shape, -1)
    half, is_even = length // 2, length % 2 == 0
    with _each(job, rows, half if is_even else length) as (worker, row, transform):
        code, lanes = worker.code, worker.lanes(element)
        given, wanted = Buffer(source(worker), element).at(row * 2 * (half + 1)), worker.results[0].at(row * length)
        load, lowest = functools.partial(_load, given), given.load(0)
        if is_even:
            highest = given.load(2 * half)
            transform.input.store(0, Number.of(lowest + highest, lowest - highest))
            turns = Planes.table(code, element, 1j * unit_roots(np.arange(half), length).conj())
            for start, count in runs(code, 1, half, lanes):
                transform.input.store(start, _untangled(load, half, turns, start, count))
        else:
            transform.input.store(0, Number.of(lowest, lowest.like(0)))
            for start, count in runs(code, 1, half + 1, lanes):
                transform.input.store(start, load(start, count))
                transform.input.store(half + start, _mirrored(load, half + 1, start, count))
        planes, _ = transform.run(inverse=True)
        for start, count in runs(code, 0, half if is_even else length, lanes):
            number = planes.load(start, count).scaled(1 / length)
            if is_even:
                _store(wanted, start, number)
            else:
                wanted.store(start, number.real)
