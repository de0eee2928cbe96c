"""For each LAPACK routine, how JAX's operands, options and results become its arguments.

Sizes of workspaces are LAPACK's documented minima, plus room for its blocked algorithms. A complex routine mostly
takes a real workspace as well.
"""

from collections.abc import Callable

from befit.codegen.kernels.library.job import counting
from befit.codegen.kernels.library.lapack_call import Argument, Call
from befit.codegen.kernels.library.matrices import Matrix
from befit.codegen.kernels.library.numbers import Number
from befit.ir import I32, ComplexType, Type

_BLOCK = 64
_BLOCK_REFLECTOR = _BLOCK * (_BLOCK + 1)


def _sized(call: Call, count: int, element: Type | None = None) -> list[Argument]:
    return [call.work(count, element), max(count, 1)]


def _blocked(call: Call, size: int, least: int = 0) -> list[Argument]:
    return _sized(call, least + size * _BLOCK + _BLOCK_REFLECTOR)


def _real_work(call: Call, count: int) -> list[Argument]:
    return [call.work(count, call.real)] if call.is_complex else []


def _potrf(call: Call) -> None:
    n = call.order(0)
    call.run(call.option("uplo", "LU"), n, call.given(0, n, n, result=0), n, call.status(1))


def _getrf(call: Call) -> None:
    m, n = call.shape(0)
    call.run(m, n, call.given(0, m, n, result=0), m, call.wanted(1, min(m, n), element=I32), call.status(2))


def _geqrf(call: Call) -> None:
    m, n = call.shape(0)
    call.run(m, n, call.given(0, m, n, result=0), m, call.wanted(1, min(m, n)), *_blocked(call, n), call.status(2))


def _geqp3(call: Call) -> None:
    m, n = call.shape(0)
    a, pivots, taus = call.given(0, m, n, result=0), call.given(1, n, result=1, element=I32), call.wanted(2, min(m, n))
    call.run(m, n, a, m, pivots, taus, *_blocked(call, n + 1, 2 * n), *_real_work(call, 2 * n), call.status(3))


def _orgqr(call: Call) -> None:
    m, n = call.shape(0)
    k = call.reflection_count(1, n if n <= m else -1)
    call.run(m, n, k, call.given(0, m, n, result=0), m, call.given(1, k), *_blocked(call, n), call.status(1))


def _ormqr(call: Call) -> None:
    (m, n), columns, on_left = call.shape(2), call.shape(0)[1], call.number("left")
    order = m if on_left else n
    k = call.reflection_count(1, min(order, columns))
    options = "L" if on_left else "R", "N" if not call.number("transpose") else "C" if call.is_complex else "T"
    a, taus, c = call.given(0, order, columns), call.given(1, k), call.given(2, m, n, result=0)
    call.run(*options, m, n, k, a, order, taus, c, m, *_blocked(call, max(m, n)), call.status(1))


def _syevd(call: Call) -> None:
    n, options = call.order(0), (call.option("mode", "NV"), call.option("uplo", "LU"))
    a, values = call.given(0, n, n, result=0), call.wanted(1, n, element=call.real)
    least = 1 + 6 * n + 2 * n * n
    real_work = _sized(call, least, call.real) if call.is_complex else []
    call.run(
        *options, n, a, n, values, *_blocked(call, n, least), *real_work, *_sized(call, 3 + 5 * n, I32), call.status(2)
    )


def _singular_value_arguments(call: Call) -> tuple[str, Matrix, list[Argument]]:
    (m, n), mode = call.shape(0), call.option("mode", "ASN")
    k, a = min(m, n), call.given(0, m, n, result=0)
    if mode == "N":
        call.unwanted(2)
        call.unwanted(3)
        u = vt = call.blank(1)
    else:
        u, vt = call.wanted(2, m, m if mode == "A" else k), call.wanted(3, n if mode == "A" else k, n)
    work = _blocked(call, m + n, 7 * k + (0 if mode == "N" else 4 * k * k))
    return mode, a, [m, n, a, m, call.wanted(1, k, element=call.real), u, u.rows, vt, vt.rows, *work]


