"""`lax.map`, and any scan that carries nothing: each iteration is a member."""

from __future__ import annotations

from befit.compiler.ensembles.outlining import TileOutline
from befit.compiler.ensembles.tiles import Tiles
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I32, I64, Operation, Value
from befit.passes.simplify.matching import known_trips, made_by, splat_of


def rows_written(loop: Operation) -> dict[int, Operation] | None:
    """If all of a loop's state counts from 0 or gets its row of that number, and no more: the updates, by state."""
    condition, body = (region.blocks[0] for region in loop.regions)
    ends, trips = body.terminator.operands, known_trips(loop)
    counters = {x for x in body.arguments if _counts(x, loop.operands[x.index], ends[x.index])}
    updates = {
        x.index: made_by(ends[x.index], "stablehlo.dynamic_update_slice") for x in body.arguments if x not in counters
    }

    def writes_its_row(at: int, op: Operation | None) -> bool:
        if not op or op.operands[0] is not body.arguments[at] or not op.result.shape or op.operands[2] not in counters:
            return False
        is_private = len(op.operands[0].users) == len(op.result.users) == 1 and ends.count(op.result) == 1
        is_row = (trips, *op.operands[1].shape[1:]) == op.result.shape and op.operands[1].shape[0] == 1
        return (
            is_private and is_row and not condition.arguments[at].users and body.terminator not in op.operands[0].users
        )

    is_map = updates and all(writes_its_row(*each) for each in updates.items())
    # A narrow counter beside the loop's own might wrap around.
    is_counted = any(loop.results[x.index].users or x.element not in (I32, I64) for x in counters)
    return (
        {at: op for at, op in updates.items() if op}
        if is_map and trips not in (None, 0, 1) and not is_counted
        else None
    )


def _counts(argument: Value, initial: Value, following: Value) -> bool:
    step = made_by(following, "stablehlo.add")
    is_step = step is not None and step.operands[0] is argument and splat_of(step.operands[1]) == 1
    return is_step and not argument.shape and splat_of(initial) == 0


def outline_map(loop: Operation, updates: dict[int, Operation], name: str) -> TileOutline:
    body, count, hlo = loop.regions[1].blocks[0], next(iter(updates.values())).result.shape[0], Hlo.ahead_of(loop)
    outline = TileOutline(name, Tiles(count, 1), loop)
    for counter in (x for x in body.arguments if x.index not in updates):
        outline.copies[counter] = outline.take_number(hlo, counter.element)
    for op in body:
        if op is not body.last and op not in updates.values():
            outline.copy(op)
    rows = [outline.take(op.operands[1]) for op in updates.values()]
    outline.dims |= dict.fromkeys(rows, 0)
    outline.give(rows)
    for at, result in zip(updates, outline.call(hlo)):
        loop.results[at].replace_uses(result)
    loop.erase()
    return outline
