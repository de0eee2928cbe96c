"""The nesting of a function's arguments and results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from befit.runtime.nodes import Origin
from befit.runtime.structures import Kind

Array = npt.NDArray[Any]
Path = tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Leaf:
    dtype: np.dtype[Any]
    dims: tuple[Any, ...] | None
    """Each a size, an expression in named sizes, or None for any size. None as a whole is any rank."""
    key: str | None = None
    """The algorithm, if the array holds the words of a random key."""

    @property
    def is_fixed(self) -> bool:
        return self.dims is not None and all(isinstance(size, int) for size in self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.dims is not None and self.is_fixed
        return self.dims

    def __repr__(self) -> str:
        dims = ["..."] if self.dims is None else ["?" if size is None else str(size) for size in self.dims]
        array = f"{self.dtype.name}[{', '.join(dims)}]"
        return f"key<{self.key}>({array})" if self.key else array


@dataclass(frozen=True, slots=True)
class Constant:
    """None, or a Python value that was fixed when the function was traced."""

    value: Any = None

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, slots=True)
class Container:
    kind: Kind
    keys: tuple[Any, ...]
    """The positions of a sequence, the keys of a dictionary, or the fields of a named tuple."""
    children: tuple[Tree, ...]
    name: str | None = None
    """The class of a named tuple, or of a custom node, which is a tuple here."""
    origin: Origin | None = None
    """What is known of a custom node as it was exported."""

    @staticmethod
    def sequence(
        children: Sequence[Any], kind: Kind = Kind.TUPLE, name: str | None = None, origin: Origin | None = None
    ) -> Container:
        return Container(kind, tuple(range(len(children))), tuple(children), name, origin)

    def __repr__(self) -> str:
        pairs = zip(self.keys, self.children)
        match self.kind:
            case Kind.DICT:
                return repr(dict(pairs))
            case Kind.NAMED_TUPLE:
                return f"{self.name}({', '.join(f'{key}={child!r}' for key, child in pairs)})"
            case Kind.LIST:
                return repr(list(self.children))
        return f"{self.name or ''}{self.children!r}"


Tree = Leaf | Constant | Container


class SpelledKey(str):
    """Stands for a dictionary's key that is an object, in a process that does not have the object."""

    __slots__ = ()


def values_in(tree: Tree, value: Any) -> Iterator[Any]:
    """The arrays of a result, in the order of its leaves."""
    if isinstance(tree, Leaf):
        yield value
    elif isinstance(tree, Container):
        for child, item in zip(tree.children, map(value.get, tree.keys) if tree.kind == Kind.DICT else value):
            yield from values_in(child, item)


def leaves_of(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, Leaf):
        yield path, tree
    elif isinstance(tree, Container):
        for key, child in zip(tree.keys, tree.children):
            yield from leaves_of(child, (*path, key))


def filled(tree: Tree, arrays: Iterator[Any]) -> Any:
    """The Python value that has the next of `arrays` in place of each leaf."""
    if not isinstance(tree, Container):
        return next(arrays) if isinstance(tree, Leaf) else tree.value
    items = [filled(child, arrays) for child in tree.children]
    return dict(zip(tree.keys, items)) if tree.kind == Kind.DICT else items


class NamedResult(tuple[Any, ...]):
    """Like `collections.namedtuple`, which would compile names from a file as Python source."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __new__(cls, *items: Any, **named: Any) -> Self:
        if len(items) + len(named) != len(cls._fields) or named.keys() - set(cls._fields[len(items) :]):
            raise TypeError(f"{cls.__name__} takes the fields {', '.join(cls._fields)}")
        return super().__new__(cls, (*items, *(named[field] for field in cls._fields[len(items) :])))

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{field}={item!r}' for field, item in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named_result, (type(self).__name__, self._fields, tuple(self))


@functools.cache
def named_result_class(name: str, fields: tuple[str, ...]) -> type[NamedResult]:
    getters = {field: property(operator.itemgetter(i)) for i, field in enumerate(fields) if not field.startswith("_")}
    short_name = name.rpartition(".")[2]
    return type(short_name if short_name.isidentifier() else "Result", (NamedResult,), {
        "__slots__": (), "_fields": fields, "__match_args__": fields, **getters,
    })  # fmt: skip


def spelled_path(path: Sequence[Any]) -> str:
    """Of an argument, whose path starts with a position or a keyword."""
    first, *rest = path
    return (f"args[{first}]" if isinstance(first, int) else str(first)) + "".join(f"[{key!r}]" for key in rest)


def assembled(tree: Tree, arrays: Mapping[Leaf, Array]) -> Any:
    """The Python value of a result, as the native entry builds it."""
    if not isinstance(tree, Container):
        return arrays[tree] if isinstance(tree, Leaf) else tree.value
    items = [assembled(child, arrays) for child in tree.children]
    if tree.kind == Kind.NAMED_TUPLE:
        return named_result_class(tree.name, tree.keys)(*items)
    return dict(zip(tree.keys, items)) if tree.kind == Kind.DICT else items if tree.kind == Kind.LIST else tuple(items)


def _named_result(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> NamedResult:
    return named_result_class(name, fields)(*items)
