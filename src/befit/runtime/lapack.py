"""The table of LAPACK routines that generated code calls. SciPy supplies them."""

import ctypes
import functools
import os

from befit.errors import Error

MARKER = "befit_needs_lapack"
"""The symbol that object code defines if it reads the table."""

COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}

# Saved models know the routines by position, so new ones go at the end.
_ROUTINES = (
    "potrf", "trsm", "getrf", "geqrf", "orgqr", "syevd", "gesdd", "gesvd", "geev", "gees", "gehrd", "sytrd", "gtsv",
    "geqp3", "ormqr",
)  # fmt: skip
_NAMES = [kind + (COMPLEX_NAMES.get(name, name) if kind in "cz" else name) for name in _ROUTINES for kind in "sdcz"]

SET_THREADS_SLOT = 0
"""`int set_threads(int)`, which gives the number that was set before. It is null unless the library is OpenBLAS."""
SLOTS = {name: slot for slot, name in enumerate(_NAMES, 1)}
LOCK_SLOT, USERS_SLOT, THREADS_BEFORE_SLOT = _STATE = range(-3, 0)
"""Integers ahead of the table, with which all running kernels share one setting of the library's threads."""


def table() -> int:
    """The address of the table, which lasts as long as the process."""
    return ctypes.addressof(_pointers()) + len(_STATE) * ctypes.sizeof(ctypes.c_void_p)


@functools.cache
def _pointers() -> ctypes.Array[ctypes.c_void_p]:
    try:
        from scipy.linalg import cython_blas, cython_lapack
    except ModuleNotFoundError:
        raise Error("this model calls LAPACK, which comes with SciPy: pip install scipy") from None
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    if not name_of(capsules["dpotrf"]).startswith(b"void (char *, int *,"):  # a capsule is named for its C type
        raise Error("this model calls LAPACK with 32-bit integers, but this SciPy was built with 64-bit ones (ILP64)")
    set_threads = getattr(ctypes.CDLL(cython_lapack.__file__), "openblas_set_num_threads_local", 0)
    routines = [address_of(capsules[name], name_of(capsules[name])) for name in _NAMES]
    words = [*[ctypes.c_void_p()] * len(_STATE), ctypes.cast(set_threads, ctypes.c_void_p), *routines]
    pointers = (ctypes.c_void_p * len(words))(*words)
    # The threads that held the lock or were counted do not live on in a child.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(pointers, 0, len(_STATE) * ctypes.sizeof(ctypes.c_void_p)))
    return pointers
