"""Scheduling the stages that visit each element of their results once, and the reductions inside them."""

import math

from befit.compiler.costs import Costs, task_count, vector_cycles
from befit.compiler.schedule.drafts import Draft, draft_of_reduction, draft_of_stage
from befit.dialects.schedules import Nest
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import Operation
from befit.kernels.indices import Index
from befit.kernels.stages import Stage, Tile

_CHEAP_BODY_CYCLES = 16
"""A body this short gets four vectors at a time, or the loop's own instructions would show."""
_TRANSPOSED_SIDE = 8
_NEAR_STRIDE = 4
"""Elements this close together are shuffled out of whole vectors."""
_UNROLLED_STEPS = 9
"""A 3 x 3 window is written out."""
_SHORTEST_ACROSS = 5
"""A shorter reduction does not pay for adding up a vector's lanes at its end."""


def schedule_map(stage: Stage, tile: Tile, cycles: float, costs: Costs) -> Nest:
    """A unit takes single steps of the outer loops, and a run of the first loop that makes the units enough."""
    draft = draft_of_stage(stage, tile)
    vectorise(draft, costs.lanes(stage.domain.element))
    loops, wanted = draft.loops, task_count(cycles)
    parallel, outer = 0, 1
    for loop in loops[:-1]:
        if loop.lanes > 1 or loop.cuts or outer * loop.size >= wanted:
            break
        parallel, outer = parallel + 1, outer * loop.size
    runs = min(math.ceil(wanted / outer), loops[parallel].steps) if loops else 1
    return Nest(tuple(loops), parallel, runs, grain=int(outer * runs > 1))


def _shares_loads(draft: Draft, native: int) -> bool:
    """Whether neighbours along the last loop but one read the same vectors, as a depthwise filter's pixels do."""
    if len(draft.loops) < 2 or draft.loops[-1].size < native:
        return False
    outer, inner = draft.symbols[-2:]
    return any(offset.factor(inner) == 1 and not offset.factor(outer) for _, offset in draft.probe.loads)


def vectorise(draft: Draft, native: int) -> None:
    if not draft.loops:
        return
    probe, last = draft.probe, len(draft.loops) - 1
    far = [
        load
        for load in probe.strided_loads(draft.symbols[last])
        if abs(load.factor(draft.symbols[last])) > _NEAR_STRIDE
    ]
    side = min(native, _TRANSPOSED_SIDE)
    is_reduction = any(op.regions for op in probe.ops)
    across = [at for at in range(last) if any(load.factor(draft.symbols[at]) == 1 for load in far)]
    if across and not is_reduction and min(draft.loops[across[0]].size, draft.loops[last].size) >= side:
        # A transposition: square tiles make both the loads and the stores contiguous.
        draft.vectorise(across[0], side)
        draft.vectorise(last, side)
    elif far and is_reduction:
        draft.vectorise(last, native)  # each lane runs a loop of its own
    elif is_reduction and _shares_loads(draft, native):
        draft.vectorise(last, 2 * native)
        draft.vectorise(last - 1, 2)
    else:
        is_cheap = sum(map(vector_cycles, probe.ops)) <= _CHEAP_BODY_CYCLES
        draft.vectorise_inner(native * (4 if is_cheap else 2), native)


def schedule_reduction(op: Operation, costs: Costs) -> Nest:
    """Lanes run either across the reduced dimensions, to be added up at the end, or along the results."""
    kept = [Index.symbol(size) for size in op.results[0].shape]
    draft = draft_of_reduction(op, kept)
    if identity_of(op.body) is not None and draft.loops:
        _vectorise_across(draft, [symbol for symbol in kept if symbol.terms], costs.lanes(op.operands[0].element))
    loops, steps = draft.loops, 1
    most = 1 if any(loop.lanes > 1 for loop in loops) else _UNROLLED_STEPS
    for at in reversed(range(len(loops))):
        steps *= loops[at].steps
        loops[at] = loops[at].replace(unrolled=steps <= most)
        if draft.probe.guards:  # the loops around are cut into pieces, each with its own copy of this code
            break
    return Nest(tuple(loops))


def _vectorise_across(draft: Draft, kept: list[Index], native: int) -> None:
    """Put lanes on the reduced loop that memory runs along, unless it runs along the results."""
    probe = draft.probe
    at = max(reversed(range(len(draft.loops))), key=lambda at: probe.contiguous_loads(draft.symbols[at]))
    size, symbol = draft.loops[at].size, draft.symbols[at]
    if not kept or (size >= _SHORTEST_ACROSS and len(probe.strided_loads(kept[-1])) > len(probe.strided_loads(symbol))):
        draft.vectorise(at, native * (4 if size >= 16 * native else 2 if size >= 4 * native else 1))
        draft.loops.append(draft.loops.pop(at))
