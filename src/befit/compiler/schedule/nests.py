"""Scheduling the stages that visit each element of their results once, and the reductions inside them."""

import itertools

from befit.compiler.costs import Costs, vector_cycles
from befit.compiler.schedule.drafts import Draft, at_most, draft_of_reduction, draft_of_stage
from befit.dialects.schedules import SCHEDULE, Loop, Nest
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import Operation
from befit.kernels.indices import Index
from befit.kernels.stages import Stage, Tile
from befit.sizes import is_open, largest, surely, typical

_CHEAP_BODY_CYCLES = 16
"""A body this short gets four vectors at a time, or the loop's own instructions would show."""
_TRANSPOSED_SIDE = 8
_NEAR_STRIDE = 4
"""Elements this close together are shuffled out of whole vectors."""
_UNROLLED_STEPS = 9
"""A 3 x 3 window is written out."""
_SHORTEST_ACROSS = 5
"""A shorter reduction does not pay for adding up a vector's lanes at its end."""
_DOTS_SIDE, _CHEAP_TERM_CYCLES = 4, 4
"""Joint dot products come in tiles of about this side. Each has its own copy of the code for a term."""
_MOST_SLIDING_STEPS, _SHORTEST_SLIDING_ROW = 16, 16
_FILTER_SUMS = 8
"""In vectors. With fewer, each multiply-add would wait for the one before."""
_WORTH_ALIGNING = 12
"""In vectors."""
_OPEN_TASKS = 32
"""Where the work is open, the loop that is cut into runs is chosen as if for so many."""


