"""Factorisations and solvers, as the LAPACK calls that JAX exports. The compiler has its own code for most of them.

A status is LAPACK's: 0, or the number of the row at which the routine failed.
"""

from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import real_part
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate
from befit.importers.graphs.shared.indexing import take_along
from befit.importers.graphs.shared.linear_algebra import diagonal_numbers
from befit.importers.graphs.shared.shapes import broadcast_shape
from befit.ir import (
    F32,
    F64,
    FALSE,
    I32,
    TRUE,
    UI8,
    ComplexType,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    TensorType,
    Type,
    Value,
)
from befit.runtime.lapack import COMPLEX_NAMES
from befit.sizes import smallest

_LETTERS: dict[Type, str] = {F32: "s", F64: "d", ComplexType(F32): "c", ComplexType(F64): "z"}

_Result = tuple[Sequence[int], Type]
"""The shape for one matrix of the batch, and the element type."""
_STATUS: _Result = (), I32


def _call(b: Lowering, routine: str, operands: list[Value], results: list[_Result], **options: str) -> list[Value]:
    a = operands[0]
    if a.element not in _LETTERS:
        raise b.error(f"factorises {a.type}, and only floats of 32 and 64 bits, real or complex, are supported")
    name = COMPLEX_NAMES.get(routine, routine) if isinstance(a.element, ComplexType) else routine
    letters = DictionaryAttr.of({key: IntegerAttr(ord(letter), UI8) for key, letter in options.items()})
    target = StringAttr(f"lapack_{_LETTERS[a.element]}{name}_ffi")
    types = [TensorType((*a.shape[:-2], *shape), element) for shape, element in results]
    attributes = {"call_target_name": target, "mhlo.backend_config": letters}
    return list(b.create("stablehlo.custom_call", operands, types, attributes).results)


def _like(a: Value) -> _Result:
    return a.shape[-2:], a.element


def _order(b: Lowering, a: Value) -> int:
    if not b.agree([a.shape[-2]], [a.shape[-1]]):
        raise b.error(f"needs square matrices, and has {a.type}")
    return a.shape[-1]


def adjoint(b: Lowering, a: Value) -> Value:
    *batch, rows, columns = range(len(a.shape))
    return conjugate(b, b.transpose(a, [*batch, columns, rows]))


def triangle(b: Lowering, a: Value, is_upper: bool) -> Value:
    return b.select(b.compare("GE" if is_upper else "LE", diagonal_numbers(b, a.shape), 0), a, 0)


def identity_like(b: Lowering, a: Value) -> Value:
    return b.broadcast_to(b.convert(b.compare("EQ", diagonal_numbers(b, a.shape), 0), a.element), a.shape)


def _in_one_batch(b: Lowering, *matrices: Value) -> list[Value]:
    batch = list[int]()
    for x in matrices:
        batch = broadcast_shape(batch, x.shape[:-2])
    return [b.broadcast_to(x, (*batch, *x.shape[-2:])) for x in matrices]


def solve_triangular(
    b: Lowering, a: Value, y: Value, lower: bool, transpose: str = "NO_TRANSPOSE", left: bool = True, unit: bool = False
) -> Value:
    """The batches broadcast."""
    a, y = _in_one_batch(b, a, y)
    b.agree([_order(b, a)], [y.shape[-2 if left else -1]])
    given = {"left_side": left, "lower": lower, "unit_diagonal": unit}
    flags = {name: TRUE if flag else FALSE for name, flag in given.items()}
    return b.emit("triangular_solve", [a, y], [y.type], (), transpose_a=EnumAttr("transpose", transpose), **flags)[0]


def cholesky(b: Lowering, a: Value, is_upper: bool) -> list[Value]:
    """The factor, and the status."""
    results = [([_order(b, a)] * 2, a.element), _STATUS]
    factor, status = _call(b, "potrf", [a], results, uplo="U" if is_upper else "L")
    return [triangle(b, factor, is_upper), status]


def lu(b: Lowering, a: Value) -> list[Value]:
    """Both factors in one matrix, the row that each row was swapped with, counting from 1, and the status."""
    return _call(b, "getrf", [a], [_like(a), ([smallest(*a.shape[-2:])], I32), _STATUS])


