"""Simplifying loops and branches."""

from collections.abc import Callable, Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.branches import taken_branch
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import splat_of

_BRANCH_RULES: Rules[Hlo] = Rules()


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
