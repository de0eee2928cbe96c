"""The floating-point mode in which befit computes in Python. `codegen/support/float_mode.py` is the native side."""

import contextlib
import ctypes
from collections.abc import Iterator

_C = ctypes.PyDLL(None)  # these calls are too short to be worth giving up the GIL
_FE_DFL_ENV = ctypes.c_void_p(-1)
_Environment = ctypes.c_uint64 * 8  # more than any C library's `fenv_t`


@contextlib.contextmanager
def standard_float_mode() -> Iterator[None]:
    """Round to nearest and keep subnormal numbers, whatever this thread did before. Afterwards it does that again."""
    before = _Environment()
    _C.fegetenv(before)
    try:
        _C.fesetenv(_FE_DFL_ENV)
        yield
    finally:
        _C.fesetenv(before)
