"""The parser and the printer, as custom syntax sees them. `formats.text` supplies both."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from befit.errors import Error
from befit.ir.core import Block, Operation, Region, Value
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
