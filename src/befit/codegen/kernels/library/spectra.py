"""Eigenvalues and singular values of small real matrices, by Jacobi's rotations. Each lane has a matrix of its own.

A lane whose matrix needs no rotation gets the identity, so its results do not depend on its neighbours.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from befit.codegen.arithmetic import register_scalar
from befit.codegen.arithmetic.floats import (
    any_lane,
    as_integer,
    at_most,
    exponent_bias,
    flip_sign,
    fma,
    is_finite,
    magnitude,
    mantissa_bits,
    sign_bit,
)
from befit.codegen.kernels.library.job import Buffer, Offset, Worker, counting
from befit.codegen.kernels.library.lapack_call import Call
from befit.codegen.kernels.library.matrices import Matrix
from befit.codegen.llvm import Register
from befit.ir.dtypes import dtype_of

_UNROLLED = 4
_MOST_SWEEPS = 60
"""They converge quadratically, and about ten are enough."""
_NOT_CONVERGED, _BAD_MATRIX = 1, -4
"""LAPACK's statuses for a matrix that is not finite."""

_Place = tuple[Offset, Offset]


@dataclass(frozen=True)
class _Stack:
    """As many matrices as there are lanes."""

    buffer: Buffer
    rows: int
    columns: int
    lanes: int

    def __getitem__(self, at: _Place) -> Register:
        return self.buffer.load((at[0] * self.columns + at[1]) * self.lanes, self.lanes)

    def __setitem__(self, at: _Place, value: Register) -> None:
        self.buffer.store((at[0] * self.columns + at[1]) * self.lanes, value)

    def matrix(self, lane: Offset) -> Matrix:
        pointer, element = self.buffer.at(lane).pointer, self.buffer.element
        return Matrix(pointer, element, self.rows, self.columns, self.columns * self.lanes, self.lanes)


@dataclass(frozen=True)
class _Rotation:
    """In Rutishauser's form, which adds a small correction to each element and so rounds less."""

    is_needed: Register
    tangent: Register
    sine: Register
    half_tangent: Register

    def turn(self, stack: _Stack, first: _Place, second: _Place) -> None:
        x, y = stack[first], stack[second]
        stack[first] = fma(-self.sine, fma(self.half_tangent, x, y), x)
        stack[second] = fma(self.sine, fma(-self.half_tangent, y, x), y)


