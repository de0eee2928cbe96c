"""What a function records of its use of memory, for `befit inspect`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from befit.dialects import stream
from befit.ir import Attribute, DenseElementsAttr, DictionaryAttr, IntegerAttr, Operation


@dataclass(frozen=True)
class Plan:
    arena_size: int
    lower_bound: int
    """The peak of live bytes."""
    bytes_copied: int
    """By the copies outside loops, those of callees included, counting every branch."""
    bytes_copied_in_loops: int
    """By the copies inside loops, counting each once."""
    buffers: list[tuple[int, int, int, int]]
    """The offset and size of each buffer in the arena, and the first and last step that needs it."""


def record_plan(function: Operation, plan: Plan) -> None:
    fields: dict[str, Attribute] = {name: IntegerAttr(value) for name, value in vars(plan).items() if name != "buffers"}
    fields["buffers"] = DenseElementsAttr.of(np.array(plan.buffers, np.int64).reshape(-1, 4))
    function.attributes[stream.PLAN] = DictionaryAttr.of(fields)


def plan_of(function: Operation) -> Plan:
    fields = Operation(function.name, attributes=dict(function.get(stream.PLAN, DictionaryAttr).entries))
    numbers = map(fields.integer, ("arena_size", "lower_bound", "bytes_copied", "bytes_copied_in_loops"))
    table = fields.get("buffers", DenseElementsAttr).array.reshape(-1, 4).tolist()
    arena_size, lower_bound, copied, copied_in_loops = numbers
    return Plan(arena_size, lower_bound, copied, copied_in_loops, list(map(tuple, table)))
