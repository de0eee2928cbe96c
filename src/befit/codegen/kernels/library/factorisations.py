"""Cholesky, LU and QR, and triangular solves, by operations on whole rows. The results are laid out as LAPACK's."""

from dataclasses import dataclass

import numpy as np

from befit.codegen.arithmetic import register_scalar
from befit.codegen.arithmetic.floats import at_least, fma, magnitude
from befit.codegen.kernels.library.job import Buffer, Offset, Worker, runs
from befit.codegen.kernels.library.matrices import Matrix, Rows
from befit.codegen.kernels.library.numbers import Number
from befit.codegen.llvm import Register, Variable
from befit.ir.dtypes import dtype_of

_PANEL = 16
"""The right-hand sides that are solved together."""


def _note_failure(status: Variable, fails: Register, step: Offset) -> None:
    """LAPACK reports the first step that fails, counting from one."""
    number = fails.code.index(step + 1).resize("i32")
    status.set((fails & status.get().compare("eq", 0)).select(number, status.get()))


def cholesky(worker: Worker, a: Matrix, result: Matrix, is_lapack: bool) -> Register:
    """The upper factor, from the upper triangle. Gives the status.

    LAPACK leaves the other triangle as it was. StableHLO has zeros there, and NaN everywhere after a failure.
    """
    code, size = worker.code, a.rows
    work, status = Rows(worker, a.element, size, size), code.variable(code.constant("i32", 0))
    work.load(a)
    for k in work.span(0, size):
        pivot = work.get(k, k).real
        _note_failure(status, ~(pivot > 0), k)
        root = pivot.intrinsic("sqrt")
        for column in work.blocks(k):
            scaled = work.block(k, column).scaled(1 / root)
            diagonal = Number((root, *(root.like(0) for _ in scaled.parts[1:])))
            work.set(k, column, diagonal.where(work.column_numbers(column, work.lanes).compare("eq", k), scaled))
        for row in work.span(k + 1, size):
            work.add_multiple(row, -work.get(k, row).conjugate(), k, row)
    for row, column, lanes in work.runs():
        factor = work.get(row, column, lanes)
        other = a.get(row, column, lanes) if is_lapack else factor.each(lambda part: part.like(0))
        value = factor.where(work.column_numbers(column, lanes) >= row, other)
        failed = value.each(lambda part: part.like(np.nan))
        result.set(row, column, value if is_lapack else value.where(status.get().compare("eq", 0), failed))
    return status.get()


@dataclass(frozen=True)
class Triangle:
    """How a triangular matrix takes part in `op(A) X = B`, or in `X op(A) = B`."""

    on_left: bool
    lower: bool
    unit_diagonal: bool
    transposed: bool
    conjugated: bool


def solve_triangular(
    worker: Worker, how: Triangle, a: Matrix, b: Matrix, x: Matrix, alpha: Number | None = None
) -> None:
    """Every case is a view of forward substitution from the left."""
    flips = how.transposed == how.on_left
    a, b, x = a.transposed(flips), b.transposed(not how.on_left), x.transposed(not how.on_left)
    if how.lower == flips:
        a, b, x = a.upside_down().transposed().upside_down().transposed(), b.upside_down(), x.upside_down()

    def coefficient(row: Offset, column: Offset) -> Number:
        return a.get(row, column).conjugate() if how.conjugated else a.get(row, column)

    size = a.rows
    work = Rows(worker, a.element, size, min(b.columns, _PANEL))
    for first, width in runs(worker.code, 0, b.columns, work.columns):
        pieces = [(column, min(work.lanes, width - column)) for column in range(0, width, work.lanes)]
        for row in work.span(0, size):
            for column, lanes in pieces:
                given = b.get(row, first + column, lanes)
                work.set(row, column, alpha * given if alpha else given)
        for k in work.span(0, size):
            solved = [work.block(k, column) for column, _ in pieces]
            if not how.unit_diagonal:
                inverse = coefficient(k, k).reciprocal()
                solved = [inverse * block for block in solved]
            for (column, lanes), block in zip(pieces, solved):
                x.set(k, first + column, block.shuffle(range(lanes)))
            for row in work.span(k + 1, size):
                factor = -coefficient(row, k)
                for (column, _), block in zip(pieces, solved):
                    work.set(row, column, work.block(row, column).plus_product(factor, block))


