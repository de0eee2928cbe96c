"""Triangles and diagonals of matrices, factorisations and solvers."""

import math

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import factorisations
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.linear_algebra import determinant, diagonal_numbers, eliminate
from befit.importers.graphs.table import Rules
from befit.ir import I32, I64, TRUE, Value
from befit.sizes import largest, smallest

RULES = Rules()


@RULES.op("MatrixBandPart")
def _band(b: Lowering, x: Value, lower: Value, upper: Value) -> Value:
    """A negative count keeps the whole triangle."""
    diagonal = diagonal_numbers(b, x.shape)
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
    return b.select(b.compare("EQ", diagonal_numbers(b, x.shape), offset), row, x)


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
    return factorisations.triangle(b, b.single("cholesky", x, lower=TRUE), is_upper=False)


@RULES.op("MatrixTriangularSolve")
def _triangular_solve(b: Lowering, a: Value, y: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    return factorisations.solve_triangular(b, a, y, lower, "ADJOINT" if adjoint else "NO_TRANSPOSE")


@RULES.op("MatrixSolve")
def _solve(b: Lowering, a: Value, y: Value, *, adjoint: bool = False) -> Value:
    """A singular matrix, which TensorFlow refuses, gives infinities and NaNs."""
    return eliminate(b, factorisations.adjoint(b, a) if adjoint else a, y)[0]


@RULES.op("MatrixInverse")
def _inverse(b: Lowering, a: Value, *, adjoint: bool = False) -> Value:
    return _solve(b, a, factorisations.identity_like(b, a), adjoint=adjoint)


RULES.op("MatrixDeterminant")(determinant)
