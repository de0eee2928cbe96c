"""Running JAX programs on befit, in JAX's own process.

JAX traces, transforms, lowers and dispatches as always. Where it would hand a module to XLA, befit compiles that
module, and XLA gets a stub that calls the result through its foreign function interface.

    private   the hook into JAX            routing   who compiles what       modules   the stub
    report    who did, and why             saving    `.program(...)`         script    `befit python`
"""

import atexit
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from befit.api.jax import settings
from befit.api.jax.report import Report
from befit.errors import Error

if TYPE_CHECKING:
    from befit.runtime.program import Program


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    exact: bool = False,
    weights: str | None = None,
    device: Any = None,
    **options: Any,
) -> Any:
    """As `jax.jit`, with all of its options, but befit compiles the function, and any program that holds it.

    `exact` and `weights` are as for `befit.compile`. The result also has `program(*args, **kwargs)`, which gives the
    `Program` for such arguments. With `device="cuda"` it runs on an NVIDIA GPU, and cannot be transformed any further.
    """
    if weights is not None:
        from befit.compiler.narrowing import require_width

        require_width(weights, exact)
    if function is None:
        return functools.partial(jit, exact=exact, weights=weights, device=device, **options)
    jax, choices = _hooked_jax(), {"exact": exact, "weights": weights}
    if not isinstance(device, str):  # `jax.jit` has an option of this name too
        options |= {} if device is None else {"device": device}
    elif device != "cpu":
        from befit.api.jax import cuda
        from befit.compiler.builds import Options

        Options(weights=weights, device=device).targets()
        return cuda.jit(function, choices | {"device": device}, options)
    if not callable(function):
        return jax.jit(function, **options)  # which refuses it
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def marked(*args: Any, **kwargs: Any) -> Any:
        _hooked_jax()  # it may have come to this process as a pickle
        return function(*args, **kwargs)

    marked.__name__ = name + settings.MARK + ("_exact" if exact else f"_{weights}" if weights else "")
    jitted = jax.jit(marked, **options)
    jitted.__name__, jitted.__wrapped__ = name, function
    jitted.program = functools.partial(_program_for, jitted, choices)
    return jitted


def _program_for(jitted: Any, options: dict[str, Any], /, *args: Any, **kwargs: Any) -> "Program":
    """The `Program` for such arguments, which may be `jax.ShapeDtypeStruct`s. It takes those that are not static."""
    from befit.api.jax.saving import program_for

    return program_for(jitted, options, *args, **kwargs)


def enable(everything: bool = False, report: bool = False) -> contextlib.AbstractContextManager[Any]:
    """Send every `jax.jit` of the process through befit: until `disable`, or to the end of a `with` block.

    XLA keeps what befit cannot run, and single ops outside any `jit`, unless `everything` asks for those too.
    `report` prints to standard error, at the end, which program went where and why.
    """
    _hooked_jax()
    before, block = settings.current, contextlib.ExitStack()
    _change(settings.Settings(everything, (before and before.report) or (Report() if report else None)))
    block.callback(_change, before)
    return block


def disable() -> None:
    """Undo `enable`. Functions of `befit.jit` stay with befit."""
    _change(None)


def _change(new: settings.Settings | None) -> None:
    old, settings.current = settings.current, new
    if new != old:
        sys.modules["jax"].clear_caches()  # or it would keep using what it has compiled
    if old and old.report and not (new and new.report is old.report):
        _print_report(old)


@atexit.register
def _print_report(of: settings.Settings | None = None) -> None:
    if (asked := of or settings.current) and asked.report:
        print(asked.report, file=sys.stderr)


def _hooked_jax() -> Any:
    if "jax" not in sys.modules and not importlib.util.find_spec("jax"):
        raise Error("befit.jit and befit.enable need JAX: pip install jax")
    import jax

    from befit.api.jax import private

    private.require_known_release()
    from befit.api.jax import routing

    routing.install()
    return jax
