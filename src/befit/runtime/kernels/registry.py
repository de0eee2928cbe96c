"""The kernels that a program may use, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from befit.errors import Error
from befit.runtime.kernels import control, scalars
from befit.runtime.kernels.site import Implementation, Site
from befit.runtime.kernels.typed import TypedKernel

F = TypeVar("F", bound=Callable[..., Any])
Binder = Callable[[Site], Implementation]

BUILT_IN: dict[str, Binder] = dict((*scalars.binders(), *control.binders()))


class KernelRegistry:
    """The built-in `tfrt.*` kernels, and any Python functions added to them. Give it to `befit.load`.

        kernels = befit.KernelRegistry()

        @kernels.kernel("my.scale")
        def scale(x: float, *, factor: float) -> float:
            return x * factor

    Positional parameters are the operands, and keyword-only parameters are the attributes. A function may be `async`.
    One that has no attributes also serves a function of its name that the program declares `tfrt.native`.
    """

    def __init__(self) -> None:
        self._binders = dict(BUILT_IN)

    def add(self, name: str, function: Callable[..., Any]) -> None:
        """Make a typed Python function the kernel of this name."""
        self._bind(name, TypedKernel(name, function).bind)

    def kernel(self, name: str) -> Callable[[F], F]:
        """`add` as a decorator."""

        def register(function: F) -> F:
            self.add(name, function)
            return function

        return register

    def _bind(self, name: str, binder: Binder) -> None:
        """For befit's own kernels: `binder` is called at load for each use, and gives the implementation."""
        if name in self._binders:
            raise Error(f"a kernel named '{name}' is already registered")
        self._binders[name] = binder

    def __contains__(self, name: str) -> bool:
        return name in self._binders

    def __getitem__(self, name: str) -> Binder:
        return self._binders[name]
