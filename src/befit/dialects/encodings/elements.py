"""Numbers, shapes and dense data, which the builtin dialect and VHLO store alike."""

import numpy as np

from befit import limits
from befit.errors import Error
from befit.ir import DYNAMIC, DenseElementsAttr, FloatAttr, FloatType, IndexType, IntegerAttr, IntegerType, Type
from befit.ir.dtypes import element_bytes
from befit.ir.encoding import Reader, Writer
from befit.ir.rare_attributes import DenseResourceAttr
from befit.ir.types import ShapedType, width_of


def read_integer(reader: Reader) -> IntegerAttr:
    type = reader.type()
    if not isinstance(type, IntegerType | IndexType):
        raise reader.error(f"an integer cannot be of kind {type.__class__.__name__}")
    return IntegerAttr.wrapping(reader.bits(width_of(type)), type)


def read_float(reader: Reader) -> FloatAttr:
    type = reader.type_of(FloatType)
    return FloatAttr(reader.bits(type.width), type)


def read_shape(reader: Reader) -> tuple[int, ...]:
    shape = reader.list(reader.signed)
    if len(shape) > limits.RANK:
        raise reader.error(f"a shape has more than {limits.RANK} dimensions")
    if any(size < 0 and size != DYNAMIC for size in shape):
        raise reader.error("a dimension has a negative size")
    return shape


def read_static_type(reader: Reader) -> ShapedType:
    type = reader.type_of(ShapedType)
    if not type.is_static:
        raise reader.error("a constant needs a static shape")
    return type


def size_of(element: Type, reader: Reader) -> int:
    try:
        return element_bytes(element)
    except Error as error:
        raise reader.error(str(error)) from None


def read_dense(reader: Reader) -> DenseElementsAttr:
    type = read_static_type(reader)
    data, size = reader.blob(), size_of(type.element, reader)
    if _is_boolean(type) and type.size:
        if len(data) == 1 and data[0] in (0, 0xFF):
            return DenseElementsAttr.from_bytes(type, b"\1" if data[0] else b"\0")
        # Some writers store a byte for each element instead; the length tells which.
        if len(data) == (type.size + 7) // 8:
            data = np.unpackbits(np.frombuffer(data, np.uint8), count=type.size, bitorder="little").data
        else:
            data = (np.frombuffer(data, np.uint8) & 1).data
    if len(data) not in (size, size * type.size):
        raise reader.error(f"{len(data)} bytes are not the elements of a {type}")
    return DenseElementsAttr.from_bytes(type, data)


def write_dense_data(attribute: DenseElementsAttr, writer: Writer) -> None:
    if not _is_boolean(attribute.type):
        writer.blob(attribute.data)
    elif attribute.is_splat:
        writer.blob(b"\xff" if attribute.data[0] else b"\0")
    else:
        writer.blob(np.packbits(np.frombuffer(attribute.data, np.uint8), bitorder="little").data)


def dense_from_resource(attribute: DenseResourceAttr) -> DenseElementsAttr:
    """The same elements in the same memory, for code that does not know resources."""
    type, resource = attribute.type, attribute.resource
    if resource.data is None:
        raise Error(f"the data of the resource '{resource.name}' is not in the file: it was saved with weights elided")
    if not type.is_static or len(resource.data) != type.size * element_bytes(type.element):
        raise Error(f"the {len(resource.data)} bytes of the resource '{resource.name}' are not a {type}")
    return DenseElementsAttr.from_bytes(type, resource.data)


def _is_boolean(type: ShapedType) -> bool:
    return isinstance(type.element, IntegerType) and type.element.width == 1
