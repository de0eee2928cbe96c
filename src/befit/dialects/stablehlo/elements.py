"""The kinds of element that StableHLO tells apart."""

from befit.dialects.quant.types import UniformQuantizedType
from befit.ir import I1, INDEX, ComplexType, FloatType, IntegerType, Type


def kind_of(element: Type) -> str:
    """One of "boolean", "signed", "unsigned", "float", "complex" and "quantized"; "index" counts as signed."""
    match element:
        case IntegerType():
            return "boolean" if element is I1 else "unsigned" if element.sign == "u" else "signed"
        case FloatType():
            return "float"
        case ComplexType():
            return "complex"
        case UniformQuantizedType():
            return "quantized"
    return "signed" if element is INDEX else str(element)


def bit_width(element: Type) -> int:
    match element:
        case IntegerType() | FloatType():
            return element.width
        case ComplexType():
            return 2 * bit_width(element.element)
        case UniformQuantizedType():
            return element.storage.width
    return 64


def real_part(element: Type) -> Type:
    return element.element if isinstance(element, ComplexType) else element
