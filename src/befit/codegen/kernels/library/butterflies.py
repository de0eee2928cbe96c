"""The forward Fourier transform of complex sequences whose real and imaginary parts lie apart.

Stockham's algorithm needs no reordering: each pass reads one buffer from front to back, and writes the other. Element
`i` of sequence `c` lies at `i * width + c`, so several sequences can share the vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from befit.codegen.kernels.library.job import Buffer, Offset, Worker, runs
from befit.codegen.kernels.library.numbers import Number
from befit.codegen.llvm import Function
from befit.ir import Type
from befit.ir.dtypes import Array, dtype_of

_RADICES = (4, 2, 3, 5, 7, 11, 13)


@dataclass(frozen=True)
class Planes:
    real: Buffer
    imaginary: Buffer

    @staticmethod
    def scratch(worker: Worker, element: Type, count: int) -> Planes:
        return Planes(worker.scratch(element, count), worker.scratch(element, count))

    @staticmethod
    def table(code: Function, element: Type, values: Array) -> Planes:
        parts = (part.astype(dtype_of(element)).tobytes() for part in (values.real, values.imag))
        return Planes(*(Buffer(code.address_of(code.unit.table(part)), element) for part in parts))

    def swapped(self) -> Planes:
        """The forward transform of these is the inverse transform of the planes as they were."""
        return Planes(self.imaginary, self.real)

    def load(self, offset: Offset, lanes: int) -> Number:
        return Number.of(self.real.load(offset, lanes), self.imaginary.load(offset, lanes))

    def store(self, offset: Offset, number: Number) -> None:
        self.real.store(offset, number.real)
        self.imaginary.store(offset, number.parts[1])


def unit_roots(numerators: Array, denominator: int) -> Array:
    """`exp(-2 pi i n / d)`, exact at the quarter turns and accurate between them."""
    quarters = (8 * numerators + denominator) // (2 * denominator)
    rest = (4 * numerators - quarters * denominator) * (np.pi / (2 * denominator))
    return np.asarray(np.exp(-1j * rest) * np.array([1, -1j, -1, 1j])[quarters % 4])


def _radices(length: int) -> list[int] | None:
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


class Transform:
    """Of `width` sequences at once. A length with a large prime factor is made a convolution, as Bluestein did."""

    def __init__(self, worker: Worker, element: Type, length: int, width: int) -> None:
        self._worker, self._element, self._length, self._width = worker, element, length, width
        self._padded = length
        if _radices(length) is None:
            self._padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 9))
        # One more, for the highest frequency of a real transform.
        self.input, self._spare = (Planes.scratch(worker, element, (self._padded + 1) * width) for _ in range(2))

    def run(self, inverse: bool) -> tuple[Planes, Planes]:
        """Gives the planes that hold the result, which is not scaled, and those that are free."""
        first, second = self.input, self._spare
        if inverse:
            first, second = first.swapped(), second.swapped()
        result, free = self._passes(first, second) if self._padded == self._length else self._convolve(first, second)
        return (result.swapped(), free.swapped()) if inverse else (result, free)

    def _convolve(self, data: Planes, spare: Planes) -> tuple[Planes, Planes]:
        length, padded, steps = self._length, self._padded, np.arange(self._length)
        chirp = unit_roots(steps * steps % (2 * length), 2 * length)
        kernel = np.zeros(padded, complex)
        kernel[steps] = kernel[-steps] = chirp.conj()
        self._multiply(data, chirp)
        for plane in (data.real, data.imaginary):
            plane.at(length * self._width).clear((padded - length) * self._width)
        data, spare = self._passes(data, spare)
        self._multiply(data, np.fft.fft(kernel) / padded)
        data, spare = (planes.swapped() for planes in self._passes(data.swapped(), spare.swapped()))
        self._multiply(data, chirp)
        return data, spare

    def _multiply(self, data: Planes, factors: Array) -> None:
        code, width = self._worker.code, self._width
        table = Planes.table(code, self._element, factors)
        for start, count in runs(code, 0, len(factors), max(self._worker.lanes(self._element) // width, 1)):
            data.store(
                start * width, _repeated(table.load(start, count), width) * data.load(start * width, count * width)
            )

    def _passes(self, source: Planes, destination: Planes) -> tuple[Planes, Planes]:
        length, run, code = self._padded, self._width, self._worker.code
        for radix in _radices(length) or []:
            name = f"befit.fft.{self._element}.{length}.{run}"
            if name not in code.unit.functions:
                body = code.unit.function(name, ["ptr noalias"] * 4, attributes="noinline")
                _emit_pass(body, self._element, radix, length, run, self._worker.lanes(self._element))
            buffers = source.real, source.imaginary, destination.real, destination.imaginary
            code.call(name, [buffer.pointer for buffer in buffers], "void")
            source, destination, length, run = destination, source, length // radix, run * radix
        return source, destination


def _repeated(number: Number, times: int) -> Number:
    return number.shuffle([lane // times for lane in range(number.lanes * times)])


def _emit_pass(code: Function, element: Type, radix: int, length: int, run: int, lanes: int) -> None:
    """Splits `run` transforms of `length` into `radix` times as many shorter ones.

    While `run` is shorter than a vector, the vector spans several butterflies' worth of runs, and is shuffled apart.
    """
    buffers = [Buffer(pointer, element) for pointer in code.arguments]
    source, destination, shorter = Planes(*buffers[:2]), Planes(*buffers[2:]), length // radix
    twiddles = Planes.table(code, element, unit_roots(np.outer(range(1, radix), range(shorter)), length))
    for first, count in runs(code, 0, shorter, max(lanes // run, 1)):
        factors = [twiddles.load(first + k * shorter, count) for k in range(radix - 1)] if shorter > 1 else []
        for start, width in runs(code, 0, run, lanes):
            inputs = [source.load((first + k * shorter) * run + start, count * width) for k in range(radix)]
            outputs = _butterfly(inputs)
            for k, factor in enumerate(factors, 1):
                outputs[k] = _repeated(factor, width) * outputs[k]
            if count == 1:
                for k, output in enumerate(outputs):
                    destination.store((first * radix + k) * run + start, output)
            else:
                order = np.arange(radix * count * run).reshape(radix, count, run).transpose(1, 0, 2)
                destination.store(first * radix * run, Number.joined(outputs).shuffle(order.ravel().tolist()))
    code.finish()


def _butterfly(x: Sequence[Number]) -> list[Number]:
    """The transform of 2, 4 or an odd number of values."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [a + c, b - d.times_i(), a - c, b + d.times_i()]
    half = range(1, radix // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    outputs = [sum(sums, x[0])] * radix
    for k in half:
        angles = [2 * math.pi * (j * k % radix) / radix for j in half]
        even, odd = x[0], differences[0].scaled(math.sin(angles[0]))
        for term, angle in zip(sums, angles):
            even = even.plus_scaled(term, math.cos(angle))
        for term, angle in zip(differences[1:], angles[1:]):
            odd = odd.plus_scaled(term, math.sin(angle))
        outputs[k], outputs[-k] = even - odd.times_i(), even + odd.times_i()
    return outputs
