"""Products, triangles and diagonals of matrices, factorisations, and Fourier transforms."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from befit.compiler.tensorflow.interpreter import Lowering
from befit.compiler.tensorflow.rules.elementwise import conjugate
from befit.compiler.tensorflow.rules.indexing import take
from befit.compiler.tensorflow.table import Rules
from befit.dialects.stablehlo.attributes import DotDimensions, EnumAttr
from befit.dialects.stablehlo.builder import Body, Hlo
from befit.ir import FALSE, I32, TRUE, DenseArrayAttr, Type, Value

rules = Rules()

Labels = list[Hashable]


@rules.op("MatMul")
def _matrix_product(b: Lowering, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if len(x.shape) != 2 or len(y.shape) != 2:
        raise b.error(f"needs two matrices, got {x.type} and {y.type}")
    return b.dot_general(x, y, DotDimensions((), (), (int(not transpose_a),), (int(transpose_b),)))


@rules.op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batched_product(
    b: Lowering, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, tout: Type | None = None
) -> Value:
    x, y = (b.convert(conjugate(b, v) if adjoint else v, tout or v.element) for v, adjoint in ((x, adj_x), (y, adj_y)))
    return _einsum(b, x, y, equation=f"...{'ji' if adj_x else 'ij'},...{'kj' if adj_y else 'jk'}->...ik")


def _labels(term: str, rank: int) -> Labels:
    """The dimensions under an ellipsis are numbered from the right, as broadcasting lines them up."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(len(before) + len(after) - rank, 0) if ellipsis else ()), *after]


@rules.op("Einsum")
def _einsum(b: Lowering, *operands: Value, equation: str) -> Value:
    """Of one operand or two."""
    inputs, _, output = equation.partition("->")
    terms = [(x, _labels(term, len(x.shape))) for x, term in zip(operands, inputs.split(","), strict=True)]
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if size != known and not (isinstance(label, int) and 1 in (size, known)):
                raise b.error(f"has dimensions of {known} and {size} that must agree in '{equation}'")
            sizes[label] = size if known == 1 else known
    wanted = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in sizes))
    terms = [_without_stretched(b, x, labels, sizes) for x, labels in terms]
    others = [{label for other in terms if other is not term for label in other[1]} for term in terms]
    terms = [_summed(b, x, labels, {*wanted, *shared}) for (x, labels), shared in zip(terms, others)]
    result, labels = terms[0] if len(terms) == 1 else _contracted(b, *terms[0], *terms[1], wanted)
    return b.transpose(result, [labels.index(label) for label in wanted])


def _without_stretched(b: Lowering, x: Value, labels: Labels, sizes: dict[Hashable, int]) -> tuple[Value, Labels]:
    """A dimension that would be broadcast is dropped, which leaves it to the other operand alone."""
    kept = [label for label, size in zip(labels, x.shape) if size == sizes[label]]
    return b.reshape(x, [sizes[label] for label in kept]), kept


