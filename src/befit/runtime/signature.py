"""What a function takes and gives, read from its `iree.abi` record."""

from __future__ import annotations

import functools
import inspect
import json
import keyword
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from befit import limits
from befit.errors import Error
from befit.runtime.nodes import Live, Origin, Serialized, Spelled
from befit.runtime.structures import Kind
from befit.runtime.trees import Array, Constant, Container, Leaf, SpelledKey, Tree, leaves_of

_ELEMENTS = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_PREFIXES = {"i": "int", "si": "int", "ui": "uint", "f": "float"}
_MAXIMUM_RANK = 64  # NumPy's


class Signature:
    """`str` gives it as `(float32[b, 6], *, scale: float32[]) -> {'y': float32[b]}`."""

    def __init__(self, name: str, record: str, originals: Sequence[Any] = ()) -> None:
        """`originals` are the objects that the record could only spell, if this process has them."""
        self.name = name
        try:
            self._read(json.loads(record), originals)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise Error(f"'{name}' has a malformed signature: {error}") from None
        except Error as error:
            raise Error(f"'{name}' cannot be called from Python: {error}") from None
        self.arguments = dict(leaves_of(self.parameters))
        """The arrays that it takes, by path. A path starts with a position or a keyword."""
        self.results = dict(leaves_of(self.result))
        self.is_fixed = not self.decisive and all(leaf.is_fixed for leaf in self.arguments.values())
        if (count := len(self.arguments) + len(self.results)) > limits.LEAVES:
            raise Error(f"'{name}' takes and gives {count:,} arrays; the limit is {limits.LEAVES:,}")

    def _read(self, record: Any, originals: Sequence[Any]) -> None:
        named = {entry[1]: _tree(entry[2], originals) for entry in record["a"] if entry and entry[0] == "named"}
        positional = [_tree(entry, originals) for entry in record["a"] if not entry or entry[0] != "named"]
        aliases = record.get("n", [])[: len(positional)]
        self.decisive: list[int] = record.get("k", [])
        """The numbers of the arrays whose values decide an axis or a shape, and so need a build each."""
        self.positional = max(len(positional), len(record.get("n", [])))
        """How many parameters may be given by position."""
        self.keywords: tuple[str | None, ...] = (*aliases, *[None] * (len(positional) - len(aliases)), *named)
        """For each parameter, the name by which it may be given."""
        self.parameters = Container(Kind.DICT, (*range(len(positional)), *named), (*positional, *named.values()))
        (self.result,) = (_tree(entry, originals) for entry in record["r"] or [None])

    def key(self, arrays: Sequence[Array]) -> tuple[tuple[int, ...], ...]:
        """What picks a call's build: the shape of each array, and then the bytes of each that is decisive."""
        return (*[array.shape for array in arrays], *[tuple(arrays[at].tobytes()) for at in self.decisive])

    def __repr__(self) -> str:
        parts = [
            f"{name}: {tree}" if name else str(tree) for name, tree in zip(self.keywords, self.parameters.children)
        ]
        if len(parts) > self.positional:
            parts.insert(self.positional, "*")
        return f"({', '.join(parts)}) -> {self.result}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def for_inspect(self) -> inspect.Signature:
        """A keyword that Python could not spell is left to `**kwargs`."""
        parameters, kind = [], inspect.Parameter
        names = [
            name if name and name.isidentifier() and not keyword.iskeyword(name) else None for name in self.keywords
        ]
        by_name = all(names[: self.positional])
        for index, (name, tree) in enumerate(zip(names, self.parameters.children)):
            if index >= self.positional:
                parameters += [kind(name, kind.KEYWORD_ONLY, annotation=tree)] if name else []
            elif by_name:
                parameters.append(kind(str(name), kind.POSITIONAL_OR_KEYWORD, annotation=tree))
            else:
                parameters.append(kind(_unused(f"arg{index}", names), kind.POSITIONAL_ONLY, annotation=tree))
        if not all(names[self.positional :]):
            parameters.append(kind(_unused("kwargs", names), kind.VAR_KEYWORD))
        return inspect.Signature(parameters, return_annotation=self.result)


def _unused(name: str, taken: list[str | None]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


@functools.cache
def dtype_named(element: str) -> np.dtype[Any]:
    """The dtype of an element type as MLIR spells it."""
    name = _ELEMENTS.get(element, "")
    if parts := not name and re.fullmatch(r"([su]?i|f)(\d+)(E\w+)?", element):
        name = _PREFIXES[parts[1]] + parts[2] + (f"_{parts[3].lower()}" if parts[3] else "")
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # teaches NumPy the names of the narrow types

    if name not in np.sctypeDict or name == "float128":
        raise Error(f"arrays of {element} have no NumPy dtype")
    return np.dtype(name)


def _tree(record: Any, originals: Sequence[Any]) -> Tree:
    def trees(records: list[Any]) -> list[Tree]:
        return [_tree(each, originals) for each in records]

    def keyed(kind: Kind, pairs: list[Any], name: str | None = None) -> Container:
        children = {str(key) if name else _key(key, originals): _tree(child, originals) for key, child in pairs}
        # In a serialised export, a custom node whose static fields are a list of names looks like a named tuple.
        origin = Serialized(name, json.dumps(list(children)).encode(), must_be_registered=True) if name else None
        return Container(kind, tuple(children), tuple(children.values()), name, origin)

    match record:
        case None:
            return Constant()
        case ["const", value]:
            return Constant(value)
        case str(element):
            return Leaf(dtype_named(element), ())
        case ["ndarray", str(element), rank, *dims]:
            if len(dims) > _MAXIMUM_RANK:
                raise Error(f"an array has {len(dims)} dimensions; NumPy's limit is {_MAXIMUM_RANK}")
            sizes = (int(size) if isinstance(size, str) and size.isdecimal() else size for size in dims)
            return Leaf(dtype_named(element), None if rank is None else tuple(sizes))
        case ["key", str(algorithm), words] if isinstance(leaf := _tree(words, ()), Leaf):
            return Leaf(leaf.dtype, leaf.dims, algorithm)
        case ["slist" | "stuple" as tag, *items]:
            return Container.sequence(trees(items), Kind.LIST if tag == "slist" else Kind.TUPLE)
        case ["scustom", str(name), *items]:
            return Container.sequence(trees(items), name=name, origin=Serialized(name))
        case ["snode", str(name), static, *items]:
            return Container.sequence(trees(items), name=name, origin=_origin(name, static, originals))
        case ["sdict", *pairs]:
            return keyed(Kind.DICT, pairs)
        case ["snamedtuple", str(name), *pairs]:
            return keyed(Kind.NAMED_TUPLE, pairs, name)
    raise ValueError(f"{json.dumps(record)[:60]} is neither an array nor a container")


def _key(record: Any, originals: Sequence[Any]) -> Any:
    match record:
        case ["tuple", *items]:
            return tuple(_key(item, originals) for item in items)
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
        case ["object", str(text), int(number)]:
            return originals[number] if originals else SpelledKey(text)
    return record


def _origin(name: str, static: Any, originals: Sequence[Any]) -> Origin:
    match static:
        case ["bytes", str(digits)]:
            return Serialized(name, bytes.fromhex(digits))
        case ["object", str(text), int(number)]:
            return Live(*originals[number]) if originals else Spelled(name, text)
    raise ValueError(f"{json.dumps(static)[:60]} are not the static fields of a node")
