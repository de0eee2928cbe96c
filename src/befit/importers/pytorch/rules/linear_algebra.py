"""The factorisations and solvers of `torch.linalg`."""

import math

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import real_part
from befit.dialects.stablehlo.formula import Term, apply, is_finite, log, maximum, where
from befit.importers.graphs.control import loop
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import factorisations
from befit.importers.graphs.shared.factorisations import adjoint, identity_like, solve_triangular, triangle
from befit.importers.graphs.shared.linear_algebra import diagonal_numbers
from befit.importers.graphs.shared.products import matmul
from befit.importers.graphs.shared.reductions import reduce
from befit.importers.graphs.shared.shapes import expand_dims
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.shapes import diagonal
from befit.ir import F64, I32, ComplexType, Value
from befit.ir.dtypes import dtype_of, float_info
from befit.sizes import largest, smallest

RULES = Rules()

_TAYLOR_TERMS = 18
"""For a norm of at most 1, the next term of the exponential is lost in float64's rounding."""


@RULES.op("_linalg_check_errors")
def _check(b: Lowering, status: Value, name: str, is_matrix: bool = True) -> Value:
    """Gives a zero, once the check has passed."""
    fault = "is not positive definite" if "cholesky" in name else "is singular"
    return b.checked(b.constant(0, I32), b.compare("EQ", status, 0), f"{name}: a matrix {fault}")


def _checked(b: Lowering, results: list[Value], checks: bool, name: str) -> list[Value]:
    """The last result is the status."""
    if not checks:
        return results
    has_passed = b.compare("EQ", _check(b, results[-1], name), 0)
    return [b.select(has_passed, x, 0) for x in results]


@RULES.op("linalg_cholesky_ex")
def _cholesky(b: Lowering, a: Value, is_upper: bool, checks: bool) -> list[Value]:
    return _checked(b, factorisations.cholesky(b, a, is_upper), checks, "linalg.cholesky_ex")


@RULES.op("cholesky_solve")
def _solve_cholesky(b: Lowering, y: Value, factor: Value, is_upper: bool) -> Value:
    for transpose in ["NO_TRANSPOSE", "ADJOINT"][:: -1 if is_upper else 1]:
        y = solve_triangular(b, factor, y, not is_upper, transpose)
    return y


@RULES.op("cholesky_inverse")
def _invert_cholesky(b: Lowering, factor: Value, is_upper: bool) -> Value:
    return _solve_cholesky(b, identity_like(b, factor), factor, is_upper)


@RULES.op("linalg_solve_triangular")
def _solve_triangular(b: Lowering, a: Value, y: Value, is_upper: bool, left: bool, unit: bool) -> Value:
    return solve_triangular(b, a, y, not is_upper, left=left, unit=unit)


@RULES.op("triangular_solve")
def _old_solve_triangular(b: Lowering, y: Value, a: Value, is_upper: bool, transposes: bool, unit: bool) -> list[Value]:
    x = solve_triangular(b, a, y, not is_upper, "TRANSPOSE" if transposes else "NO_TRANSPOSE", unit=unit)
    return [x, b.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))]


@RULES.op("linalg_lu_factor_ex")
def _factor(b: Lowering, a: Value, pivots: bool, checks: bool = False) -> list[Value]:
    if not pivots:
        raise b.error("factorises without pivoting, which PyTorch does not support on a CPU either")
    return _checked(b, factorisations.lu(b, a), checks, "linalg.lu_factor_ex")


@RULES.op("lu_unpack")
def _unpack(b: Lowering, factors: Value, pivots: Value, data: bool = True, swaps: bool = True) -> list[Value]:
    (*batch, rows, columns), nothing = factors.shape, b.full([0], 0, factors.element)
    tall, wide = (b.slice_along(factors, axis, 0, smallest(rows, columns)) for axis in (-1, -2))
    lower = b.select(b.compare("LT", diagonal_numbers(b, tall.shape), 0), tall, identity_like(b, tall))
    triangles = [lower, triangle(b, wide, True)] if data else [nothing, nothing]
    if not swaps:
        return [nothing, *triangles]
    order = b.reshape(factorisations.row_order(b, pivots, rows), (*batch, 1, rows))
    return [b.convert(b.compare("EQ", b.iota((rows, 1), 0), order), factors.element), *triangles]


@RULES.op("linalg_lu")
def _lu(b: Lowering, a: Value, pivots: bool) -> list[Value]:
    factors, swaps, _ = _factor(b, a, pivots)
    return _unpack(b, factors, swaps)


@RULES.op("linalg_lu_solve")
def _solve_lu(b: Lowering, factors: Value, pivots: Value, y: Value, left: bool, is_adjoint: bool = False) -> Value:
    if left:
        return factorisations.solve_lu(b, factors, pivots, y, is_adjoint)
    return adjoint(b, factorisations.solve_lu(b, factors, pivots, adjoint(b, y), not is_adjoint))


@RULES.op("_linalg_solve_ex")
def _solve(b: Lowering, a: Value, y: Value, left: bool, checks: bool, *, rank: int) -> list[Value]:
    """Whether `y` holds vectors or matrices shows in the rank of the result."""
    has_vectors = rank < len(a.shape)
    factors, pivots, status = factorisations.lu(b, a)
    x = _solve_lu(b, factors, pivots, expand_dims(b, y, -1) if has_vectors else y, left)
    results = [b.reshape(x, x.shape[:-1]) if has_vectors else x, factors, pivots, status]
    return _checked(b, results, checks, "linalg.solve_ex")


