"""Reading a function's structure from its attributes: its importer's record if it has one, else its index paths."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from befit import limits
from befit.compiler.abi.paths import from_paths
from befit.compiler.abi.structure import Constant, Container, Leaf, Structure, Tree, leaf_indices
from befit.dialects import func
from befit.dialects.iree_input import STRUCTURE, VARIABLE
from befit.ir import (
    Operation,
)


def structure_of(function: Operation) -> Structure:
    arguments, results = func.argument_attributes(function), func.result_attributes(function)
    if STRUCTURE not in function.attributes:
        return from_paths(function, arguments, results)
    try:
        structure = _from_record(json.loads(function.string(STRUCTURE)))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise function.error(f"has a malformed '{STRUCTURE}': {error}") from None
    for what, trees, flat in ("argument", structure.arguments, arguments), ("result", [structure.result], results):
        wanted = [index for index, attributes in enumerate(flat) if VARIABLE not in attributes]
        if sorted(index for tree in trees for index in leaf_indices(tree)) != wanted:
            raise function.error(f"has a '{STRUCTURE}' that does not hold each {what} exactly once")
    return structure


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
    structure.decisive = list(map(int, record.get("k", ())))
    return structure


def _tree(record: Any, depth: int = 0) -> Tree:
    if depth > limits.STRUCTURE_DEPTH:
        raise ValueError(f"containers nest more than {limits.STRUCTURE_DEPTH} deep")

    def container(head: tuple[Any, ...], children: Sequence[Any], keys: Sequence[Any] | None = None) -> Container:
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
        case ["snode", str(name), list(static), *children]:
            return container(("snode", name, static), children)
        case ["sdict", *pairs]:
            return mapping(("sdict",), pairs)
        case ["snamedtuple", str(name), *pairs]:
            return mapping(("snamedtuple", name), pairs)
    raise ValueError(f"{json.dumps(record)[:60]} is neither a leaf nor a container")
