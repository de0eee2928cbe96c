"""The uniformly quantized types, which VHLO stores as the quant dialect does."""

from collections.abc import Callable

from befit.dialects.quant.types import UniformQuantizedType
from befit.ir import IntegerType, Type
from befit.ir.encoding import Encoding, Reader, Writer

_UNIFORM, _PER_AXIS = 4, 5
_IS_SIGNED = 1


class QuantEncoding(Encoding):
    def read_type(self, reader: Reader) -> Type | None:
        code = reader.unsigned()
        return read_uniform(reader, code == _PER_AXIS) if code in (_UNIFORM, _PER_AXIS) else None

    def write_type(self, type: Type, writer: Writer) -> None:
        if isinstance(type, UniformQuantizedType):
            writer.unsigned(_UNIFORM if type.axis is None else _PER_AXIS)
            write_uniform(type, writer, writer.type)


def read_uniform(reader: Reader, is_per_axis: bool) -> UniformQuantizedType:
    is_signed = reader.unsigned() & _IS_SIGNED
    width, expressed = reader.type_of(IntegerType).width, reader.type()
    storage = IntegerType(width, "" if is_signed else "u")
    if not is_per_axis:
        scale, zero_point = reader.double(), reader.signed()
        return UniformQuantizedType(storage, expressed, (scale,), (zero_point,), reader.signed(), reader.signed())
    axis, low, high = reader.unsigned(), reader.signed(), reader.signed()
    scales, zero_points = reader.list(reader.double), reader.list(reader.signed)
    if len(scales) != len(zero_points):
        raise reader.error(f"a quantized type has {len(scales)} scales but {len(zero_points)} zero points")
    return UniformQuantizedType(storage, expressed, scales, zero_points, low, high, axis)


def write_uniform(type: UniformQuantizedType, writer: Writer, write_type: Callable[[Type], None]) -> None:
    writer.unsigned(0 if type.storage.sign == "u" else _IS_SIGNED)
    write_type(IntegerType(type.storage.width))
    write_type(type.expressed)
    if type.axis is None:
        writer.double(type.scales[0])
        writer.signed(type.zero_points[0])
    else:
        writer.unsigned(type.axis)
    writer.signed(type.storage_min)
    writer.signed(type.storage_max)
    if type.axis is not None:
        writer.list(type.scales, writer.double)
        writer.list(type.zero_points, writer.signed)
