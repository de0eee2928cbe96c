"""Triangular solves. Every case is a view of forward substitution from the left."""

import functools
import math
from dataclasses import dataclass

from befit.codegen.kernels.frame import share
from befit.codegen.kernels.library.job import Offset, Worker, counting, overlapping, runs
from befit.codegen.kernels.library.matrices import UNROLLED, Matrix, Rows, block_lanes
from befit.codegen.kernels.library.numbers import Number, Sum

_FEW = 3
"""Up to so many right-hand sides are solved one by one, with vectors along the matrix."""
_STEP = 8
"""The unknowns of one right-hand side that are found together."""


@dataclass(frozen=True)
class Triangle:
    """How a triangular matrix takes part in `op(A) X = B`, or in `X op(A) = B`."""

    on_left: bool
    lower: bool
    unit_diagonal: bool
    transposed: bool
    conjugated: bool

    def read(self, a: Matrix, row: Offset, column: Offset, lanes: int = 1) -> Number:
        number = a.get(row, column, lanes)
        return number.conjugate() if self.conjugated else number

    def divided(self, number: Number, a: Matrix, k: Offset) -> Number:
        return number if self.unit_diagonal else self.read(a, k, k).reciprocal() * number


def _panel_width(a: Matrix, sides: int) -> int:
    return 1 if sides <= _FEW and a.rows > UNROLLED else min(sides, block_lanes(a.element))


def solve_triangular(worker: Worker, how: Triangle, a: Matrix, b: Matrix, x: Matrix, part: Offset, parts: int) -> None:
    """For one of `parts` shares of the right-hand sides."""
    flips = how.transposed == how.on_left
    a, b, x = a.transposed(flips), b.transposed(not how.on_left), x.transposed(not how.on_left)
    if how.lower == flips:
        a, b, x = a.upside_down().transposed().upside_down().transposed(), b.upside_down(), x.upside_down()
    width = _panel_width(a, b.columns)
    panels, part = math.ceil(b.columns / width), worker.code.index(part)
    for panel in counting(
        worker.code, *((share(at, panels, parts) for at in (part, part + 1)) if parts > 1 else (0, panels))
    ):
        given, wanted = (matrix.some_columns(overlapping(panel, width, b.columns), width) for matrix in (b, x))
        (_solve_one if width == 1 and a.rows > UNROLLED else _solve_panel)(worker, how, a, given, wanted)


def _solve_panel(worker: Worker, how: Triangle, a: Matrix, b: Matrix, x: Matrix) -> None:
    """Each lane has a right-hand side. Rows are brought up to date early or late, whichever reads `a` in order."""
    work, factor = Rows(worker, a.element, a.rows, b.columns), functools.partial(how.read, a)
    by_rows = abs(a.column_stride) == 1
    work.load(b)
    for first, stop in work.panels(a.rows, work.height):
        if by_rows:
            work.eliminate(first, stop, 0, factor)
        for k in work.span(first, stop):
            solved = how.divided(work.block(k, 0), a, k)
            work.set(k, 0, solved)
            for row in work.span(k + 1, stop):
                work.set(row, 0, work.block(row, 0).plus_product(factor(row, k), -solved))
        if not by_rows:
            work.eliminate(stop, a.rows, 0, factor, since=first)
    work.store(x)


def _solve_one(worker: Worker, how: Triangle, a: Matrix, b: Matrix, x: Matrix) -> None:
    code, solved = worker.code, Rows(worker, a.element, math.ceil(a.rows / _STEP), _STEP)
    by_rows = abs(a.column_stride) == 1
    for first, count in runs(code, 0, a.rows, _STEP):
        given = b.transposed().get(0, first, count)
        zero = Number((code.constant(given.real.scalar, 0, _STEP if by_rows else count),) * len(given.parts))
        sums = [Sum(zero) for _ in range(_STEP)]
        with code.loop(0, first, _STEP) as k:
            for i, total in enumerate(sums[:count] if by_rows else sums):
                if by_rows:
                    total.add_product(solved.block(0, k), how.read(a, first + i, k, _STEP))
                else:
                    total.add_product(solved.get(0, k + i), how.read(a.transposed(), k + i, first, count))
        totals = [total.get() for total in sums]
        while len(totals) > 1:
            totals = list(map(_pairwise if by_rows else Number.__add__, totals[::2], totals[1::2]))
        rest, unknowns = given - totals[0].shuffle(range(count)), list[Number]()
        for i in range(count):
            unknown = rest.shuffle([i])
            for j, known in enumerate(unknowns):
                unknown = unknown.plus_product(how.read(a, first + i, first + j), -known)
            unknowns.append(how.divided(unknown, a, first + i))
        solved.set(0, first, Number.joined(unknowns))
        x.transposed().set(0, first, Number.joined(unknowns))


def _pairwise(a: Number, b: Number) -> Number:
    """The sums of neighbouring lanes, of one vector and then of the other."""
    both = Number.joined([a, b])
    return both.shuffle(range(0, both.lanes, 2)) + both.shuffle(range(1, both.lanes, 2))
