"""The loops of a `reduce` inside a fused expression."""

from collections.abc import Sequence
from dataclasses import replace

from befit.codegen.arithmetic import commutative_op, constant, emit_block
from befit.codegen.kernels.loops import Loops
from befit.codegen.llvm import Register, Variable, concatenate
from befit.codegen.target import Target
from befit.dialects.schedules import SCHEDULE, Nest
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import F32, F64, Operation, Value
from befit.kernels.indices import ZERO, Irregular, Position
from befit.kernels.walker import Walker
from befit.sizes import is_open

_STEPS_A_BLOCK = 512
_IDEMPOTENT = {f"stablehlo.{name}" for name in ("maximum", "minimum", "and", "or")}


def _factors(op: Operation) -> Sequence[Value]:
    """If this is a sum of products, which multiply-adds can do, what is multiplied."""
    terms = op.operands[0]
    is_sum = commutative_op(op.body) == "stablehlo.add" and op.results[0].element is terms.element
    is_product = terms.element in (F32, F64) and terms.producer and terms.producer.name == "stablehlo.multiply"
    return terms.producer.operands if is_sum and is_product and terms.producer else ()


class _Blocks:
    """Moves the running sums aside now and then, so that no term meets a far larger one, however long the sum."""

    def __init__(self, totals: list[Variable]) -> None:
        code = totals[0].slot.code
        self._totals, self._steps = totals, code.variable(code.index(0))
        self._aside = [code.variable(code.constant(total.scalar, -0.0, total.lanes)) for total in totals]

    def count_step(self) -> None:
        self._steps.set(steps := self._steps.get() + 1)
        with steps.code.when((steps & _STEPS_A_BLOCK - 1).compare("eq", 0), rarely=True):
            for total, aside in zip(self._totals, self._aside):
                aside.set(aside.get() + total.get())
                total.set(-0.0)

    def finish(self) -> None:
        for total, aside in zip(self._totals, self._aside):
            total.set(aside.get() + total.get())


def emit_reduction(
    op: Operation, position: Position, walker: Walker[Register], loops: Loops, target: Target
) -> list[Register]:
    """Lanes run either across the reduced dimensions, to be added up at the end, or along the results."""
    code, schedule, count, factors = loops.code, op.get(SCHEDULE, Nest), len(op.results), _factors(op)
    across = 1 << (schedule.loops[-1].lanes - 1).bit_length() if schedule.loops else 1
    if across > 1 and position.lanes > 1 and not schedule.joint:
        raise Irregular
    dims, lanes = op.integers("dimensions"), across if across > 1 else position.lanes
    places = [position.pick([lane]) for lane in range(position.lanes)] if across > 1 else [position]
    origins = [
        [ZERO if dim in dims else next(kept) for dim in range(len(op.operands[0].shape))]
        for kept in (iter(place.indices) for place in places)
    ]
    initials, identity = [walker.scalar(initial) for initial in op.operands[count:]], identity_of(op.body)
    starts = [constant(code, identity)] if across > 1 and identity is not None else initials
    all_totals = [[code.variable(start.splat(lanes)) for start in starts] for _ in places]
    is_long = is_open(*(loop.size for loop in schedule.loops)) and commutative_op(op.body) == "stablehlo.add"
    blocks = (
        _Blocks([total for (total,) in all_totals])
        if is_long and all_totals[0][0].scalar in ("float", "double")
        else None
    )
    loops = replace(loops, may_repeat=commutative_op(op.body) in _IDEMPOTENT)
    for steps in loops.over(schedule.loops, [ZERO] * len(origins[0])):
        is_partial = across > 1 and (filled := max(index.lanes for index in steps)) < lanes
        for origin, totals in zip(origins, all_totals):
            indices = [start + step for start, step in zip(origin, steps)]
            if factors and not is_partial:
                left, right = (walker.at(factor, indices) for factor in factors)
                totals[0].set(left.intrinsic("fmuladd", right, totals[0].get()))
                continue
            values = [walker.at(operand, indices) for operand in op.operands[:count]]
            if is_partial:
                values = [values[0].splat(filled).shuffle([min(lane, filled) for lane in range(lanes)], starts[0])]
            for total, combined in zip(totals, emit_block(op.body, [total.get() for total in totals] + values, target)):
                total.set(combined)
        if blocks:
            blocks.count_step()
    if blocks:
        blocks.finish()
    if across == 1:
        return [total.get() for total in all_totals[0]]
    return emit_block(op.body, [*initials, _add_up(op, [total.get() for (total,) in all_totals], target)], target)


def _add_up(op: Operation, vectors: list[Register], target: Target) -> Register:
    """One lane for each vector. A step halves the lanes of each, and so packs two vectors into one."""
    count, width = len(vectors), vectors[0].lanes
    while width := width // 2:
        packed = []
        for first, *second in (vectors[at : at + 2] for at in range(0, len(vectors), 2)):
            others = second or [first] * (len(vectors) > 1)
            low = [lane for lane in range(first.lanes * (1 + len(others))) if not lane & width]
            halves = [first.shuffle([lane + shift for lane in low], *others) for shift in (0, width)]
            packed += emit_block(op.body, halves, target)
        vectors = packed
    return concatenate(vectors).shuffle(range(count))
