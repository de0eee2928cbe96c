"""What `befit.enable` has asked for. This imports no JAX."""

from dataclasses import dataclass

from befit.api.jax.report import Report

MARK, EXACT_MARK = ".befit", ".befit_exact"
"""`befit.jit` ends a function's name with one of these. JAX keeps that name through every transformation."""


@dataclass(frozen=True)
class Settings:
    everything: bool
    report: Report | None


current: Settings | None = None
