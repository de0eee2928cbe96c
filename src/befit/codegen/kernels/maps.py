"""Stages that visit each element of their results once: elementwise work, data movement and reductions."""

import math

from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.loops import Loops, Part
from befit.dialects.schedules import SCHEDULE, Nest
from befit.ir import Operation
from befit.kernels.indices import Index, Position, unravel
from befit.kernels.stages import Stage, Tile


def emit_map(frame: Frame, stage: Stage, tile: Tile) -> None:
    nest = stage.op.get(SCHEDULE, Nest)
    units = [*(loop.size for loop in nest.loops[: nest.parallel]), nest.runs]
    with frame.each(math.prod(units), nest.grain) as (task, unit):
        evaluator, (*steps, run) = Evaluator(task), unravel(unit, units)
        part, loops = Part(steps, run, nest.runs), Loops(task.code, evaluator.scope, frame.may_repeat)
        for at in loops.over(nest.loops, tile.box_of(stage.domain).origin, part):
            if stage.anchor:
                _update_in_place(evaluator, stage, stage.anchor, at)
            else:
                evaluator.store(stage, Position(stage.domain.shape, at))


def _update_in_place(evaluator: Evaluator, stage: Stage, op: Operation, at: list[Index]) -> None:
    """A `dynamic_update_slice` whose result is tied to its target writes the update alone."""
    target, update, *starts = op.operands
    place = Position(target.shape, evaluator.shifted(at, starts, target.shape, update.shape))
    evaluator.memories[stage.op.result].store(place, evaluator.at(update, at))
