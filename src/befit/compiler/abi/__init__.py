"""The calling convention: how nested Python values reach a function's flat tensors, and come back."""

from befit.compiler.abi.reading import structure_of
from befit.compiler.abi.structure import leaf_indices
from befit.compiler.abi.wrappers import entries_of, exported_functions, wrap_exported_functions, wrapped_functions

__all__ = [
    "entries_of", "exported_functions", "leaf_indices", "structure_of", "wrap_exported_functions", "wrapped_functions",
]  # fmt: skip
