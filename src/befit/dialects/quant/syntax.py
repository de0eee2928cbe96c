"""The text of uniformly quantized types. The other types of the dialect are kept by their spelling."""

import re

from befit.dialects.encodings.quant import QuantEncoding
from befit.dialects.quant.types import UniformQuantizedType
from befit.ir import Attribute, Dialect, FloatType, IntegerType, Type
from befit.ir.syntax import DialectSyntax, Parser, Printer

_STORAGE = re.compile(r"<\s*(si|i|ui|u)([1-9]\d?)\b", re.ASCII)


def _full_range(storage: IntegerType) -> tuple[int, int]:
    count = 1 << storage.width
    return (0, count - 1) if storage.sign == "u" else (-count // 2, count // 2 - 1)


class QuantSyntax(DialectSyntax):
    """`uniform<i8<-127:127>:f32, 0.5:3>`, or along an axis `uniform<u8:f32:1, {0.5:3, 0.25}>`"""

    def parse_type(self, parser: Parser, mnemonic: str) -> Type | None:
        start, found = parser.position, parser.match(_STORAGE)
        if mnemonic != "uniform" or found is None:
            return None
        storage = IntegerType(int(found[2]), "u" if found[1].startswith("u") else "")
        lowest, highest = low, high = _full_range(storage)
        if parser.accept("<"):
            low = parser.integer()
            parser.expect(":")
            high = parser.integer()
            parser.expect(">")
        parser.expect(":")
        expressed, is_per_axis = parser.type(), parser.accept(":")
        if is_per_axis and parser.at("{"):  # quantized by blocks
            return None
        axis = parser.integer() if is_per_axis else None
        parser.expect(",")

        def parameters() -> tuple[float, int]:
            return parser.real(), parser.integer() if parser.accept(":") else 0

        pairs = parser.enclosed("{}", parameters) if is_per_axis else [parameters()]
        parser.expect(">")
        if not lowest <= low < high <= highest:
            raise parser.error(f"the range {low}:{high} is not one of {storage}", start)
        if not isinstance(expressed, FloatType) or not pairs or not all(scale > 0 for scale, _ in pairs):
            raise parser.error("a quantized type needs a float type and positive scales", start)
        scales, zero_points = zip(*pairs)
        return UniformQuantizedType(storage, expressed, scales, zero_points, low, high, axis)

    def print_body(self, printer: Printer, item: Type | Attribute) -> str | None:
        if not isinstance(item, UniformQuantizedType):
            return None
        storage = f"{'u' if item.storage.sign == 'u' else 'i'}{item.storage.width}"
        if (item.storage_min, item.storage_max) != _full_range(item.storage):
            storage += f"<{item.storage_min}:{item.storage_max}>"
        pairs = zip(item.scales, item.zero_points)
        listed = ",".join(printer.real(scale) + (f":{zero}" if zero else "") for scale, zero in pairs)
        parameters = f", {listed}" if item.axis is None else f":{item.axis}, {{{listed}}}"
        return f"uniform<{storage}:{printer.type(item.expressed)}{parameters}>"


DIALECT = Dialect(
    "quant",
    syntax=QuantSyntax(),
    encoding=QuantEncoding(),
)
