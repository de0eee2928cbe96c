"""Drawing numbers. Each draw moves the state on, so no two calls give the same."""

import math
from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.values import Variable
from befit.ir import F32, F64, IntegerType, TensorType, Type, Value
from befit.ir.dtypes import dtype_of, float_info


def uniform(b: Lowering, state: Variable, shape: Sequence[int], element: Type) -> Value:
    """From [0, 1), with as many random bits as the type can hold."""
    wide, width = F64 if element is F64 else F32, 64  # narrower bits come in pairs, which an open size cannot count
    digits = float_info(dtype_of(element)).nmant + 1
    types = [state.value.type, TensorType(tuple(shape), IntegerType(width, "u"))]
    algorithm = {"rng_algorithm": EnumAttr("rng_algorithm", "THREE_FRY")}
    state.value, bits = b.create("stablehlo.rng_bit_generator", [state.value], types, dict(algorithm)).results
    whole = b.convert(b.apply("shift_right_logical", bits, width - digits), wide)
    return b.convert(b.multiply(whole, 2.0**-digits), element)


def normal(b: Lowering, state: Variable, shape: Sequence[int], element: Type) -> Value:
    wide = F64 if element is F64 else F32
    half_step = float(float_info(dtype_of(wide)).eps) / 2
    inside = b.add(b.subtract(b.multiply(uniform(b, state, shape, wide), 2), 1), half_step)  # neither -1 nor 1
    return b.convert(b.multiply(b.apply("chlo.erf_inv", inside), math.sqrt(2)), element)
