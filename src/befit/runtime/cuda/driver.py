"""The GPU, through NVIDIA's driver API. No other file calls that."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from befit.errors import Error
from befit.runtime.cuda.convention import OLDEST

_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "there is no NVIDIA GPU here, or CUDA_VISIBLE_DEVICES hides it",
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU's memory has run out: use fewer members at a time, or free some. "
    "JAX keeps most of it unless XLA_PYTHON_CLIENT_PREALLOCATE is false",
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is only the toolkit's stub: install NVIDIA's driver",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "NVIDIA's driver is too old: install a newer one",
}
_WARP, _BLOCK, _MOST_BLOCKS = 32, 128, 2**31 - 1
_FEW_THREADS = 1 << 15
"""So few go in blocks of one warp, which spreads them over all the multiprocessors."""
_LEAST_SPARE, _MOST_SPARE = 1 << 20, 256 << 20
"""The driver takes most of a millisecond to map and unmap a large block, so some are kept for later calls."""


class Device:
    """The first that is visible, in its primary context, which JAX, PyTorch and CuPy use too."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise Error("a GPU needs NVIDIA's bindings: pip install cuda-bindings") from None
        self._api, self._process = driver, os.getpid()
        try:
            self._call("cuInit", 0)
        except RuntimeError:  # the bindings found no libcuda
            raise Error("NVIDIA's driver is not installed: install it, or compile for a CPU") from None
        device, attributes = self._call("cuDeviceGet", 0), driver.CUdevice_attribute
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (self._call("cuDeviceGetAttribute", getattr(attributes, name), device) for name in names)
        if (major, minor) < OLDEST:
            needed = ".".join(map(str, OLDEST))
            raise Error(f"the GPU has compute capability {major}.{minor}, and befit needs {needed}: compile for a CPU")
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        with self.current():
            flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self.stream, self._urgent = (self._call("cuStreamCreate", flags) for _ in range(2))
        self._spare: dict[int, int] = {}
        """The sizes of blocks that are free to be used again, by address, the newest last."""
        self.turn = threading.RLock()
        """Calls share the one stream, and so take turns."""

    def _call(self, name: str, *arguments: Any) -> Any:
        if os.getpid() != self._process:
            raise Error("a GPU cannot be used in the child of a fork: start processes with 'spawn'")
        status, *results = getattr(self._api, name)(*arguments)
        if status:
            raise Error(f"{_ADVICE.get(status.name, 'the GPU has failed')} ({status.name} in {name})")
        return results[0] if results else None

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """All that follows must be called inside. The thread's own context comes back afterwards."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def _release(self, name: str, handle: Any) -> None:
        with contextlib.suppress(Error), self.current():
            self._call(name, handle)

    def allocate(self, size: int) -> Memory:
        memory = Memory(self._spare_block(size) or self._new_block(size), size)
        weakref.finalize(memory, self._give_back, memory.address, size).atexit = False
        return memory

    def _spare_block(self, size: int) -> int | None:
        for address, own_size in self._spare.copy().items():
            if own_size == size and self._spare.pop(address, 0):  # another thread may just have freed it
                self._call("cuCtxSynchronize")  # a library that had borrowed it may have work queued on it
                return address
        return None

    def _new_block(self, size: int) -> int:
        try:
            return int(self._call("cuMemAlloc", max(size, 1)))
        except Error:
            self._keep_at_most(0)
            return int(self._call("cuMemAlloc", max(size, 1)))

    def _give_back(self, address: int, size: int) -> None:
        if _LEAST_SPARE <= size <= _MOST_SPARE:
            self._spare[address] = size
            self._keep_at_most(_MOST_SPARE)
        else:
            self._release("cuMemFree", address)

    def _keep_at_most(self, total: int) -> None:
        for address, size in reversed(self._spare.copy().items()):
            if (total := total - size) < 0 and self._spare.pop(address, 0):
                self._release("cuMemFree", address)

    def load(self, owner: object, ptx: bytes, names: list[str]) -> list[Any]:
        """The kernels of these names, which last as long as `owner`."""
        module = self._call("cuModuleLoadData", ptx + b"\0")
        weakref.finalize(owner, self._release, "cuModuleUnload", module).atexit = False
        return [self._call("cuModuleGetFunction", module, name.encode()) for name in names]

    def launch(self, kernel: Any, threads: int, parameter: int) -> None:
        block, parameters = _WARP if threads < _FEW_THREADS else _BLOCK, (ctypes.c_void_p * 1)(parameter)
        grid = min(-(-threads // block), _MOST_BLOCKS)
        if threads > 0:
            sizes = grid, 1, 1, min(block, threads), 1, 1
            self._call("cuLaunchKernel", kernel, *sizes, 0, self.stream, ctypes.addressof(parameters), 0)

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self._call("cuMemcpyDtoDAsync", target, source, size, self.stream)

    def write(self, target: int, source: int, size: int, is_urgent: bool = False) -> None:
        """Afterwards the source may change. An urgent write does not wait for the kernels that run."""
        if size:
            self._call("cuMemcpyHtoDAsync", target, source, size, stream := self._urgent if is_urgent else self.stream)
            self._call("cuStreamSynchronize", stream)

    def read(self, target: int, source: int, size: int) -> None:
        if size:
            self.wait()  # here, and not inside the copy, where the driver might keep an urgent write out
            self._call("cuMemcpyDtoHAsync", target, source, size, self.stream)
            self.wait()

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self.stream)


class Memory:
    """On the device. It is given back when this dies."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size


@functools.cache
def device() -> Device:
    """A failure is not remembered, so a later call tries again."""
    return Device()


def absence() -> str | None:
    """Why there is no GPU to use, if there is none."""
    try:
        device()
    except Error as error:
        return str(error)
    return None
