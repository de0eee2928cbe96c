"""How a dialect declares an operation. One declaration serves the verifier, the passes and every format."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from befit.ir.arity import Arity
from befit.ir.core import Block, Operation, Region
from befit.ir.interning import Attribute, Type
from befit.ir.locations import Location
from befit.ir.symbols import Symbols
from befit.ir.text import Parser, Printer, Use
from befit.ir.types import FunctionType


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
    """Without regions, it is valid or not by its types and attributes alone, so equal ops are checked only once."""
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


@dataclass(slots=True)
class OperationState:
    """The parts of an op as they are read. At the end there must be one type for each operand."""

    definition: OpDefinition
    operands: list[Use] = field(default_factory=list)
    operand_types: list[Type] = field(default_factory=list)
    result_types: list[Type] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    location: Location | None = None
    """The op's location, for the ops that a syntax implies."""

    def set_types(self, signature: FunctionType) -> None:
        self.operand_types, self.result_types = list(signature.inputs), list(signature.results)


class OpSyntax(Protocol):
    """The custom form of an op: all that follows its name."""

    def parse(self, parser: Parser, state: OperationState, /) -> None: ...
    def print(self, printer: Printer, op: Operation, definition: OpDefinition, /) -> str:
        """The text, with its leading space. If the op is malformed and this raises, the generic form is used."""
