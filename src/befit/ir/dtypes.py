"""How elements are stored: whole bytes each, in the NumPy dtype that has the same bits."""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt

from befit.errors import Error
from befit.ir.interning import Type
from befit.ir.types import ComplexType, FloatType, IndexType, IntegerType, ShapedType, TensorType

Array = npt.NDArray[Any]

_FLOATS = {
    "f4E2M1FN": "float4_e2m1fn",
    "f6E2M3FN": "float6_e2m3fn",
    "f6E3M2FN": "float6_e3m2fn",
    "f8E3M4": "float8_e3m4",
    "f8E4M3": "float8_e4m3",
    "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2": "float8_e5m2",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f8E8M0FNU": "float8_e8m0fnu",
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
}
_NAMES: dict[Type, str] = {
    IntegerType(1): "bool",
    **{IntegerType(width): f"int{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{IntegerType(width, "u"): f"uint{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{FloatType(name): dtype for name, dtype in _FLOATS.items()},
    ComplexType(FloatType("f32")): "complex64",
    ComplexType(FloatType("f64")): "complex128",
}
_ELEMENTS = {name: element for element, name in _NAMES.items()}


@functools.cache
def dtype_of(element: Type) -> np.dtype[Any]:
    """Signless integers count as signed, as in StableHLO."""
    if isinstance(element, IndexType):
        return np.dtype(np.int64)
    if isinstance(element, IntegerType) and (element.sign == "s" or element.width == 1):
        element = IntegerType(element.width)
    if element not in _NAMES:
        raise Error(f"elements of type {element} are not supported")
    if _NAMES[element] not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # teaches NumPy the narrow types, which can take seconds
    return np.dtype(_NAMES[element])


def element_of(dtype: npt.DTypeLike) -> Type:
    return _element_of(np.dtype(dtype))


@functools.cache
def _element_of(dtype: np.dtype[Any]) -> Type:
    if dtype.name not in _ELEMENTS or not dtype.isnative:
        raise Error(f"arrays of dtype {dtype} are not supported")
    return _ELEMENTS[dtype.name]


def float_info(dtype: np.dtype[Any]) -> np.finfo[Any]:
    if dtype.type in (np.float16, np.float32, np.float64, np.complex64, np.complex128):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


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


def tensor_bytes(type: ShapedType) -> int:
    return type.size * element_bytes(type.element)
