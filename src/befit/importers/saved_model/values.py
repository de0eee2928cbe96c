"""TensorFlow's dtypes, shapes, tensors and attribute values, as types and attributes of the IR."""

import math

import numpy as np

from befit import limits
from befit.dialects import tf
from befit.errors import Error
from befit.importers.saved_model.protos import Proto
from befit.ir import (
    BF16,
    DYNAMIC,
    F16,
    F32,
    F64,
    FALSE,
    I1,
    I8,
    I16,
    I32,
    I64,
    TRUE,
    UI8,
    UI16,
    UI32,
    UI64,
    UNIT,
    ArrayAttr,
    Attribute,
    ComplexType,
    DenseArrayAttr,
    DenseElementsAttr,
    DialectType,
    FloatAttr,
    FloatType,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    Type,
    TypeAttr,
    UnrankedTensorType,
)
from befit.ir.dtypes import Array, dtype_of

# For each number of the DataType enum: the element, and the field of a TensorProto that lists such elements.
_NUMERIC: dict[int, tuple[Type, str]] = {
    1: (F32, "float_val"),
    2: (F64, "double_val"),
    3: (I32, "int_val"),
    4: (UI8, "int_val"),
    5: (I16, "int_val"),
    6: (I8, "int_val"),
    8: (ComplexType(F32), "scomplex_val"),
    9: (I64, "int64_val"),
    10: (I1, "bool_val"),
    14: (BF16, "half_val"),
    17: (UI16, "int_val"),
    18: (ComplexType(F64), "dcomplex_val"),
    19: (F16, "half_val"),
    22: (UI32, "uint32_val"),
    23: (UI64, "uint64_val"),
    24: (FloatType("f8E5M2"), "float8_val"),
    25: (FloatType("f8E4M3FN"), "float8_val"),
}
_OPAQUE = {7: tf.STRING, 20: tf.RESOURCE, 21: tf.VARIANT}


def is_numeric(dtype: int) -> bool:
    return dtype in _NUMERIC


def element_type(dtype: int) -> Type:
    return _NUMERIC[dtype][0] if dtype in _NUMERIC else _OPAQUE.get(dtype, DialectType("tf_type", f"dtype{dtype}"))


def tensor_type(dtype: int, shape: Proto) -> Type:
    if shape.unknown_rank:
        return UnrankedTensorType(element_type(dtype))
    return TensorType(tuple(DYNAMIC if dim.size < 0 else dim.size for dim in shape.dim), element_type(dtype))


def static_shape(shape: Proto) -> tuple[int, ...]:
    sizes = tuple(dim.size for dim in shape.dim)
    if len(sizes) > limits.RANK:
        raise Error(f"a stored tensor has more than {limits.RANK} dimensions")
    if shape.unknown_rank or any(size < 0 for size in sizes) or math.prod(filter(None, sizes)) >= 1 << 56:
        raise Error(f"a stored tensor has the impossible shape {list(sizes)}")
    return sizes


def array_from_bytes(data: bytes | memoryview, dtype: int, shape: tuple[int, ...]) -> Array:
    element = dtype_of(element_type(dtype))
    if len(data) != math.prod(shape) * element.itemsize:
        raise Error(f"a stored tensor of shape {list(shape)} and dtype {element} has {len(data)} bytes")
    return np.frombuffer(data, element).reshape(shape)


def _array(tensor: Proto) -> Array:
    shape = static_shape(tensor.tensor_shape)
    if content := tensor.tensor_content:
        return array_from_bytes(content, tensor.dtype, shape)
    element, field = _NUMERIC[tensor.dtype]
    dtype, listed = dtype_of(element), list(getattr(tensor, field))
    if field in ("half_val", "float8_val"):
        values = np.array(listed, np.int64).astype(f"u{dtype.itemsize}").view(dtype)
    elif isinstance(element, ComplexType):
        values = np.array(listed[: len(listed) // 2 * 2], dtype_of(element.element)).view(dtype)
    else:
        values = np.array(listed, np.uint64 if element is UI64 else None).astype(dtype)
    # A list that is too short stands for one in which its last value repeats, and an empty one for zeros.
    if len(values) <= 1:
        return np.broadcast_to(values[0] if len(values) else np.zeros((), dtype), shape)
    size = math.prod(shape)
    if size - len(values) > limits.GRAPH_IMPLIED_ELEMENTS:
        raise Error(f"a constant of shape {list(shape)} lists only {len(values)} of its elements")
    return np.pad(values[:size], (0, max(0, size - len(values))), "edge").reshape(shape)


def attribute(value: Proto) -> Attribute | None:
    """None for what the compiler has no use for, such as a tensor of strings."""
    kind = value.WhichOneof("kind")
    if kind == "list":
        return ArrayAttr(tuple(_item(field.name, item) for field, items in value.list.ListFields() for item in items))
    if kind == "tensor":
        return DenseElementsAttr.of(_array(value.tensor)) if is_numeric(value.tensor.dtype) else None
    return _item(kind, getattr(value, kind)) if kind else None


def _item(kind: str, value: Proto) -> Attribute:
    match kind:
        case "s":
            return StringAttr(value.decode(errors="surrogateescape"))
        case "i":
            return IntegerAttr(value)
        case "f":
            return FloatAttr.of(value)
        case "b":
            return TRUE if value else FALSE
        case "type":
            return TypeAttr(element_type(value))
        case "shape":
            return UNIT if value.unknown_rank else DenseArrayAttr.of(dim.size for dim in value.dim)
        case _:
            return SymbolRefAttr(value.name)
