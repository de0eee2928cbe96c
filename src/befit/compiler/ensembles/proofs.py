"""Proving that members do not affect one another, although an `any` over all of them steers their loop.

Two uses of such an `any` are harmless.

*Stopping.* Under `vmap`, a loop goes on while any member wants to. If a member that is done stays as it is, it cannot
tell how long the others went on, and a tile may stop when its own members are done.

*A flag that only falls.* Diffrax starts every member's step afresh while any member is on its first. Such an `any` is
true for the first few iterations and false ever after, so all that a tile needs to know is that number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from befit.compiler.ensembles.axes import Axes, Axis, MemberDims, slots_of
from befit.compiler.ensembles.terms import FALSE, TRUE, Term, Terms
from befit.dialects.stablehlo.reducers import combining_op
from befit.ir import I1, Block, Operation, Value
from befit.passes.simplify.matching import before, splat_of, wide_dims


@dataclass
class Independence:
    """What has been proved of one op, for one axis."""

    dims: MemberDims
    uneven: set[Operation] = field(default_factory=set)
    """The loops whose members stop at different times."""
    flag: Operation | None = None
    """The `any` of a flag that only falls, in the body of the op itself."""


def prove(axes: Axes, chosen: Sequence[Axis]) -> Independence | Operation:
    """Or else the op that stands in the way."""
    if (dims := axes.member_dims(chosen)) is None:
        return axes.root
    found, mixers = Independence(dims), axes.mixers(chosen)
    if obstacle := next((op for op in mixers if not _is_any(op)), None):
        return obstacle
    for op in mixers:
        loop = op.parent_op
        if not loop or loop.name != "stablehlo.while" or op is axes.root:
            return op
        if op.parent is loop.body and loop not in found.uneven and _stops_harmlessly(loop, op, axes, dims):
            found.uneven.add(loop)
        elif op.parent is not loop.body and loop is axes.root and not found.flag and _only_falls(op):
            found.flag = op
        else:
            return op
    return found


def _is_any(op: Operation) -> bool:
    combining = combining_op(op.body) if op.name == "stablehlo.reduce" else None
    is_or = combining is not None and combining.name == "stablehlo.or" and combining.result.element is I1
    return is_or and op.result.tensor.size == 1 and splat_of(op.operands[1]) == 0


def _given(block: Block, terms: Sequence[Term]) -> dict[Value, Term]:
    return dict(zip(block.arguments, terms))


def _only_falls(any_op: Operation) -> bool:
    flag, body, terms = before(any_op.operands[0], "stablehlo.reshape"), any_op.parent, Terms()
    if body is None or flag.owner is not body:
        return False
    state = [terms.of(x) for x in body.arguments]
    return terms.run(body, _given(body, state), [state[flag.index]])[0][flag.index] == FALSE


def _stops_harmlessly(loop: Operation, any_op: Operation, axes: Axes, dims: MemberDims) -> bool:
    condition, body = (region.blocks[0] for region in loop.regions)
    terms, wish = Terms(), any_op.operands[0]
    state = [terms.of(x) for x in body.arguments]

    def wish_in(state: Sequence[Term]) -> Term:
        return terms.run(condition, _given(condition, state))[1].get(wish, terms.of(wish))

    def implies_wish(mask: Value) -> bool:
        """Equinox carries each member's wish from step to step, as a mask. The proof is by induction."""
        initial = [terms.of(x) for x in loop.operands]
        steps = (terms.run(body, _given(body, state) | {mask: case})[0] for case in (TRUE, FALSE))
        return all(now[mask.index] == FALSE or wish_in(now) <= now[mask.index] for now in (initial, *steps))

    is_counted = any(
        result.users and result not in dims for result in loop.results
    )  # shared state tells the iterations
    if is_counted or terms.run(condition, _given(condition, state) | {any_op.result: FALSE})[0] != [FALSE]:
        return False
    # That induction takes a mask as all true or all false, which covers a mixed one only if its places never meet.
    slot = slots_of(any_op)[0]
    meetings = {frozenset(axes.mixers([axes.of(slot, dim)])) for dim in wide_dims(wish.shape)}
    masks = [x for x in body.arguments if x.type is wish.type and x in dims] if len(meetings) == 1 else []
    places = [axes.of(slot, dim) for dim in wide_dims(wish.shape)]
    masks = [x for x in masks if [axes.of(x, dim) for dim in wide_dims(x.shape)] == places and implies_wish(x)]
    if (own := wish_in(state)) == TRUE:
        return False
    done = [own, *(state[mask.index] for mask in masks)]
    following = terms.run(body, _given(body, state), done)[0]
    unchanged = [FALSE if any(each <= term for each in done) else term for term in state]
    return all(new == old for new, old, x in zip(following, unchanged, body.arguments) if x in dims)


def decide_wishes(loop: Operation) -> list[Value]:
    """The values in a loop's body that repeat its condition, and so are true. With one member, those are its masks."""
    condition, body = (region.blocks[0] for region in loop.regions)
    terms = Terms()
    state = [terms.of(x) for x in body.arguments]
    (holds,), known = terms.run(condition, _given(condition, state))[0], terms.run(body, _given(body, state))[1]
    return [x for x, term in known.items() if x.element is I1 and x.tensor.size == 1 and term and term <= holds]
