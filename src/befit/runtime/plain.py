"""A BEF file that holds no model: a program of host kernels, which the executor runs."""

from collections.abc import Mapping
from typing import Any

from befit.formats.bef.reader import BefFile
from befit.runtime.executor import Executable, HostFunction
from befit.runtime.kernels.registry import KernelRegistry


class PlainProgram:
    def __init__(self, data: bytes, name: str, kernels: KernelRegistry | None, threads: int) -> None:
        self.name, self._data, self._kernels, self._threads = name, data, kernels, threads
        self.refused: Mapping[str, str] = {}

    def functions(self) -> Mapping[str, HostFunction]:
        return Executable(BefFile(self._data, self.name), self._kernels, self._threads).functions

    def chunks(self) -> list[bytes]:
        return [self._data]

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainProgram, (self._data, self.name, self._kernels, self._threads)
