"""Chooses which types and attributes are printed by alias, and numbers the aliases in MLIR's order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from befit.ir import (
    UNIT,
    UNKNOWN,
    Attribute,
    DenseArrayAttr,
    DictionaryAttr,
    FileLocation,
    Location,
    NameLocation,
    Operation,
    TupleType,
    Type,
)
from befit.ir.rare_attributes import AffineMapAttr, DistinctAttr, IntegerSetAttr

Item = Type | Attribute

_LONGEST_PLAIN_TUPLE = 16


@dataclass(slots=True)
class _Visit:
    stem: str | None
    is_deferred: bool
    """Only the locations of ops may use an alias ahead of its definition."""
    depth: int = 0
    """Aliases are defined in order of depth, so that each follows those inside it."""


class Aliases:
    def __init__(self, root: Operation, locations: bool) -> None:
        self._locations = locations
        self._visits: dict[Item, _Visit] = {}
        self._operation(root)
        named = [(item, visit) for item, visit in self._visits.items() if visit.stem]
        named.sort(key=lambda pair: (pair[1].depth, pair[1].stem))
        counts: Counter[str | None] = Counter()
        self.names: dict[Item, str] = {}
        for item, visit in named:
            self.names[item] = f"{visit.stem}{counts[visit.stem] or ''}"
            counts[visit.stem] += 1
        self.leading = [item for item, visit in named if not visit.is_deferred]
        self.trailing = [item for item, visit in named if visit.is_deferred]

    def _operation(self, op: Operation) -> None:
        if self._locations:
            self._visit(op.location, is_deferred=True)
        for region in op.regions:
            for block in region.blocks:
                for argument in block.arguments:
                    self._visit(argument.type)
                    if self._locations:
                        self._visit(argument.location)
                for inner in block:
                    self._operation(inner)
        for value in (*op.operands, *op.results):
            if value.type not in self._visits:
                self._visit(value.type)
        if op.attributes or op.properties:
            properties = op.properties.entries if isinstance(op.properties, DictionaryAttr) else ()
            for _, attribute in sorted((*op.attributes.items(), *properties), key=lambda entry: entry[0]):
                self._visit(attribute)

    def _visit(self, item: Item, is_deferred: bool = False) -> None:
        """Depth first, and without recursion, since stacks of calls nest deeply."""
        pending: list[tuple[Item, list[Item] | None]] = [(item, None)]
        while pending:
            item, children = pending.pop()
            visit = self._visits.get(item)
            if visit and children is not None:
                deepest = max([self._visits[child].depth for child in children], default=0)
                visit.depth = deepest + 1 if deepest or visit.stem else 0
            elif visit is None or (visit.is_deferred and not is_deferred):
                self._visits.setdefault(item, _Visit(_stem(item), is_deferred)).is_deferred = is_deferred
                children = list(_children(item))
                pending.append((item, children))
                pending += [(child, None) for child in reversed(children)]


def _stem(item: Item) -> str | None:
    match item:
        case Location():
            return "#loc"
        case AffineMapAttr():
            return "#map"
        case IntegerSetAttr():
            return "#set"
        case DistinctAttr(referenced) if referenced is not UNIT:
            return "#distinct"
        case TupleType(elements) if len(elements) > _LONGEST_PLAIN_TUPLE:
            return "!tuple"
    return None


def _children(item: Item) -> Iterator[Item]:
    if isinstance(item, FileLocation | DenseArrayAttr) or (isinstance(item, NameLocation) and item.child is UNKNOWN):
        return
    pending = list(item.fields().values())[::-1]
    while pending:
        field = pending.pop()
        if isinstance(field, Type | Attribute):
            yield field
        elif isinstance(field, tuple):
            pending += reversed(field)
