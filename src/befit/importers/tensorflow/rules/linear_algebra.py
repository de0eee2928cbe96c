"""Triangles and diagonals of matrices, factorisations and solvers."""

import math
from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Body, Hlo
from befit.importers.tensorflow.interpreter import Lowering
from befit.importers.tensorflow.rules.elementwise import conjugate
from befit.importers.tensorflow.rules.indexing import take
from befit.importers.tensorflow.rules.shapes import broadcast_shape
from befit.importers.tensorflow.table import Rules
from befit.ir import F64, FALSE, I32, I64, TRUE, Value
from befit.sizes import largest, smallest

RULES = Rules()


def _diagonal_numbers(b: Lowering, shape: Sequence[int]) -> Value:
    """Column less row: 0 on the main diagonal, and positive above it."""
    return b.subtract(b.iota(shape[-2:], 1), b.iota(shape[-2:], 0))


@RULES.op("MatrixBandPart")
def _band(b: Lowering, x: Value, lower: Value, upper: Value) -> Value:
    """A negative count keeps the whole triangle."""
    diagonal = _diagonal_numbers(b, x.shape)
    distances = (b.apply("negate", diagonal), b.convert(lower, I32)), (diagonal, b.convert(upper, I32))
    within = [b.or_(b.compare("LT", count, 0), b.compare("LE", distance, count)) for distance, count in distances]
    return b.select(b.and_(*within), x, 0)


def _single_diagonal(b: Lowering, k: list[int]) -> int:
    if len(set(k)) != 1:
        raise b.error("works on a band of several diagonals, which is not supported")
    return k[0]


@RULES.op("MatrixSetDiagV3")
def _set_diagonal(b: Lowering, x: Value, diagonal: Value, k: list[int]) -> Value:
    offset, none = _single_diagonal(b, k), [0] * (len(diagonal.shape) - 1)
    before = max(offset, 0)
    by_column = b.pad(diagonal, 0, [*none, before], [*none, x.shape[-1] - before - diagonal.shape[-1]])
    row = b.reshape(by_column, (*x.shape[:-2], 1, x.shape[-1]))
    return b.select(b.compare("EQ", _diagonal_numbers(b, x.shape), offset), row, x)


@RULES.op("MatrixDiagV3")
def _from_diagonal(b: Lowering, diagonal: Value, k: list[int], rows: int, columns: int, fill: Value) -> Value:
    """A size of -1 is the least that holds the diagonal; if both are -1, the matrix is square."""
    offset, length = _single_diagonal(b, k), diagonal.shape[-1]
    least = length - min(offset, 0), length + max(offset, 0)
    sizes = [largest(*least)] * 2 if rows == columns == -1 else [largest(*pair) for pair in zip(least, (rows, columns))]
    return _set_diagonal(b, b.broadcast_to(fill, (*diagonal.shape[:-1], *sizes)), diagonal, k)


@RULES.op("MatrixDiagPartV3")
def _diagonal(b: Lowering, x: Value, k: list[int], fill: Value) -> Value:
    offset, (*batch, rows, columns) = _single_diagonal(b, k), x.shape
    row, column = max(-offset, 0), max(offset, 0)
    steps = b.iota([largest(smallest(rows - row, columns - column), 0)], 0, I64)
    places = b.folded(b.add(b.multiply(steps, columns + 1), row * columns + column))
    return take(b, b.reshape(x, (*batch, rows * columns)), places, len(batch))


@RULES.op("Diag")
def _tensor_from_diagonal(b: Lowering, x: Value) -> Value:
    matrix = _from_diagonal(b, b.reshape(x, [x.tensor.size]), [0], -1, -1, b.full((), 0, x.element))
    return b.reshape(matrix, x.shape * 2)


@RULES.op("DiagPart")
def _tensor_diagonal(b: Lowering, x: Value) -> Value:
    shape = x.shape[: len(x.shape) // 2]
    return b.reshape(_diagonal(b, b.reshape(x, [math.prod(shape)] * 2), [0], x), shape)


@RULES.op("Cholesky")
def _cholesky(b: Lowering, x: Value) -> Value:
    return b.select(b.compare("LE", _diagonal_numbers(b, x.shape), 0), b.single("cholesky", x, lower=TRUE), 0)


@RULES.op("MatrixTriangularSolve")
def _triangular_solve(b: Lowering, a: Value, y: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    batch = broadcast_shape(a.shape[:-2], y.shape[:-2])
    a, y = (b.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, y))
    transpose = EnumAttr("transpose", "ADJOINT" if adjoint else "NO_TRANSPOSE")
    flags = {"left_side": TRUE, "lower": TRUE if lower else FALSE, "unit_diagonal": FALSE, "transpose_a": transpose}
    return b.emit("triangular_solve", [a, y], [y.type], (), **flags)[0]


def _eliminate(b: Lowering, a: Value, y: Value) -> tuple[Value, Value]:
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


@RULES.op("MatrixSolve")
def _solve(b: Lowering, a: Value, y: Value, *, adjoint: bool = False) -> Value:
    """A singular matrix, which TensorFlow refuses, gives infinities and NaNs."""
    if adjoint:
        *batch, rows, columns = range(len(a.shape))
        a = conjugate(b, b.transpose(a, [*batch, columns, rows]))
    return _eliminate(b, a, y)[0]


@RULES.op("MatrixInverse")
def _inverse(b: Lowering, a: Value, *, adjoint: bool = False) -> Value:
    identity = b.convert(b.compare("EQ", _diagonal_numbers(b, a.shape), 0), a.element)
    return _solve(b, a, b.broadcast_to(identity, a.shape), adjoint=adjoint)


@RULES.op("MatrixDeterminant")
def _determinant(b: Lowering, a: Value) -> Value:
    """The pivots are multiplied as logarithms, since a part of their product may overflow when the whole does not."""
    pivots, last = _eliminate(b, a, b.slice_along(a, -1, 0, 0))[1], [len(a.shape) - 2]
    (sign,) = b.reduce([b.apply("sign", pivots)], [1], last, Hlo.multiply)
    magnitude = b.apply("exponential", b.sum(b.apply("log", b.convert(b.apply("abs", pivots), F64)), last))
    return b.multiply(sign, b.convert(magnitude, a.element))
