"""`befit.jit(device="cuda")`. JAX only traces the function, so it needs no GPU of its own."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from befit.api.jax.saving import program_for
from befit.errors import Error
from befit.runtime.program import Program


def jit(function: Callable[..., Any], settings: dict[str, Any], options: Mapping[str, Any]) -> Any:
    if unknown := sorted(options.keys() - {"static_argnums", "static_argnames", "donate_argnums", "donate_argnames"}):
        raise Error(f"befit.jit with device='cuda' does not take {unknown[0]}")
    static, programs = _static_parameters(function, options), dict[Any, Program]()

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict[Any, Any](enumerate(args)) | kwargs
        fixed = {
            key: given.pop(key)
            for key in list(given)
            if key in static or (isinstance(key, int) and key - len(args) in static)
        }
        leaves, tree = jax.tree.flatten(list(given.values()))
        if any(isinstance(x, jax.core.Tracer) for x in leaves):
            raise Error("a function on device='cuda' must be the outermost: put jit, grad and vmap inside befit.jit")
        known = list(map(_known_to_jax, leaves))
        key = tree, tuple(given), tuple(fixed.items()), tuple(map(jax.typeof, known)), jax.config.jax_enable_x64

        def flat(*arrays: Any) -> Any:
            whole = dict(zip(given, tree.unflatten(arrays))) | fixed
            return function(*(whole[at] for at in range(len(args))), **{name: whole[name] for name in kwargs})

        if key not in programs:
            programs[key] = program_for(jax.jit(flat), settings, *known)
        return programs[key].default.with_classes(*leaves)

    vars(call)["program"] = functools.partial(program_for, jax.jit(function, **options), settings)
    return call


def _known_to_jax(leaf: Any) -> Any:
    """Of another library's array, such as PyTorch's or CuPy's, JAX needs only the shape and the type."""
    if isinstance(leaf, jax.Array | np.ndarray) or not hasattr(leaf, "__dlpack__"):
        return leaf
    return jax.ShapeDtypeStruct(tuple(leaf.shape), str(leaf.dtype).removeprefix("torch."))


def _static_parameters(function: Callable[..., Any], options: Mapping[str, Any]) -> set[int | str]:
    """By position and by name, whichever way they were given."""
    given = [options.get(name) for name in ("static_argnums", "static_argnames")]
    static = {key for each in given if each is not None for key in ([each] if isinstance(each, int | str) else each)}
    for at, (name, parameter) in enumerate(inspect.signature(function).parameters.items() if static else ()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and not static.isdisjoint((at, name)):
            static |= {at, name}
    return static
