"""The builtin types. An entry is a code and then its fields."""

import enum
from collections.abc import Callable
from typing import Literal

from befit.dialects.encodings.elements import read_shape
from befit.ir import BF16, F16, F32, F64, INDEX, Attribute, Type
from befit.ir.encoding import Reader, Writer
from befit.ir.rare_attributes import AffineMapAttr, identity_map
from befit.ir.types import (
    WIDEST_INTEGER,
    ComplexType,
    FloatType,
    FunctionType,
    GraphType,
    IntegerType,
    MemRefType,
    NoneType,
    TensorType,
    TokenType,
    TupleType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)


class Code(enum.IntEnum):
    INTEGER = 0
    FUNCTION = 2
    COMPLEX = 9
    MEMREF = 10
    MEMREF_IN_SPACE = 11
    TENSOR = 13
    ENCODED_TENSOR = 14
    TUPLE = 15
    UNRANKED_MEMREF = 16
    UNRANKED_MEMREF_IN_SPACE = 17
    UNRANKED_TENSOR = 18
    VECTOR = 19
    SCALABLE_VECTOR = 20
    GRAPH = 34


_SIGNS: tuple[Literal["", "s", "u"], ...] = ("", "s", "u")
_PLAIN: dict[Type, int] = {
    INDEX: 1, BF16: 3, F16: 4, F32: 5, F64: 6, FloatType("f80"): 7, FloatType("f128"): 8, NoneType(): 12,
}  # fmt: skip
_RECENT_FLOATS = (
    "tf32", "f8E5M2", "f8E4M3", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E3M4", "f4E2M1FN",
    "f6E2M3FN", "f6E3M2FN", "f8E8M0FNU",
)  # fmt: skip
# These have had codes only since LLVM 23, so they are written as text, which every release reads.
_RECENT: dict[Type, int] = {FloatType(name): code for code, name in enumerate(_RECENT_FLOATS, 21)} | {TokenType(): 33}


def _read_integer(reader: Reader) -> IntegerType:
    width, sign = divmod(reader.unsigned(), 4)
    if sign >= len(_SIGNS) or width > WIDEST_INTEGER:
        raise reader.error(f"there is no integer type of width {width} and signedness {sign}")
    return IntegerType(width, _SIGNS[sign])


def read_tensor(reader: Reader, encoding: Attribute | None = None) -> TensorType:
    return TensorType(read_shape(reader), reader.type(), encoding)


def _read_memref(reader: Reader, space: Attribute | None = None) -> MemRefType:
    shape, element, layout = read_shape(reader), reader.type(), reader.attribute()
    is_identity = isinstance(layout, AffineMapAttr) and layout is identity_map(len(shape))
    return MemRefType(shape, element, None if is_identity else layout, space)


def _read_vector(reader: Reader, scalable: tuple[bool, ...] = ()) -> VectorType:
    shape = read_shape(reader)
    if scalable and len(scalable) != len(shape):
        raise reader.error(f"a vector of rank {len(shape)} has {len(scalable)} flags")
    return VectorType(shape, reader.type(), scalable if any(scalable) else ())


def _read_unranked_memref(reader: Reader, space: Attribute | None = None) -> UnrankedMemRefType:
    return UnrankedMemRefType(reader.type(), space)


def constant_readers(codes: dict[Type, int]) -> dict[int, Callable[[Reader], Type]]:
    """Readers for the types whose code says everything."""

    def reader_of(type: Type) -> Callable[[Reader], Type]:
        return lambda reader: type

    return {code: reader_of(type) for type, code in codes.items()}


READERS: dict[int, Callable[[Reader], Type]] = constant_readers(_PLAIN | _RECENT) | {
    Code.INTEGER: _read_integer,
    Code.FUNCTION: lambda reader: FunctionType(reader.list(reader.type), reader.list(reader.type)),
    Code.COMPLEX: lambda reader: ComplexType(reader.type()),
    Code.MEMREF: _read_memref,
    Code.MEMREF_IN_SPACE: lambda reader: _read_memref(reader, reader.attribute()),
    Code.TENSOR: read_tensor,
    Code.ENCODED_TENSOR: lambda reader: read_tensor(reader, reader.attribute()),
    Code.TUPLE: lambda reader: TupleType(reader.list(reader.type)),
    Code.UNRANKED_MEMREF: _read_unranked_memref,
    Code.UNRANKED_MEMREF_IN_SPACE: lambda reader: _read_unranked_memref(reader, reader.attribute()),
    Code.UNRANKED_TENSOR: lambda reader: UnrankedTensorType(reader.type()),
    Code.VECTOR: _read_vector,
    Code.SCALABLE_VECTOR: lambda reader: _read_vector(reader, reader.list(reader.boolean)),
    Code.GRAPH: lambda reader: GraphType(reader.list(reader.type), reader.list(reader.type)),
}


def write(type: Type, writer: Writer) -> None:
    match type:
        case TensorType(shape, element, encoding):
            _write_code(writer, Code.TENSOR, Code.ENCODED_TENSOR, encoding)
            writer.list(shape, writer.signed)
            writer.type(element)
        case IntegerType(width, sign):
            writer.unsigned(Code.INTEGER)
            writer.unsigned(width * 4 + _SIGNS.index(sign))
        case FunctionType(inputs, results):
            writer.unsigned(Code.FUNCTION)
            writer.list(inputs, writer.type)
            writer.list(results, writer.type)
        case ComplexType(element):
            writer.unsigned(Code.COMPLEX)
            writer.type(element)
        case TupleType(elements):
            writer.unsigned(Code.TUPLE)
            writer.list(elements, writer.type)
        case UnrankedTensorType(element):
            writer.unsigned(Code.UNRANKED_TENSOR)
            writer.type(element)
        case MemRefType(shape, element, layout, space):
            _write_code(writer, Code.MEMREF, Code.MEMREF_IN_SPACE, space)
            writer.list(shape, writer.signed)
            writer.type(element)
            writer.attribute(layout or identity_map(len(shape)))
        case UnrankedMemRefType(element, space):
            _write_code(writer, Code.UNRANKED_MEMREF, Code.UNRANKED_MEMREF_IN_SPACE, space)
            writer.type(element)
        case VectorType(shape, element, scalable):
            writer.unsigned(Code.SCALABLE_VECTOR if scalable else Code.VECTOR)
            if scalable:
                writer.list(scalable, writer.boolean)
            writer.list(shape, writer.signed)
            writer.type(element)
        case _ if type in _PLAIN:
            writer.unsigned(_PLAIN[type])


def _write_code(writer: Writer, without: Code, with_attribute: Code, attribute: Attribute | None) -> None:
    writer.unsigned(without if attribute is None else with_attribute)
    if attribute is not None:
        writer.attribute(attribute)
