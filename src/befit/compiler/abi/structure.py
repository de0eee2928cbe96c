"""The trees of containers around a function's tensors: read from its attributes, written as an `iree.abi` record."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from befit import limits
from befit.dialects.iree_input import INDEX_PATH, STRUCTURE, VARIABLE
from befit.ir import (
    DYNAMIC,
    ArrayAttr,
    Attribute,
    FunctionType,
    IntegerAttr,
    Operation,
    StringAttr,
    TensorType,
    Type,
    UnrankedTensorType,
)

Path = tuple[int | str, ...]
Attributes = Sequence[Mapping[str, Attribute]]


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
    head: tuple[str, ...]
    """The record's tag, and the class name for the tags that have one."""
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

    @property
    def arguments(self) -> list[Tree]:
        return [*self.positional, *self.named.values()]

    def record(self, type: FunctionType) -> str:
        arguments = [_record(tree, type.inputs) for tree in self.positional]
        arguments += [["named", name, _record(tree, type.inputs)] for name, tree in self.named.items()]
        results = [] if self.result is None else [_record(self.result, type.results)]
        record = {"a": arguments, **({"n": self.names} if self.names else {}), "r": results, "v": 1}
        return json.dumps(record, ensure_ascii=False, separators=(",", ":"))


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
            dims = tree.dims or [None if size == DYNAMIC else size for size in shape]
            leaf: Any = ["ndarray", str(element), len(shape), *dims]
        case UnrankedTensorType(element):
            leaf = ["ndarray", str(element), None]
        case scalar:
            leaf = str(scalar)
    return leaf if tree.key is None else ["key", tree.key, leaf]


def structure_of(function: Operation, arguments: Attributes, results: Attributes) -> Structure:
    """`arguments` and `results` hold the attributes of each flat argument and result."""
    if STRUCTURE not in function.attributes:
        return _from_paths(function, arguments, results)
    try:
        structure = _from_record(json.loads(function.string(STRUCTURE)))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise function.error(f"has a malformed '{STRUCTURE}': {error}") from None
    for what, trees, flat in ("argument", structure.arguments, arguments), ("result", [structure.result], results):
        wanted = [index for index, attributes in enumerate(flat) if VARIABLE not in attributes]
        if sorted(leaf.index for tree in trees for leaf in _leaves(tree)) != wanted:
            raise function.error(f"has a '{STRUCTURE}' that does not hold each {what} exactly once")
    return structure


def _leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    elif isinstance(tree, Container):
        for child in tree.children:
            yield from _leaves(child)


def _from_record(record: Any) -> Structure:
    structure = Structure()
    for argument in record["a"]:
        match argument:
            case ["named", str(name), tree]:
                structure.named[name] = _tree(tree)
            case _:
                structure.positional.append(_tree(argument))
    (structure.result,) = map(_tree, record["r"] or [None])
    structure.names = list(map(str, record.get("n", ())))
    return structure


def _tree(record: Any, depth: int = 0) -> Tree:
    if depth > limits.STRUCTURE_DEPTH:
        raise ValueError(f"containers nest more than {limits.STRUCTURE_DEPTH} deep")

    def container(head: tuple[str, ...], children: Sequence[Any], keys: Sequence[Any] | None = None) -> Container:
        return Container(head, [_tree(child, depth + 1) for child in children], keys)

    def mapping(head: tuple[str, ...], pairs: Sequence[Any]) -> Container:
        return container(head, [child for _, child in pairs], [key for key, _ in pairs])

    match record:
        case None:
            return None
        case ["const", int() | float() | str() as value]:
            return Constant(value)
        case ["leaf", int(index)]:
            return Leaf(index)
        case ["leaf", int(index), dict(extras)]:
            return Leaf(index, extras.get("dims"), extras.get("key"))
        case ["slist" | "stuple" as tag, *children]:
            return container((tag,), children)
        case ["scustom", str(name), *children]:
            return container(("scustom", name), children)
        case ["sdict", *pairs]:
            return mapping(("sdict",), pairs)
        case ["snamedtuple", str(name), *pairs]:
            return mapping(("snamedtuple", name), pairs)
    raise ValueError(f"{json.dumps(record)[:60]} is neither a leaf nor a container")