class Group:
    """The matrices of a batch that share the vectors. The last of the batch fills up the last group."""

    def __init__(self, worker: Worker, number: Register, lanes: int, batch: int) -> None:
        self.worker, self.code, self.lanes, self._first, self._batch = worker, worker.code, lanes, number * lanes, batch
        self.call = Call(worker, self._first, batch)
        limits = np.finfo(dtype_of(self.call.element))
        self.epsilon, self.least_square = float(limits.eps), 64 * float(limits.tiny)
        self.zero = self.code.constant(register_scalar(self.call.element), 0, lanes)
        self._unroll = _UNROLLED if max(self.call.shape(0)) <= _UNROLLED else 1

    def calls(self) -> Iterator[tuple[Offset, Call]]:
        for lane in counting(self.code, 0, self.lanes):
            yield lane, Call(self.worker, (self._first + lane).intrinsic("smin", self._batch - 1), self._batch)

    def span(self, start: Offset, stop: Offset) -> Iterator[Offset]:
        return counting(self.code, start, stop, self._unroll)

    def places(self, rows: int, columns: int) -> Iterator[_Place]:
        return ((row, column) for row in self.span(0, rows) for column in self.span(0, columns))

    def column(self, rows: int, column: Offset) -> Iterator[_Place]:
        return ((row, column) for row in self.span(0, rows))

    def stack(self, rows: int, columns: int) -> _Stack:
        return _Stack(self.worker.scratch(self.call.element, rows * columns * self.lanes), rows, columns, self.lanes)

    def identity(self, rows: int, columns: int) -> _Stack:
        stack = self.stack(rows, columns)
        for row, column in self.places(rows, columns):
            stack[row, column] = self.code.index(row).compare("eq", column).select(self.zero.like(1), self.zero)
        return stack

    def copy(self, source: Matrix, result: Matrix) -> None:
        for row, column in self.places(result.rows, result.columns):
            result.set(row, column, source.get(row, column))

    def normalise(
        self, stack: _Stack, places: Callable[[], Iterator[_Place]], exponent: int
    ) -> tuple[Register, Register]:
        """Scales by a power of two, so that the largest element has that exponent.

        Gives the factor that undoes it, and that element's magnitude as it is then, which is NaN if any is.
        """
        largest = self.code.variable(as_integer(self.zero))
        bias = exponent_bias(self.zero)
        shift = mantissa_bits(self.zero)
        for place in places():
            largest.set(largest.get().intrinsic("smax", as_integer(magnitude(stack[place]))))
        field = (2 * bias + exponent - (largest.get() >> shift)).intrinsic("smax", 1).intrinsic("smin", 2 * bias - 1)
        factor, inverse = ((each << shift).bitcast(self.zero.scalar) for each in (field, 2 * bias - field))
        for place in places():
            stack[place] = stack[place] * factor
        return inverse, largest.get().bitcast(self.zero.scalar) * factor

    def dot(self, a: _Stack, p: Offset, b: _Stack, q: Offset, first_row: Offset = 0) -> Register:
        total = self.code.variable(self.zero)
        for row in self.span(first_row, a.rows):
            total.set(fma(a[row, p], b[row, q], total.get()))
        return total.get()

    def rotations(
        self, size: int, tolerance: float, entries: Callable[[Offset, Offset], Sequence[Register]]
    ) -> Iterator[tuple[Offset, Offset, _Rotation]]:
        """Sweeps through a symmetric matrix until it is diagonal. `entries` gives those at pp, qq and pq."""
        code = self.code
        sweeps_left, is_done = code.variable(code.index(_MOST_SWEEPS)), code.variable(code.constant("i1", 0))
        with code.forever() as end:
            is_done.set(1)
            for p in self.span(0, size - 1):
                for q in self.span(p + 1, size):
                    first, second, off = entries(p, q)
                    is_needed = off * off > fma(magnitude(first * second), tolerance**2, self.least_square)
                    with code.when(any_lane(is_needed)):
                        is_done.set(0)
                        gap = second - first
                        rise = is_needed.select(flip_sign(off + off, sign_bit(gap)), 0)
                        run = is_needed.select(magnitude(gap) + fma(gap, gap, rise * rise).intrinsic("sqrt"), 1)
                        slant = fma(run, run, rise * rise).intrinsic("sqrt")
                        yield p, q, _Rotation(is_needed, rise / run, rise / slant, rise / (slant + run))
            sweeps_left.set(sweeps_left.get() - 1)
            code.exit_if(is_done.get() | (sweeps_left.get() < 1), end)

    def sort(self, values: _Stack, others: Sequence[_Stack], descending: bool) -> None:
        """A bubble sort of one row, which the columns of the others follow."""
        for done in self.span(1, values.columns):
            for p in self.span(0, values.columns - done):
                swaps = values[0, p].compare("lt" if descending else "gt", values[0, p + 1])
                for stack in (values, *others):
                    for row in self.span(0, stack.rows):
                        x, y = stack[row, p], stack[row, p + 1]
                        stack[row, p], stack[row, p + 1] = swaps.select(y, x), swaps.select(x, y)


def symmetric_eigenvalues(group: Group) -> None:
    """`syevd`. Only the upper triangle is kept up."""
    n, lower = group.call.order(0), group.call.option("uplo", "LU") == "L"
    a, values = group.stack(n, n), group.stack(1, n)
    vectors = [group.identity(n, n)] if group.call.option("mode", "NV") == "V" else []
    for lane, call in group.calls():
        group.copy(call.operand(0, n, n).transposed(lower), a.matrix(lane))
    # As large as lets squares stay finite, which leaves the most room for small elements.
    exponent = exponent_bias(group.zero) // 2 - 12
    scale, largest = group.normalise(a, lambda: ((p, q) for p in group.span(0, n) for q in group.span(p, n)), exponent)
    for p, q, rotation in group.rotations(n, group.epsilon / 2, lambda p, q: (a[p, p], a[q, q], a[p, q])):
        off = a[p, q]
        a[p, p], a[q, q] = fma(-rotation.tangent, off, a[p, p]), fma(rotation.tangent, off, a[q, q])
        a[p, q] = rotation.is_needed.select(0, off)
        for k in group.span(0, p):
            rotation.turn(a, (k, p), (k, q))
        for k in group.span(p + 1, q):
            rotation.turn(a, (p, k), (k, q))
        for k in group.span(q + 1, n):
            rotation.turn(a, (p, k), (q, k))
        for stack in vectors:
            for k in group.span(0, n):
                rotation.turn(stack, (k, p), (k, q))
    for k in group.span(0, n):
        values[0, k] = a[k, k] * scale
    group.sort(values, vectors, descending=False)
    status = is_finite(largest).select(group.code.constant("i32", 0), _NOT_CONVERGED if n > 1 else 0)
    for lane, call in group.calls():
        group.copy(values.matrix(lane).transposed(), call.result(1, n))
        if vectors:
            group.copy(vectors[0].matrix(lane), call.result(0, n, n))
        else:
            call.unwanted(0)
        call.report(status.lane(lane), 2)


