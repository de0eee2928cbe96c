"""The structure of a function that has only an index path on each argument and result."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from befit import limits
from befit.compiler.abi.structure import Container, Leaf, Structure, Tree
from befit.dialects.iree_input import INDEX_PATH, VARIABLE
from befit.ir import (
    ArrayAttr,
    Attribute,
    IntegerAttr,
    Operation,
    StringAttr,
)

Path = tuple[int | str, ...]
Attributes = Sequence[Mapping[str, Attribute]]


def from_paths(function: Operation, arguments: Attributes, results: Attributes) -> Structure:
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
