"""JAX's custom calls on sparse matrices: a product with compressed rows, and a tridiagonal solve that never fails."""

from befit.dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import real_part
from befit.dialects.stablehlo.formula import Term, apply, copysign, maximum, terms, where
from befit.ir import I32, Operation, Value
from befit.ir.dtypes import dtype_of, float_info
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.custom_call")
def _compressed_rows_product(hlo: Hlo, op: Operation) -> Value | None:
    """Each stored entry scales one row of the dense operand, and adds it to one row of the result."""
    if op.string("call_target_name") != "cpu_csr_sparse_dense_ffi":
        return None
    if [len(x.shape) for x in (*op.operands, *op.results)] not in ([1, 1, 1, 1, 1], [1, 1, 1, 2, 2]):
        raise op.error("needs entries, the starts of their rows, their columns, and a dense vector or matrix")
    entries, starts, columns, dense = op.operands
    count, window = entries.shape[0], tuple(range(1, len(dense.shape)))
    zeros = hlo.full_like(op.result, 0)
    if not (count and dense.tensor.size and zeros.tensor.size):
        return zeros

    def added(target: Value, rows: Value, updates: Value, window: tuple[int, ...]) -> Value:
        return hlo.scatter([target], rows, [updates], ScatterDimensions(window, (0,), (), (), (0,), 1), Hlo.add)[0]

    # The starts [0, 2, 2, 3] of four entries give the rows [0, 0, 2, 3]. The last is padding, and falls outside.
    marks = added(hlo.full([count], 0, starts.element), starts, hlo.full_like(starts, 1), ())
    rows = hlo.subtract(hlo.reduce_window([marks], [0], [count], Hlo.add, padding=[(count - 1, 0)])[0], 1)
    taken = hlo.gather(dense, columns, GatherDimensions(window, (0,), (), (), (0,), 1), (1, *dense.shape[1:]))
    return added(zeros, rows, hlo.multiply(hlo.broadcast_in_dim(entries, taken.shape, [0]), taken), window)


@RULES.on("stablehlo.custom_call")
def _perturbed_tridiagonal_solve(hlo: Hlo, op: Operation) -> Value | None:
    """Gaussian elimination that moves a pivot away from zero, as inverse iteration needs (LAPACK's xLAGTF, xLAGTS)."""
    if op.string("call_target_name") != "tridiagonal_solve_perturbed_ffi":
        return None
    if len(op.operands) != 4 or len(op.results) != 1 or len((right := op.operands[3]).shape) < 2:
        raise op.error("needs three diagonals and a matrix of right-hand sides")
    if not right.tensor.size:
        return right
    size = right.shape[-2]
    lower, middle, upper = (hlo.reshape(x, (-1, size, 1)) for x in op.operands[:3])
    upper = hlo.select(hlo.compare("LT", hlo.iota(upper.shape, 1), size - 1), upper, 0)
    equations = hlo.concatenate([lower, middle, upper, hlo.reshape(right, (-1, *right.shape[-2:]))], 2)
    return hlo.reshape(_substituted(hlo, _eliminated(hlo, equations)), right.shape)


# The equations have the shape [matrices, rows, 3 + right-hand sides]: three neighbouring coefficients come first.


def _row(hlo: Hlo, matrices: Value, index: Value | int) -> Term:
    return Term(hlo, hlo.dynamic_slice(matrices, [0, index, 0], (matrices.shape[0], 1, matrices.shape[2])))


def _columns(row: Term, start: int, limit: int | None) -> Term:
    return Term(row.hlo, row.hlo.slice_along(row.value, 2, start, limit))


def _shifted(row: Term) -> Term:
    """The same equation, without its first unknown."""
    first = _columns(row, 0, 1)
    return Term(
        row.hlo, row.hlo.concatenate([x.value for x in (_columns(row, 1, 3), first.full(0), _columns(row, 3, None))], 2)
    )


def _largest(x: Term, axes: list[int]) -> Term:
    largest = x.hlo.reduce([abs(x).value], [0], axes, Hlo.maximum)[0]
    return Term(x.hlo, x.hlo.reshape(largest, (-1, 1, 1)))


def _eliminated(hlo: Hlo, equations: Value) -> Value:
    """Afterwards each row starts at the diagonal. Of two rows, the pivot is the larger as a share of its own row."""

    def weight(row: Term) -> Term:
        first, second, third = (abs(_columns(row, at, at + 1)) for at in range(3))
        return where(first > 0, first / (first + second + third), 0)

    def step(hlo: Hlo, index: Value, rows: Value, carried: Value) -> list[Value]:
        following = hlo.add(index, 1)
        above, below = Term(hlo, carried), _row(hlo, equations, following)
        swaps = weight(below) > weight(above)
        pivot, other = where(swaps, below, above), where(swaps, above, below)
        factor = _columns(other, 0, 1)
        reduced = where(factor.equals(0), other, other - factor / _columns(pivot, 0, 1) * pivot)
        return [following, hlo.dynamic_update_slice(rows, pivot.value, [0, index, 0]), _shifted(reduced).value]

    last, first = equations.shape[1] - 1, _shifted(_row(hlo, equations, 0))
    state = [hlo.constant(0, I32), hlo.full_like(equations, 0), first.value]
    _, rows, carried = hlo.while_(state, lambda hlo, index, *_: hlo.compare("LT", index, last), step)
    return hlo.dynamic_update_slice(rows, carried, [0, last, 0])


def _substituted(hlo: Hlo, equations: Value) -> Value:
    limits = float_info(dtype_of(real_part(equations.element)))
    tiny, count = float(limits.tiny), equations.shape[2] - 3
    nudges = maximum(_largest(_columns(Term(hlo, equations), 0, 3), [1, 2]) * float(limits.eps), tiny).value

    def step(hlo: Hlo, index: Value, solution: Value, *later: Value) -> list[Value]:
        row, (x1, x2) = _row(hlo, equations, index), terms(hlo, later)
        pivot, rest = _columns(row, 0, 1), _columns(row, 3, None) - _columns(row, 1, 2) * x1 - _columns(row, 2, 3) * x2
        least = _largest(rest, [2]) * tiny  # a smaller pivot would make the quotient overflow
        nudge = copysign(maximum(Term(hlo, nudges), least), apply("real", pivot)).to(pivot.element)
        x = rest / where(pivot.equals(0) | (abs(pivot) < least), pivot + nudge, pivot)
        return [hlo.subtract(index, 1), hlo.dynamic_update_slice(solution, x.value, [0, index, 0]), x.value, x1.value]

    matrices, size, _ = equations.shape
    zeros = [hlo.full((matrices, rows, count), 0, equations.element) for rows in (size, 1, 1)]
    return hlo.while_([hlo.constant(size - 1, I32), *zeros], lambda hlo, index, *_: hlo.compare("GE", index, 0), step)[
        1
    ]
