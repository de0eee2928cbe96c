"""The ways in which a `Format` can spell one attribute."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from befit.ir.attributes import UNIT, DenseArrayAttr, IntegerAttr, StringAttr, SymbolRefAttr, TypeAttr
from befit.ir.interning import Attribute, Type
from befit.ir.syntax import Parser, Printer
from befit.ir.types import I32, I64


class Codec(NamedTuple):
    read: Callable[[Parser], Attribute]
    write: Callable[[Printer, Any], str]
    fits: Callable[[Attribute], bool]
    """Whether reading what is written gives the attribute back. If not, the op is printed in generic form."""
    openings: tuple[str, ...] = ()
    """The possible first tokens, by which an optional group that starts with the attribute is recognised."""
    default: Attribute | None = None
    """What the op holds when the text leaves the attribute out."""

    def defaulting_to(self, default: Attribute) -> "Codec":
        return self._replace(default=default)


def bracketed(values: Sequence[object]) -> str:
    return f"[{', '.join(map(str, values))}]"


def scalar(type: Type) -> Codec:
    """A number without its type."""
    return Codec(
        lambda parser: parser.attribute(type),
        lambda printer, attribute: printer.attribute(attribute, typed=False),
        lambda attribute: getattr(attribute, "type", None) is type,
    )


def enumeration(cases: Sequence[str], type: Type = I64) -> Codec:
    """An integer that is spelled as the keyword at that position."""

    def read(parser: Parser) -> Attribute:
        start = parser.position
        case = parser.string() if parser.at('"') else parser.keyword()
        if case not in cases:
            raise parser.error(f"expected one of {', '.join(cases)}", start)
        return IntegerAttr(cases.index(case), type)

    return Codec(
        read,
        lambda printer, attribute: cases[attribute.value],
        lambda attribute: (
            isinstance(attribute, IntegerAttr) and attribute.type is type and 0 <= attribute.value < len(cases)
        ),
        tuple(cases),
    )


def shortened(dialect: str, mnemonic: str) -> Codec:
    """`#dialect.mnemonic<...>` as `<...>`."""
    prefix = f"#{dialect}.{mnemonic}"

    def write(printer: Printer, attribute: Attribute) -> str:
        spelling = printer.attribute(attribute)
        return (
            spelling.removeprefix(prefix) if spelling.startswith(f"{prefix}<") and spelling.endswith(">") else spelling
        )

    return Codec(lambda parser: parser.dialect_attribute(dialect, mnemonic), write, lambda attribute: True)


ANY = Codec(lambda parser: parser.attribute(), lambda printer, attribute: printer.attribute(attribute), lambda _: True)
FLAG = Codec(lambda parser: UNIT, lambda printer, attribute: "", lambda attribute: attribute is UNIT)
"""A unit attribute, which the other words of its optional group stand for."""
INTEGER, INTEGER_32 = scalar(I64), scalar(I32)
INTEGERS = Codec(
    lambda parser: DenseArrayAttr(I64, parser.integers()),
    lambda printer, attribute: bracketed(attribute.values),
    lambda attribute: isinstance(attribute, DenseArrayAttr) and attribute.element is I64,
    ("[",),
)
STRING = Codec(
    lambda parser: StringAttr(parser.string()),
    lambda printer, attribute: printer.string(attribute.value),
    lambda attribute: isinstance(attribute, StringAttr) and attribute.type is None,
    ('"',),
)
SYMBOL_NAME = Codec(
    lambda parser: StringAttr(parser.symbol()),
    lambda printer, attribute: printer.symbol(attribute.value),
    STRING.fits,
    ("@",),
)
"""A string that is spelled `@name`."""
SYMBOL = Codec(ANY.read, ANY.write, lambda attribute: isinstance(attribute, SymbolRefAttr), ("@",))
TYPE = Codec(lambda parser: TypeAttr(parser.type()), ANY.write, lambda attribute: isinstance(attribute, TypeAttr))
