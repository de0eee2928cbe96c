"""Rough costs, in cycles of one core. They steer fusion and threading, and never affect a result."""

import math

from befit.codegen.target import Target
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation, Type
from befit.ir.dtypes import element_bytes

_SLOW = {
    "divide": 4, "sqrt": 5, "rsqrt": 8, "remainder": 30, "exponential": 8, "exponential_minus_one": 12, "log": 12,
    "log_plus_one": 16, "tanh": 12, "logistic": 12, "erf": 14, "erfc": 20, "sine": 14, "cosine": 14, "tan": 24,
    "atan2": 30, "power": 50, "cbrt": 30,
}  # fmt: skip
_TYPICAL_VECTOR_BYTES = 32


def lanes_for(element: Type, target: Target) -> int:
    """Narrow elements are mostly computed on as 32-bit ones."""
    return max(1, target.vector_bytes // max(4, element_bytes(element)))


def vector_cycles(op: Operation) -> int:
    """What an elementwise op takes for one vector."""
    return _SLOW.get(op.name.partition(".")[2], 1)


def product_depth(product: Operation) -> int:
    """The number of terms in each sum of a `flow.product`."""
    return math.prod(product.operands[0].shape[len(product.result.shape) - 1 :])


def cycles(op: Operation) -> float:
    """What an op takes for all its elements. A view costs nothing: its user pays for the loads."""
    if op.name == "flow.product":
        # Two multiply-adds a cycle, unless there are too few rows to hide the loads of the right operand.
        return max(
            _vectors(op, op.result.tensor.size * product_depth(op)) / 2, _vectors(op, op.operands[1].tensor.size)
        )
    if op.name in ELEMENTWISE:
        return _vectors(op, op.result.tensor.size) * vector_cycles(op)
    if op.name in ("stablehlo.reduce", "flow.stage"):
        return _vectors(op, sum(operand.tensor.size for operand in op.operands))
    if op.name.startswith("flow.winograd"):
        return _vectors(op, op.result.tensor.size) * 8
    if op.name == "stablehlo.gather":
        return float(op.operands[1].tensor.size) * 3
    return 0


def _vectors(op: Operation, elements: int) -> float:
    return elements * max(4, element_bytes(op.results[0].element)) / _TYPICAL_VECTOR_BYTES
