"""The calling convention: how nested Python values reach a function's flat tensors, and come back."""

from befit.compiler.abi.wrappers import wrap_exported_functions

__all__ = ["wrap_exported_functions"]
