"""The text of attributes that are spelled `<name = value, ...>`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from befit.ir import Attribute
from befit.ir.codecs import bracketed
from befit.ir.syntax import Parser, Printer

_REQUIRED = object()


class Field(NamedTuple):
    read: Callable[[Parser], Any]
    write: Callable[[Printer, Any], str]
    default: object = _REQUIRED
    """A field that has this value is not printed."""


def _read_boolean(parser: Parser) -> bool:
    if parser.accept("true"):
        return True
    parser.expect("false")
    return False


INTEGER = Field(lambda parser: parser.integer(), lambda printer, value: str(value))
INTEGERS = Field(lambda parser: parser.integers(), lambda printer, values: bracketed(values))
BOOLEAN = Field(_read_boolean, lambda printer, value: str(bool(value)).lower())


def read_fields(parser: Parser, kind: type[Attribute], spellings: list[Field]) -> Attribute:
    """Up to and with the closing bracket."""
    start, fields = parser.position, dict(zip(kind.__match_args__, spellings, strict=True))
    values: dict[str, object] = {}

    def entry() -> None:
        at, name = parser.position, parser.keyword()
        if name not in fields or name in values:
            raise parser.error(f"expected one of {', '.join(name for name in fields if name not in values)}", at)
        parser.expect("=")
        values[name] = fields[name].read(parser)

    while not parser.accept(">"):  # a comma may follow the last entry
        entry()
        if not parser.at(">"):
            parser.expect(",")
    for name, field in fields.items():
        if values.setdefault(name, field.default) is _REQUIRED:
            raise parser.error(f"the field '{name}' is missing", start)
    return kind(**values)


def write_fields(printer: Printer, attribute: Attribute, spellings: list[Field], equals: str = " = ") -> str:
    fields = zip(attribute.fields().items(), spellings, strict=True)
    return ", ".join(
        f"{name}{equals}{how.write(printer, value)}" for (name, value), how in fields if value != how.default
    )
