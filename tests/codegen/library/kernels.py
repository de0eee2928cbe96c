"""Running one library op as native code, with guard bytes around every buffer that it may write."""

import ctypes

import numpy as np

from befit import reference
from befit.codegen.kernels import emit_kernel
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.compiler.schedule.kernels import schedule_kernel
from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import DenseArrayAttr, Module
from befit.ir.dtypes import dtype_of, tensor_bytes, type_of
from befit.kernels.library import is_library_op, library_ties
from befit.runtime import lapack
from befit.runtime.convention import Context
from befit.runtime.linker import Library

GUARD, FILLER = 4096, 0xFF
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, _TASK, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
def _backwards(context, task, closure, count, grain):
    for begin in reversed(range(0, count, grain)):
        task(closure, begin, min(begin + grain, count))


def kernel_of(build, *arrays, exact=False):
    """A function whose body is the one op that `build(hlo, *arguments)` makes."""
    kernel = func.create("kernel", map(type_of, arrays))
    hlo = Hlo(kernel.body)
    build(hlo, *kernel.body.arguments)
    op = kernel.body.last
    func.return_(hlo, op.results)
    func.retype(kernel)
    kernel.attributes["tied_operands"] = DenseArrayAttr.of(library_ties(op))
    schedule_kernel(kernel, Target.host(), exact)
    return kernel


def object_of(kernel, target):
    unit = Unit()
    emit_kernel(unit, unit, target, kernel, "kernel", exported=True)
    return compile_object(unit.text(), target)


def run_kernel(kernel, arrays, target=None):
    library = Library([object_of(kernel, target or Target.host())])
    context = np.zeros(len(Context), np.uint64)
    context[Context.PARALLEL_FOR] = ctypes.cast(_backwards, ctypes.c_void_p).value
    context[Context.LAPACK] = lapack.table() if library.defines(lapack.MARKER) else 0
    types = [value.tensor for value in kernel.body.terminator.operands]
    guarded = [np.full(tensor_bytes(type) + 2 * GUARD, FILLER, np.uint8) for type in types]
    results = [raw[GUARD:-GUARD].view(dtype_of(t.element)).reshape(t.shape) for raw, t in zip(guarded, types)]
    operands = [np.array(array, order="C") for array in arrays]
    for result, tie in zip(results, kernel.integers("tied_operands")):
        if tie >= 0:
            result[...], operands[tie] = operands[tie], result
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (context, *operands, *results)]
    ctypes.CFUNCTYPE(None)(library.address("kernel"))(*pointers)
    assert all((raw[:GUARD] == FILLER).all() and (raw[-GUARD:] == FILLER).all() for raw in guarded)
    for index, (operand, array) in enumerate(zip(operands, arrays)):
        assert index in kernel.integers("tied_operands") or operand.tobytes() == array.tobytes()
    return results[: len(kernel.body.first.results)]


def run(build, *arrays, target=None):
    return run_kernel(kernel_of(build, *arrays), arrays, target)


def both(build, *arrays):
    """For each result, what native code gives and what the reference interpreter gives, which has LAPACK's signs."""
    kernel = kernel_of(build, *arrays, exact=True)
    assert is_library_op(kernel.body.first)
    module = Module()
    module.body.append(kernel)
    return list(zip(run_kernel(kernel, arrays), reference.run(module, "kernel", arrays)))


def normal(rng, shape, dtype):
    imaginary = 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0
    return np.asarray(rng.normal(size=shape) + imaginary).astype(dtype)


def assert_near(actual, expected, roundings):
    """Within so many roundings of the largest element."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    unit = np.finfo(actual.dtype).eps * abs(expected).max(initial=0) if actual.dtype.kind in "fc" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=roundings * unit)
