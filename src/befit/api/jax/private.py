"""All that befit needs of JAX's private parts: the function through which every lowered module goes to XLA."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from befit.errors import Error

OLDEST, NEWEST = (0, 8), (0, 12)
"""The releases of JAX that this file is tested with."""


@dataclass(frozen=True)
class Request:
    """A module that JAX wants compiled."""

    module: Any
    platform: str
    device_count: int
    callbacks: Sequence[Callable[..., Any]]
    """The Python functions that the module calls, by index."""
    source: str
    """The function that was traced, as "name at file:line"; or empty."""
    compile_with_xla: Callable[[], Any]
    compile_instead: Callable[[Any, Callable[[], object]], Any]
    """Has XLA compile another module. The executable, and each of its runs, keeps the second argument alive."""


def require_known_release() -> None:
    if not OLDEST <= jax.__version_info__[:2] <= NEWEST:
        oldest, newest = (".".join(map(str, release)) for release in (OLDEST, NEWEST))
        raise Error(
            f"befit.jit and befit.enable work with JAX {oldest} to {newest}, but this is JAX {jax.__version__}. "
            "Install one of those, or compile a jax.export with befit.compile, which works with any"
        )


@functools.cache
def intercept(serve: Callable[[Request], Any]) -> None:
    """From now on `serve` gets every module, and gives its executable."""
    require_known_release()
    from jax._src import compiler

    original = compiler.compile_or_get_cached
    signature = inspect.signature(original)

    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        backend, devices, options = given["backend"], given["executable_devices"], given["compile_options"]
        if not isinstance(devices, jax._src.lib.xla_client.DeviceList) or "CompileOnly" in type(backend).__name__:
            return original(*args, **kwargs)

        def compile_instead(module: Any, keeper: Callable[[], object]) -> Any:
            # This passes JAX's persistent cache by, since the module holds an address.
            return compiler.backend_compile_and_load(backend, module, devices, options, [keeper])

        as_usual = functools.partial(original, *args, **kwargs)
        module, callbacks = given["computation"], given["host_callbacks"]
        return serve(Request(module, backend.platform, len(devices), callbacks, _source(), as_usual, compile_instead))

    compiler.compile_or_get_cached = compile_or_get_cached


def _source() -> str:
    """JAX has this in hand a few calls further up, and does not pass it on."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "from_hlo":
        frame = frame.f_back
    arguments = frame and frame.f_locals.get("all_args_info")
    return str(arguments.debug_info.func_src_info) if arguments else ""
