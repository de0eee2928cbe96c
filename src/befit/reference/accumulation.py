"""Running totals of floats are kept in 64 bits and rounded once, whichever op combines them."""

from collections.abc import Sequence

import numpy as np

from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.numbers import convert, kind, widen
from befit.reference.rules import Lanewise, result_dtype

_ROUNDING = {"stablehlo.add": np.add, "stablehlo.multiply": np.multiply, "stablehlo.subtract": np.subtract}


def prepare(op: Operation, body: Lanewise, operands: Sequence[Array]) -> tuple[list[Array], list[Array], Lanewise]:
    """The first half of the operands, the second half, and the function to combine them with."""
    count, block = len(op.results), op.regions[-1].blocks[0]
    values = [convert(x, result_dtype(op, index % count)) for index, x in enumerate(operands)]
    steps = [value.producer for value in block.terminator.operands]
    plain = [step for step in steps if step and step.name in _ROUNDING and all(x.owner is block for x in step.operands)]
    if len(plain) < count or any(kind(x.dtype) not in ("float", "complex") for x in values):
        return values[:count], values[count:], body

    def combine(*arguments: Array) -> list[Array]:
        return [_ROUNDING[step.name](*(arguments[x.index] for x in step.operands)) for step in plain]

    return list(map(widen, values[:count])), list(map(widen, values[count:])), combine


def rounded(op: Operation, results: Sequence[Array]) -> list[Array]:
    return [convert(np.asarray(result), result_dtype(op, index)) for index, result in enumerate(results)]
