"""Which code runs a factorisation or a solve: our own for StableHLO's ops and small matrices, or else LAPACK's."""

import math
from collections.abc import Callable

from befit.codegen.kernels.library import factorisations
from befit.codegen.kernels.library.factorisations import Triangle
from befit.codegen.kernels.library.job import Job, Worker
from befit.codegen.kernels.library.lapack import ROUTINES
from befit.codegen.kernels.library.lapack_call import Call, Signature, single_threaded
from befit.codegen.kernels.library.matrices import Matrix, part_count
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.ir import F32, F64, I32, ComplexType, Operation

_LARGEST_OWN = 48
"""Up to this many rows, our code is about as fast as LAPACK's or faster, and the model does not need SciPy."""
_LARGEST_TINY = 4


def _batch(op: Operation) -> tuple[int, float]:
    """The number of matrices, and the cycles that each takes."""
    shape = max((value.shape for value in op.operands), key=len)
    largest = max(max(value.shape[-2:], default=1) for value in op.operands)
    return math.prod(shape[:-2]), 50 + largest * math.prod(shape[-2:]) / 2


def _matrices(worker: Worker, item: Register) -> list[Matrix]:
    op = worker.op
    if real_part(op.results[0].element) not in (F32, F64):
        raise op.error(f"is not supported on elements of type {op.results[0].element}")
    pointers = worker.code.arguments[1:]
    return [Matrix.in_batch(pointer, value, item) for pointer, value in zip(pointers, (*op.operands, *op.results))]


def emit_cholesky(job: Job) -> None:
    with job.each(*_batch(job.op)) as (worker, item):
        a, result = (matrix.transposed(bool(job.op.integer("lower", 0))) for matrix in _matrices(worker, item))
        factorisations.cholesky(worker, a, result, is_lapack=False)


def emit_triangular_solve(job: Job) -> None:
    on_left, lower, unit_diagonal = (bool(job.op.integer(name)) for name in ("left_side", "lower", "unit_diagonal"))
    transpose = job.op.get("transpose_a", EnumAttr).value
    how = Triangle(on_left, lower, unit_diagonal, transpose != "NO_TRANSPOSE", transpose == "ADJOINT")
    with job.each(*_batch(job.op)) as (worker, item):
        a, b, x = _matrices(worker, item)
        factorisations.solve_triangular(worker, how, a, b, x)


def _potrf(call: Call) -> None:
    n, lower = call.order(0), call.option("uplo", "LU") == "L"
    a, result = call.operand(0, n, n).transposed(lower), call.result(0, n, n).transposed(lower)
    call.report(factorisations.cholesky(call.worker, a, result, is_lapack=True), 1)


def _trsm(call: Call) -> None:
    side, uplo, transpose, diagonal = call.triangle_options()
    how = Triangle(side == "L", uplo == "L", diagonal == "U", transpose != "N", transpose == "C")
    m, n = call.shape(1)
    a = call.operand(0, m, m) if how.on_left else call.operand(0, n, n)
    factorisations.solve_triangular(call.worker, how, a, call.operand(1, m, n), call.result(0, m, n))


def _getrf(call: Call) -> None:
    m, n = call.shape(0)
    pivots = call.result_vector(1, min(m, n), I32)
    call.report(factorisations.lu(call.worker, call.operand(0, m, n), call.result(0, m, n), pivots), 2)


def _geqrf(call: Call) -> None:
    m, n = call.shape(0)
    taus = call.result_vector(1, min(m, n))
    factorisations.householder_qr(call.worker, call.operand(0, m, n), call.result(0, m, n), taus)
    call.report(call.code.constant("i32", 0), 2)


def _orgqr(call: Call) -> None:
    m, n = call.shape(0)
    count = call.reflection_count(1, n if n <= m else -1)
    taus = call.operand_vector(1, count)
    factorisations.householder_product(call.worker, call.operand(0, m, n), taus, count, call.result(0, m, n))
    call.report(call.code.constant("i32", 0), 1)


_OWN: dict[str, Callable[[Call], None]] = {"potrf": _potrf, "trsm": _trsm}
_OWN_IF_REAL: dict[str, Callable[[Call], None]] = {"getrf": _getrf, "geqrf": _geqrf, "orgqr": _orgqr}


def _own_code(op: Operation) -> Callable[[Call], None] | None:
    signature = Signature.of(op)
    if math.prod(op.operands[0].shape[-2:]) > _LARGEST_OWN**2:
        return None
    return (_OWN if isinstance(signature.element, ComplexType) else _OWN | _OWN_IF_REAL).get(signature.routine)


def is_tiny(op: Operation) -> bool:
    if op.name not in ("stablehlo.cholesky", "stablehlo.triangular_solve", "stablehlo.custom_call"):
        return False
    is_small = all(max(value.shape, default=1) <= _LARGEST_TINY for value in op.operands)
    is_own = op.name != "stablehlo.custom_call" or _own_code(op) is not None
    return is_small and is_own and _batch(op)[0] == part_count(op.operands[0].element) == 1


def emit_lapack_call(job: Job) -> None:
    signature, (count, cycles) = Signature.of(job.op), _batch(job.op)
    if own := _own_code(job.op):
        with job.each(count, cycles) as (worker, item):
            own(Call(worker, item, count))
    else:
        with single_threaded(job.frame), job.each(count, 1000 + cycles) as (worker, item):
            call = Call(worker, item, count)
            ROUTINES[signature.routine](call)
            call.copy_out()