def schedule_map(stage: Stage, tile: Tile, tasks: int, costs: Costs) -> Nest:
    """A unit takes single steps of the outer loops, and a run of the first loop that makes the units enough."""
    draft = draft_of_stage(stage, tile)
    native, registers = costs.lanes(stage.domain.element), costs.machine.vector_registers
    inner = next((op.get(SCHEDULE, Nest) for op in stage.fused if op.name == "stablehlo.reduce"), Nest())
    if not inner.joint or not draft.loops:
        vectorise(draft, native)
        draft.loops[-1:] = [_aligned(loop, native) for loop in draft.loops[-1:]]
    elif inner.loops[-1].lanes > 1:  # a vector of sums for each result, and a load for each row and each column
        columns = draft.loops[-1].size if surely(draft.loops[-1].size <= _DOTS_SIDE + 1) else _DOTS_SIDE
        _tile(draft, min(registers // 2 // columns, _DOTS_SIDE), columns)
    else:  # a filter, whose rows share their loads
        vectors = 1 if surely(draft.loops[-1].size <= native) else 2
        _tile(draft, _FILTER_SUMS // vectors, vectors * native)
    loops, wanted = draft.loops, _OPEN_TASKS if is_open(tasks) else tasks
    if costs.machine.is_gpu and loops and tasks != 1:  # a thread for each step
        parallel = next((at for at, loop in enumerate(loops) if loop.lanes > 1 or loop.cuts), len(loops) - 1)
        return Nest(tuple(loops), parallel, largest(loops[parallel].steps, 1), grain=1)
    parallel, outer = 0, 1
    for loop in loops[:-1]:
        if loop.lanes > 1 or loop.cuts or typical(outer * loop.size) >= wanted:
            break
        parallel, outer = parallel + 1, outer * loop.size
    if not loops or tasks == 1:
        return Nest(tuple(loops))
    runs = (tasks - 1) // outer + 1
    if is_open(runs):
        return Nest(tuple(loops), parallel, runs, grain=largest(outer // tasks, 1))
    runs = at_most(runs, loops[parallel].steps)
    return Nest(tuple(loops), parallel, runs, grain=int(outer * runs != 1))


def _aligned(loop: Loop, native: int) -> Loop:
    """A long piece that starts at an odd place, as a stencil's does, would store each vector across two cache lines."""
    if loop.lanes < native or is_open(loop.size, *loop.cuts) or loop.size % native:
        return loop
    pieces = itertools.pairwise((*loop.cuts, loop.size))
    more = {start + -start % native for start, stop in pieces if stop - start >= _WORTH_ALIGNING * native}
    return loop.replace(cuts=tuple(sorted({*loop.cuts, *more})))


def _tile(draft: Draft, rows: int, columns: int) -> None:
    for at, lanes in zip(reversed(range(len(draft.loops))), (columns, rows)):
        draft.vectorise(at, lanes)


def _shares_loads(draft: Draft, native: int) -> bool:
    """Whether neighbours along the last loop but one read the same vectors, as a depthwise filter's pixels do."""
    if len(draft.loops) < 2 or typical(draft.loops[-1].size) < native:
        return False
    outer, inner = draft.symbols[-2:]
    return any(offset.factor(inner) == 1 and not offset.moves_with(outer) for _, offset in draft.probe.loads)


def vectorise(draft: Draft, native: int) -> None:
    if not draft.loops:
        return
    probe, last = draft.probe, len(draft.loops) - 1
    far = [
        load
        for load in probe.strided_loads(draft.symbols[last])
        if not surely(abs(load.factor(draft.symbols[last])) <= _NEAR_STRIDE)
    ]
    side = min(native, _TRANSPOSED_SIDE)
    is_reduction = any(op.regions for op in probe.ops)
    across = [at for at in range(last) if any(load.factor(draft.symbols[at]) == 1 for load in far)]
    if across and not is_reduction and all(typical(draft.loops[at].size) >= side for at in (across[0], last)):
        # A transposition: square tiles make both the loads and the stores contiguous.
        draft.vectorise(across[0], side)
        draft.vectorise(last, side)
    elif far and is_reduction:
        draft.vectorise(last, native)  # each lane runs a loop of its own
    elif is_reduction and _shares_loads(draft, native):
        _tile(draft, 2, 2 * native)
    else:
        is_cheap = sum(map(vector_cycles, probe.ops)) <= _CHEAP_BODY_CYCLES
        draft.vectorise_inner(native * (4 if is_cheap else 2), native)


def schedule_reduction(op: Operation, costs: Costs) -> Nest:
    """Lanes run either across the reduced dimensions, to be added up at the end, or along the results."""
    origin = [Index.symbol(size) for size in op.results[0].shape]
    draft, kept = draft_of_reduction(op, origin), [symbol for symbol in origin if symbol.terms]
    native, joint = costs.lanes(op.operands[0].element), False
    if identity_of(op.body) is not None and draft.loops:
        joint = _vectorise_across(draft, kept, native)
        if all(loop.lanes == 1 for loop in draft.loops) and (sliding := _sliding_loops(draft, kept, native)):
            return Nest(sliding, joint=True)
    loops, steps = draft.loops, 1
    most = 1 if any(loop.lanes > 1 for loop in loops) else _UNROLLED_STEPS
    for at in reversed(range(len(loops))):
        steps *= loops[at].steps
        loops[at] = loops[at].replace(unrolled=not is_open(steps) and steps <= most)
        if draft.probe.guards:  # the loops around are cut into pieces, each with its own copy of this code
            break
    return Nest(tuple(loops), joint=joint)


def _sliding_loops(draft: Draft, kept: list[Index], native: int) -> tuple[Loop, ...]:
    """Where a filter moves down an image, a row of results reads at one tap what the row below read at the tap before.

    With some of those taps written out in the innermost loop, several rows share the loads.
    """
    probe = draft.probe
    shortest = min(2 * native, _SHORTEST_SLIDING_ROW)
    if len(kept) < 2 or typical(kept[-1].bounds()[1]) < shortest - 1 or probe.guards or probe.strided_loads(kept[-1]):
        return ()
    for loop, symbol in zip(draft.loops, draft.symbols):
        if is_open(loop.size):
            continue
        divisors = (n for n in range(1, _MOST_SLIDING_STEPS + 1) if loop.size % n == 0)
        steps = max(divisors) if loop.size >= 2 * _MOST_SLIDING_STEPS else loop.size
        if steps > 3 and any(0 != offset.factor(symbol) == offset.factor(kept[-2]) for _, offset in probe.loads):
            others = [
                Loop(loop.dim, loop.size // steps, loop.stride * steps),
                *(x for x in draft.loops if x is not loop),
            ]
            return *(x for x in others if x.size != 1), loop.replace(size=steps, unrolled=True)
    return ()


def _vectorise_across(draft: Draft, kept: list[Index], native: int) -> bool:
    """Put lanes on the reduced loop that memory runs along, unless it runs along the results, and those fill a vector.

    Returns whether the sums are dot products that share an operand, and so had best be joint.
    """
    probe = draft.probe
    at = max(reversed(range(len(draft.loops))), key=lambda at: probe.contiguous_loads(draft.symbols[at]))
    size, symbol = typical(draft.loops[at].size), draft.symbols[at]
    strided = len(probe.strided_loads(symbol))
    if kept:
        is_short = not strided and typical(kept[-1].bounds()[1]) < native - 1 and size >= 4 * native
        if not is_short and (size < _SHORTEST_ACROSS or len(probe.strided_loads(kept[-1])) <= strided):
            return False
    along = [offset for _, offset in probe.loads if offset.moves_with(symbol)]
    is_cheap = not probe.guards and not strided and sum(map(vector_cycles, probe.ops)) <= _CHEAP_TERM_CYCLES
    joint = is_cheap and size >= native and any(not offset.moves_with(x) for offset in along for x in kept[-2:])
    draft.vectorise(
        at, native * (1 if joint or size < 4 * native else 4 if surely(draft.loops[at].size >= 16 * native) else 2)
    )
    draft.loops.append(draft.loops.pop(at))
    return joint
