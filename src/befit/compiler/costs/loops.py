"""The costs of whole loops, branches and calls, once their kernels are scheduled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from befit.compiler.costs import task_count, vector_cycles
from befit.dialects.schedules import CYCLES
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import IntegerType, Operation, Value
from befit.ir.symbols import Symbols
from befit.passes.simplify.matching import made_by, splat_of

_UNKNOWN_TRIPS = 20_000
_MOST_CYCLES = 1e15
_FORK_CYCLES = 1_500


class Cost(NamedTuple):
    """In cycles."""

    serial: float
    threaded: float
    """With a core for each task of each kernel."""

    def times(self, factor: float) -> Cost:
        return Cost(*(min(cycles * factor, _MOST_CYCLES) for cycles in self))


class LoopCosts:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._callees: dict[Operation, Cost] = {}

    def of_all(self, ops: Iterable[Operation]) -> Cost:
        costs = list(map(self.of, ops))
        return Cost(sum(each.serial for each in costs), sum(each.threaded for each in costs))

    def of(self, op: Operation) -> Cost:
        match op.name:
            case "stablehlo.while" | "stablehlo.case":
                runs = _trips(op) if op.name == "stablehlo.while" else 1 / len(op.regions)
                return self.of_all(inner for region in op.regions for inner in region.blocks[0]).times(runs)
            case "func.call" | "flow.dispatch":
                is_call = op.name == "func.call"
                callee = self._symbols.callee(op, "callee" if is_call else "kernel")
                if callee not in self._callees:
                    self._callees[callee] = self.of_all(callee.body) if is_call else _kernel_cost(callee)
                return self._callees[callee]
            case "stablehlo.constant" | "flow.tensor.empty":
                return Cost(0, 0)
        return Cost(1, 1).times(vector_cycles(op))


def _kernel_cost(kernel: Operation) -> Cost:
    cycles = kernel.integer(CYCLES, 0)
    return Cost(cycles, min(cycles, cycles / task_count(cycles) + _FORK_CYCLES))


def _trips(loop: Operation) -> int:
    """Known where a counter rises from one constant to another, as in a scan. Any other loop counts as long."""
    condition, body = (region.blocks[0] for region in loop.regions)
    test = made_by(condition.terminator.operands[0], "stablehlo.compare")
    if not test or test.get("comparison_direction", EnumAttr).value != "LT" or test.operands[0].owner is not condition:
        return _UNKNOWN_TRIPS
    counter, limit = test.operands
    increment = made_by(body.terminator.operands[counter.index], "stablehlo.add")
    if not increment or increment.operands[0] is not body.arguments[counter.index]:
        return _UNKNOWN_TRIPS
    start, stop, step = map(_integer, (loop.operands[counter.index], limit, increment.operands[1]))
    if start is None or stop is None or not step:
        return _UNKNOWN_TRIPS
    return max(0, math.ceil((stop - start) / step))


def _integer(value: Value) -> int | None:
    number = splat_of(value)
    return int(number) if number is not None and isinstance(value.element, IntegerType) else None
