"""Running one kernel as native code, apart from the program that it belongs to."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from befit.codegen.kernels import emit_kernel
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.dialects.flow import tied_operands
from befit.ir import Operation, TensorType
from befit.ir.dtypes import Array, dtype_of, tensor_bytes
from befit.runtime import lapack
from befit.runtime.convention import ALIGNMENT, Context
from befit.runtime.linker import Library

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def _all_at_once(context: int, task: Callable[[int, int, int], None], closure: int, count: int, grain: int) -> None:
    task(closure, 0, count)


_PARALLEL_FOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, _TASK, ctypes.c_void_p, *[ctypes.c_int64] * 2)(_all_at_once)


def _buffer(type: TensorType, contents: Array | None = None) -> Array:
    memory = np.zeros(tensor_bytes(type) + ALIGNMENT, np.uint8)
    array = memory[-memory.ctypes.data % ALIGNMENT :][: tensor_bytes(type)].view(dtype_of(type.element))
    if contents is not None:
        array[:] = contents.ravel()
    return array.reshape(type.shape)


class NativeKernel:
    def __init__(self, kernel: Operation) -> None:
        unit, target = Unit(), Target.host()
        emit_kernel(unit, unit, target, kernel, "kernel", exported=True)
        self._kernel, self._library = kernel, Library([compile_object(unit.text(), target)])
        self._context = np.zeros(len(Context), np.uint64)
        self._context[Context.PARALLEL_FOR] = ctypes.cast(_PARALLEL_FOR, ctypes.c_void_p).value or 0
        self._context[Context.LAPACK] = lapack.table() if self._library.defines(lapack.MARKER) else 0
        self._context[Context.THREADS] = 1

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        body = self._kernel.body
        operands = [_buffer(value.tensor, array) for value, array in zip(body.arguments, arguments, strict=True)]
        results = [
            _buffer(value.tensor) if tie < 0 else operands[tie].reshape(value.shape)
            for value, tie in zip(body.terminator.operands, tied_operands(self._kernel), strict=True)
        ]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (self._context, *operands, *results)]
        ctypes.CFUNCTYPE(None)(self._library.address("kernel"))(*pointers)
        return results
