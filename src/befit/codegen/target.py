"""The CPU that code is made for, and what its vector unit offers."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    """The instruction set extensions that the code may use, in LLVM's names."""

    @staticmethod
    @functools.cache
    def host() -> Target:
        features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def is_x86(self) -> bool:
        return bool(re.match("x86_64|amd64", self.triple))

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or not self.is_x86 else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86
