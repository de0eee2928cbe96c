"""What one run of a kernel computes and moves, counted from its IR. Open sizes count as their typical values."""

from collections import Counter
from dataclasses import dataclass

from befit.dialects import flow, func, stream
from befit.dialects.flow import product_depth
from befit.dialects.packing import packing_of
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import FloatType, Operation, TensorType, Type, Value
from befit.ir.dtypes import element_bytes, tensor_bytes
from befit.runtime.signature import dtype_named
from befit.sizes import typical

_LONGEST_SIZE = 32
_VIEWS = "broadcast_in_dim concatenate dynamic_slice gather pad reshape reverse slice transpose"
_ELEMENT_FOR_ELEMENT = frozenset({*ELEMENTWISE, "flow.windows", *(f"stablehlo.{name}" for name in _VIEWS.split())})
"""One element of the result takes at most one of each operand."""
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
    """Of all products, and of reductions and elementwise ops on floats. A function such as tanh counts as one, a
    library op as none, and a Winograd convolution as the multiplications that it really makes."""
    bytes_moved: int
    """Each byte of the results, and of the operands as far as the results need it, once."""


def spelled(type: Type) -> str:
    """As signatures spell an array."""
    return (
        f"{dtype_named(str(type.element))}{[_short(size) for size in type.shape]}".replace("'", "")
        if isinstance(type, TensorType)
        else str(type)
    )


def _short(size: int) -> str:
    return repr(size) if len(repr(size)) <= _LONGEST_SIZE else "..."


def work_of(kernel: Operation) -> Work:
    signature, ties = func.type_of(kernel), flow.tied_operands(kernel)
    needed = _elements_needed(kernel)
    moved = sum(needed[x] * element_bytes(x.element) for x in kernel.body.arguments if x.index not in ties)
    moved += sum(tensor_bytes(result.tensor) for result, tie in zip(kernel.body.terminator.operands, ties) if tie < 0)
    return Work(
        list(map(spelled, signature.inputs)),
        list(map(spelled, signature.results)),
        list(dict.fromkeys(_short_name(op) for op in kernel.body if op.name not in _ONLY_MOVING)),
        typical(sum(_flops(op, needed) for op in kernel.body)),
        typical(moved),
    )


def work_of_ensemble(op: Operation) -> Work:
    """Its arithmetic is not counted, since that depends on how long each member runs."""
    moved = sum(each.length for each in stream.ranges_of(op)[1:])
    return Work([], [f"{op.integer('members')!r} members"], ["ensemble"], 0, typical(moved))


def _short_name(op: Operation) -> str:
    return op.string("call_target_name", op.name.partition(".")[2])


def _elements_needed(kernel: Operation) -> Counter[Value]:
    """A kernel computes only what its results need: of `exp(x).T[3]`, one column of `x`."""
    needed: Counter[Value] = Counter()
    for op in reversed(list(kernel.body)):
        for operand in op.operands:
            whole = typical(operand.tensor.size)
            is_indices = op.name == "stablehlo.gather" and operand is not op.operands[0]
            read = needed[op.result] if op.name in _ELEMENT_FOR_ELEMENT and not is_indices else whole
            needed[operand] = min(whole, needed[operand] + read)
    return needed


def _terms(product: Operation) -> int:
    packing = packing_of(product)
    return product_depth(product) // packing.words * packing.terms if packing else product_depth(product)


def _flops(op: Operation, needed: Counter[Value]) -> int:
    if op.name == "flow.product":
        return 2 * op.result.tensor.size * _terms(op)
    if not op.results or not op.operands or not isinstance(op.operands[0].element, FloatType):
        return 0
    if op.name == "stablehlo.reduce":
        return op.operands[0].tensor.size
    return needed[op.result] * (2 if op.name == "flow.multiply_add" else 1) if op.name in ELEMENTWISE else 0
