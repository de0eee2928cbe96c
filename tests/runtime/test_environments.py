"""Processes that lack something: memory, or the usual LAPACK."""

import ctypes

import jax.numpy as jnp
import pytest

import befit
from befit.runtime import lapack
from tests.models import ANY_RANK, exported, floats, layer, run_python, saved, symbolic

CAPPED = """
        import os, resource, sys, befit, numpy as np
        def capped(megabytes, job):
            now = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
            before = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (now + (megabytes << 20), before[1]))
            try:
                job()
                print("done")
            except befit.Error as error:
                print(error)
            resource.setrlimit(resource.RLIMIT_AS, before)
"""


def test_an_argument_that_cannot_be_copied_is_named(tmp_path):
    script = """
        program, x = befit.load(sys.argv[1]), np.zeros(1 << 25, np.float32)
        capped(16, lambda: program(x[::2]))
        capped(16, lambda: program(x.view(np.float64)))
        capped(16, lambda: program["main"].into(x[: 1 << 24], x[: 1 << 24]))
        capped(256, lambda: program(x[::2]))
    """
    model = saved(exported(jnp.negative, symbolic(str(1 << 24))), tmp_path / "model.bef")
    strided, wider, overlapped, fitting = run_python(CAPPED + script, model).splitlines()
    assert strided == wider and strided.startswith("main: the argument args[0] must be copied")
    assert "not enough memory" in strided and "not enough memory" in overlapped and fitting == "done"


def test_a_compile_without_memory_is_an_error_and_can_be_tried_again(tmp_path):
    script = """
        program, x = befit.load(sys.argv[1]), np.zeros((3, 48), np.float32)
        capped(40, lambda: program(x))  # LLVM does not fit
        program(x)
        for megabytes in 0, 1, 2, 4, 200:
            capped(megabytes, lambda: befit.compile(sys.argv[2]))
    """
    (tmp_path / "layer.jaxexport").write_bytes(layer("128", 256, 256))
    model = saved(ANY_RANK, tmp_path / "model.bef")
    call, *compiles, last = run_python(CAPPED + script, model, tmp_path / "layer.jaxexport").splitlines()
    assert call == f"not enough memory to compile and link {model}"
    assert len(compiles) == 4 and all("memory" in line or "cannot allocate" in line for line in compiles)
    assert last == "done"


def test_a_scipy_with_64_bit_lapack_integers_is_refused(monkeypatch):
    from scipy.linalg import cython_lapack

    name = b"void (char *, int64_t *, __pyx_t_5scipy_6linalg_13cython_lapack_d *, int64_t *, int64_t *)"
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "dpotrf", new(("PyCapsule_New", ctypes.pythonapi))(8, name, None))
    monkeypatch.setattr(lapack, "_pointers", lapack._pointers.__wrapped__)
    with pytest.raises(befit.Error, match="built with 64-bit"):
        befit.compile(exported(jnp.linalg.eigvalsh, floats(40, 40)))
