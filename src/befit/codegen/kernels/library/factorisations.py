"""Cholesky, LU and QR, by operations on whole rows. The results are laid out as LAPACK's."""

import functools

import numpy as np

from befit.codegen.arithmetic import register_scalar
from befit.codegen.arithmetic.floats import at_least, fma, magnitude
from befit.codegen.kernels.library.job import Buffer, Offset, Worker
from befit.codegen.kernels.library.matrices import Matrix, Rows
from befit.codegen.kernels.library.numbers import Number
from befit.codegen.llvm import Register, Variable
from befit.ir.dtypes import dtype_of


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
    for first, stop in work.panels(size, work.height):
        for column in work.blocks(first):
            work.eliminate(first, stop, column, lambda row, k: work.get(k, row).conjugate())
        for k in work.span(first, stop):
            pivot = work.get(k, k).real
            _note_failure(status, ~(pivot > 0), k)
            root = pivot.intrinsic("sqrt")
            for column in work.blocks(k):
                scaled = work.block(k, column).scaled(1 / root)
                diagonal = Number((root, *(root.like(0) for _ in scaled.parts[1:])))
                work.set(k, column, diagonal.where(work.column_numbers(column, work.lanes).compare("eq", k), scaled))
            for row in work.span(k + 1, stop):
                work.add_multiple(row, -work.get(k, row).conjugate(), k, row)
    for top, column, height, width in work.tiles():
        rows = []
        for i, given in enumerate(a.tile(top, column, height, width)):
            other = given if is_lapack else given.each(lambda part: part.like(0))
            value = work.get(top + i, column, width).where(work.column_numbers(column, width) >= top + i, other)
            failed = value.each(lambda part: part.like(np.nan))
            rows.append(value if is_lapack else value.where(status.get().compare("eq", 0), failed))
        result.set_tile(top, column, rows)
    return status.get()


def lu(worker: Worker, a: Matrix, result: Matrix, pivots: Buffer) -> Register:
    """Of a real matrix, with partial pivoting. Gives the status."""
    code = worker.code
    work, status = Rows(worker, a.element, a.rows, a.columns), code.variable(code.constant("i32", 0))
    work.load(a)
    for first, stop in work.panels(min(a.rows, a.columns), work.lanes):
        work.eliminate(first, a.rows, first, work.get)
        for k in work.span(first, stop):
            pivot, place = _pivot(work, k)
            pivots.store(k, (place + 1).resize("i32"))
            work.swap(k, place)
            is_singular = pivot.compare("eq", 0)
            _note_failure(status, is_singular, k)
            divisor = is_singular.select(1, pivot)
            numbers = work.column_numbers(first, work.lanes)
            above = work.block(k, first)
            for row in work.span(k + 1, a.rows):
                factor, old = Number.of(work.get(row, k).real / divisor), work.block(row, first)
                work.set(
                    row, first, old.plus_product(-factor, above).where(numbers > k, old.where(numbers < k, factor))
                )
        if a.columns > work.lanes:
            for column in work.blocks(first + work.lanes):
                work.eliminate(first, stop, column, work.get)
            for k in work.span(first, stop):
                for row in work.span(k + 1, stop):
                    work.add_multiple(row, -work.get(row, k), k, first + work.lanes)
    work.store(result)
    return status.get()


def _pivot(work: Rows, k: Offset) -> tuple[Register, Register]:
    """The first of the largest elements of a column from the diagonal down, and its row."""
    code, head = work.code, work.get(k, k).real
    pivot, largest, place = code.variable(head), code.variable(magnitude(head)), code.variable(code.index(k))
    for row in work.span(k + 1, work.rows):
        candidate = work.get(row, k).real
        is_larger = magnitude(candidate) > largest.get()
        largest.set(is_larger.select(magnitude(candidate), largest.get()))
        pivot.set(is_larger.select(candidate, pivot.get()))
        place.set(is_larger.select(row, place.get()))
    return pivot.get(), place.get()


def householder_qr(worker: Worker, a: Matrix, result: Matrix, taus: Buffer) -> None:
    """Of a real matrix: R, and below it the vectors of the reflections, whose leading ones are not stored."""
    work, vector = Rows(worker, a.element, a.rows, a.columns), worker.scratch(a.element, a.rows)
    work.load(a)
    for k in work.span(0, min(a.rows, a.columns)):
        beta, tau, divisor = _reflection(work, k, float(np.finfo(dtype_of(a.element)).tiny))
        taus.store(k, tau)
        for row in work.span(k + 1, a.rows):
            vector.store(row, work.get(row, k).real / divisor)
            result.set(row, k, Number.of(vector.load(row)))
        _reflect(work, vector, k, tau)
        result.set(k, k, Number.of(beta))
        for column in work.span(k + 1, a.columns):
            result.set(k, column, work.get(k, column))


def _reflection(work: Rows, k: Offset, tiny: float) -> tuple[Register, Register, Register]:
    """LAPACK's beta and tau for a column, and the divisor that turns it into the reflection's vector."""
    head = work.get(k, k).real
    largest = work.fold(
        k + 1, head.like(0), lambda most, row: at_least(magnitude(work.get(row, k).real), most), at_least
    )
    is_done = largest.compare("eq", 0)
    scale = at_least(at_least(largest, magnitude(head)), tiny)  # this keeps the squares in range
    inverse = 1 / scale

    def plus_square(total: Register, row: Offset) -> Register:
        scaled = work.get(row, k).real * inverse
        return fma(scaled, scaled, total)

    norm = work.fold(k, head.like(0), plus_square, Register.__add__).intrinsic("sqrt") * scale
    beta = is_done.select(head, -norm.intrinsic("copysign", head))
    return beta, is_done.select(0, (beta - head) / beta), is_done.select(1, head - beta)


def householder_product(worker: Worker, reflections: Matrix, taus: Buffer, count: int, result: Matrix) -> None:
    """The first columns of Q, from what `householder_qr` gives."""
    work = Rows(worker, result.element, result.rows, result.columns)
    vector = worker.scratch(result.element, result.rows)
    one = worker.code.constant(register_scalar(result.element), 1)
    for row in work.span(0, work.rows):
        for column in work.blocks():
            work.set(row, column, Number.of(work.column_numbers(column, work.lanes).compare("eq", row).select(one, 0)))
    for step in work.span(0, count):
        k = count - 1 - step
        for row in work.span(k + 1, work.rows):
            vector.store(row, reflections.get(row, k).real)
        _reflect(work, vector, k, taus.load(k))
    work.store(result)


def _reflect(work: Rows, vector: Buffer, k: Offset, tau: Register) -> None:
    """Multiplies by `I - tau v v^T` from the left, where `v` has a one in row `k`, and `vector` below it."""

    def plus_term(column: Offset, total: Register, row: Offset) -> Register:
        return fma(work.block(row, column).real, vector.load(row), total)

    for column in work.blocks(k):
        head = work.block(k, column)
        below = work.fold(k + 1, head.real.like(0), functools.partial(plus_term, column), Register.__add__)
        change = Number.of((head.real + below) * -tau)
        work.set(k, column, head + change)
        for row in work.span(k + 1, work.rows):
            work.set(row, column, work.block(row, column).plus_scaled(change, vector.load(row)))
