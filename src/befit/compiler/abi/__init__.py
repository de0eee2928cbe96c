"""The calling convention: how nested Python values reach a function's flat tensors, and come back."""

from befit.compiler.abi.reading import structure_of
from befit.compiler.abi.structure import leaf_indices
from befit.compiler.abi.wrappers import exported_functions, wrap_exported_functions

__all__ = ["exported_functions", "leaf_indices", "structure_of", "wrap_exported_functions"]
