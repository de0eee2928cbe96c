"""A compiler and runtime for machine-learning models."""

import importlib
from typing import TYPE_CHECKING

from befit.errors import Error as Error

if TYPE_CHECKING:
    from befit.api.jax import disable as disable
    from befit.api.jax import enable as enable
    from befit.api.jax import jit as jit
    from befit.api.modules import read as read
    from befit.api.modules import write as write
    from befit.api.passes import run_passes as run_passes
    from befit.api.programs import compile as compile  # noqa: A004
    from befit.api.programs import load as load
    from befit.ir import Module as Module
    from befit.runtime.function import Function as Function
    from befit.runtime.kernels.registry import KernelRegistry as KernelRegistry
    from befit.runtime.model import RecompileWarning as RecompileWarning
    from befit.runtime.program import Program as Program

__version__ = "0.2.0"

# Each name is imported on first use, so that running a model never pays for the compiler.
_HOMES: dict[str, str] = {
    "Error": "befit.errors",
    "run_passes": "befit.api.passes",
    "KernelRegistry": "befit.runtime.kernels.registry",
    "Function": "befit.runtime.function",
    "Module": "befit.ir",
    "Program": "befit.runtime.program",
    "RecompileWarning": "befit.runtime.model",
    "compile": "befit.api.programs",
    "disable": "befit.api.jax",
    "enable": "befit.api.jax",
    "jit": "befit.api.jax",
    "load": "befit.api.programs",
    "read": "befit.api.modules",
    "write": "befit.api.modules",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'befit' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*_HOMES, *(name for name in globals() if name.startswith("__"))})
