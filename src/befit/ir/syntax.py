"""What custom syntax is written against. `formats.text` supplies the parser and the printer.

Most ops need only a `befit.ir.assembly.Format`; these protocols serve the hooks that a format cannot express.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from befit.errors import Error
from befit.ir.core import Block, Operation, Region, Value
from befit.ir.dialect import OpDefinition
from befit.ir.interning import Attribute, Type
from befit.ir.locations import Location
from befit.ir.types import FunctionType

T = TypeVar("T")


class Use(NamedTuple):
    """The mention of a value, such as `%x#1`, which is resolved once its type is known."""

    name: str
    position: int


class Argument(NamedTuple):
    """An argument of a region's entry block, named ahead of the region."""

    use: Use
    type: Type
    location: Location | None = None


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


class Parser(Protocol):
    """A cursor over text. Every method skips the space and comments after what it reads."""

    position: int

    def error(self, message: str, position: int | None = None) -> Error: ...
    def at(self, literal: str) -> bool:
        """Whether this punctuation or whole word comes next."""

    def accept(self, literal: str) -> bool:
        """Read this punctuation or whole word if it comes next."""

    def expect(self, *literals: str) -> None: ...
    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None: ...
    def keyword(self) -> str: ...
    def integer(self) -> int:
        """A signed 64-bit integer."""

    def integers(self) -> tuple[int, ...]:
        """`[1, 2]`"""

    def real(self) -> float: ...
    def string(self) -> str: ...
    def symbol(self) -> str:
        """`@name`"""

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items with commas between."""

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """Any number of items with commas between, in brackets such as "()"."""

    def type(self) -> Type: ...
    def types(self) -> list[Type]:
        """One or more."""

    def result_types(self) -> list[Type]:
        """One type, or any number in parentheses."""

    def function_type(self) -> FunctionType: ...
    def attribute(self, type: Type | None = None) -> Attribute:
        """With `type`, a number or an elements literal has that type and does not spell it."""

    def attribute_dict(self, into: dict[str, Attribute], keyword: bool = False) -> None:
        """`{a = 1}`, or with `keyword` `attributes {a = 1}`, if it comes next."""

    def dialect_attribute(self, dialect: str, mnemonic: str) -> Attribute:
        """`#dialect.mnemonic<...>` where it may be shortened to `<...>`."""

    def trailing_location(self) -> Location | None: ...
    def operand(self) -> Use: ...
    def operands(self) -> list[Use]:
        """Any number. A comma after the last is left unread."""

    def argument(self, attributes: dict[str, Attribute] | None = None) -> Argument:
        """`%x: i32 loc(...)`, with a dictionary ahead of the location if `attributes` is there to take it."""

    def successor(self) -> Block: ...
    def region(self, arguments: Sequence[Argument] = (), isolated: bool = False) -> Region:
        """An isolated region sees no name from outside, and may define any of them again."""


class Printer(Protocol):
    """Gives the spelling of each part of an op."""

    @property
    def newline(self) -> str:
        """A line break and the op's indentation."""

    def real(self, value: float) -> str: ...
    def string(self, value: str) -> str: ...
    def symbol(self, name: str) -> str: ...
    def type(self, type: Type) -> str: ...
    def types(self, types: Iterable[Type]) -> str: ...
    def types_of(self, values: Iterable[Value]) -> str: ...
    def result_types(self, types: Sequence[Type]) -> str: ...
    def function_type(self, operands: Iterable[Value], results: Iterable[Value]) -> str: ...
    def attribute(self, attribute: Attribute, typed: bool = True) -> str: ...
    def attribute_dict(self, op: Operation, elided: Collection[str] = (), keyword: bool = False) -> str:
        """With a leading space, or "" if nothing is left to print."""

    def value(self, value: Value) -> str: ...
    def values(self, values: Iterable[Value]) -> str: ...
    def argument(self, argument: Value, attributes: Attribute | None = None) -> str: ...
    def successor(self, block: Block) -> str: ...
    def region(self, region: Region, arguments: bool = True, terminator: bool = True) -> str:
        """A mark that stands for the region. Marks must appear in the op's text in the order they were asked for."""

    def share_names(self, region: Region, values: Sequence[Value]) -> None:
        """Name a region's arguments after other values."""


class OpSyntax(Protocol):
    """The custom form of an op: all that follows its name."""

    def parse(self, parser: Parser, state: OperationState, /) -> None: ...
    def print(self, printer: Printer, op: Operation, definition: OpDefinition, /) -> str:
        """The text, with its leading space. If the op is malformed and this raises, the generic form is used."""


@dataclass(frozen=True)
class Custom:
    """An `OpSyntax`, or a part of a `Format`, from two functions."""

    reader: Callable[[Parser, OperationState], None]
    writer: Callable[[Printer, Operation], str]
    attributes: str = ""
    """As a part of a format: the attributes that it spells, which `attr-dict` therefore leaves out."""

    def parse(self, parser: Parser, state: OperationState) -> None:
        self.reader(parser, state)

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        return self.writer(printer, op)


def require(condition: object) -> None:
    """In a printing hook: fall back to the generic form unless the custom one can say all there is to the op."""
    if not condition:
        raise Error("the custom form cannot express this operation")


class DialectSyntax:
    """A dialect's own types and attributes. What it declines, by giving None, is kept by its spelling.

    A body is what follows `#dialect.` or stands inside `#dialect<...>`. The parser has read its first word.
    """

    def parse_type(self, parser: Parser, mnemonic: str) -> Type | None:
        return None

    def parse_attribute(self, parser: Parser, mnemonic: str) -> Attribute | None:
        return None

    def print_body(self, printer: Printer, item: Type | Attribute) -> str | None:
        return None

    def name_hint(self, op: Operation, value: Value) -> str | None:
        """What the custom form calls a result of one of the dialect's ops, or an argument of its regions."""
        return None
