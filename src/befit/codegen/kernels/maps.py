"""Stages that visit each element of their results once: elementwise work, data movement and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable

from befit.codegen.kernels.cost import lanes_for, vector_cycles
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.indices import ZERO, Index, Position, unravel
from befit.codegen.kernels.nests import Box, Loops, Nest, Part
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.stages import Stage
from befit.ir import Operation, Value

_CHEAP_BODY_CYCLES = 16
_TRANSPOSED_SIDE = 8
_NEAR_STRIDE = 4


def emit_map(frame: Frame, stage: Stage, tiles: int, tile: Index) -> None:
    root = stage.op.operands[0]
    box = Box.tile(root.shape, tiles, tile)
    nest = Nest.plan(box, lambda at: stage.survey(frame.memories, Position(root.shape, at)))
    _run(frame, nest, root, box, stage.cycles, lambda evaluator, at: stage.store(evaluator, Position(root.shape, at)))


def emit_copy(
    frame: Frame, source: Value, box: Box, store: Callable[[Evaluator, list[Index]], None], cycles: float
) -> None:
    """Visit a box of `source`, for a `store` that lays it out in a way of its own."""

    def survey(at: list[Index]) -> Probe:
        probe = Probe(frame.memories)
        probe.at(source, at)
        probe.uses += at  # keeps the loops apart
        return probe

    _run(frame, Nest.plan(box, survey), source, box, cycles, store)


def emit_update_in_place(frame: Frame, stage: Stage, op: Operation) -> None:
    """A `dynamic_update_slice` whose result is tied to its target writes the update alone."""
    target, update, *starts = op.operands

    def store(evaluator: Evaluator, at: list[Index]) -> None:
        place = Position(target.shape, evaluator.shifted(at, starts, target.shape, update.shape))
        evaluator.memories[stage.op.result].store(place, evaluator.at(update, at))

    emit_copy(frame, update, Box.tile(update.shape), store, stage.cycles * update.tensor.size / target.tensor.size)


def _run(
    frame: Frame, nest: Nest, root: Value, box: Box, cycles: float, body: Callable[[Evaluator, list[Index]], None]
) -> None:
    _vectorise(nest, lanes_for(root.element, frame.target))
    axes, wanted = nest.axes, frame.tasks_for(cycles)
    # Tasks take single steps of the outer loops, and runs of the first loop that makes them enough.
    depth, outer = 0, 1
    while (
        depth < len(axes) - 1 and axes[depth].lanes == 1 and not axes[depth].cuts and outer * axes[depth].size < wanted
    ):
        depth, outer = depth + 1, outer * axes[depth].size
    runs = min(math.ceil(wanted / outer), axes[depth].steps) if axes else 1
    with frame.each(outer * runs, cycles) as (task, unit):
        *steps, run = unravel(unit, [*(axis.size for axis in axes[:depth]), runs])
        evaluator = Evaluator(task)
        for at in Loops(task.code, evaluator.scope).over(
            axes, box.origin, Part(steps, run if runs > 1 else ZERO, runs)
        ):
            body(evaluator, at)


def _shares_loads(nest: Nest, native: int) -> bool:
    """Whether neighbours along the last loop but one read the same vectors, as a depthwise filter's pixels do."""
    if len(nest.axes) < 2 or nest.axes[-1].size < native:
        return False
    outer, inner = nest.symbols[-2:]
    return any(offset.factor(inner) == 1 and not offset.factor(outer) for _, offset in nest.probe.loads)


def _vectorise(nest: Nest, native: int) -> None:
    if not nest.axes:
        return
    probe, last = nest.probe, len(nest.axes) - 1
    far = [
        load for load in probe.strided_loads(nest.symbols[last]) if abs(load.factor(nest.symbols[last])) > _NEAR_STRIDE
    ]
    side = min(native, _TRANSPOSED_SIDE)
    is_reduction = any(op.regions for op in probe.ops)
    across = [at for at in range(last) if any(load.factor(nest.symbols[at]) == 1 for load in far)]
    if across and not is_reduction and min(nest.axes[across[0]].size, nest.axes[last].size) >= side:
        # A transposition: square tiles make both the loads and the stores contiguous.
        nest.vectorise(across[0], side)
        nest.vectorise(last, side)
    elif far and is_reduction:
        nest.vectorise(last, native)  # each lane runs a loop of its own
    elif is_reduction and _shares_loads(nest, native):
        nest.vectorise(last, 2 * native)
        nest.vectorise(last - 1, 2)
    else:
        is_cheap = sum(map(vector_cycles, probe.ops)) <= _CHEAP_BODY_CYCLES
        nest.vectorise_inner(native * (4 if is_cheap else 2), native)
