"""Bringing tensors and Python numbers to one element type."""

import functools

import numpy as np

from befit.dialects.stablehlo.formula import Term
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.shapes import broadcast_shape
from befit.ir import F32, F64, I1, I32, I64, ComplexType, FloatType, IntegerType, Type, Value
from befit.ir.dtypes import dtype_of, element_of

Operand = Value | int | float
"""A graph may have a Python number or a size wherever a schema has a tensor, and a tensor for any number."""


def element_in(x: Operand) -> Type:
    if isinstance(x, Value):
        return x.element
    return I1 if isinstance(x, bool) else F64 if isinstance(x, float) else I64


def tensor(b: Lowering, x: Operand) -> Value:
    return x if isinstance(x, Value) else b.constant(x, element_in(x))


def cast(b: Lowering, x: Operand, element: Type) -> Value:
    if not isinstance(x, Value):
        return b.constant(x, element)
    if element is I1 and x.element is not I1:
        return b.compare("NE", x, 0)
    if isinstance(x.element, ComplexType) and not isinstance(element, ComplexType):
        x = b.apply("real", x)
    if isinstance(x.element, FloatType) and isinstance(element, IntegerType) and element.width < 32:
        x = b.convert(x, I32)  # so that -1.0 wraps to the byte 255, where StableHLO would saturate
    return b.convert(x, element)


def wide(element: Type) -> Type:
    """What PyTorch computes in, for a result of this type."""
    return F32 if isinstance(element, FloatType) and element is not F64 else element


def terms(b: Lowering, element: Type, *operands: Operand) -> list[Term]:
    """Ready for arithmetic whose result is an `element`. A Python number is not rounded to a narrow float first."""
    functools.reduce(broadcast_shape, (x.shape for x in operands if isinstance(x, Value)), list[int]())
    narrowed = (cast(b, x, element) if isinstance(x, Value) and x.shape else x for x in operands)
    return [Term(b, cast(b, x, wide(element))) for x in narrowed]


def _category(element: Type) -> int:
    return 0 if element is I1 else 1 if isinstance(element, IntegerType) else 2 if isinstance(element, FloatType) else 3


def common_type(*operands: Operand) -> Type:
    """`torch.result_type`: within the highest category, tensors with dimensions decide, then those without."""

    def standing(x: Operand) -> tuple[int, int]:
        return _category(element_in(x)), 1 + bool(x.shape) if isinstance(x, Value) else 0

    best = max(map(standing, operands))
    elements = {element_in(x) for x in operands if standing(x) == best}
    if best == (2, 0):
        return F32
    if len(elements) == 1:
        return elements.pop()
    return element_of(np.result_type(*(dtype_of(wide(element)) for element in elements)))
