"""VHLO's attributes and types. They are read straight into their builtin and StableHLO counterparts.

To be written as VHLO, a counterpart is wrapped in `VersionedAttr` or `VersionedType`.
"""

import enum
from collections.abc import Callable

from befit.dialects.encodings import builtin_attributes, builtin_types, elements, quant
from befit.dialects.encodings.records import DIMS, DOUBLE, NAME, SIGNED, UNSIGNED, Field, Records, nested, optional
from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo import attributes as hlo
from befit.dialects.stablehlo import meshes
from befit.dialects.vhlo.versions import OLDEST, Opset
from befit.ir import (
    I1,
    I32,
    INDEX,
    ArrayAttr,
    Attribute,
    ComplexType,
    DenseElementsAttr,
    DialectType,
    DictionaryAttr,
    FloatAttr,
    FloatType,
    FunctionType,
    IntegerAttr,
    IntegerType,
    StringAttr,
    TensorType,
    TupleType,
    Type,
    TypeAttr,
    UnrankedTensorType,
)
from befit.ir.encoding import Reader, Writer
from befit.ir.types import MemRefType, NoneType, width_of


class VersionedAttr(Attribute):
    plain: Attribute


class VersionedType(Type):
    plain: Type


class ApiVersion(Attribute):
    """The convention of a custom call: an enum in VHLO, an integer in StableHLO."""

    number: int


class _Attr(enum.IntEnum):
    ARRAY = 1
    BOOLEAN = 2
    API_VERSION = 5
    DICTIONARY = 6
    FLOAT = 8
    INTEGER = 9
    STRING = 14
    TENSOR = 15
    TYPE = 17


class _Type(enum.IntEnum):
    COMPLEX = 1
    FUNCTION = 8
    TENSOR = 20
    ENCODED_TENSOR = 21
    TUPLE = 23
    QUANTIZED = 24
    UNRANKED_TENSOR = 25
    QUANTIZED_PER_AXIS = 30
    BUFFER = 41
    FUTURE = 42


_OPTIONAL = Field(
    lambda reader: reader.optional_attribute(),
    lambda writer, value, refer: writer.flagged(0 if value is None else refer(value), value is not None),
)
_RECORDS = Records(
    {
        _Attr.API_VERSION: (ApiVersion, [UNSIGNED]),
        10: (hlo.OutputOperandAlias, [DIMS, SIGNED, DIMS]),
        18: (hlo.Bounds, [DIMS]),
        20: (hlo.ResultAccuracy, [DOUBLE, DOUBLE, SIGNED, nested(hlo.EnumAttr)]),
        21: (meshes.SubAxisInfo, [SIGNED, SIGNED]),
        22: (meshes.AxisRef, [NAME, optional(UNSIGNED, nested(meshes.SubAxisInfo))]),
        23: (meshes.ReplicaGroupMeshAxes, [nested(), nested(ArrayAttr)]),
        24: (meshes.MeshAxis, [NAME, SIGNED]),
        25: (meshes.Mesh, [nested(ArrayAttr), _OPTIONAL]),
    },
    enums={
        3: "comparison_direction", 4: "comparison_type", 7: "fft_type", 11: "precision", 12: "rng_algorithm",
        13: "rng_distribution", 16: "transpose", 19: "result_accuracy_mode",
    },
)  # fmt: skip

# The types whose code says everything, by the release that brought them.
_SCALARS: dict[Opset, dict[Type, int]] = {
    OLDEST: {
        I1: 0,
        **{FloatType(name): code for code, name in enumerate(("bf16", "f16", "f32", "f64", "f8E4M3FN", "f8E5M2"), 2)},
        INDEX: 9,
        **{IntegerType(width): code for code, width in enumerate((4, 8, 16, 32, 64), 10)},
        **{IntegerType(width, "u"): code for code, width in enumerate((4, 8, 16, 32, 64), 15)},
        hlo.TOKEN: 22,
        DialectType("shape", "witness"): 26,
    },
    (0, 10, 0): {FloatType("f8E4M3FNUZ"): 27, FloatType("f8E5M2FNUZ"): 28},
    (0, 11, 0): {FloatType("f8E4M3B11FNUZ"): 29},
    (1, 2, 0): {IntegerType(2): 31, IntegerType(2, "u"): 32},
    (1, 6, 0): {NoneType(): 33, FloatType("tf32"): 34},
    (1, 7, 0): {FloatType("f8E4M3"): 35, FloatType("f8E3M4"): 36},
    (1, 8, 0): {
        FloatType(name): code for code, name in enumerate(("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E8M0FNU"), 37)
    },
}
_SCALAR_CODES = {type: code for codes in _SCALARS.values() for type, code in codes.items()}
_SCALAR_SINCE = {type: since for since, codes in _SCALARS.items() for type in codes}

