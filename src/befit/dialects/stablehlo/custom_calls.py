"""The conventions that JAX and XLA follow in a `stablehlo.custom_call`."""

from collections.abc import Callable

from befit.ir import ArrayAttr, Operation, SymbolRefAttr, Value

ANNOTATIONS = frozenset({
    "LayoutConstraint", "SPMDFullToShardShape", "SPMDShardToFullShape", "Sharding", "annotate_device_placement",
    "xla.sdy.FuncResultSharding", "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape",
})  # fmt: skip
"""The targets that, on one device, give their operands back."""

ORDINARY_OPS = {
    "cpu_lgamma_ffi": "chlo.lgamma", "mhlo.erf": "chlo.erf", "mhlo.tan": "stablehlo.tan", "mhlo.topk": "chlo.top_k",
}  # fmt: skip
"""The targets that stand for an op of one operand. Its attributes, if it has any, are under `mhlo.attributes`."""

SHAPE_OPERANDS = "indices_of_shape_operands"
"""With symbolic shapes: for each result, the position of an extra operand that holds its shape."""


def shape_operands(op: Operation) -> list[Value]:
    if SHAPE_OPERANDS not in op.attributes:
        return []
    indices = op.integers(SHAPE_OPERANDS)
    if len(indices) != len(op.results) or not all(0 <= index < len(op.operands) for index in indices):
        raise op.error("needs a shape operand for each result")
    return [op.operands[index] for index in indices]


def own_operands(op: Operation) -> list[Value]:
    """Those that the target itself gets."""
    shapes = op.integers(SHAPE_OPERANDS, ())
    return [value for index, value in enumerate(op.operands) if index not in shapes]


def called_computation(op: Operation, find: Callable[[str], Operation | None]) -> Operation:
    match op.attributes.get("called_computations"):
        case ArrayAttr((SymbolRefAttr(name),)) if function := find(name):
            return function
    raise op.error("needs one called computation")
