"""The builtin attributes and locations. An entry is a code and then its fields."""

import enum
from collections.abc import Callable

from befit.dialects.encodings import affine, elements
from befit.ir import (
    UNIT,
    UNKNOWN,
    ArrayAttr,
    Attribute,
    CallSiteLocation,
    DenseArrayAttr,
    DenseElementsAttr,
    DictionaryAttr,
    FileLocation,
    FloatAttr,
    FloatType,
    FusedLocation,
    IntegerAttr,
    IntegerType,
    Location,
    NameLocation,
    StringAttr,
    SymbolRefAttr,
    TypeAttr,
    UnitAttr,
)
from befit.ir.dtypes import element_bytes
from befit.ir.encoding import Reader, Writer
from befit.ir.locations import UnknownLocation
from befit.ir.rare_attributes import (
    DenseResourceAttr,
    DenseStringsAttr,
    DistinctAttr,
    SparseElementsAttr,
    StridedLayoutAttr,
)
from befit.ir.types import width_of


class Code(enum.IntEnum):
    ARRAY = 0
    DICTIONARY = 1
    STRING = 2
    TYPED_STRING = 3
    FLAT_SYMBOL = 4
    SYMBOL_PATH = 5
    TYPE = 6
    UNIT = 7
    INTEGER = 8
    FLOAT = 9
    CALL_SITE = 10
    FILE_POSITION = 11
    FUSED = 12
    FUSED_WITH_METADATA = 13
    NAME = 14
    UNKNOWN = 15
    DENSE_RESOURCE = 16
    DENSE_ARRAY = 17
    DENSE = 18
    DENSE_STRINGS = 19
    SPARSE = 20
    DISTINCT = 21
    FILE_RANGE = 22
    AFFINE_MAP = 23
    INTEGER_SET = 24
    STRIDED = 25


def _name(reader: Reader) -> str:
    return reader.attribute_of(StringAttr).value


def _location(reader: Reader) -> Location:
    return reader.attribute_of(Location)


def _locations(reader: Reader) -> tuple[Location, ...]:
    return reader.list(lambda: _location(reader))


def read_dictionary(reader: Reader) -> DictionaryAttr:
    entries = reader.list(lambda: (_name(reader), reader.attribute()))
    if len(by_name := dict(entries)) != len(entries):
        raise reader.error("a dictionary has a key twice")
    return DictionaryAttr.of(by_name)


def _read_range(reader: Reader) -> FileLocation:
    file, position = _name(reader), reader.list(reader.unsigned)
    if len(position) > 4:
        raise reader.error(f"a range in a file has at most 4 numbers, not {len(position)}")
    return FileLocation(file, position)


def _read_dense_array(reader: Reader) -> DenseArrayAttr:
    element, count, data = reader.type(), reader.unsigned(), reader.blob()
    size = elements.size_of(element, reader)
    if not isinstance(element, IntegerType | FloatType) or not size or len(data) != count * size:
        raise reader.error(f"{len(data)} bytes are not an array of {count} {element}")
    is_signed = isinstance(element, IntegerType) and element.sign != "u" and element.width > 1
    values = (int.from_bytes(data[at : at + size], "little", signed=is_signed) for at in range(0, len(data), size))
    return DenseArrayAttr(element, tuple(values))


def _read_dense_strings(reader: Reader) -> DenseStringsAttr:
    type, is_splat = elements.read_static_type(reader), reader.unsigned()
    return DenseStringsAttr(type, tuple(reader.string() for _ in range(1 if is_splat else type.size)))


def _read_sparse(reader: Reader) -> SparseElementsAttr:
    type = elements.read_static_type(reader)
    indices = reader.attribute_of(DenseElementsAttr)
    values = reader.attribute()
    if not isinstance(values, DenseElementsAttr | DenseStringsAttr):
        raise reader.error("the values of a sparse constant must be dense")
    return SparseElementsAttr(type, indices, values)


def _read_strided(reader: Reader) -> StridedLayoutAttr:
    offset = reader.signed()
    return StridedLayoutAttr(reader.list(reader.signed), offset)


