"""The costs of whole loops, branches and calls, once their kernels are scheduled."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from befit.compiler.costs import task_count, vector_cycles
from befit.dialects import flow
from befit.dialects.schedules import CYCLES
from befit.ir import Operation
from befit.ir.symbols import Symbols
from befit.passes.simplify.matching import known_trips
from befit.sizes import typical

_UNKNOWN_TRIPS = 20_000
_MOST_CYCLES = 1e15
FORK_CYCLES = 1_500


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
                runs = (typical_trips(op) or _UNKNOWN_TRIPS) if op.name == "stablehlo.while" else 1 / len(op.regions)
                return self.of_all(inner for region in op.regions for inner in region.blocks[0]).times(runs)
            case "func.call" | "flow.dispatch":
                is_call = op.name == "func.call"
                callee = self._symbols.callee(op, "callee" if is_call else "kernel")
                if callee not in self._callees:
                    self._callees[callee] = self.of_all(callee.body) if is_call else _kernel_cost(callee)
                return self._callees[callee]
            case "flow.ensemble":
                tile = self.of_all(self._symbols.callee(op).body)
                return Cost(tile.serial * typical(flow.tile_count(op)), tile.threaded)
            case "stablehlo.constant" | "flow.tensor.empty":
                return Cost(0, 0)
        return Cost(1, 1).times(vector_cycles(op))


def typical_trips(loop: Operation) -> int | None:
    return None if (trips := known_trips(loop)) is None else typical(trips)


def _kernel_cost(kernel: Operation) -> Cost:
    cycles = kernel.integer(CYCLES, 0)
    return Cost(cycles, min(cycles, cycles / task_count(cycles) + FORK_CYCLES))