def _summed(b: Lowering, x: Value, labels: Labels, needed: set[Hashable]) -> tuple[Value, Labels]:
    """Take the diagonal of a repeated label, and sum over those that nothing needs."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = b.select(b.compare("EQ", b.iota(x.shape, first), b.iota(x.shape, axis)), x, 0)
    gone = [axis for axis, label in enumerate(labels) if label not in needed or labels.index(label) != axis]
    return b.sum(x, gone) if gone else x, [label for axis, label in enumerate(labels) if axis not in gone]


def _contracted(b: Lowering, x: Value, left: Labels, y: Value, right: Labels, wanted: Labels) -> tuple[Value, Labels]:
    batch = [label for label in wanted if label in left and label in right]
    inner = [label for label in left if label not in wanted]
    places = (tuple(map(side.index, group)) for group in (batch, inner) for side in (left, right))
    free = [label for label in left + right if label not in batch + inner]
    return b.dot_general(x, y, DotDimensions(*places)), batch + free


@rules.op("Cross")
def _cross(b: Lowering, x: Value, y: Value) -> Value:
    def turned(vectors: Value, steps: int) -> Value:
        parts = b.slice_along(vectors, -1, steps, None), b.slice_along(vectors, -1, 0, steps)
        return b.concatenate(parts, len(x.shape) - 1)

    return b.subtract(b.multiply(turned(x, 1), turned(y, 2)), b.multiply(turned(x, 2), turned(y, 1)))


def _diagonal_numbers(b: Lowering, shape: Sequence[int]) -> Value:
    """Column less row: 0 on the main diagonal, and positive above it."""
    return b.subtract(b.iota(shape[-2:], 1), b.iota(shape[-2:], 0))


@rules.op("MatrixBandPart")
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


@rules.op("MatrixSetDiagV3")
def _set_diagonal(b: Lowering, x: Value, diagonal: Value, k: list[int]) -> Value:
    offset, none = _single_diagonal(b, k), [0] * (len(diagonal.shape) - 1)
    before = max(offset, 0)
    by_column = b.pad(diagonal, 0, [*none, before], [*none, x.shape[-1] - before - diagonal.shape[-1]])
    spread = b.reshape(by_column, (*x.shape[:-2], 1, x.shape[-1]))
    return b.select(b.compare("EQ", _diagonal_numbers(b, x.shape), offset), spread, x)


@rules.op("MatrixDiagV3")
def _from_diagonal(b: Lowering, diagonal: Value, k: list[int], rows: int, columns: int, fill: Value) -> Value:
    """A size of -1 is the least that holds the diagonal; if both are -1, the matrix is square."""
    offset, length = _single_diagonal(b, k), diagonal.shape[-1]
    least = length - min(offset, 0), length + max(offset, 0)
    sizes = [max(least)] * 2 if rows == columns == -1 else [max(pair) for pair in zip(least, (rows, columns))]
    return _set_diagonal(b, b.broadcast_to(fill, (*diagonal.shape[:-1], *sizes)), diagonal, k)


@rules.op("MatrixDiagPartV3")
def _diagonal(b: Lowering, x: Value, k: list[int], fill: Value) -> Value:
    offset, (*batch, rows, columns) = _single_diagonal(b, k), x.shape
    places = [row * columns + row + offset for row in range(rows) if 0 <= row + offset < columns]
    return take(b, b.reshape(x, (*batch, rows * columns)), b.constant(places, I32), len(batch))


@rules.op("Diag")
def _tensor_from_diagonal(b: Lowering, x: Value) -> Value:
    matrix = _from_diagonal(b, b.reshape(x, [x.tensor.size]), [0], -1, -1, b.full((), 0, x.element))
    return b.reshape(matrix, x.shape * 2)


@rules.op("DiagPart")
def _tensor_diagonal(b: Lowering, x: Value) -> Value:
    shape = x.shape[: len(x.shape) // 2]
    return b.reshape(_diagonal(b, b.reshape(x, [math.prod(shape)] * 2), [0], x), shape)


@rules.op("Cholesky")
def _cholesky(b: Lowering, x: Value) -> Value:
    return b.select(b.compare("LE", _diagonal_numbers(b, x.shape), 0), b.single("cholesky", x, lower=TRUE), 0)


@rules.op("MatrixTriangularSolve")
def _triangular_solve(b: Lowering, a: Value, y: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    batch = np.broadcast_shapes(a.shape[:-2], y.shape[:-2])
    a, y = (b.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, y))
    transpose = EnumAttr("transpose", "ADJOINT" if adjoint else "NO_TRANSPOSE")
    flags = {"left_side": TRUE, "lower": TRUE if lower else FALSE, "unit_diagonal": FALSE, "transpose_a": transpose}
    return b.emit("triangular_solve", [a, y], [y.type], (), **flags)[0]


def _eliminate(b: Lowering, a: Value, y: Value) -> tuple[Value, Value]:
    """Gauss-Jordan elimination with partial pivoting: the solution of `a x = y`, and the determinant of `a`."""
    *batch, size, _ = a.shape
    rank, table = len(a.shape), b.concatenate([a, y], len(a.shape) - 1)
    rows = b.iota((*batch, size, 1), rank - 2)

    def step(hlo: Hlo, at: Value, table: Value, determinant: Value) -> list[Value]:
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
        cleared = hlo.subtract(table, hlo.multiply(column(table), unit_row))
        factor = hlo.select(hlo.compare("EQ", chosen, at), pivot, hlo.apply("negate", pivot))
        determinant = hlo.select(hlo.compare("EQ", determinant, 0), determinant, hlo.multiply(determinant, factor))
        return [hlo.add(at, 1), hlo.select(hlo.compare("EQ", rows, at), unit_row, cleared), determinant]

    state = [b.constant(0, I32), table, b.full((*batch, 1, 1), 1, a.element)]
    _, table, determinant = b.while_(state, lambda hlo, at, *_: hlo.compare("LT", at, size), step) if size else state
    return b.slice_along(table, rank - 1, size, None), b.reshape(determinant, batch)


@rules.op("MatrixSolve")
def _solve(b: Lowering, a: Value, y: Value, *, adjoint: bool = False) -> Value:
    """A singular matrix, which TensorFlow refuses, gives infinities and NaNs."""
    return _eliminate(b, conjugate(b, _einsum(b, a, equation="...ij->...ji")) if adjoint else a, y)[0]


@rules.op("MatrixInverse")
def _inverse(b: Lowering, a: Value, *, adjoint: bool = False) -> Value:
    identity = b.convert(b.compare("EQ", _diagonal_numbers(b, a.shape), 0), a.element)
    return _solve(b, a, b.broadcast_to(identity, a.shape), adjoint=adjoint)


@rules.op("MatrixDeterminant")
def _determinant(b: Lowering, a: Value) -> Value:
    return _eliminate(b, a, b.slice_along(a, -1, 0, 1))[1]


_RANKS = {"": 1, "2D": 2, "3D": 3}


def _transform(b: Lowering, kind: str, x: Value, lengths: Sequence[int]) -> Value:
    return b.single("fft", x, fft_type=EnumAttr("fft_type", kind), fft_length=DenseArrayAttr.of(lengths))


@rules.family({kind + suffix: (kind, rank) for kind in ("FFT", "IFFT") for suffix, rank in _RANKS.items()})
def _complex_fourier(variant: tuple[str, int], b: Lowering, x: Value) -> Value:
    kind, rank = variant
    return _transform(b, kind, x, x.shape[-rank:])


@rules.family({kind + suffix: kind for kind in ("RFFT", "IRFFT") for suffix in _RANKS})
def _real_fourier(kind: str, b: Lowering, x: Value, lengths: list[int]) -> Value:
    """The input is cut, or padded with zeros, to what the lengths call for."""
    inner = [*lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]]
    shape = (*x.shape[: -len(inner)], *inner)
    return _transform(b, kind, b.pad(x, 0, [0] * len(shape), np.subtract(shape, x.shape)), lengths)
