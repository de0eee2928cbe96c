import ctypes

import jax
import pytest

import befit
from befit.api.jax import routing
from befit.runtime.xla import structures as xla


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(xla.CallFrame))
def _seven(frame):
    if extension := frame.contents.extension:
        metadata = xla.Metadata.from_address(xla.MetadataExtension.from_address(extension).metadata)
        metadata.version_size, metadata.major_version, metadata.minor_version = 24, 0, 1
    else:
        result = xla.XlaBuffer.from_address(ctypes.c_void_p.from_address(frame.contents.rets).value)
        ctypes.c_float.from_address(result.data).value = 7


@pytest.fixture(scope="session")
def users_kernel():
    """A custom call that only XLA knows. It gives 7."""
    jax.ffi.register_ffi_target("seven", jax.ffi.pycapsule(_seven))
    return jax.ffi.ffi_call("seven", jax.ShapeDtypeStruct((), "float32"))


@pytest.fixture
def compiled(monkeypatch):
    """The names of the programs that have since come to run on befit."""
    names, link = [], routing.XlaProgram
    monkeypatch.setattr(routing, "XlaProgram", lambda *given: (link(*given), names.append(given[2]))[0])
    return names


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    befit.disable()
