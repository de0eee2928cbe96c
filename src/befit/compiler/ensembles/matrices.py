"""Cholesky and LU factorisations and triangular solves of tiny real matrices, written out element by element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from befit.compiler.ensembles.axes import MemberDims
from befit.compiler.ensembles.elements import chosen
from befit.dialects.stablehlo.formula import Term, sqrt, where
from befit.ir import F32, F64, I32, Operation
from befit.ir.dtypes import Array
from befit.kernels.library import lapack_options

_ROUTINES = {"potrf": (1, 2, {"uplo"}), "getrf": (1, 3, set()), "trsm": (2, 1, {"side", "uplo", "trans_x", "diag"})}
"""The operands, the results and the options of each."""


def _routine(op: Operation) -> str:
    return op.string("call_target_name", "").removeprefix("lapack_").removesuffix("_ffi")[1:]


def _options(op: Operation) -> dict[str, str]:
    return {name: chr(code) for name, code in lapack_options(op).items() if 0 < code < 128}


def op_count(op: Operation, sizes: Sequence[int]) -> int | None:
    """None for any other op."""
    if _routine(op) not in _ROUTINES:
        return None
    operands, results, options = _ROUTINES[_routine(op)]
    if (len(op.operands), len(op.results)) != (operands, results) or not options <= _options(op).keys():
        return None
    rows, columns = op.operands[0].shape[-2:]
    is_plain = rows == columns and op.results[0].element in (F32, F64) and op.results[0].type is op.operands[-1].type
    return max(sizes) * rows * (3 if _routine(op) == "getrf" else 1) if is_plain else None


def unroll(op: Operation, operands: list[Array], dims: MemberDims) -> Sequence[Array]:
    options, work = _options(op), operands[-1].copy()
    batch = list(np.ndindex(work.shape[:-2]))
    if _routine(op) == "trsm":
        for at in batch:
            _solve(operands[0][at], work[at], options)
        return [work]
    if _routine(op) == "potrf":
        return work, np.array([_cholesky(work[at] if options["uplo"] == "L" else work[at].T) for at in batch], object)
    pivots, statuses = zip(*(_lu(work[at]) for at in batch))
    return work, np.array(pivots, object), np.array(statuses, object)


def _integer(like: Term, number: int) -> Term:
    return Term(like.hlo, like.hlo.full(like.value.shape, number, I32))


def _first_failure(failures: Sequence[Term]) -> Term:
    """LAPACK's status, which counts the steps from one."""
    status = _integer(failures[0], 0)
    for step in reversed(range(len(failures))):
        status = where(failures[step], step + 1, status)
    return status


def _cholesky(a: Array) -> Term:
    """The lower factor, in place. The upper triangle stays as it was."""
    failures = []
    for k in range(len(a)):
        failures.append(~(a[k, k] > 0))
        a[k, k] = sqrt(a[k, k])
        a[k + 1 :, k] *= 1 / a[k, k]
        for column in range(k + 1, len(a)):
            a[column:, column] -= a[column:, k] * a[column, k]
    return _first_failure(failures)


def _lu(a: Array) -> tuple[list[Term], Term]:
    """In place, with partial pivoting. Gives the pivots' rows, counted from one, and the status."""
    pivots, failures = [], []
    for k in range(len(a)):
        largest, place, first = abs(a[k, k]), _integer(a[k, k], k + 1), a[k].copy()
        for row in range(k + 1, len(a)):
            is_larger = abs(a[row, k]) > largest
            largest, place = where(is_larger, abs(a[row, k]), largest), where(is_larger, row + 1, place)
        for row in range(k + 1, len(a)):
            is_pivot = [place.equals(row + 1)]
            a[k], a[row] = chosen(is_pivot, a[row], a[k]), chosen(is_pivot, first, a[row])
        pivots.append(place)
        failures.append(a[k, k].equals(0))
        a[k + 1 :, k] /= where(failures[-1], 1, a[k, k])
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return pivots, _first_failure(failures)


def _solve(a: Array, b: Array, options: dict[str, str]) -> None:
    """Into `b`. Every case is a view of forward substitution from the left."""
    flips = (options["trans_x"] != "N") == (options["side"] == "L")
    a, b = a.T if flips else a, b if options["side"] == "L" else b.T
    if (options["uplo"] == "L") == flips:
        a, b = a[::-1, ::-1], b[::-1]
    for k in range(len(a)):
        if options["diag"] != "U":
            b[k] *= 1 / a[k, k]
        b[k + 1 :] -= a[k + 1 :, k, None] * b[k]
