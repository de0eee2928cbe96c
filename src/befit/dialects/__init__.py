"""The dialects that befit defines."""

import functools
import importlib

from befit.ir import Registry

_MODULES = (
    "arith",
    "builtin",
    "cf",
    "chlo",
    "flow",
    "func",
    "host",
    "iree_input",
    "quant.syntax",
    "scf",
    "sdy",
    "stablehlo.ops",
    "stream",
    "tfrt",
    "util",
    "vhlo.dialect",
)


@functools.cache
def registry() -> Registry:
    """Every dialect of befit. Each module named above defines a `DIALECT`."""
    return Registry().extended(importlib.import_module(f"{__name__}.{name}").DIALECT for name in _MODULES)
