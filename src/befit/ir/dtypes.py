"""How elements are stored: whole bytes each, in the NumPy dtype that has the same bits."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from befit.errors import Error
from befit.ir.interning import Type
from befit.ir.types import ComplexType, FloatType, IndexType, IntegerType, TensorType

Array = npt.NDArray[Any]

_FLOATS: dict[str, Any] = {
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f8E3M4": ml_dtypes.float8_e3m4,
    "f8E4M3": ml_dtypes.float8_e4m3,
    "f8E4M3B11FNUZ": ml_dtypes.float8_e4m3b11fnuz,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
_DTYPES: dict[Type, np.dtype[Any]] = {
    IntegerType(1): np.dtype(np.bool_),
    **{IntegerType(width): np.dtype(f"int{width}") for width in (2, 4, 8, 16, 32, 64)},
    **{IntegerType(width, "u"): np.dtype(f"uint{width}") for width in (2, 4, 8, 16, 32, 64)},
    **{FloatType(name): np.dtype(scalar) for name, scalar in _FLOATS.items()},
    ComplexType(FloatType("f32")): np.dtype(np.complex64),
    ComplexType(FloatType("f64")): np.dtype(np.complex128),
}
_ELEMENTS = {dtype: element for element, dtype in _DTYPES.items()}


def dtype_of(element: Type) -> np.dtype[Any]:
    """Signless integers count as signed, as in StableHLO."""
    if isinstance(element, IndexType):
        return np.dtype(np.int64)
    if isinstance(element, IntegerType) and (element.sign == "s" or element.width == 1):
        element = IntegerType(element.width)
    if element not in _DTYPES:
        raise Error(f"elements of type {element} are not supported")
    return _DTYPES[element]


def element_of(dtype: npt.DTypeLike) -> Type:
    if np.dtype(dtype) not in _ELEMENTS:
        raise Error(f"arrays of dtype {np.dtype(dtype)} are not supported")
    return _ELEMENTS[np.dtype(dtype)]


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, element_of(array.dtype))


@functools.cache
def element_bytes(element: Type) -> int:
    match element:
        case IntegerType() | FloatType():
            return (element.width + 7) // 8
        case IndexType():
            return 8
        case ComplexType(part):
            return 2 * element_bytes(part)
    raise Error(f"elements of type {element} have no size in bytes")


def tensor_bytes(type: TensorType) -> int:
    return type.size * element_bytes(type.element)
