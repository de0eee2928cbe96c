"""The forward Fourier transform of complex sequences whose real and imaginary parts lie apart.

Stockham's algorithm needs no reordering: each pass reads one buffer from front to back, and writes the other. Element
`i` of sequence `c` lies at `i * width + c`, so several sequences can share the vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from befit.codegen.kernels.library.job import Buffer, Offset, Worker, counting, overlapping, runs
from befit.codegen.kernels.library.numbers import Number, Sum
from befit.codegen.llvm import Function
from befit.codegen.target import Target
from befit.ir import Type
from befit.ir.dtypes import Array, dtype_of, element_bytes

_LARGEST_UNROLLED = 8
_PRIME_A_LANE, _PRIMES = 8, (13, 113)
"""A prime factor costs its own size for each element. The largest that beats a convolution grows with the lanes."""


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


def _radices(length: int, width: int, lanes: int) -> list[int]:
    """Powers of two, then the other primes in rising order. A pass that must shuffle its results has four at most."""
    found: list[int] = []
    while length > 1:
        is_wide = width * math.prod(found) >= lanes and length % 32 != 16
        radix = next((n for n in (8, 4)[not is_wide :] if length % n == 0), 0)
        found.append(radix or next((n for n in range(2, _PRIMES[1] + 1) if length % n == 0), length))
        length //= found[-1]
    return found


class Transform:
    """Of `width` sequences at once. A length with a large prime factor is made a convolution, as Bluestein did."""

    def __init__(self, worker: Worker, element: Type, length: int, width: int) -> None:
        self._worker, self._element, self._length, self._width = worker, element, length, width
        self._padded, self._lanes = length, worker.lanes(element)
        prime = max(_radices(length, width, self._lanes), default=1)
        if prime > np.clip(_PRIME_A_LANE * min(width * length // prime, 16), *_PRIMES):
            self._padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 9))
        # One more, for the highest frequency of a real transform.
        self.input, self.spare = (Planes.scratch(worker, element, (self._padded + 1) * width) for _ in range(2))

    def run(self, inverse: bool) -> Planes:
        """Gives the planes that hold the result, which is not scaled."""
        first, second = self.input, self.spare
        if inverse:
            first, second = first.swapped(), second.swapped()
        result, _ = self._passes(first, second) if self._padded == self._length else self._convolve(first, second)
        return result.swapped() if inverse else result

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
        for start, count in runs(code, 0, len(factors), max(self._lanes // width, 1)):
            data.store(
                start * width, repeated(table.load(start, count), width) * data.load(start * width, count * width)
            )

    def _passes(self, source: Planes, destination: Planes) -> tuple[Planes, Planes]:
        length, run, code = self._padded, self._width, self._worker.code
        for radix in _radices(length, run, self._lanes):
            name = f"befit.fft.{self._element}.{length}.{run}"
            if name not in code.unit.functions:
                body = code.unit.function(name, ["ptr noalias"] * 4, attributes="noinline")
                _emit_pass(body, self._element, radix, length, run, self._worker.target)
            buffers = source.real, source.imaginary, destination.real, destination.imaginary
            code.call(name, [buffer.pointer for buffer in buffers], "void")
            source, destination, length, run = destination, source, length // radix, run * radix
        return source, destination


def repeated(number: Number, times: int) -> Number:
    return number.shuffle([lane // times for lane in range(number.lanes * times)])


def _emit_pass(code: Function, element: Type, radix: int, length: int, run: int, target: Target) -> None:
    """Splits `run` transforms of `length` into `radix` times as many shorter ones.

    While `run` is shorter than a vector, the vector spans several butterflies' worth of runs, and is shuffled apart.
    """
    buffers, lanes = [Buffer(pointer, element) for pointer in code.arguments], target.lanes(element_bytes(element))
    source, destination, shorter = Planes(*buffers[:2]), Planes(*buffers[2:]), length // radix
    is_looped = radix > _LARGEST_UNROLLED
    lowest = 0 if is_looped else 1
    twiddles = Planes.table(code, element, unit_roots(np.outer(range(lowest, radix), range(shorter)), length))

    def butterflies(first: Offset, count: int, start: Offset, width: int) -> None:
        def load(k: Offset) -> Number:
            return source.load((first + k * shorter) * run + start, count * width)

        def turned(k: Offset, output: Number) -> Number:
            if shorter == 1 or (isinstance(k, int) and not k):
                return output
            return repeated(twiddles.load(first + (k - lowest) * shorter, count), width) * output

        if is_looped:
            outputs = _looped_butterfly(code, element, radix, load, target.vector_registers // 5)
        else:
            outputs = enumerate(_butterfly([load(k) for k in range(radix)]))
        if is_looped or count == 1:
            for k, output in ((k, turned(k, output)) for k, output in outputs):
                for i in range(count):
                    piece = output.shuffle(range(i * width, (i + 1) * width))
                    destination.store(((first + i) * radix + k) * run + start, piece)
        else:
            order = np.arange(radix * count * run).reshape(radix, count, run).transpose(1, 0, 2)
            joined = Number.joined([turned(k, output) for k, output in outputs])
            destination.store(first * radix * run, joined.shuffle(order.ravel().tolist()))

    for first, count in runs(code, 0, shorter, max(lanes // run, 1)):
        for start, width in runs(code, 0, run, lanes):
            butterflies(first, count, start, width)
    code.finish()


def _looped_butterfly(
    code: Function, element: Type, radix: int, load: Callable[[Offset], Number], most_pairs: int
) -> Iterator[tuple[Offset, Number]]:
    """For a large prime: the same sums as in `_butterfly`, for a few pairs of outputs at a time."""
    pairs = radix // 2 + 1
    groups = math.ceil(pairs / most_pairs)
    size = math.ceil(pairs / groups)
    roots = Planes.table(code, element, unit_roots(np.outer(range(pairs), range(pairs)), radix))
    for group in counting(code, 0, groups):
        first, head = code.index(overlapping(group, size, pairs)), load(0)
        sums = [(Sum(head), Sum(head.each(lambda part: part.like(0)))) for _ in range(size)]
        for j in counting(code, 1, pairs):
            early, late = load(j), load(radix - j)
            total, difference = early + late, early - late
            for i, (even, odd) in enumerate(sums):
                cosine, sine = roots.load(first + j * pairs + i, 1).parts
                even.add_product(Number.of(cosine), total)
                odd.add_product(Number.of(sine), difference)
        for i, (even, odd) in enumerate(sums):
            yield (radix - first - i if i else (radix - first).binary("urem", radix)), even.get() - odd.get().times_i()
            yield first + i, even.get() + odd.get().times_i()


def _butterfly(x: Sequence[Number]) -> list[Number]:
    """The transform of 2, 4, 8 or an odd number of values."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix % 2 == 0:
        evens, odds = _butterfly(x[::2]), _butterfly(x[1::2])
        for k in range(1, radix // 2):
            eighths = 8 * k // radix
            odds[k] = -odds[k].times_i() if eighths >= 2 else odds[k]
            odds[k] = (odds[k] - odds[k].times_i()).scaled(0.5**0.5) if eighths % 2 else odds[k]
        return [*map(Number.__add__, evens, odds), *map(Number.__sub__, evens, odds)]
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
