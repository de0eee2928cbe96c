"""The process's one copy of the support code (see `codegen/support`), and the builtins made from it."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.errors import Error
from befit.files import Chunk
from befit.runtime.linker import Library
from befit.runtime.structures import Frame, Process

_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_ScalarAsCtype": 62,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
}
"""Positions in NumPy's table of functions, which no release changes."""
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_POINTER, _OBJECT = ctypes.c_void_p, ctypes.py_object


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("function", _POINTER), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("context", _POINTER), ("functions", _POINTER * 4),
    )  # fmt: skip


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class Support:
    def __init__(self, code: Sequence[Chunk]) -> None:
        capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
        table = python_api("PyCapsule_GetPointer", ctypes.POINTER(_POINTER), _OBJECT, _POINTER)(capsule, None)
        self.library = Library(code, {name: table[position] for name, position in _NUMPY_API.items()})
        address = self.library.address
        if failure := ctypes.PYFUNCTYPE(ctypes.c_int)(address("befit_prepare_gate"))():
            raise Error(f"cannot keep data for each thread: {os.strerror(failure)}")

        functions = (address(f"befit_{name}") for name in ("malloc", "calloc", "realloc", "free"))
        self._handler = _MemoryHandler(b"befit", 1, None, tuple(functions))
        self._capsule_name = ctypes.create_string_buffer(b"mem_handler")
        new_capsule = python_api("PyCapsule_New", _OBJECT, _POINTER, _POINTER, _POINTER)
        self._objects = new_capsule(ctypes.byref(self._handler), self._capsule_name, None), Error, "_fields"
        self._process = Process.from_address(address("befit_process"))
        self._process.header_size = object.__basicsize__
        self._process.main_thread = threading.main_thread().ident
        self._process.recycler, self._process.error_class, self._process.fields_name = map(id, self._objects)

        self._definition = _MethodDefinition(b"call", address("befit_call"), _FASTCALL_WITH_KEYWORDS)
        self._new_builtin = python_api("PyCFunction_NewEx", _OBJECT, _POINTER, _OBJECT, _POINTER)
        self.release = ctypes.PYFUNCTYPE(None, _POINTER)(address("befit_release"))
        # Workers run in this code, and arrays free their memory through it, until the process ends.
        python_api("Py_IncRef", None, _OBJECT)(self)
        os.register_at_fork(after_in_child=self._after_fork)

    def builtin(self, frame: Frame, needs: object) -> Callable[..., Any]:
        """The function that runs `frame`. It keeps `needs`, all that the frame points to, alive."""
        owner = ctypes.addressof(frame), frame, needs
        return self._new_builtin(ctypes.byref(self._definition), owner, None)  # type: ignore[no-any-return]

    def _after_fork(self) -> None:
        self._process.main_thread = threading.get_ident()
        for name in "befit_forget_workers", "befit_unwatch_interrupts":
            ctypes.PYFUNCTYPE(None)(self.library.address(name))()


_linked: list[Support] = []


def process_support(code: Sequence[Chunk]) -> Support:
    """All builds for this runtime's ABI carry the same code, so the first one serves for all."""
    if not _linked:
        _linked.append(Support(code))
    return _linked[0]


class SpareArena:
    """Keeps the arena of a program's last call for the next one."""

    def __init__(self) -> None:
        self.cell = _POINTER()

    def __del__(self, linked: list[Support] = _linked) -> None:
        if self.cell:
            linked[0].release(self.cell)
