"""Dialects, and the registry of those that are known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from befit.ir.core import Operation
from befit.ir.definition import OpDefinition, Trait
from befit.ir.encoding import Encoding
from befit.ir.syntax import DialectSyntax


@dataclass(frozen=True)
class Dialect:
    name: str
    operations: Iterable[OpDefinition] = ()
    syntax: DialectSyntax | None = None
    """Reads and prints the dialect's own types and attributes as text."""
    encoding: Encoding | None = None
    """Reads and writes them as bytecode."""


@dataclass
class Registry:
    """The dialects that a reader, a writer or a pass knows. Ops of any other dialect pass through untouched."""

    dialects: dict[str, Dialect] = field(default_factory=dict)
    operations: dict[str, OpDefinition] = field(default_factory=dict)

    def extended(self, dialects: Iterable[Dialect]) -> Registry:
        added = {dialect.name: dialect for dialect in dialects}
        merged = self.dialects | added
        return Registry(merged, {op.name: op for dialect in merged.values() for op in dialect.operations})

    def has(self, op: Operation, trait: Trait) -> bool:
        definition = self.operations.get(op.name)
        return definition is not None and trait in definition.traits

    def is_pure(self, op: Operation) -> bool:
        """Whether the op may be erased when its results are unused. Unknown ops may not."""
        if not op.regions:
            return self.has(op, Trait.PURE)
        return all(self.has(inner, Trait.PURE) or self.has(inner, Trait.TERMINATOR) for inner in op.walk())
