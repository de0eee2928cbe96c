"""The trees of containers around a function's tensors, and the `iree.abi` record that spells them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from befit.ir import (
    DYNAMIC,
    FunctionType,
    TensorType,
    Type,
    UnrankedTensorType,
)
from befit.runtime.sizes import spelled


@dataclass(frozen=True)
class Leaf:
    index: int
    """The position among the function's flat arguments or results."""
    dims: Sequence[int | str | None] | None = None
    """The shape as the source wrote it, which may name its dynamic dimensions."""
    key: str | None = None
    """The algorithm, if the tensor is a random key."""


@dataclass(frozen=True)
class Container:
    head: tuple[Any, ...]
    """The record's tag, then the class name and the static fields for the tags that have them."""
    children: Sequence[Tree]
    keys: Sequence[Any] | None = None


@dataclass(frozen=True)
class Constant:
    """A Python value that was fixed when the function was traced. Like None, it holds nothing that has to be passed."""

    value: bool | int | float | str


Tree = Leaf | Container | Constant | None


@dataclass
class Structure:
    positional: list[Tree] = field(default_factory=list)
    named: dict[str, Tree] = field(default_factory=dict)
    result: Tree = None
    names: Sequence[str] = ()
    """The first arguments may be given either by position or by these keywords."""
    decisive: Sequence[int] = ()
    """The arrays, in the order of their leaves, whose values a build is made for."""

    @property
    def arguments(self) -> list[Tree]:
        return [*self.positional, *self.named.values()]

    def record(self, type: FunctionType) -> str:
        arguments = [_record(tree, type.inputs) for tree in self.positional]
        arguments += [["named", name, _record(tree, type.inputs)] for name, tree in self.named.items()]
        results = [] if self.result is None else [_record(self.result, type.results)]
        record = {"a": arguments, **({"n": self.names} if self.names else {}), "r": results, "v": 1}
        return json.dumps(
            record | ({"k": self.decisive} if self.decisive else {}), ensure_ascii=False, separators=(",", ":")
        )


def _record(tree: Tree, types: Sequence[Type]) -> Any:
    if tree is None:
        return None
    if isinstance(tree, Constant):
        return ["const", tree.value]
    if isinstance(tree, Container):
        children = [_record(child, types) for child in tree.children]
        return [*tree.head, *(children if tree.keys is None else zip(tree.keys, children))]
    match types[tree.index]:
        case TensorType(shape, element):
            dims = tree.dims or [None if size == DYNAMIC else spelled(size) for size in shape]
            leaf: Any = ["ndarray", str(element), len(shape), *dims]
        case UnrankedTensorType(element):
            leaf = ["ndarray", str(element), None]
        case scalar:
            leaf = str(scalar)
    return leaf if tree.key is None else ["key", tree.key, leaf]


def leaf_indices(tree: Tree) -> Iterator[int]:
    if isinstance(tree, Leaf):
        yield tree.index
    elif isinstance(tree, Container):
        for child in tree.children:
            yield from leaf_indices(child)
