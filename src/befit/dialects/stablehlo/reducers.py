"""Recognising the bodies of reductions whose order does not matter."""

import numpy as np

from befit.ir import I1, Block, IntegerType, Operation
from befit.ir.dtypes import Array, dtype_of


def combining_op(body: Block) -> Operation | None:
    """The one op of a body that does nothing but combine its two arguments."""
    op = body.first
    if op is None or op.next is not body.last or len(body.arguments) != 2 or set(op.operands) != set(body.arguments):
        return None
    return op if body.terminator.operands == op.results else None


def identity_of(body: Block) -> Array | None:
    """The neutral element, if the body is one commutative and associative op on its two arguments."""
    if (op := combining_op(body)) is None:
        return None
    element = op.result.element
    dtype, zero = dtype_of(element), 0.0
    least: float
    greatest: float
    if element is I1:
        least, greatest, ones = 0, 1, 1
    elif isinstance(element, IntegerType):
        least = 0 if element.sign == "u" else -(1 << element.width - 1)
        greatest = least + (1 << element.width) - 1
        ones = -1 if least else greatest
    elif dtype.kind != "c" and dtype.itemsize > 1:
        least, greatest, ones, zero = -np.inf, np.inf, 0, -0.0
    else:
        return None
    identities = {"add": zero, "multiply": 1, "maximum": least, "minimum": greatest, "and": ones, "or": 0, "xor": 0}
    identity = identities.get(op.name.removeprefix("stablehlo."))
    return None if identity is None else np.asarray(identity).astype(dtype)
