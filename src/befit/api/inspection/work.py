"""What one run of a kernel computes and moves, counted from its IR."""

from dataclasses import dataclass

from befit.codegen.kernels.cost import product_depth
from befit.dialects import flow, func
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import FloatType, Operation, TensorType, Type, Value
from befit.ir.dtypes import tensor_bytes
from befit.runtime.signature import dtype_named

_READING_A_PART = frozenset({"stablehlo.gather", "stablehlo.slice", "stablehlo.dynamic_slice"})
_ONLY_MOVING = frozenset(
    {"flow.stage", "flow.windows", "flow.tensor.empty", "func.return"}
    | {f"stablehlo.{name}" for name in ("constant", "reshape", "transpose", "broadcast_in_dim", "slice", "iota")}
)


@dataclass(frozen=True)
class Work:
    operands: list[str]
    results: list[str]
    ops: list[str]
    """The distinct ops that compute something, in order."""
    flops: int
    """Of products, reductions and elementwise ops on floats. A function such as tanh counts as one, a library op as
    none, and a Winograd convolution as the multiplications that it really makes."""
    bytes_moved: int
    """Each byte of the operands and results that is touched, once."""


def spelled(type: Type) -> str:
    """As signatures spell an array."""
    return f"{dtype_named(str(type.element))}{list(type.shape)}" if isinstance(type, TensorType) else str(type)


def work_of(kernel: Operation) -> Work:
    signature, ties = func.type_of(kernel), flow.tied_operands(kernel)
    moved = sum(_bytes_read(operand) for operand in kernel.body.arguments if operand.index not in ties)
    moved += sum(tensor_bytes(result.tensor) for result, tie in zip(kernel.body.terminator.operands, ties) if tie < 0)
    return Work(
        list(map(spelled, signature.inputs)),
        list(map(spelled, signature.results)),
        list(dict.fromkeys(_short_name(op) for op in kernel.body if op.name not in _ONLY_MOVING)),
        sum(map(_flops, kernel.body)),
        moved,
    )


def _short_name(op: Operation) -> str:
    return op.string("call_target_name", op.name.partition(".")[2])


def _bytes_read(operand: Value) -> int:
    whole = tensor_bytes(operand.tensor)
    if all(user.name in _READING_A_PART and user.operands[0] is operand for user in operand.users):
        return min(whole, sum(tensor_bytes(user.result.tensor) for user in operand.users))
    return whole


def _flops(op: Operation) -> int:
    if not op.results or not op.operands or not isinstance(op.operands[0].element, FloatType):
        return 0
    if op.name == "flow.product":
        return 2 * op.result.tensor.size * product_depth(op)
    if op.name == "stablehlo.reduce":
        return op.operands[0].tensor.size
    return op.result.tensor.size if op.name in ELEMENTWISE else 0
