"""A compiler and runtime for machine-learning models."""

import importlib
from typing import TYPE_CHECKING

from befit.errors import Error as Error

if TYPE_CHECKING:
    pass

__version__ = "0.1.0"

# Each name is imported on first use, so that running a model never pays for the compiler.
_HOMES: dict[str, str] = {
    "Error": "befit.errors",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'befit' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
