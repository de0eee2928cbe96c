"""Arrays on the GPU, which pass to and from other libraries through DLPack with no copy."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from befit.runtime.conversion import Mismatch, dense_array
from befit.runtime.cuda import driver
from befit.runtime.support import python_api
from befit.runtime.trees import Array, Leaf

_CUDA = 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_NAME = ctypes.create_string_buffer(b"dltensor")
_POINTER, _INTEGERS = ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64)
_Callback = ctypes.CFUNCTYPE(None, _POINTER)


class _Tensor(ctypes.Structure):
    """DLPack's `DLManagedTensor`."""

    _fields_ = (
        ("data", _POINTER), ("device_type", ctypes.c_int32), ("device", ctypes.c_int32), ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16), ("shape", _INTEGERS),
        ("strides", _INTEGERS), ("offset", ctypes.c_uint64), ("manager", _POINTER), ("deleter", _Callback),
    )  # fmt: skip


_lent: dict[int, tuple[_Tensor, DeviceArray]] = {}
"""By the tensor's address, until its borrower calls the deleter."""
_pointer_in = python_api("PyCapsule_GetPointer", _POINTER, _POINTER, _POINTER)
_is_unused = python_api("PyCapsule_IsValid", ctypes.c_int, _POINTER, _POINTER)
_new_capsule = python_api("PyCapsule_New", ctypes.py_object, _POINTER, _POINTER, _Callback)


def _forget(tensor: int) -> None:
    _lent.pop(tensor, None)


def _forget_if_unused(capsule: int) -> None:
    """A borrower renames the capsule, and then calls the deleter itself."""
    if _is_unused(capsule, _NAME):
        _lent.pop(_pointer_in(capsule, _NAME), None)


_give_back, _drop_capsule = _Callback(_forget), _Callback(_forget_if_unused)
for _callback in _give_back, _drop_capsule, _NAME:  # a borrower may outlive this module
    python_api("Py_IncRef", None, ctypes.py_object)(_callback)


class DeviceArray:
    """Dense and row-major. `from_dlpack` of JAX, PyTorch or CuPy takes it as it is, and `np.asarray` copies it."""

    def __init__(self, owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._owner, self.address, self.shape, self.dtype = owner, address, shape, dtype

    def __repr__(self) -> str:
        return f"<{self.dtype.name}{list(self.shape)} on the GPU>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU comes to NumPy only as a copy")
        array, gpu = np.empty(self.shape, self.dtype), driver.device()
        with gpu.turn, gpu.current():
            gpu.read(array.ctypes.data, self.address, array.nbytes)
        return array.astype(dtype or self.dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, copy: bool | None = None, **_: Any) -> Any:
        """A call has finished its work when it returns, so no stream needs to wait."""
        if copy or tuple(dl_device or (_CUDA, 0)) != self.__dlpack_device__() or not (code := _code_of(self.dtype)):
            raise BufferError(f"{self!r} cannot be lent in that way: np.asarray copies it")
        shape = (ctypes.c_int64 * len(self.shape))(*self.shape)
        tensor = _Tensor(self.address, *self.__dlpack_device__(), len(shape), *code, 1, shape, deleter=_give_back)
        _lent[ctypes.addressof(tensor)] = tensor, self
        return _new_capsule(ctypes.addressof(tensor), _NAME, _drop_capsule)


def _code_of(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    kind, bits = dtype.name.rstrip("0123456789"), 8 * dtype.itemsize
    return (_CODES[kind], bits) if kind in _CODES and dtype.name in (f"{kind}{bits}", "bool") else None


def array_anywhere(value: Any, leaf: Leaf) -> Any:
    """One that lies on the GPU stays there, and so must need no conversion."""
    is_foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__")
    if not is_foreign or "key<" in str(getattr(value, "dtype", "")) or value.__dlpack_device__()[0] != _CUDA:
        return dense_array(value, leaf)
    if value.__dlpack_device__()[1] != 0:
        raise Mismatch("is on another GPU than the first: choose one with CUDA_VISIBLE_DEVICES")
    try:
        capsule = value.__dlpack__(stream=int(driver.device().stream))  # our stream then waits for its maker's
    except (BufferError, RuntimeError, TypeError) as error:
        raise Mismatch(f"is on the GPU, but cannot be borrowed: {error}") from None
    tensor = _Tensor.from_address(_pointer_in(id(capsule), _NAME))
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    if (tensor.code, tensor.bits) != _code_of(leaf.dtype) or tensor.lanes != 1:
        raise Mismatch(
            f"is on the GPU, and so must be {leaf.dtype.name} already, got {getattr(value, 'dtype', 'another')}"
        )
    steps = (tensor.strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape) if size > 1)
    if tensor.strides and 0 not in shape and not all(steps):
        raise Mismatch("is on the GPU, and so must be contiguous")
    return DeviceArray(capsule, (tensor.data or 0) + tensor.offset, shape, leaf.dtype)  # an unused capsule frees itself
