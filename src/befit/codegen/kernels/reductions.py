"""The loops of a `reduce` inside a fused expression."""

from collections.abc import Sequence

from befit.codegen.arithmetic import commutative_op, constant, emit_block
from befit.codegen.kernels.loops import Loops
from befit.codegen.llvm import Register
from befit.codegen.target import Target
from befit.dialects.schedules import SCHEDULE, Nest
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import F32, F64, Operation, Value
from befit.kernels.indices import ZERO, Irregular, Position
from befit.kernels.walker import Walker


def _factors(op: Operation) -> Sequence[Value]:
    """If this is a sum of products, which multiply-adds can do, what is multiplied."""
    terms = op.operands[0]
    is_sum = commutative_op(op.body) == "stablehlo.add" and op.results[0].element is terms.element
    is_product = terms.element in (F32, F64) and terms.producer and terms.producer.name == "stablehlo.multiply"
    return terms.producer.operands if is_sum and is_product and terms.producer else ()


def emit_reduction(
    op: Operation, position: Position, walker: Walker[Register], loops: Loops, target: Target
) -> list[Register]:
    """Lanes run either across the reduced dimensions, to be added up at the end, or along the results."""
    code, schedule, count, factors = loops.code, op.get(SCHEDULE, Nest), len(op.results), _factors(op)
    across = 1 << (schedule.loops[-1].lanes - 1).bit_length() if schedule.loops else 1
    if across > 1 and position.lanes > 1:
        raise Irregular
    kept, lanes = iter(position.indices), max(across, position.lanes)
    origin = [ZERO if dim in op.integers("dimensions") else next(kept) for dim in range(len(op.operands[0].shape))]
    initials, identity = [walker.scalar(initial) for initial in op.operands[count:]], identity_of(op.body)
    starts = [constant(code, identity)] if across > 1 and identity is not None else initials
    totals = [code.variable(start.splat(lanes)) for start in starts]
    for indices in loops.over(schedule.loops, origin):
        filled = max((index.lanes for index in indices), default=1)
        is_partial = across > 1 and filled < lanes
        if factors and not is_partial:
            left, right = (walker.at(factor, indices) for factor in factors)
            totals[0].set(left.intrinsic("fmuladd", right, totals[0].get()))
            continue
        values = [walker.at(operand, indices) for operand in op.operands[:count]]
        if is_partial:
            values = [values[0].splat(filled).shuffle([min(lane, filled) for lane in range(lanes)], starts[0])]
        for total, combined in zip(totals, emit_block(op.body, [total.get() for total in totals] + values, target)):
            total.set(combined)
    results = [total.get() for total in totals]
    if across == 1:
        return results
    while half := results[0].lanes // 2:
        results = emit_block(op.body, [results[0].shuffle(range(at, at + half)) for at in (0, half)], target)
    return emit_block(op.body, initials + results, target)
