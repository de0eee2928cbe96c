"""Moving out of a loop what is the same in every iteration."""

from collections.abc import Container

from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import FloatType, Operation
from befit.passes.simplify.matching import is_generated, known_trips, made_by, typical_bytes

_LARGE_BYTES = 512 << 10
"""More than stays in a core's own cache."""
_MOST_REPEATED_OPS = 4
_CHEAP = {
    f"stablehlo.{name}"
    for name in ["convert", "add", "subtract", "multiply", "negate", "compare", "select", "reshape", "transpose"]
}
_FUSING = ELEMENTWISE | {"stablehlo.dot_general", "stablehlo.dynamic_slice"}


def hoist_invariants(function: Operation) -> None:
    """Move loop-invariant ops ahead of their loop, unless they might hang, have an effect, or only inflate memory."""
    for loop in reversed([op for op in function.walk() if op.name == "stablehlo.while"]):
        assert loop.parent
        for block in (region.blocks[0] for region in loop.regions):
            invariants: dict[Operation, None] = {}
            for op in block:
                is_fixed = all(x.block is not block or x.producer in invariants for x in op.inputs())
                if op is not block.last and is_fixed and _ends_quietly(op):
                    invariants[op] = None
            staying = {inner for op in invariants for inner in _inflating(op, invariants)}
            for op in invariants:
                if op not in staying:
                    loop.parent.insert(op.detach(), loop)


def _ends_quietly(op: Operation) -> bool:
    return not any(
        inner.name in ("stablehlo.case", "func.call", "flow.ensemble")
        or is_host_call(inner)
        or (inner.name == "stablehlo.while" and known_trips(inner) is None)
        for inner in op.walk()
    )


def _inflating(root: Operation, invariants: Container[Operation]) -> list[Operation]:
    """The few cheap ops that make a large value from far less, as those that widen an int8 weight do.

    If its one user can compute the value as it goes, that is quicker than loading it.
    """
    if not _is_cheap(root) or typical_bytes(root.result) < _LARGE_BYTES:
        return []
    (user,) = root.result.users
    is_right = user.name == "flow.product" and user.operands[0] is not root.result
    if user in invariants or user.parent is not root.parent or not (is_right or user.name in _FUSING):
        return []
    ops, loaded = [root], 0
    for value in (value for op in ops for value in op.operands):  # `ops` grows on the way
        if (op := value.producer) and op in invariants and _is_cheap(op):
            ops.append(op)
        else:
            source = view.operands[0] if (view := made_by(value, "stablehlo.broadcast_in_dim")) else value
            loaded += 0 if is_generated(source) else typical_bytes(source)
    if is_right and any(op.name == "stablehlo.transpose" for op in ops):  # a tile would have to repeat that too
        return []
    is_worth_it = 0 < sum(op.name in ELEMENTWISE for op in ops) <= _MOST_REPEATED_OPS
    return ops if is_worth_it and 3 * loaded <= 2 * typical_bytes(root.result) else []


def _is_cheap(op: Operation) -> bool:
    """Converting from 8-bit and smaller floats takes many instructions."""
    if op.name not in _CHEAP or len(op.result.users) != 1:
        return False
    return all(not isinstance(x.element, FloatType) or x.element.width >= 16 for x in (*op.operands, op.result))
