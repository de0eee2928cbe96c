"""The stream phase: tensors become ranges of bytes. `docs/memory.md` describes it."""

from befit.compiler.stream.constants import Pool, derived_pool

__all__ = ["Pool", "derived_pool"]
