"""How a dialect declares its operations. One declaration serves the verifier, the passes and every format."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from befit.ir.arity import Arity
from befit.ir.core import Operation
from befit.ir.symbols import Symbols

if TYPE_CHECKING:
    from befit.ir.encoding import Encoding
    from befit.ir.syntax import DialectSyntax, OpSyntax


class Trait(enum.Flag):
    NONE = 0
    PURE = enum.auto()
    """Has no effect of its own; the ops in its regions may have."""
    TERMINATOR = enum.auto()
    ISOLATED = enum.auto()
    """Its regions use no value from outside."""
    SYMBOL_TABLE = enum.auto()
    COMMUTATIVE = enum.auto()
    CONSTANT = enum.auto()
    ELEMENTWISE = enum.auto()
    SELF_CONTAINED = enum.auto()
    """Without regions, it is valid or not by its types and attributes alone, so one check serves all its twins."""
    GRAPH = enum.auto()
    """Its one block needs no terminator, and order does not matter there. A symbol table is one too."""
    CONTROL_FLOW = enum.auto()
    """Its regions are ordinary code, which may as well use a value from outside as compute it again."""


@dataclass(frozen=True)
class OpDefinition:
    """`operands`, `results`, `attributes` and `regions` list names: `x` is one, `x?` optional, `x*` any number."""

    name: str
    operands: str = ""
    results: str = ""
    attributes: str = ""
    """The inherent attributes, which MLIR keeps as properties. Segment sizes are named here too."""
    regions: str = ""
    traits: Trait = Trait.NONE
    syntax: OpSyntax | None = None
    """The custom form. Without it, the op is read and printed in generic form only."""
    verify: Callable[[Operation], None] | None = None
    verify_symbols: Callable[[Operation, Symbols], None] | None = None
    """Checks the op against the symbols that it names, once all else has been verified."""

    @cached_property
    def inherent(self) -> dict[str, bool]:
        """Whether each inherent attribute is required, in the alphabetical order that bytecode stores them in."""
        return dict(sorted((name.rstrip("?"), not name.endswith("?")) for name in self.attributes.split()))

    @cached_property
    def arities(self) -> tuple[Arity, Arity, Arity]:
        """Of the operands, the results and the regions."""
        return Arity("operand", self.operands), Arity("result", self.results), Arity("region", self.regions)

    def check_form(self, op: Operation) -> None:
        """Raise unless the op has as many operands, results and regions as declared, and every required attribute."""
        for arity, items in zip(self.arities, (op.operands, op.results, op.regions)):
            if len(items) != arity.exact:
                arity.sizes(op, len(items))
        for name, is_required in self.inherent.items():
            if is_required and name not in op.attributes:
                raise op.error(f"needs the attribute '{name}'")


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