@RULES.op("linalg_inv_ex")
def _invert(b: Lowering, a: Value, checks: bool) -> list[Value]:
    factors, pivots, status = factorisations.lu(b, a)
    return _checked(b, [_solve_lu(b, factors, pivots, identity_like(b, a), True), status], checks, "linalg.inv_ex")


def _factors_of_determinant(b: Lowering, a: Value) -> tuple[Term, list[Value]]:
    """Numbers whose product it is, and the factorisation."""
    factors, pivots, _ = factorisations.lu(b, a)
    numbers = Term(b, diagonal(b, factors, 0, -2, -1))
    is_swapped = Term(b, pivots).differs(Term(b, b.iota(pivots.shape[-1:], 0)) + 1)
    return where(is_swapped, -numbers, numbers), [factors, pivots]


@RULES.op("_linalg_det")
def _determinant(b: Lowering, a: Value) -> list[Value]:
    numbers, rest = _factors_of_determinant(b, a)
    return [reduce(b, Hlo.multiply, numbers.value, [-1]), *rest]


@RULES.op("_linalg_slogdet")
def _log_determinant(b: Lowering, a: Value) -> list[Value]:
    numbers, rest = _factors_of_determinant(b, a)
    sign = reduce(b, Hlo.multiply, apply("sign", numbers).value, [-1])
    return [sign, reduce(b, Hlo.add, log(abs(numbers)).value, [-1]), *rest]


RULES.op("geqrf")(factorisations.reflections)
RULES.op("linalg_householder_product")(factorisations.product_of_reflections)


@RULES.op("linalg_qr")
def _qr(b: Lowering, a: Value, mode: str) -> list[Value]:
    (rows, columns), none = a.shape[-2:], [0] * (len(a.shape) - 1)
    (packed, factors), inner = factorisations.reflections(b, a), rows if mode == "complete" else smallest(rows, columns)
    r = triangle(b, b.slice_along(packed, -2, 0, inner), True)
    if mode == "r":
        return [b.full([0], 0, a.element), r]
    vectors = b.slice_along(b.pad(packed, 0, [*none, 0], [*none, largest(inner - columns, 0)]), -1, 0, inner)
    return [factorisations.product_of_reflections(b, vectors, factors), r]


@RULES.op("_linalg_eigh")
def _eigh(b: Lowering, a: Value, half: str, wants_vectors: bool) -> list[Value]:
    values, vectors = factorisations.eigh(b, a, half.upper() == "U")
    return [values, vectors if wants_vectors else b.full([0], 0, a.element)]


@RULES.family({"linalg_eig": True, "_linalg_eigvals": False})
def _eig(wants_vectors: bool, b: Lowering, a: Value) -> list[Value]:
    return factorisations.eig(b, a, wants_vectors)


@RULES.op("_linalg_svd")
def _svd(b: Lowering, a: Value, is_full: bool, wants_vectors: bool, driver: str | None) -> list[Value]:
    (u, values, vh), nothing = factorisations.svd(b, a, is_full), b.full([0], 0, a.element)
    return [u, values, vh] if wants_vectors else [nothing, values, nothing]


@RULES.op("linalg_pinv.atol_rtol_tensor")
def _pseudoinverse(b: Lowering, a: Value, atol: Value | None, rtol: Value | None, is_hermitian: bool) -> Value:
    if is_hermitian:
        values, u = factorisations.eigh(b, a, False)
        vh = adjoint(b, u)
    else:
        u, values, vh = factorisations.svd(b, a, False)
    sizes = abs(Term(b, values)).to(F64)
    absolute = Term(b, expand_dims(b, b.convert(atol or b.constant(0.0), F64), -1))
    usual = Term(b, b.constant(largest(*a.shape[-2:]), F64)) * float(float_info(dtype_of(values.element)).eps)
    relative = Term(b, expand_dims(b, b.convert(rtol, F64), -1)) if rtol else where(absolute > 0, 0, usual)
    least = maximum(absolute, relative * Term(b, reduce(b, Hlo.maximum, sizes.value, [-1], keep_dims=True)))
    inverses = where(sizes <= least, 0, 1 / Term(b, values)).to(a.element).value
    return matmul(b, b.multiply(adjoint(b, vh), expand_dims(b, inverses, -2)), adjoint(b, u))


@RULES.op("linalg_matrix_exp")
def _exponential(b: Lowering, a: Value) -> Value:
    """Taylor's series for the matrix halved until it is small, and a squaring for each halving. All is in float64."""
    wide = b.convert(a, F64 if real_part(a.element) is a.element else ComplexType(F64))
    sums = reduce(b, Hlo.add, b.apply("abs", wide), [-2], keep_dims=True)
    norm = Term(b, reduce(b, Hlo.maximum, sums, [-1], keep_dims=True))
    halvings = where(is_finite(norm) & (norm > 1), apply("ceil", log(norm) / math.log(2)), 0)
    small, one = b.multiply(wide, (halvings.full(0.5) ** halvings).to(wide.element).value), identity_like(b, wide)

    def add_term(b: Lowering, number: Value, total: Value) -> list[Value]:
        return [b.subtract(number, 1), b.add(one, b.divide(matmul(b, small, total), b.convert(number, one.element)))]

    def square(b: Lowering, done: Value, x: Value) -> list[Value]:
        return [b.add(done, 1), b.select(b.compare("LT", done, halvings.value), matmul(b, x, x), x)]

    most = reduce(b, Hlo.maximum, halvings.value, range(len(a.shape)))
    _, total = loop(b, b.constant(_TAYLOR_TERMS, I32), one, cond=lambda _, number, total: [number], body=add_term)
    _, total = loop(b, b.constant(0, F64), total, cond=lambda b, done, _: [b.compare("LT", done, most)], body=square)
    return b.convert(total, a.element)