def row_order(b: Lowering, pivots: Value, rows: int) -> Value:
    """Which row of the matrix each row of its factors' product is."""
    (*batch, count), last = pivots.shape, len(pivots.shape) - 1
    numbers = b.iota((*batch, rows), last)

    def swap(hlo: Hlo, at: Value, order: Value) -> list[Value]:
        pivot, own = (hlo.dynamic_slice(x, [*[0] * last, at], (*batch, 1)) for x in (pivots, order))
        is_other = hlo.compare("EQ", numbers, hlo.subtract(pivot, 1))
        other = hlo.reshape(hlo.sum(hlo.select(is_other, order, 0), [last]), own.shape)
        return [hlo.add(at, 1), hlo.select(hlo.compare("EQ", numbers, at), other, hlo.select(is_other, own, order))]

    state = [b.constant(0, I32), numbers]
    return numbers if count == 0 else b.while_(state, lambda hlo, at, _: hlo.compare("LT", at, count), swap)[1]


def solve_lu(b: Lowering, factors: Value, pivots: Value, y: Value, is_adjoint: bool = False) -> Value:
    def in_order(x: Value, order: Value) -> Value:
        x, column = _in_one_batch(b, x, b.reshape(order, (*order.shape, 1)))
        b.agree([x.shape[-2]], [column.shape[-2]])
        return take_along(b, x, b.broadcast_to(column, x.shape), len(x.shape) - 2)

    order, last = row_order(b, pivots, _order(b, factors)), len(pivots.shape) - 1
    if not is_adjoint:
        return solve_triangular(b, factors, solve_triangular(b, factors, in_order(y, order), True, unit=True), False)
    x = solve_triangular(b, factors, solve_triangular(b, factors, y, False, "ADJOINT"), True, "ADJOINT", unit=True)
    pairs = [order, b.iota(order.shape, last)]
    return in_order(x, b.sort(pairs, last, lambda hlo, p, q, *_: hlo.compare("LT", p, q))[1])


def reflections(b: Lowering, a: Value) -> list[Value]:
    """R, with Householder's vectors below its diagonal, and their factors."""
    return _call(b, "geqrf", [a], [_like(a), ([smallest(*a.shape[-2:])], a.element)])


def product_of_reflections(b: Lowering, vectors: Value, factors: Value) -> Value:
    return _call(b, "orgqr", [vectors, factors], [_like(vectors)])[0]


def _or_nan(b: Lowering, status: Value, *results: Value) -> list[Value]:
    is_done = b.compare("EQ", status, 0)
    return [b.select(b.broadcast_in_dim(is_done, x.shape, range(len(status.shape))), x, float("nan")) for x in results]


def eigh(b: Lowering, a: Value, is_upper: bool) -> list[Value]:
    """The rising eigenvalues of the Hermitian matrix that has this triangle, and its eigenvectors."""
    size = _order(b, a)
    results = [([size, size], a.element), ([size], real_part(a.element)), _STATUS]
    vectors, values, status = _call(b, "syevd", [a], results, mode="V", uplo="U" if is_upper else "L")
    return _or_nan(b, status, values, vectors)


def eig(b: Lowering, a: Value, wants_vectors: bool) -> list[Value]:
    """The eigenvalues and the right eigenvectors, both complex."""
    size, element = _order(b, a), ComplexType(real_part(a.element))
    values: list[_Result] = [([size], a.element)] * (1 if a.element is element else 2)
    results = [*values, *[([size, size], element)] * 2, _STATUS]
    *parts, _, vectors, status = _call(b, "geev", [a], results, compute_left="N", compute_right="NV"[wants_vectors])
    return _or_nan(b, status, b.apply("complex", *parts) if parts[1:] else parts[0], vectors)


def svd(b: Lowering, a: Value, is_full: bool) -> list[Value]:
    """U, the falling singular values, and the adjoint of V."""
    (rows, columns), least = a.shape[-2:], smallest(*a.shape[-2:])
    left, right = ([rows, rows], [columns, columns]) if is_full else ([rows, least], [least, columns])
    results = [_like(a), ([least], real_part(a.element)), (left, a.element), (right, a.element), _STATUS]
    _, values, u, vh, status = _call(b, "gesdd", [a], results, mode="A" if is_full else "S")
    return _or_nan(b, status, u, values, vh)
