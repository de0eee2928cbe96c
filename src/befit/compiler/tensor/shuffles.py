"""Gathers, scatters and running sums of tensors in registers, as moves between lanes, which need no kernel.

Where each element goes is found by running the op itself, at compile time, on lane numbers.
"""

import functools
from collections.abc import Iterable

import numpy as np

from befit import reference
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import I32, Block, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.ir.rewriting import Rules
from befit.kernels.library import direction_of, is_cumulative
from befit.passes.simplify.matching import constant_of

RULES: Rules[Hlo] = Rules()

_NO_LANE = -1
_MOST_COLLISIONS = 4


def _lane_numbers(value: Value) -> Array:
    return np.arange(value.tensor.size, dtype=np.int32).reshape(value.shape)


def _pick(hlo: Hlo, source: Value, lanes: Array) -> Value:
    """The elements with these numbers. LLVM makes one shuffle of the pieces."""
    flat, runs = hlo.reshape(source, [-1]), np.split(lanes.ravel(), np.flatnonzero(np.diff(lanes.ravel()) != 1) + 1)
    pieces = [hlo.slice_along(flat, 0, int(run[0]), int(run[-1]) + 1) for run in runs]
    return hlo.reshape(hlo.concatenate(pieces, 0), lanes.shape)


def _stand_ins(values: Iterable[Value], indices: Value) -> tuple[Hlo, list[Value]]:
    """A builder outside the program, with a tensor of lane numbers for each value and one like the indices."""
    block = Block([*(TensorType(value.shape, I32) for value in values), indices.type])
    return Hlo(block), list(block.arguments)


@RULES.on("stablehlo.gather")
def gather_known_lanes(hlo: Hlo, op: Operation) -> Value | None:
    source, indices = op.operands
    if not (constant := constant_of(indices)) or not in_registers(source.type) or not in_registers(op.result.type):
        return None
    aside, operands = _stand_ins([source], indices)
    trial = aside.create(op.name, operands, [TensorType(op.result.shape, I32)], op.attributes)
    return _pick(hlo, source, reference.evaluate(trial, [_lane_numbers(source), constant.array])[0])


@RULES.on("stablehlo.scatter")
def scatter_known_lanes(hlo: Hlo, op: Operation) -> Value | None:
    if len(op.results) != 1:
        return None
    target, indices, updates = op.operands
    constant, combine = constant_of(indices), op.body
    is_assignment = combine.terminator.operands == (combine.arguments[1],)
    if not constant or not in_registers(target.type) or not in_registers(updates.type):
        return None
    if op.result.type is not target.type or not (is_assignment or identity_of(combine) is not None):
        return None
    if (rounds := _rounds(op, constant.array)) is None:
        return None
    for lanes in rounds:
        arriving = _pick(hlo, updates, np.maximum(lanes, 0))
        combined = arriving if is_assignment else _combine(hlo, combine, target, arriving)
        target = hlo.select(hlo.constant(lanes != _NO_LANE), combined, target)
    return target


def _rounds(scatter: Operation, indices: Array) -> list[Array] | None:
    """For each lane of the target, its update. Updates that meet in one lane take a round each, in their order."""
    target, _, updates = scatter.operands
    aside, (lanes, numbers, places) = _stand_ins([target, updates], scatter.operands[1])
    dimensions = scatter.get("scatter_dimension_numbers", ScatterDimensions)
    latest = aside.scatter([lanes], places, [numbers], dimensions, Hlo.maximum)[0].producer
    assert latest
    waiting, rounds = _lane_numbers(updates), list[Array]()
    while len(rounds) <= _MOST_COLLISIONS:
        (last,) = reference.evaluate(latest, [np.full(target.shape, _NO_LANE, np.int32), indices, waiting])
        if (last == _NO_LANE).all():
            return rounds
        rounds.insert(0, last)
        waiting = np.where(np.isin(waiting, last), _NO_LANE, waiting)
    return None


@RULES.on("stablehlo.reduce_window")
def accumulate_by_doubling(hlo: Hlo, op: Operation) -> Value | None:
    """After each step, an element has taken in twice as many of its predecessors."""
    source, identity, direction = op.operands[0], identity_of(op.body), direction_of(op)
    if identity is None or direction is None or not is_cumulative(op) or not in_registers(source.type):
        return None
    axis, is_reversed = direction

    def step(total: Value, power: int) -> Value:
        shift = np.eye(len(source.shape), dtype=int)[axis] * (-1 if is_reversed else 1) << power
        return _combine(hlo, op.body, hlo.pad(total, op.operands[1], shift, -shift), total)

    return functools.reduce(step, range((source.shape[axis] - 1).bit_length()), source)


def _combine(hlo: Hlo, body: Block, first: Value, second: Value) -> Value:
    """Apply a body of one commutative op to whole tensors."""
    assert body.first
    return hlo.like(body.first, [first, second])[0]
