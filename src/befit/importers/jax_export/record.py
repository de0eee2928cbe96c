"""What an export holds besides its module, whether it comes from a file or from JAX's own object."""

from __future__ import annotations

from typing import Any, NamedTuple

from befit import limits
from befit.errors import Error
from befit.ir import Type


class Aval(NamedTuple):
    """An array as the module has it: a random key is its words, in one more dimension."""

    dims: tuple[int | str, ...]
    element: Type | None
    """None for a dtype that befit does not know."""
    key: str | None = None
    """The algorithm, if the array holds random keys."""


class Tree(NamedTuple):
    kind: str
    """The tag in an `iree.abi` record, or "leaf" or "none"."""
    children: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] | None = None
    """As the record has them."""
    name: str | None = None
    static: list[Any] | None = None
    """The record of a custom node's static fields."""


class Export(NamedTuple):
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