def _from_paths(function: Operation, arguments: Attributes, results: Attributes) -> Structure:
    """Paths cannot tell a list from a tuple: as in IREE, arguments are lists and results are tuples."""
    argument_paths = _Paths(function, "argument", "slist")
    positional: dict[Path, int] = {}
    named: dict[str, dict[Path, int]] = {}
    for path, index in argument_paths.read(arguments).items():
        if not path:
            raise function.error(f"has an empty index path on argument {index}")
        (named.setdefault(path[0], {}) if isinstance(path[0], str) else positional)[path] = index
    sequence = argument_paths.tree(positional, 0)
    result_paths = _Paths(function, "result", "stuple")
    return Structure(
        list(sequence.children) if isinstance(sequence, Container) else [],
        {name: argument_paths.tree(paths, 1) for name, paths in named.items()},
        result_paths.tree(result_paths.read(results), 0),
    )


@dataclass
class _Paths:
    """Builds the trees of either the arguments or the results."""

    function: Operation
    what: str
    sequence_tag: str
    gaps: int = 0

    def read(self, flat: Attributes) -> dict[Path, int]:
        paths: dict[Path, int] = {}
        for index, attributes in enumerate(flat):
            if VARIABLE not in attributes:
                path = self._path(attributes.get(INDEX_PATH), index)
                if paths.setdefault(path, index) != index:
                    raise self._conflict({path: paths[path]}, {path: index})
        return paths

    def _path(self, attribute: Attribute | None, index: int) -> Path:
        if not isinstance(attribute, ArrayAttr):
            raise self.function.error(f"is exported, but its {self.what} {index} has no '{INDEX_PATH}'")
        if len(attribute.values) > limits.STRUCTURE_DEPTH:
            raise self.function.error(f"nests its {self.what} {index} more than {limits.STRUCTURE_DEPTH} deep")
        steps: list[int | str] = []
        for step in attribute.values:
            if not (isinstance(step, StringAttr) or (isinstance(step, IntegerAttr) and step.value >= 0)):
                raise self.function.error(
                    f"has an index path on {self.what} {index} that holds neither a position nor a key"
                )
            steps.append(step.value)
        return tuple(steps)

    def tree(self, paths: dict[Path, int], depth: int) -> Tree:
        """The tree of `paths`, which agree in their first `depth` steps."""
        positions: dict[int, dict[Path, int]] = {}
        keys: dict[str, dict[Path, int]] = {}
        for path, index in paths.items():
            if len(path) == depth:
                if others := {other: number for other, number in paths.items() if other != path}:
                    raise self._conflict({path: index}, others)
                return Leaf(index)
            step = path[depth]
            (keys.setdefault(step, {}) if isinstance(step, str) else positions.setdefault(step, {}))[path] = index
        if positions and keys:
            raise self._conflict(positions.popitem()[1], keys.popitem()[1])
        if keys:
            order = sorted(keys, key=lambda key: key.encode(errors="surrogateescape"))
            return Container(("sdict",), [self.tree(keys[key], depth + 1) for key in order], order)
        if not positions:
            return None
        length = max(positions) + 1
        self.gaps += length - len(positions)
        if self.gaps > limits.SEQUENCE_GAPS:
            raise self.function.error(f"has index paths that skip more than {limits.SEQUENCE_GAPS} positions")
        return Container((self.sequence_tag,), [self.tree(positions.get(at, {}), depth + 1) for at in range(length)])

    def _conflict(self, *groups: dict[Path, int]) -> Exception:
        firsts = sorted((index, path) for group in groups for path, index in list(group.items())[:1])
        both = " and ".join(f"{json.dumps(path)} on {self.what} {index}" for index, path in firsts)
        return self.function.error(f"has conflicting index paths: {both}")