READERS: dict[int, Callable[[Reader], Attribute]] = {
    Code.ARRAY: lambda reader: ArrayAttr(reader.list(reader.attribute)),
    Code.DICTIONARY: read_dictionary,
    Code.STRING: lambda reader: StringAttr(reader.string(), None),
    Code.TYPED_STRING: lambda reader: StringAttr(reader.string(), reader.type()),
    Code.FLAT_SYMBOL: lambda reader: SymbolRefAttr(_name(reader), ()),
    Code.SYMBOL_PATH: lambda reader: SymbolRefAttr(
        _name(reader), reader.list(lambda: reader.attribute_of(SymbolRefAttr).root)
    ),
    Code.TYPE: lambda reader: TypeAttr(reader.type()),
    Code.UNIT: lambda reader: UNIT,
    Code.INTEGER: elements.read_integer,
    Code.FLOAT: elements.read_float,
    Code.CALL_SITE: lambda reader: CallSiteLocation(_location(reader), _location(reader)),
    Code.FILE_POSITION: lambda reader: FileLocation(_name(reader), (reader.unsigned(), reader.unsigned())),
    Code.FUSED: lambda reader: FusedLocation(_locations(reader), None),
    Code.FUSED_WITH_METADATA: lambda reader: FusedLocation(_locations(reader), reader.attribute()),
    Code.NAME: lambda reader: NameLocation(_name(reader), _location(reader)),
    Code.UNKNOWN: lambda reader: UNKNOWN,
    Code.DENSE_RESOURCE: lambda reader: DenseResourceAttr(elements.read_static_type(reader), reader.resource()),
    Code.DENSE_ARRAY: _read_dense_array,
    Code.DENSE: elements.read_dense,
    Code.DENSE_STRINGS: _read_dense_strings,
    Code.SPARSE: _read_sparse,
    Code.DISTINCT: lambda reader: DistinctAttr(reader.attribute(), object()),
    Code.FILE_RANGE: _read_range,
    Code.AFFINE_MAP: affine.read_map,
    Code.INTEGER_SET: affine.read_set,
    Code.STRIDED: _read_strided,
}


def write(attribute: Attribute, writer: Writer) -> None:
    """Affine maps, integer sets and strides are declined, because releases before LLVM 24 read them only as text."""
    if isinstance(attribute, Location):
        _write_location(attribute, writer)
        return
    match attribute:
        case StringAttr(value, type):
            writer.unsigned(Code.STRING if type is None else Code.TYPED_STRING)
            writer.string(value)
            if type is not None:
                writer.type(type)
        case ArrayAttr(values):
            writer.unsigned(Code.ARRAY)
            writer.list(values, writer.attribute)
        case DictionaryAttr(entries):
            writer.unsigned(Code.DICTIONARY)
            writer.unsigned(len(entries))
            for name, entry in entries:
                writer.attribute(StringAttr(name, None))
                writer.attribute(entry)
        case SymbolRefAttr(root, nested):
            writer.unsigned(Code.SYMBOL_PATH if nested else Code.FLAT_SYMBOL)
            writer.attribute(StringAttr(root))
            if nested:
                writer.list([SymbolRefAttr(name) for name in nested], writer.attribute)
        case TypeAttr(held):
            writer.unsigned(Code.TYPE)
            writer.type(held)
        case UnitAttr():
            writer.unsigned(Code.UNIT)
        case IntegerAttr(bits, number_type) | FloatAttr(bits, number_type):
            writer.unsigned(Code.INTEGER if isinstance(attribute, IntegerAttr) else Code.FLOAT)
            writer.type(number_type)
            writer.bits(bits, width_of(number_type))
        case DistinctAttr(referenced):
            writer.unsigned(Code.DISTINCT)
            writer.attribute(referenced)
        case _:
            _write_elements(attribute, writer)


def _write_elements(attribute: Attribute, writer: Writer) -> None:
    match attribute:
        case DenseElementsAttr(type):
            writer.unsigned(Code.DENSE)
            writer.type(type)
            elements.write_dense_data(attribute, writer)
        case DenseArrayAttr(element, values):
            size = element_bytes(element)
            writer.unsigned(Code.DENSE_ARRAY)
            writer.type(element)
            writer.unsigned(len(values))
            writer.blob(b"".join((value % 256**size).to_bytes(size, "little") for value in values))
        case DenseResourceAttr(type, resource):
            writer.unsigned(Code.DENSE_RESOURCE)
            writer.type(type)
            writer.resource(resource)
        case DenseStringsAttr(type, strings):
            writer.unsigned(Code.DENSE_STRINGS)
            writer.type(type)
            writer.unsigned(len(strings) == 1)
            for string in strings:
                writer.string(string)
        case SparseElementsAttr(type, indices, nonzero):
            writer.unsigned(Code.SPARSE)
            writer.type(type)
            writer.attribute(indices)
            writer.attribute(nonzero)


def _write_location(location: Location, writer: Writer) -> None:
    match location:
        case FileLocation(file, position):
            writer.unsigned(Code.FILE_POSITION if len(position) == 2 else Code.FILE_RANGE)
            writer.attribute(StringAttr(file, None))
            if len(position) != 2:
                writer.unsigned(len(position))
            for number in position:
                writer.unsigned(number)
        case NameLocation(name, child):
            writer.unsigned(Code.NAME)
            writer.attribute(StringAttr(name, None))
            writer.attribute(child)
        case CallSiteLocation(callee, caller):
            writer.unsigned(Code.CALL_SITE)
            writer.attribute(callee)
            writer.attribute(caller)
        case FusedLocation(parts, metadata):
            writer.unsigned(Code.FUSED if metadata is None else Code.FUSED_WITH_METADATA)
            writer.list(parts, writer.attribute)
            if metadata is not None:
                writer.attribute(metadata)
        case UnknownLocation():
            writer.unsigned(Code.UNKNOWN)
