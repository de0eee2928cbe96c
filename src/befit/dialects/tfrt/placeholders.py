"""What a disassembler writes for the parts of a BEF file that it cannot interpret. The emitter puts them back."""

from befit.ir import Attribute, Type
from befit.ir.syntax import DialectSyntax, Parser, Printer

_ALIGNMENTS = (1, 2, 4, 8)


class RawAttr(Attribute):
    """`#tfrt.raw<offset = 12, alignment = 8, bytes = "2A000000">`: a value of unknown type.

    It is stored again at an offset that equals `offset` modulo `alignment`.
    """

    offset: int
    alignment: int
    data: bytes


class UnparsedType(Type):
    """`!tfrt.unparsed<"spelling">`: a type whose spelling is not MLIR's."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class PlaceholderSyntax(DialectSyntax):
    def parse_type(self, parser: Parser, mnemonic: str) -> Type | None:
        if mnemonic != "unparsed":
            return None
        parser.expect("<")
        spelling = parser.string()
        parser.expect(">")
        return UnparsedType(spelling)

    def parse_attribute(self, parser: Parser, mnemonic: str) -> Attribute | None:
        if mnemonic != "raw":
            return None
        start = parser.position
        parser.expect("<", "offset", "=")
        offset = parser.integer()
        parser.expect(",", "alignment", "=")
        alignment = parser.integer()
        parser.expect(",", "bytes", "=")
        digits = parser.string()
        parser.expect(">")
        try:
            data = bytes.fromhex(digits)
        except ValueError:
            data = b""
        if not data or alignment not in _ALIGNMENTS:
            raise parser.error("a raw attribute needs bytes in hexadecimal, and an alignment of 1, 2, 4 or 8", start)
        return RawAttr(offset, alignment, data)

    def print_body(self, printer: Printer, item: Type | Attribute) -> str | None:
        match item:
            case RawAttr(offset, alignment, data):
                return f'raw<offset = {offset}, alignment = {alignment}, bytes = "{data.hex().upper()}">'
            case UnparsedType(spelling):
                return f"unparsed<{printer.string(spelling)}>"
        return None
