"""Simplifying loops and branches."""

from befit.compiler.tensor.matching import splat_of
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.branches import taken_branch
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import Block, Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()

_VIEWS = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "iota", "reshape", "slice")}


@RULES.on("stablehlo.case")
def take_known_branch(hlo: Hlo, op: Operation) -> list[Value] | None:
    index = splat_of(op.operands[0])
    if index is None and len(op.regions) > 1:
        return None
    return hlo.inline(taken_branch(op, int(index or 0)), [])


@RULES.on("stablehlo.case")
def drop_idle_branch_results(hlo: Hlo, op: Operation) -> list[Value] | None:
    """Those that are unused, and those that every branch takes from the same value outside."""
    ends = [region.blocks[0].terminator for region in op.regions]
    choices = list(zip(*(end.operands for end in ends)))
    kept = [result.index for result in op.results if result.users and len(set(choices[result.index])) > 1]
    if len(kept) == len(op.results):
        return None
    for end in ends:
        end.set_operands([end.operands[at] for at in kept])
    return _rebuilt(hlo, op, list(op.operands), kept, [choice[0] for choice in choices])


@RULES.on("stablehlo.while")
def drop_idle_loop_state(hlo: Hlo, op: Operation) -> list[Value] | None:
    """State that never changes is read from outside the loop. State that nothing depends on is dropped."""
    condition, body = (region.blocks[0] for region in op.regions)
    yielded = body.terminator.operands
    fixed = {at for at, value in enumerate(yielded) if value in (body.arguments[at], op.operands[at])}
    needed = {at for at, result in enumerate(op.results) if result.users or condition.arguments[at].users} - fixed
    kept = sorted(_state_behind(body, needed) - fixed)
    if len(kept) == len(op.results):
        return None
    body.terminator.set_operands([yielded[at] for at in kept])
    for block in (condition, body):
        for at in set(range(len(yielded))).difference(kept):
            block.arguments[at].replace_uses(op.operands[at])
        block.set_arguments([block.arguments[at] for at in kept])
    return _rebuilt(hlo, op, [op.operands[at] for at in kept], kept, list(op.operands))


def _state_behind(body: Block, needed: set[int]) -> set[int]:
    """The state that the needed state depends on, over any number of iterations."""
    yielded, needed = body.terminator.operands, set(needed)
    pending, seen = [yielded[at] for at in needed], set[Operation]()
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
    """Move out of each loop what is the same in every iteration. That is safe for all that cannot fail or hang."""
    for loop in reversed([op for op in function.walk() if op.name == "stablehlo.while"]):
        assert loop.parent
        for block in (region.blocks[0] for region in loop.regions):
            for op in block:
                may_not_end = op.name in ("stablehlo.while", "stablehlo.case", "func.call") or is_host_call(op)
                if op is not block.last and not may_not_end and all(x.block is not block for x in op.inputs()):
                    loop.parent.insert(op.detach(), loop)


def sink_free_values(function: Operation) -> None:
    """Give each region its own copy of the constants and views that it uses, so that they can be fused there."""
    for op in reversed(list(function.walk())):
        is_view = op.name in _VIEWS and not in_registers(op.result.type)
        if is_view or (
            op.name == "stablehlo.constant" and (op.result.tensor.size <= 1 or splat_of(op.result) is not None)
        ):
            copies: dict[Block, Operation] = {}
            for user in list(op.result.users):
                if (block := user.parent) and block is not op.parent:
                    if block not in copies:
                        copies[block] = block.insert(op.clone(), block.first)
                    user.set_operands([copies[block].result if x is op.result else x for x in user.operands])
            if not op.result.users:
                op.erase()
