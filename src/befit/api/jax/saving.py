"""From a jitted function to a `Program`. A file has no Python to call back, so of callbacks it keeps only checks."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from befit.api import programs
from befit.api.jax import private
from befit.dialects.stablehlo import host_calls
from befit.errors import Error
from befit.runtime import lapack
from befit.runtime.program import Program

_WAIVED = ["ALL", host_calls.FAIL, *(f"lapack_{name}_ffi" for name in lapack.SLOTS)]
"""befit itself refuses the custom calls that it does not know. Only newer releases of JAX understand "ALL"."""


def program_for(jitted: Any, options: dict[str, Any], /, *args: Any, **kwargs: Any) -> Program:
    return programs.compile(private.export(jitted, args, kwargs, _WAIVED, _without_callback), **options)


def _without_callback(callback: private.Callback, *operands: Any) -> Sequence[Any]:
    """Equinox's `error_if` makes two callbacks. The first raises, and the second is for platforms where that fails."""
    function = callback.function
    if getattr(function, "__module__", None) == "equinox._errors":
        if function.__name__ == "raises" and (messages := _captured(function, "msgs")):
            fail = jax.ffi.ffi_call(host_calls.FAIL, jax.ShapeDtypeStruct((), jnp.int32))
            never = fail(*operands, messages=json.dumps(list(map(str, messages))))
            return [jnp.full(result.shape, never.astype(result.dtype)) for result in callback.results]
        if function.__name__ == "tpu_msg":
            return operands[:-1]
    named = f" of '{function.__name__}'" if callback.kind.endswith("_callback") and inspect.isroutine(function) else ""
    raise Error(
        f"{callback.place}: the {callback.kind}{named} calls back into Python, which a saved program cannot: "
        "return the value instead, or call the function through befit.jit on a CPU"
    )


def _captured(function: Callable[..., Any], name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals.get(name)
