"""The rule by which `canonicalize` computes StableHLO ops whose operands are constants."""

import numpy as np

from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.errors import Error
from befit.ir import Builder, DenseElementsAttr, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.reference import evaluate

RULES: Rules[Builder] = Rules()

_LARGEST_RESULT = 1 << 16
_SMALL_GROWTH = 64
"""Elements that a folded constant may hold beyond those of its operands."""
_INEXACT = "atan2 cbrt cosine exponential exponential_minus_one log log_plus_one logistic power rsqrt sine tan tanh"
_MOVEMENT = "broadcast_in_dim concatenate dynamic_slice pad reshape reverse slice transpose"
_FOLDED = {name for name in ELEMENTWISE if name.startswith("stablehlo.") and name[10:] not in _INEXACT.split()}
"""Those whose result the specification fixes to the bit, so that folding cannot differ from running."""


@RULES.on(*_FOLDED, *(f"stablehlo.{name}" for name in _MOVEMENT.split()))
def fold(builder: Builder, op: Operation) -> Value | None:
    type, sources = op.result.type, [operand.producer for operand in op.operands]
    values = [source.attributes["value"] for source in sources if source and source.name == "stablehlo.constant"]
    constants = [value for value in values if isinstance(value, DenseElementsAttr)]
    if len(constants) < len(sources) or not isinstance(type, TensorType) or not type.is_static:
        return None
    if max(type.size, *(constant.type.size for constant in constants)) > _LARGEST_RESULT:
        return None
    try:
        with np.errstate(all="ignore"):
            value = DenseElementsAttr.of(evaluate(op, [constant.array for constant in constants])[0])
    except Error:  # an element type that NumPy lacks
        return None
    stored = sum(1 if constant.is_splat else constant.type.size for constant in constants)
    if value.type is not type or (not value.is_splat and type.size > stored + _SMALL_GROWTH):
        return None
    return builder.create("stablehlo.constant", (), [type], {"value": value}).result
