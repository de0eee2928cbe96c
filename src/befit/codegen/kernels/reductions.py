"""The loops of a `reduce` inside a fused expression."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from befit.codegen.arithmetic import commutative_op, constant, emit_block
from befit.codegen.kernels.cost import lanes_for
from befit.codegen.kernels.indices import ZERO, Index, Irregular, Position
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Box, Loops, Nest
from befit.codegen.kernels.probe import Probe
from befit.codegen.llvm import Register
from befit.codegen.target import Target
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import F32, F64, Operation, Value

if TYPE_CHECKING:
    from befit.codegen.kernels.evaluator import Evaluator

_UNROLLED_STEPS = 9
_SHORTEST_ACROSS = 5


def _factors(op: Operation, memories: Mapping[Value, Memory]) -> Sequence[Value]:
    """If this is a sum of products, which multiply-adds can do, what is multiplied."""
    terms = op.operands[0]
    is_sum = commutative_op(op.body) == "stablehlo.add" and op.results[0].element is terms.element
    if not is_sum or terms.element not in (F32, F64) or terms in memories or not terms.producer:
        return ()
    return terms.producer.operands if terms.producer.name == "stablehlo.multiply" else ()


class Reduction:
    """Lanes run either across the reduced dimensions, to be folded at the end, or along the results."""

    def __init__(self, op: Operation, memories: Mapping[Value, Memory], target: Target) -> None:
        self.op, self.target = op, target
        self.inputs, self.initials = op.operands[: len(op.results)], op.operands[len(op.results) :]
        self.reduced, self.identity = op.integers("dimensions"), identity_of(op.body)
        self.factors = _factors(op, memories)
        kept = [Index.symbol(size) for size in op.results[0].shape]

        def survey(indices: list[Index]) -> Probe:
            probe = Probe(memories)
            for operand in self.inputs:
                probe.at(operand, indices)
            return probe

        sizes = [size if dim in self.reduced else 1 for dim, size in enumerate(self.inputs[0].shape)]
        nest = Nest.plan(Box(self._origin(kept), tuple(sizes)), survey)
        self.lanes = self._vectorise(nest, [symbol for symbol in kept if symbol.terms])
        self.axes, unrolled = nest.axes, 1
        for at in reversed(range(len(self.axes))):
            unrolled *= self.axes[at].steps
            self.axes[at] = replace(self.axes[at], unrolled=unrolled <= (_UNROLLED_STEPS if self.lanes == 1 else 1))

    def _origin(self, kept: Sequence[Index]) -> tuple[Index, ...]:
        remaining = iter(kept)
        return tuple(ZERO if dim in self.reduced else next(remaining) for dim in range(len(self.inputs[0].shape)))

    def _vectorise(self, nest: Nest, kept: list[Index]) -> int:
        """Put lanes on the reduced loop that memory runs along, if there is one and the order is free."""
        if self.identity is None or not nest.axes:
            return 1
        probe = nest.probe
        at = max(reversed(range(len(nest.axes))), key=lambda at: probe.contiguous_loads(nest.symbols[at]))
        size, symbol = nest.axes[at].size, nest.symbols[at]
        if kept and (size < _SHORTEST_ACROSS or len(probe.strided_loads(kept[-1])) <= len(probe.strided_loads(symbol))):
            return 1
        native = lanes_for(self.inputs[0].element, self.target)
        nest.vectorise(at, native * (4 if size >= 16 * native else 2 if size >= 4 * native else 1))
        lanes = nest.axes[at].lanes
        nest.axes.append(nest.axes.pop(at))
        return 1 << (lanes - 1).bit_length()

    def emit(self, evaluator: Evaluator, position: Position) -> list[Register]:
        if self.lanes > 1 and position.lanes > 1:
            raise Irregular
        code, origin, lanes = evaluator.code, self._origin(position.indices), max(self.lanes, position.lanes)
        initials = [evaluator.scalar(initial) for initial in self.initials]
        is_across = self.identity is not None and self.lanes > 1
        starts = [constant(code, self.identity)] if self.identity is not None and is_across else initials
        totals = [code.variable(start.splat(lanes)) for start in starts]
        for indices in Loops(code, evaluator.scope).over(self.axes, origin):
            filled = max(index.lanes for index in indices)
            if self.factors and not (is_across and filled < lanes):
                left, right = (evaluator.at(factor, indices) for factor in self.factors)
                totals[0].set(left.intrinsic("fmuladd", right, totals[0].get()))
                continue
            values = [evaluator.at(operand, indices) for operand in self.inputs]
            if is_across and filled < lanes:
                values = [values[0].splat(filled).shuffle([min(lane, filled) for lane in range(lanes)], starts[0])]
            for total, combined in zip(totals, self._combine([total.get() for total in totals], values)):
                total.set(combined)
        results = [total.get() for total in totals]
        if not is_across:
            return results
        for half in (lanes >> shift for shift in range(1, int(math.log2(lanes)) + 1)):
            results = self._combine([results[0].shuffle(range(half))], [results[0].shuffle(range(half, 2 * half))])
        return self._combine(initials, results)

    def _combine(self, left: list[Register], right: list[Register]) -> list[Register]:
        return emit_block(self.op.body, left + right, self.target)
