"""All that `befit.jit` needs of JAX's private parts: where a module goes to XLA, and where a callback is lowered."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend import source_info_util
from jax.interpreters import mlir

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


@dataclass(frozen=True)
class Callback:
    kind: str
    """Its public name, such as `io_callback`."""
    function: Any
    results: Sequence[Any]
    """The shape and the dtype of each."""
    place: str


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


def export(jitted: Any, args: Any, kwargs: Any, targets: Sequence[str], replace: Callable[..., Sequence[Any]]) -> Any:
    """As `jax.export.export`, but these custom calls pass, and `replace(callback, *operands)` stands for a callback."""
    from jax._src import callback, debugging

    def rule(kind: str, context: Any, *operands: Any, callback: Any = None, **_: Any) -> Any:
        place = source_info_util.summarize(source_info_util.current()).partition(" (")[0]
        found = Callback(kind, getattr(callback, "callback_func", None), context.avals_out, place)
        return mlir.lower_fun(functools.partial(replace, found), multiple_results=True)(context, *operands)

    kinds = {
        callback.pure_callback_p: "pure_callback",
        callback.io_callback_p: "io_callback",
        debugging.debug_callback_p: "jax.debug.callback",
        debugging.debug_print_p: "jax.debug.print",
    }
    rules = tuple((primitive, functools.partial(rule, kind)) for primitive, kind in kinds.items())
    waived = list(map(jax.export.DisabledSafetyCheck.custom_call, targets))
    exporter = jax.export.export(jitted, platforms=["cpu"], disabled_checks=waived, _override_lowering_rules=rules)
    return exporter(*args, **kwargs)
