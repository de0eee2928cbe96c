"""Deciding who compiles each program of JAX's, and compiling those that come to us."""

import functools
import hashlib
import os
import re
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from befit.api.cache import BuildCache
from befit.api.compiler import load_compiler
from befit.api.jax import modules, private, settings
from befit.api.jax.report import Outcome
from befit.cache import cached_bytes
from befit.errors import Error
from befit.formats.model.layout import Build
from befit.runtime import cpu
from befit.runtime.xla import Handler, XlaProgram

_MARKED = re.compile(rf"{re.escape(settings.MARK)}(?:_([a-z]+\d*))?(_\d+)?$")
_JAX_ITSELF = os.path.join(os.path.dirname(jax.__file__), "_src", "")
_USERS_LOOPS = ("scan", "while", "custom_linear_solve")
"""Called eagerly, these ops of JAX's hold a user's code, and run it many times."""

_handlers: list[Handler] = []
_registering = threading.Lock()
os.register_at_fork(
    before=_registering.acquire, after_in_parent=_registering.release, after_in_child=_registering.release
)


def install() -> None:
    private.intercept(_serve)


def _serve(request: private.Request) -> Any:
    asked, name = settings.current, modules.name_of(request.module.operation)
    names = name, *map(modules.name_of, modules.functions(request.module))
    marks = {mark[1] or "" for each in names if (mark := _MARKED.search(each))}
    if not (asked or marks):
        return request.compile_with_xla()

    start, report = time.perf_counter(), asked and asked.report
    refusal = _obstacle(request)
    if not (refusal or marks or (asked and asked.everything)) and _is_single_op(request.source):
        refusal = "a single op of JAX's own"
    content = modules.without_locations(request.module) if report or not refusal else b""
    outcome = Outcome(name.removeprefix("jit_"), hashlib.sha256(content).hexdigest() if report else "", refusal)
    if not refusal:
        try:
            executable = _compile(request, content, "exact" in marks, _width(names), outcome)
        except Error as error:
            outcome.refusal = str(error)
        except Exception as error:  # a fault of ours must not stop a program that XLA can run
            outcome.refusal = f"befit's compiler has failed: {type(error).__name__}: {error}"
    if outcome.refusal:
        if marks:
            warnings.warn(f"befit leaves '{outcome.name}' to XLA: {outcome.refusal}", stacklevel=2)
        executable = request.compile_with_xla()
    if report:
        outcome.compile_seconds = time.perf_counter() - start
        report.outcomes.append(outcome)
    return executable


def _width(names: Sequence[str]) -> str | None:
    """Only the outermost function's counts, since another's would narrow weights that nobody has asked it for."""
    mark = _MARKED.search(names[0])
    is_exact = any((each := _MARKED.search(name)) and each[1] == "exact" for name in names)
    return mark[1] if mark and not is_exact else None


def _obstacle(request: private.Request) -> str | None:
    if request.platform != "cpu":
        return f"it runs on the platform '{request.platform}'"
    if request.device_count > 1:
        return "it runs on several devices"
    attributes = modules.main_of(request.module).attributes
    if any('_host"' in str(attributes[name]) for name in ("arg_attrs", "res_attrs") if name in attributes):
        return "it names a kind of memory"
    return None


def _is_single_op(source: str) -> bool:
    """Such as `jnp.sin` or `random.normal`, called outside any `jit`. It is over sooner than we could compile it."""
    name, _, place = source.partition(" at ")
    return place.startswith(_JAX_ITSELF) and name not in _USERS_LOOPS


def _compile(request: private.Request, content: bytes, exact: bool, weights: str | None, outcome: Outcome) -> Any:
    cache = BuildCache(outcome.name, f"JAX {jax.__version__}, exact={exact}, weights={weights}".encode(), content)
    build = cache.get()
    outcome.was_cached = build is not None
    if build is None:
        build = cache.put(_build(request.module, outcome.name, exact, weights))
    program = XlaProgram(_handler(build), build, outcome.name, request.callbacks)
    program.ticket.is_timed = bool(outcome.identity)
    outcome.ticket = program.ticket
    stub = modules.stub_of(request.module, program.tied_arguments, program.attributes)
    return request.compile_instead(stub, functools.partial(id, program))


def _build(module: Any, name: str, exact: bool, weights: str | None) -> Build:
    load_compiler()
    from befit.codegen.workers import start_early
    from befit.compiler.builds import build_alone
    from befit.dialects.vhlo import versions
    from befit.importers.jax_lowered import Lowered

    if not _handlers:
        start_early(_handler_code)
    return build_alone(Lowered(name, modules.as_artifact(module, versions.spell(versions.NEWEST))), exact, weights)


def _handler_code() -> bytes:
    """Waits for a thread that is already making it."""
    with _registering:
        return _made_handler_code()


@functools.cache
def _made_handler_code() -> bytes:
    def compiled() -> bytes:
        from befit.codegen.support.xla import handler_object

        return handler_object(cpu.architecture())

    return cached_bytes(f"XLA's handler for {cpu.architecture()}", compiled)


def _handler(build: Build) -> Handler:
    with _registering:
        if not _handlers:
            handler = Handler(_made_handler_code(), build.support)
            jax.ffi.register_ffi_target(modules.TARGET, jax.ffi.pycapsule(handler.address), platform="cpu")
            _handlers.append(handler)
    return _handlers[0]
