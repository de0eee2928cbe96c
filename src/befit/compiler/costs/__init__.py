"""The cost model: rough times in cycles of one core. They steer fusion, schedules and streams, and change no result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from befit.dialects.flow import product_depth
from befit.dialects.packing import packing_of
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation, Type
from befit.ir.dtypes import element_bytes
from befit.machine import Machine
from befit.passes.simplify.matching import typical_bytes, typical_size
from befit.sizes import is_open, largest, smallest, typical

TASK_CYCLES = 4_000
"""With less work than this, waking a thread and moving its data to it costs more than it saves."""
MOST_TASKS = 256
"""Four each for 64 cores, so that one which is late holds up no other."""

_SLOW = {
    "divide": 4, "sqrt": 5, "rsqrt": 8, "remainder": 30, "exponential": 8, "exponential_minus_one": 12, "log": 12,
    "log_plus_one": 16, "tanh": 12, "logistic": 12, "erf": 14, "erfc": 20, "sine": 14, "cosine": 14, "tan": 24,
    "atan2": 30, "power": 50, "cbrt": 30, "lookup": 12,
}  # fmt: skip
_GATHERED_ROW = 3
_PACKED_WORD = 2
"""A word of narrow terms takes about as long as so many floats."""
_WINOGRAD_VECTOR = 5
"""For each vector of a transformed tile, if it stays in cache. Otherwise it is twice that."""


def vector_cycles(op: Operation) -> int:
    """What an elementwise op takes for one vector."""
    return _SLOW.get(op.name.partition(".")[2], 1)


def task_count(cycles: float) -> int:
    """How many tasks work is worth. A power of two shares evenly among the usual numbers of threads."""
    return 1 << max(int(min(cycles / TASK_CYCLES, MOST_TASKS)), 1).bit_length() - 1


def tasks_for(cycles: float, work: int) -> int:
    """`cycles` are for typical sizes, and grow in step with `work`. If that is open, so is the number of tasks."""
    if not is_open(work) or not cycles:
        return task_count(cycles)
    return largest(smallest(work // max(round(typical(work) * TASK_CYCLES / cycles), 1), MOST_TASKS), 1)


def grain_of(units: int, tasks: int) -> int:
    """The fewest of `units` that are worth a task, or 0 if no two tasks are."""
    if tasks == 1 or units == 1:
        return 0
    return largest(units // tasks, 1)


def is_streamed(rows: int, row_bytes: int) -> bool:
    """Whether a matrix is so large and wide that no prefetcher could follow a walk down its columns."""
    return row_bytes >= 2 << 10 and typical(rows) * row_bytes >= 6 << 20


@dataclass(frozen=True)
class Costs:
    machine: Machine

    def lanes(self, element: Type) -> int:
        return self.machine.lanes(element_bytes(element))

    def of_all(self, ops: Iterable[Operation]) -> float:
        return sum(map(self.of, ops))

    def of(self, op: Operation) -> float:
        """What an op in a kernel takes for all its elements. A view costs nothing: its user pays for the loads."""
        if op.name == "stablehlo.gather":
            return typical_size(op.operands[1]) * _GATHERED_ROW
        if op.name == "flow.product":
            weights, is_far = typical_size(op.operands[1]), typical_bytes(op.operands[1]) > self.machine.reread_bytes
            rows = typical_size(op.result) * typical(product_depth(op)) / weights
            if packing_of(op):  # weights are narrowed where all of them together fit no cache
                rows, is_far = rows * _PACKED_WORD, True
            return self.product(rows, weights, op.result.element, is_far)
        if op.name.startswith("flow.winograd"):
            return self.winograd_transform(
                max(typical_size(op.result), typical_size(op.operands[0])), op.result.element
            )
        if op.name in ELEMENTWISE:
            return typical_size(op.result) * vector_cycles(op) / self.lanes(op.result.element)
        if op.name in ("stablehlo.reduce", "flow.stage"):
            vectors = sum(map(typical_size, op.operands)) / self.lanes(op.results[0].element)
            stored = sum(map(typical_bytes, op.results))
            return max(vectors, self.copy(stored) if stored > self.machine.working_set_bytes else 0)
        return 0

    def product(self, rows: float, weights: int, element: Type, is_streamed: bool = False) -> float:
        """Each weight meets `rows` rows. With too few of them, the time is that of loading the weights."""
        machine, size = self.machine, element_bytes(element)
        is_near = weights * size <= machine.first_cache_bytes
        loading = size / (
            machine.streamed_bytes if is_streamed else machine.vector_bytes if is_near else machine.cached_bytes
        )
        return weights * max(rows / self.lanes(element) / machine.vector_multiply_adds, loading)

    def tile_step(self, rows: int, columns: int, element: Type) -> float:
        """One step along the depth, for a tile of sums. The last terms prefer the tile that loads less."""
        machine, vectors = self.machine, math.ceil(columns / self.lanes(element))
        arithmetic, loads = rows * vectors / machine.vector_multiply_adds, (rows + vectors) / machine.vector_loads
        return max(arithmetic, loads, machine.multiply_add_latency) + 0.1 * rows + 0.3 * vectors

    def winograd_transform(self, elements: int, element: Type, is_cached: bool = True) -> float:
        return elements / self.lanes(element) * _WINOGRAD_VECTOR * (1 if is_cached else 2)

    def copy(self, size: int) -> float:
        return size / self.machine.copied_bytes
