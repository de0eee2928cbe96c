"""What custom syntax is written against.

Most ops need only a `befit.ir.assembly.Format`; this module serves the hooks that a format cannot express.
"""

from collections.abc import Callable
from typing import NamedTuple

from befit.errors import Error
from befit.ir.core import Operation, Value
from befit.ir.definition import OpDefinition, OperationState, OpSyntax
from befit.ir.interning import Attribute, Type
from befit.ir.text import Argument, Parser, Printer, Use

__all__ = ["Argument", "Custom", "DialectSyntax", "OpSyntax", "OperationState", "Parser", "Printer", "Use", "require"]


class Custom(NamedTuple):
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
