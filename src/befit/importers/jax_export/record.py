"""What an export holds besides its module, whether it comes from a file or from JAX's own object."""

from __future__ import annotations

from dataclasses import dataclass

from befit import limits
from befit.errors import Error
from befit.ir import UI32, Type

_KEYS = {"fry": ("threefry2x32", 2), "rbg": ("rbg", 4), "urbg": ("unsafe_rbg", 4)}


@dataclass(frozen=True)
class Aval:
    """An array as the module has it: a random key is its words, in one more dimension."""

    dims: tuple[int | str, ...]
    element: Type | None
    """None for a dtype that befit does not know."""
    key: str | None = None

    @staticmethod
    def of_keys(dims: tuple[int | str, ...], tag: str) -> Aval:
        """`tag` is JAX's short name for the algorithm, as in `key<fry>`."""
        if tag not in _KEYS:
            raise Error(f"random keys of the kind '{tag}' are not supported")
        algorithm, words = _KEYS[tag]
        return Aval((*dims, words), UI32, algorithm)


@dataclass(frozen=True)
class Tree:
    kind: str
    """The tag in an `iree.abi` record, or "leaf" or "none"."""
    children: tuple[Tree, ...] = ()
    keys: tuple[str, ...] | None = None
    name: str | None = None


@dataclass(frozen=True)
class Export:
    module: memoryview
    convention: int
    platforms: list[str]
    device_count: int
    token_count: int
    kept_arguments: list[int]
    in_tree: Tree
    in_avals: list[Aval]
    out_tree: Tree
    out_avals: list[Aval]
    vjp: Export | None


def check_depth(depth: int) -> None:
    if depth > limits.STRUCTURE_DEPTH:
        raise Error(f"arguments or results nest more than {limits.STRUCTURE_DEPTH} deep")