def _gesdd(call: Call) -> None:
    (mode, a, arguments), (short, long) = _singular_value_arguments(call), sorted(call.shape(0))
    real_work = _real_work(call, 7 * short + (0 if mode == "N" else short * (5 * short + 2 * long)))
    call.run_if_finite(a, mode, *arguments, *real_work, call.work(8 * short, I32), call.status(4))


def _gesvd(call: Call) -> None:
    mode, a, arguments = _singular_value_arguments(call)
    call.run_if_finite(a, mode, mode, *arguments, *_real_work(call, 5 * min(call.shape(0))), call.status(4))


def _geev(call: Call) -> None:
    n, options = call.order(0), [call.option(name, "NV") for name in ("compute_left", "compute_right")]
    a, values = call.given(0, n, n), [call.wanted(index, n) for index in range(1 if call.is_complex else 2)]
    left, right = (call.wanted(index, n, n) if call.is_complex else call.blank(n, n) for index in (1, 2))
    work = [*_blocked(call, 2 * n, 4 * n), *_real_work(call, 2 * n)]
    call.run_if_finite(a, *options, n, a, n, *values, left, n, right, n, *work, call.status(len(values) + 2))
    for index, packed in () if call.is_complex else ((2, left), (3, right)):
        _unpack_eigenvectors(packed, values[1], call.result(index, n, n, element=ComplexType(call.real)))


def _unpack_eigenvectors(packed: Matrix, imaginary_values: Matrix, result: Matrix) -> None:
    """The real routine stores a conjugate pair as two columns: the real part, then the imaginary part of the first."""
    code, n = packed.pointer.code, packed.rows
    for column in map(code.index, counting(code, 0, n)):
        side = imaginary_values.get(column, 0).real
        first = (side < 0).select(column - 1, column).intrinsic("smax", 0)
        second = (first + 1).intrinsic("smin", n - 1)
        for row in counting(code, 0, n):
            real, imaginary = packed.get(row, first).real, packed.get(row, second).real
            result.set(row, column, Number.of(real, (side > 0).select(imaginary, (side < 0).select(-imaginary, 0))))


def _gees(call: Call) -> None:
    n, options = call.order(0), (call.option("mode", "NV"), call.option("sort", "N"))
    a, vectors, unused = call.given(0, n, n, result=0), call.wanted(1, n, n), call.blank(1)
    values = [call.wanted(2 + index, n) for index in range(1 if call.is_complex else 2)]
    selected, work = call.wanted(2 + len(values), element=I32), [*_blocked(call, n, 3 * n), *_real_work(call, n)]
    status = call.status(3 + len(values))
    call.run_if_finite(a, *options, unused, n, a, n, selected, *values, vectors, n, *work, unused, status)


def _gehrd(call: Call) -> None:
    n, low, high = call.order(0), call.number("low"), call.number("high")
    if not 1 <= low <= high <= n:
        raise call.malformed(f"the rows {low} to {high} are not among its {n}")
    call.run(n, low, high, call.given(0, n, n, result=0), n, call.wanted(1, n - 1), *_blocked(call, n), call.status(2))


def _sytrd(call: Call) -> None:
    n = call.order(0)
    a, taus = call.given(0, n, n, result=0), call.wanted(3, n - 1)
    diagonals = call.wanted(1, n, element=call.real), call.wanted(2, n - 1, element=call.real)
    call.run(call.option("uplo", "LU"), n, a, n, *diagonals, taus, *_blocked(call, n), call.status(4))


def _gtsv(call: Call) -> None:
    """JAX's lower diagonal begins with an element that is not part of the matrix."""
    n, count = call.shape(3)
    lower, diagonal, upper = (call.given(index, n, result=index) for index in range(3))
    call.run(n, count, lower.from_row(1), diagonal, upper, call.given(3, n, count, result=3), n, call.status(4))


ROUTINES: dict[str, Callable[[Call], None]] = {
    "gees": _gees,
    "geev": _geev,
    "gehrd": _gehrd,
    "geqp3": _geqp3,
    "geqrf": _geqrf,
    "gesdd": _gesdd,
    "gesvd": _gesvd,
    "getrf": _getrf,
    "gtsv": _gtsv,
    "orgqr": _orgqr,
    "ormqr": _ormqr,
    "potrf": _potrf,
    "syevd": _syevd,
    "sytrd": _sytrd,
}
