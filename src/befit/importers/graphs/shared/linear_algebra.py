"""Triangles of matrices, and elimination."""

from collections.abc import Sequence

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.ir import F64, I32, Value


def diagonal_numbers(b: Lowering, shape: Sequence[int]) -> Value:
    """Column less row: 0 on the main diagonal, and positive above it."""
    return b.subtract(b.iota(shape[-2:], 1), b.iota(shape[-2:], 0))


def eliminate(b: Lowering, a: Value, y: Value) -> tuple[Value, Value]:
    """Gauss-Jordan elimination with partial pivoting: the solution of `a x = y`, and the pivots.

    A pivot that took a swap of rows is negated. With nothing to solve for, a column of zeros is passed over.
    """
    *batch, size, _ = a.shape
    rank, table = len(a.shape), b.concatenate([a, y], len(a.shape) - 1)
    rows = b.iota((*batch, size, 1), rank - 2)

    def step(hlo: Hlo, at: Value, table: Value, pivots: Value) -> list[Value]:
        def column(x: Value) -> Value:
            return hlo.dynamic_slice(x, [*[0] * (rank - 1), at], (*x.shape[:-1], 1))

        def over_rows(x: Value, initial: float, combine: Body) -> Value:
            return hlo.reshape(hlo.reduce([x], [initial], [rank - 2], combine)[0], (*batch, 1, x.shape[-1]))

        magnitudes = hlo.select(hlo.compare("GE", rows, at), hlo.apply("abs", column(table)), -1)
        is_lesser = hlo.compare("LT", magnitudes, over_rows(magnitudes, -1, Hlo.maximum))
        chosen = over_rows(hlo.select(hlo.or_(is_lesser, hlo.compare("LT", rows, at)), size, rows), size, Hlo.minimum)
        is_chosen = hlo.compare("EQ", rows, chosen)
        pivot_row = over_rows(hlo.select(is_chosen, table, 0), 0, Hlo.add)
        displaced = hlo.dynamic_slice(table, [*[0] * (rank - 2), at, 0], pivot_row.shape)
        table, pivot = hlo.select(is_chosen, displaced, table), column(pivot_row)
        unit_row = hlo.divide(pivot_row, pivot)
        if y.shape[-1] == 0:
            unit_row = hlo.select(hlo.compare("EQ", pivot, 0), 0, unit_row)
        cleared = hlo.subtract(table, hlo.multiply(column(table), unit_row))
        factor = hlo.select(hlo.compare("EQ", chosen, at), pivot, hlo.apply("negate", pivot))
        is_done = hlo.compare("EQ", rows, at)
        return [hlo.add(at, 1), hlo.select(is_done, unit_row, cleared), hlo.select(is_done, factor, pivots)]

    state = [b.constant(0, I32), table, b.full(rows.shape, 1, a.element)]
    _, table, pivots = b.while_(state, lambda hlo, at, *_: hlo.compare("LT", at, size), step) if size != 0 else state
    return b.slice_along(table, rank - 1, size, None), b.reshape(pivots, (*batch, size))


def determinant(b: Lowering, a: Value) -> Value:
    """The pivots are multiplied as logarithms, since a part of their product may overflow when the whole does not."""
    pivots, last = eliminate(b, a, b.slice_along(a, -1, 0, 0))[1], [len(a.shape) - 2]
    (sign,) = b.reduce([b.apply("sign", pivots)], [1], last, Hlo.multiply)
    magnitude = b.apply("exponential", b.sum(b.apply("log", b.convert(b.apply("abs", pivots), F64)), last))
    return b.multiply(sign, b.convert(magnitude, a.element))
