"""JAX's `lapack_*_ffi` custom calls, through SciPy's wrappers, one matrix of the batch at a time."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.ir import DictionaryAttr, IntegerAttr, Operation
from befit.ir.dtypes import Array
from befit.reference.linear import solve_triangular
from befit.reference.rules import result_dtype

Options = dict[str, int]
Routine = Callable[..., Sequence[Any]]
"""`routine(scipy_function, options, *matrices)` gives the results, with None for one that was not asked for."""


def _is(options: Options, name: str, letter: str) -> bool:
    return options.get(name) == ord(letter)


def _getrf(getrf: Any, options: Options, a: Array) -> Sequence[Any]:
    factors, pivots, status = getrf(a)
    return factors, pivots + 1, status


def _syevd(syevd: Any, options: Options, a: Array) -> Sequence[Any]:
    values, vectors, status = syevd(a, compute_v=_is(options, "mode", "V"), lower=_is(options, "uplo", "L"))
    return vectors, values, status


def _gesdd(gesdd: Any, options: Options, a: Array) -> Sequence[Any]:
    has_vectors = not _is(options, "mode", "N")
    u, values, vt, status = gesdd(a, compute_uv=has_vectors, full_matrices=_is(options, "mode", "A"))
    return None, values, u if has_vectors else None, vt if has_vectors else None, status


def _geev(geev: Any, options: Options, a: Array) -> Sequence[Any]:
    wanted = _is(options, "compute_left", "V"), _is(options, "compute_right", "V")
    *values, left, right, status = geev(a, *wanted)

    def unpacked(vectors: Array) -> Array:
        """A real routine stores a conjugate pair of vectors as their real and imaginary parts."""
        result = vectors.astype(np.complex128)
        for column in np.flatnonzero(values[1] > 0) if len(values) == 2 else ():
            result[:, column] += 1j * vectors[:, column + 1]
            result[:, column + 1] = result[:, column].conj()
        return result

    return *values, unpacked(left) if wanted[0] else None, unpacked(right) if wanted[1] else None, status


def _gees(gees: Any, options: Options, a: Array) -> Sequence[Any]:
    form, selected, *values, vectors, _, status = gees(lambda *_: False, a, compute_v=_is(options, "mode", "V"))
    return form, vectors if _is(options, "mode", "V") else None, *values, selected, status


def _trsm(_: Any, options: Options, a: Array, b: Array, alpha: Array | float = 1) -> Sequence[Any]:
    flags = _is(options, "side", "L"), _is(options, "uplo", "L"), _is(options, "diag", "U")
    return [solve_triangular(a, alpha * b, *flags, chr(options["trans_x"]))]


def _gtsv(gtsv: Any, options: Options, lower: Array, diagonal: Array, upper: Array, b: Array) -> Sequence[Any]:
    return None, None, None, *gtsv(lower[1:], diagonal, upper[:-1], b)[3:]


def _ormqr(ormqr: Any, options: Options, a: Array, tau: Array, c: Array) -> Sequence[Any]:
    side, how = "L" if options["left"] else "R", "T" if options["transpose"] else "N"
    return [ormqr(side, how, a[:, : len(tau)], tau, c, 64 * max(c.shape))[0] if len(tau) else c]


_ROUTINES: dict[str, Routine] = {
    "gees": _gees,
    "geev": _geev,
    "gehrd": lambda gehrd, options, a: gehrd(a, options["low"] - 1, options["high"] - 1),
    "geqrf": lambda geqrf, options, a: geqrf(a)[:2],
    "gesdd": _gesdd,
    "getrf": _getrf,
    "gtsv": _gtsv,
    "heevd": _syevd,
    "hetrd": lambda hetrd, options, a: hetrd(a, lower=_is(options, "uplo", "L")),
    "orgqr": lambda orgqr, options, a, tau: orgqr(a, tau)[:1],
    "ormqr": _ormqr,
    "potrf": lambda potrf, options, a: potrf(a, lower=_is(options, "uplo", "L"), clean=False),
    "syevd": _syevd,
    "sytrd": lambda sytrd, options, a: sytrd(a, lower=_is(options, "uplo", "L")),
    "trsm": _trsm,
    "ungqr": lambda ungqr, options, a, tau: ungqr(a, tau)[:1],
}


def knows(target: str) -> bool:
    match = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    return match is not None and match[1] in _ROUTINES


def call(op: Operation, *operands: Array) -> list[Array]:
    try:
        import scipy.linalg.lapack
    except ImportError:
        raise op.error("needs SciPy: pip install scipy") from None
    name = op.string("call_target_name").split("_")[1]
    settings = op.attributes.get("mhlo.backend_config", op.attributes.get("backend_config"))
    entries = settings.entries if isinstance(settings, DictionaryAttr) else ()
    options = {key: value.value for key, value in entries if isinstance(value, IntegerAttr)}
    results = [np.zeros(value.shape, result_dtype(op, index)) for index, value in enumerate(op.results)]
    matrices = operands[-1 if name[1:] in ("gtsv", "ormqr") else 0]
    for batch in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
        taken = [x[batch] if x.ndim else x for x in operands]
        for result, x in zip(results, _ROUTINES[name[1:]](getattr(scipy.linalg.lapack, name, None), options, *taken)):
            result[batch] = 0 if x is None else x
    return results
