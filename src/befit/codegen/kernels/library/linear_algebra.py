"""Which code runs a factorisation or a solve: our own for StableHLO's ops and small matrices, or else LAPACK's."""

from collections.abc import Iterator

from befit.codegen.kernels.library import factorisations, spectra
from befit.codegen.kernels.library.job import Job, Offset, Worker
from befit.codegen.kernels.library.lapack import ROUTINES
from befit.codegen.kernels.library.lapack_call import Call, single_threaded
from befit.codegen.kernels.library.matrices import Matrix
from befit.codegen.kernels.library.substitution import Triangle, solve_triangular
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.ir import F32, F64, I32
from befit.kernels.library import lapack_names, matrix_count
from befit.sizes import ceil_div, is_open


def _matrices(worker: Worker, item: Register) -> list[Matrix]:
    op = worker.op
    if real_part(op.results[0].element) not in (F32, F64):
        raise op.error(f"is not supported on elements of type {op.results[0].element}")
    pointers = worker.code.arguments[1:]
    return [Matrix.in_batch(pointer, value, item) for pointer, value in zip(pointers, (*op.operands, *op.results))]


def _shares(job: Job) -> Iterator[tuple[Worker, Register, Offset, int]]:
    """With more tasks than matrices, each task takes a part of one matrix's right-hand sides."""
    parts = 1 if is_open(matrix_count(job.op)) else max(job.schedule.tasks // matrix_count(job.op), 1)
    with job.each(matrix_count(job.op) * parts) as (worker, item):
        yield worker, item.binary("udiv", parts), item.binary("urem", parts), parts


def emit_cholesky(job: Job) -> None:
    with job.each(matrix_count(job.op)) as (worker, item):
        a, result = (matrix.transposed(bool(job.op.integer("lower", 0))) for matrix in _matrices(worker, item))
        factorisations.cholesky(worker, a, result, is_lapack=False)


def emit_triangular_solve(job: Job) -> None:
    on_left, lower, unit_diagonal = (bool(job.op.integer(name)) for name in ("left_side", "lower", "unit_diagonal"))
    transpose = job.op.get("transpose_a", EnumAttr).value
    how = Triangle(on_left, lower, unit_diagonal, transpose != "NO_TRANSPOSE", transpose == "ADJOINT")
    for worker, item, part, parts in _shares(job):
        a, b, x = _matrices(worker, item)
        solve_triangular(worker, how, a, b, x, part, parts)


def _potrf(call: Call) -> None:
    n, lower = call.order(0), call.option("uplo", "LU") == "L"
    a, result = call.operand(0, n, n).transposed(lower), call.result(0, n, n).transposed(lower)
    call.report(factorisations.cholesky(call.worker, a, result, is_lapack=True), 1)


def _trsm(call: Call, part: Offset, parts: int) -> None:
    side, uplo, transpose, diagonal = call.triangle_options()
    how = Triangle(side == "L", uplo == "L", diagonal == "U", transpose != "N", transpose == "C")
    m, n = call.shape(1)
    a = call.operand(0, m, m) if how.on_left else call.operand(0, n, n)
    solve_triangular(call.worker, how, a, call.operand(1, m, n), call.result(0, m, n), part, parts)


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


_OWN = {"potrf": _potrf, "getrf": _getrf, "geqrf": _geqrf, "orgqr": _orgqr}
_SPECTRA = {"syevd": spectra.symmetric_eigenvalues, "gesdd": spectra.singular_values, "gesvd": spectra.singular_values}


def emit_lapack_call(job: Job) -> None:
    routine, count = lapack_names(job.op)[1], matrix_count(job.op)
    if routine == "trsm":
        for worker, item, part, parts in _shares(job):
            _trsm(Call(worker, item, count), part, parts)
    elif job.schedule.calls_lapack:
        with single_threaded(job.frame), job.each(count) as (worker, item):
            call = Call(worker, item, count)
            ROUTINES[routine](call)
            call.copy_out()
    elif routine in _SPECTRA:
        with job.each(ceil_div(count, job.schedule.lanes)) as (worker, item):
            _SPECTRA[routine](spectra.Group(worker, item, job.schedule.lanes, count))
    else:
        with job.each(count) as (worker, item):
            _OWN[routine](Call(worker, item, count))