def singular_values(group: Group) -> None:
    """`gesdd` and `gesvd`, of a tall matrix or else of its transpose. Rotations make its columns orthogonal."""
    shape, mode = group.call.shape(0), group.call.option("mode", "ASN")
    (n, m), is_wide = sorted(shape), shape[0] < shape[1]
    a, values, right = group.stack(m, n), group.stack(1, n), [group.identity(n, n)] if mode != "N" else []
    for lane, call in group.calls():
        group.copy(call.operand(0, *shape).transposed(is_wide), a.matrix(lane))
    exponent = exponent_bias(group.zero) // 4 - 9  # here fourth powers must stay finite
    scale, largest = group.normalise(a, lambda: group.places(m, n), exponent)

    def products(p: Offset, q: Offset) -> Sequence[Register]:
        """A column that depends on the others shrinks for ever, and so is left alone once it is negligible."""
        sums = [group.code.variable(group.zero) for _ in range(3)]
        for row in group.span(0, m):
            for total, (i, j) in zip(sums, ((p, p), (q, q), (p, q))):
                total.set(fma(a[row, i], a[row, j], total.get()))
        first, second, off = (total.get() for total in sums)
        return first, second, (at_most(first, second) > largest * largest * group.epsilon**4).select(off, 0)

    for p, q, rotation in group.rotations(n, group.epsilon * m**0.5, products):
        for stack in (a, *right):
            for row in group.span(0, stack.rows):
                rotation.turn(stack, (row, p), (row, q))
    for k in group.span(0, n):
        size, _ = group.normalise(a, functools.partial(group.column, m, k), 0)
        values[0, k] = group.dot(a, k, a, k).intrinsic("sqrt") * size
    group.sort(values, [a, *right] if right else [], descending=True)
    for k in group.span(0, n):
        values[0, k] = values[0, k] * scale
    sides = [_orthonormal(group, a, m if mode == "A" else n), *right] if right else []
    status = is_finite(largest).select(group.code.constant("i32", 0), _BAD_MATRIX)
    for lane, call in group.calls():
        group.copy(values.matrix(lane).transposed(), call.result(1, n))
        for index, stack in zip((3, 2) if is_wide else (2, 3), sides):
            side = stack.matrix(lane).transposed(index == 3)
            group.copy(side, call.result(index, side.rows, side.columns))
        for index in (0,) if sides else (0, 2, 3):
            call.unwanted(index)
        call.report(status.lane(lane), 4)


def _orthonormal(group: Group, a: _Stack, count: int) -> _Stack:
    """The directions of orthogonal columns, and further ones. Householder's QR finds those for columns of zeros too."""
    q, weights = group.identity(a.rows, count), group.stack(1, a.columns)

    def reflect(stack: _Stack, k: Offset, first_column: Offset) -> None:
        for column in group.span(first_column, stack.columns):
            factor = -(group.dot(a, k, stack, column, k) * weights[0, k])
            for row in group.span(k, a.rows):
                stack[row, column] = fma(factor, a[row, k], stack[row, column])

    for k in group.span(0, a.columns):
        squares, sign = group.dot(a, k, a, k, k), sign_bit(a[k, k])
        norm = flip_sign(squares.intrinsic("sqrt"), sign)
        a[k, k] = a[k, k] + norm
        is_zero = squares < group.epsilon**2
        weights[0, k] = is_zero.select(0, 1 / (norm * a[k, k]))
        q[k, k] = is_zero.select(1, flip_sign(norm.like(-1), sign))
        reflect(a, k, k + 1)
    for step in group.span(0, a.columns):
        reflect(q, a.columns - 1 - step, a.columns - 1 - step)
    return q