_ATTRIBUTE_READERS: dict[int, Callable[[Reader], Attribute]] = {
    _Attr.ARRAY: lambda reader: ArrayAttr(reader.list(reader.attribute)),
    _Attr.BOOLEAN: lambda reader: IntegerAttr(int(reader.unsigned() != 0), I1),
    _Attr.API_VERSION: lambda reader: IntegerAttr.wrapping(reader.unsigned(), I32),
    _Attr.DICTIONARY: builtin_attributes.read_dictionary,
    _Attr.FLOAT: elements.read_float,
    _Attr.INTEGER: elements.read_integer,
    _Attr.STRING: lambda reader: StringAttr(reader.string(), None),
    _Attr.TENSOR: elements.read_dense,
    _Attr.TYPE: lambda reader: TypeAttr(reader.type()),
}
_TYPE_READERS: dict[int, Callable[[Reader], Type]] = builtin_types.constant_readers(_SCALAR_CODES) | {
    _Type.COMPLEX: lambda reader: ComplexType(reader.type()),
    _Type.FUNCTION: lambda reader: FunctionType(reader.list(reader.type), reader.list(reader.type)),
    _Type.TENSOR: builtin_types.read_tensor,
    _Type.ENCODED_TENSOR: lambda reader: builtin_types.read_tensor(reader, reader.attribute()),
    _Type.TUPLE: lambda reader: TupleType(reader.list(reader.type)),
    _Type.QUANTIZED: lambda reader: quant.read_uniform(reader, is_per_axis=False),
    _Type.UNRANKED_TENSOR: lambda reader: UnrankedTensorType(reader.type()),
    _Type.QUANTIZED_PER_AXIS: lambda reader: quant.read_uniform(reader, is_per_axis=True),
    _Type.BUFFER: lambda reader: MemRefType(elements.read_shape(reader), reader.type()),
    _Type.FUTURE: lambda reader: meshes.FutureType(reader.list(reader.type)),
}


def read_attribute(code: int, reader: Reader) -> Attribute | None:
    return _ATTRIBUTE_READERS[code](reader) if code in _ATTRIBUTE_READERS else _RECORDS.read(code, reader)


def read_type(code: int, reader: Reader) -> Type | None:
    return _TYPE_READERS[code](reader) if code in _TYPE_READERS else None


def introduced(entry: Attribute | Type) -> Opset | None:
    """The first release that has this kind of attribute or type, whatever it holds. None if no release has it."""
    match entry:
        case TensorType() | UnrankedTensorType() | ComplexType() | TupleType() | FunctionType():
            return OLDEST
        case UniformQuantizedType():
            return OLDEST if entry.axis is None else (0, 18, 0)
        case MemRefType(layout=None, memory_space=None):
            return 1, 13, 0
        case meshes.FutureType():
            return 1, 15, 0
        case Type():
            return _SCALAR_SINCE.get(entry)
        case StringAttr(type=None) | ArrayAttr() | DictionaryAttr() | TypeAttr() | DenseElementsAttr(TensorType()):
            return OLDEST
        case IntegerAttr() | FloatAttr():
            return OLDEST if entry.type in _SCALAR_CODES else None
        case hlo.ResultAccuracy() | hlo.EnumAttr("result_accuracy_mode"):
            return 1, 9, 0
        case (
            meshes.ReplicaGroupMeshAxes() | meshes.AxisRef() | meshes.SubAxisInfo() | meshes.Mesh() | meshes.MeshAxis()
        ):
            return 1, 16, 0
        case _:
            return OLDEST if entry in _RECORDS else None


def versioned_attribute(attribute: Attribute) -> Attribute:
    """What VHLO lacks stays as it is."""
    return VersionedAttr(attribute) if introduced(attribute) else attribute


def versioned_type(type: Type) -> Type:
    return VersionedType(type) if introduced(type) else type


def write_attribute(attribute: Attribute, writer: Writer) -> None:
    def refer(entry: Attribute | Type) -> int:
        return writer.index_of(versioned_type(entry) if isinstance(entry, Type) else versioned_attribute(entry))

    def write(entry: Attribute | Type) -> None:
        writer.unsigned(refer(entry))

    match attribute:
        case StringAttr(value):
            writer.unsigned(_Attr.STRING)
            writer.string(value)
        case ArrayAttr(values):
            writer.unsigned(_Attr.ARRAY)
            writer.list(values, write)
        case DictionaryAttr(entries):
            writer.unsigned(_Attr.DICTIONARY)
            writer.unsigned(len(entries))
            for name, entry in entries:
                write(StringAttr(name))
                write(entry)
        case IntegerAttr(truth, type) if type is I1:
            writer.unsigned(_Attr.BOOLEAN)
            writer.unsigned(truth)
        case IntegerAttr(bits, type) | FloatAttr(bits, type):
            writer.unsigned(_Attr.INTEGER if isinstance(attribute, IntegerAttr) else _Attr.FLOAT)
            write(type)
            writer.bits(bits, width_of(type))
        case DenseElementsAttr(type):
            writer.unsigned(_Attr.TENSOR)
            write(type)
            elements.write_dense_data(attribute, writer)
        case TypeAttr(type):
            writer.unsigned(_Attr.TYPE)
            write(type)
        case _:
            _RECORDS.write(attribute, writer, refer)


def write_type(type: Type, writer: Writer) -> None:
    def write(inner: Type) -> None:
        writer.type(versioned_type(inner))

    match type:
        case TensorType(shape, element, encoding):
            writer.unsigned(_Type.TENSOR if encoding is None else _Type.ENCODED_TENSOR)
            if encoding is not None:
                writer.attribute(versioned_attribute(encoding))
            writer.list(shape, writer.signed)
            write(element)
        case MemRefType(shape, element):
            writer.unsigned(_Type.BUFFER)
            writer.list(shape, writer.signed)
            write(element)
        case ComplexType(element) | UnrankedTensorType(element):
            writer.unsigned(_Type.COMPLEX if isinstance(type, ComplexType) else _Type.UNRANKED_TENSOR)
            write(element)
        case TupleType(members) | meshes.FutureType(members):
            writer.unsigned(_Type.TUPLE if isinstance(type, TupleType) else _Type.FUTURE)
            writer.list(members, write)
        case FunctionType(inputs, results):
            writer.unsigned(_Type.FUNCTION)
            writer.list(inputs, write)
            writer.list(results, write)
        case UniformQuantizedType():
            writer.unsigned(_Type.QUANTIZED if type.axis is None else _Type.QUANTIZED_PER_AXIS)
            quant.write_uniform(type, writer, write)
        case _:
            writer.unsigned(_SCALAR_CODES[type])
