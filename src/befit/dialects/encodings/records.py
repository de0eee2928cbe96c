"""Encodings that are declared rather than written: a code, a class, and how each of its fields is stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from befit.dialects.stablehlo.attributes import ENUMS, EnumAttr
from befit.ir import ArrayAttr, Attribute, StringAttr, Type
from befit.ir.encoding import Reader, Writer

Refer = Callable[[Attribute | Type], int]
"""Gives the table index under which a nested attribute or type is written."""


class Field(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any, Refer], None]


def nested(kind: type[Attribute] = Attribute) -> Field:
    return Field(lambda reader: reader.attribute_of(kind), lambda writer, value, refer: writer.unsigned(refer(value)))


def list_of(item: Field) -> Field:
    return Field(
        lambda reader: reader.list(lambda: item.read(reader)),
        lambda writer, values, refer: writer.list(values, lambda value: item.write(writer, value, refer)),
    )


def optional(flag: Field, item: Field) -> Field:
    """A flag, and the item if the flag is set."""

    def write(writer: Writer, value: Any, refer: Refer) -> None:
        flag.write(writer, value is not None, refer)
        if value is not None:
            item.write(writer, value, refer)

    return Field(lambda reader: item.read(reader) if flag.read(reader) else None, write)


UNSIGNED = Field(lambda reader: reader.unsigned(), lambda writer, value, _: writer.unsigned(value))
SIGNED = Field(lambda reader: reader.signed(), lambda writer, value, _: writer.signed(value))
BOOLEAN = Field(lambda reader: reader.boolean(), lambda writer, value, _: writer.boolean(value))
DOUBLE = Field(lambda reader: reader.double(), lambda writer, value, _: writer.double(value))
STRING = Field(lambda reader: reader.string(), lambda writer, value, _: writer.string(value))
TYPE = Field(lambda reader: reader.type(), lambda writer, value, refer: writer.unsigned(refer(value)))
NAME = Field(
    lambda reader: reader.attribute_of(StringAttr).value,
    lambda writer, value, refer: writer.unsigned(refer(StringAttr(value))),
)
DIMS = list_of(SIGNED)
INLINE_ARRAY = Field(
    lambda reader: ArrayAttr(reader.list(reader.attribute)),
    lambda writer, array, refer: writer.list(array.values, lambda value: writer.unsigned(refer(value))),
)


def read_enum(reader: Reader, kind: str) -> str:
    number = reader.unsigned()
    if number not in ENUMS[kind]:
        raise reader.error(f"there is no {kind} with the number {number}")
    return ENUMS[kind][number]


class Records:
    """The attributes of one dialect: records of fields in the order of their class, and StableHLO's enums."""

    def __init__(self, records: Mapping[int, tuple[type[Attribute], Sequence[Field]]], enums: Mapping[int, str]):
        self._records, self._enums = records, enums
        self._record_codes = {kind: code for code, (kind, _) in records.items()}
        self._enum_codes = {
            EnumAttr(kind, value): (code, number)
            for code, kind in enums.items()
            for number, value in ENUMS[kind].items()
        }

    def __contains__(self, attribute: Attribute) -> bool:
        return type(attribute) in self._record_codes or attribute in self._enum_codes

    def read(self, code: int, reader: Reader) -> Attribute | None:
        if code in self._enums:
            return EnumAttr(self._enums[code], read_enum(reader, self._enums[code]))
        if code in self._records:
            kind, fields = self._records[code]
            return kind(*[field.read(reader) for field in fields])
        return None

    def write(self, attribute: Attribute, writer: Writer, refer: Refer) -> None:
        if attribute in self._enum_codes:
            for number in self._enum_codes[attribute]:
                writer.unsigned(number)
        elif (code := self._record_codes.get(type(attribute))) is not None:
            writer.unsigned(code)
            for field, value in zip(self._records[code][1], attribute.fields().values(), strict=True):
                field.write(writer, value, refer)
