"""Simplifying loops and branches."""

from collections.abc import Callable, Container, Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.branches import taken_branch
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import Block, FloatType, Operation, Value
from befit.ir.dtypes import tensor_bytes
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import is_generated, made_by, splat_of

_BRANCH_RULES: Rules[Hlo] = Rules()

_LARGE_BYTES = 512 << 10
"""More than stays in a core's own cache."""
_MOST_REPEATED_OPS = 4
_CHEAP = {
    f"stablehlo.{name}"
    for name in ["convert", "add", "subtract", "multiply", "negate", "compare", "select", "reshape", "transpose"]
}
_FUSING = ELEMENTWISE | {"stablehlo.dot_general", "stablehlo.dynamic_slice"}


@_BRANCH_RULES.on("stablehlo.case", "stablehlo.if")
def take_known_branch(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
    index = 0 if len(op.regions) == 1 else splat_of(op.operands[0])
    if index is None:
        return None
    branch = taken_branch(op, int(index))
    return hlo.splice(branch) if types_of(branch.terminator.operands) == types_of(op.results) else None


@_BRANCH_RULES.on("stablehlo.case", "stablehlo.if")
def drop_idle_branch_results(hlo: Hlo, op: Operation) -> list[Value] | None:
    """Drop the results that are unused, and those for which every branch returns the same outer value."""
    ends = [region.blocks[0].terminator for region in op.regions]
    choices = list(zip(*(end.operands for end in ends)))
    kept = [
        at
        for at, (result, (first, *others)) in enumerate(zip(op.results, choices))
        if result.users and (set(others) != {first} or first.type is not result.type)
    ]
    if len(kept) == len(op.results):
        return None
    for end in ends:
        end.set_operands([end.operands[at] for at in kept])
    return _rebuilt(hlo, op, list(op.operands), kept, [choice[0] for choice in choices])


def rules(is_pure: Callable[[Operation], bool]) -> Rules[Hlo]:
    loop_rules: Rules[Hlo] = Rules()

    @loop_rules.on("stablehlo.while")
    def drop_idle_loop_state(hlo: Hlo, op: Operation) -> list[Value] | None:
        """State that never changes is read from outside the loop. State that nothing depends on is dropped."""
        condition, body = (region.blocks[0] for region in op.regions)
        yielded = body.terminator.operands
        if len({types_of(state) for state in (op.operands, op.results, condition.arguments, body.arguments)}) > 1:
            return None
        fixed = {at for at, value in enumerate(yielded) if value in (body.arguments[at], op.operands[at])}
        used = {at for at, result in enumerate(op.results) if result.users or condition.arguments[at].users} - fixed
        effects = [value for inner in body if inner is not body.last and not is_pure(inner) for value in inner.inputs()]
        kept = sorted(_state_behind(body, used, effects) - fixed)
        if len(kept) == len(op.results):
            return None
        body.terminator.set_operands([yielded[at] for at in kept])
        for block in (condition, body):
            for at in set(range(len(yielded))).difference(kept):
                block.arguments[at].replace_uses(op.operands[at])
            block.set_arguments([block.arguments[at] for at in kept])
        return _rebuilt(hlo, op, [op.operands[at] for at in kept], kept, list(op.operands))

    return _BRANCH_RULES | loop_rules


def _state_behind(body: Block, needed: set[int], values: list[Value]) -> set[int]:
    """The needed state, and all that it and these values depend on, over any number of iterations."""
    yielded, needed = body.terminator.operands, set(needed)
    pending, seen = values + [yielded[at] for at in needed], set[Operation]()
    while pending:
        value = pending.pop()
        if value.owner is body and value.index not in needed:
            needed.add(value.index)
            pending.append(yielded[value.index])
        elif (op := value.producer) and op.parent is body and op not in seen:
            seen.add(op)
            pending += op.inputs()
    return needed


def _rebuilt(hlo: Hlo, op: Operation, operands: list[Value], kept: list[int], others: list[Value]) -> list[Value]:
    regions, op.regions = op.regions, ()
    smaller = hlo.create(op.name, operands, [op.results[at].type for at in kept], op.attributes, regions)
    results = dict(zip(kept, smaller.results))
    return [results.get(at, other) for at, other in enumerate(others)]


def hoist_invariants(function: Operation) -> None:
    """Move loop-invariant ops ahead of their loop, unless they might hang, have an effect, or only inflate memory."""
    for loop in reversed([op for op in function.walk() if op.name == "stablehlo.while"]):
        assert loop.parent
        for block in (region.blocks[0] for region in loop.regions):
            invariants: dict[Operation, None] = {}
            for op in block:
                may_not_end = op.name in ("stablehlo.while", "stablehlo.case", "func.call") or is_host_call(op)
                is_fixed = all(x.block is not block or x.producer in invariants for x in op.inputs())
                if op is not block.last and not may_not_end and is_fixed:
                    invariants[op] = None
            staying = {inner for op in invariants for inner in _inflating(op, invariants)}
            for op in invariants:
                if op not in staying:
                    loop.parent.insert(op.detach(), loop)


def _inflating(root: Operation, invariants: Container[Operation]) -> list[Operation]:
    """The few cheap ops that make a large value from far less, as those that widen an int8 weight do.

    If its one user can compute the value as it goes, that is quicker than loading it.
    """
    if not _is_cheap(root) or tensor_bytes(root.result.tensor) < _LARGE_BYTES:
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
            loaded += 0 if is_generated(source) else tensor_bytes(source.tensor)
    if is_right and any(op.name == "stablehlo.transpose" for op in ops):  # a tile would have to repeat that too
        return []
    is_worth_it = 0 < sum(op.name in ELEMENTWISE for op in ops) <= _MOST_REPEATED_OPS
    return ops if is_worth_it and 3 * loaded <= 2 * tensor_bytes(root.result.tensor) else []


def _is_cheap(op: Operation) -> bool:
    """Converting from 8-bit and smaller floats takes many instructions."""
    if op.name not in _CHEAP or len(op.result.users) != 1:
        return False
    return all(not isinstance(x.element, FloatType) or x.element.width >= 16 for x in (*op.operands, op.result))
