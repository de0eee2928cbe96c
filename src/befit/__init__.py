"""A compiler and runtime for machine-learning models."""

from befit.errors import Error

__all__ = ["Error"]
