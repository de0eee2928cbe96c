"""What `befit.enable` has asked for. This imports no JAX."""

from dataclasses import dataclass

from befit.api.jax.report import Report

MARK = ".befit"
"""`befit.jit` ends a function's name with this, and then maybe `_exact` or `_` and the width of its weights. JAX keeps
that name through every transformation."""


@dataclass(frozen=True)
class Settings:
    everything: bool
    report: Report | None


current: Settings | None = None