def lu(worker: Worker, a: Matrix, result: Matrix, pivots: Buffer) -> Register:
    """Of a real matrix, with partial pivoting. Gives the status."""
    code = worker.code
    work, status = Rows(worker, a.element, a.rows, a.columns), code.variable(code.constant("i32", 0))
    work.load(a)
    for k in work.span(0, min(a.rows, a.columns)):
        pivot, place = code.variable(work.get(k, k).real), code.variable(code.index(k))
        for row in work.span(k + 1, a.rows):
            candidate = work.get(row, k).real
            is_larger = magnitude(candidate) > magnitude(pivot.get())
            pivot.set(is_larger.select(candidate, pivot.get()))
            place.set(is_larger.select(row, place.get()))
        pivots.store(k, (place.get() + 1).resize("i32"))
        work.swap(k, place.get())
        is_singular = pivot.get().compare("eq", 0)
        _note_failure(status, is_singular, k)
        divisor = is_singular.select(1, pivot.get())
        for row in work.span(k + 1, a.rows):
            factor = Number.of(work.get(row, k).real / divisor)
            for column in work.blocks(k):
                old, numbers = work.block(row, column), work.column_numbers(column, work.lanes)
                reduced = old.plus_product(-factor, work.block(k, column))
                work.set(row, column, reduced.where(numbers > k, old.where(numbers < k, factor)))
    work.store(result)
    return status.get()


def householder_qr(worker: Worker, a: Matrix, result: Matrix, taus: Buffer) -> None:
    """Of a real matrix: R, and below it the vectors of the reflections, whose leading ones are not stored."""
    code, steps = worker.code, min(a.rows, a.columns)
    work = Rows(worker, a.element, a.rows, a.columns)
    work.load(a)
    for k in work.span(0, steps):
        head = work.get(k, k).real
        largest, squares = code.variable(head.like(0)), code.variable(head.like(0))
        for row in work.span(k + 1, a.rows):
            largest.set(at_least(magnitude(work.get(row, k).real), largest.get()))
        is_done = largest.get().compare("eq", 0)
        # Scaling keeps the squares in range.
        scale = at_least(at_least(largest.get(), magnitude(head)), float(np.finfo(dtype_of(a.element)).tiny))
        for row in work.span(k, a.rows):
            scaled = work.get(row, k).real * (1 / scale)
            squares.set(fma(scaled, scaled, squares.get()))
        beta = is_done.select(head, -(squares.get().intrinsic("sqrt") * scale).intrinsic("copysign", head))
        tau, divisor = is_done.select(0, (beta - head) / beta), is_done.select(1, head - beta)
        taus.store(k, tau)
        for row in work.span(k + 1, a.rows):
            result.set(row, k, Number.of(work.get(row, k).real / divisor))
        _reflect(work, result, k, tau)
        result.set(k, k, Number.of(beta))
        for column in work.span(k + 1, a.columns):
            result.set(k, column, work.get(k, column))


def householder_product(worker: Worker, reflections: Matrix, taus: Buffer, count: int, result: Matrix) -> None:
    """The first columns of Q, from what `householder_qr` gives."""
    work = Rows(worker, result.element, result.rows, result.columns)
    one = worker.code.constant(register_scalar(result.element), 1)
    for row, column, _ in work.runs():
        work.set(row, column, Number.of(work.column_numbers(column, work.lanes).compare("eq", row).select(one, 0)))
    for step in work.span(0, count):
        _reflect(work, reflections, count - 1 - step, taus.load(count - 1 - step))
    work.store(result)


def _reflect(work: Rows, reflections: Matrix, k: Offset, tau: Register) -> None:
    """Multiplies by `I - tau v v^T` from the left, where `v` is column `k` of `reflections` under a leading one."""
    for column in work.blocks(k):
        total = work.code.variable(work.block(k, column).real)
        for row in work.span(k + 1, work.rows):
            total.set(fma(work.block(row, column).real, reflections.get(row, k).real, total.get()))
        change = Number.of(total.get() * -tau)
        work.set(k, column, work.block(k, column) + change)
        for row in work.span(k + 1, work.rows):
            work.set(row, column, work.block(row, column).plus_product(reflections.get(row, k), change))
