"""Looking up a costly function of a byte in a table of its 256 values.

A quantised network has one behind most layers: from a level to a float, through an activation, and to a level again.
"""

from typing import NamedTuple

import numpy as np

from befit import reference
from befit.compiler.costs import Costs, vector_cycles
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import F32, I8, UI8, DenseElementsAttr, Operation, Value
from befit.ir.dtypes import Array, dtype_of
from befit.ir.rewriting import Rules
from befit.passes.simplify import has_no_effect
from befit.passes.simplify.matching import splat_of

_CYCLES_A_LANE = 2
"""A vector is looked up one lane at a time."""


class _Chain(NamedTuple):
    """Elementwise ops, whose one input is a tensor of bytes."""

    source: Value
    table: Array
    cycles: int
    """Along the longest path from the source."""


def use_tables(function: Operation, costs: Costs) -> None:
    if not (found := _functions_of_bytes(function)):
        return
    rules: Rules[Hlo] = Rules()

    @rules.on(*ELEMENTWISE)
    def tabulate(hlo: Hlo, op: Operation) -> Value | None:
        chain = found.get(op.result)
        if not chain or chain.cycles <= _CYCLES_A_LANE * costs.lanes(F32) or in_registers(op.result.type):
            return None
        if all(user.name in ELEMENTWISE and user.result in found for user in op.result.users):
            return None  # a later op's table takes this one in
        table = DenseElementsAttr.of(chain.table)
        return hlo.create("flow.lookup", [chain.source], [op.result.type], {"table": table}).result

    rules.apply(function, Hlo, has_no_effect)


def _functions_of_bytes(function: Operation) -> dict[Value, _Chain]:
    found: dict[Value, _Chain] = {}

    def chain_to(x: Value) -> _Chain:
        return found.get(x) or _Chain(x, np.arange(256, dtype=np.uint8).view(dtype_of(x.element)), 0)

    for op in function.walk():
        varying = [x for x in op.operands if splat_of(x) is None] if op.name in ELEMENTWISE else []
        if not all(x in found or x.element in (I8, UI8) for x in varying):
            continue
        chains = {x: chain_to(x) for x in varying}
        if len(sources := {chain.source for chain in chains.values()}) == 1:
            operands = [chains[x].table if x in chains else np.full(256, splat_of(x)) for x in op.operands]
            cycles = max(chain.cycles for chain in chains.values()) + vector_cycles(op)
            if (source := sources.pop()).shape == op.result.shape:
                found[op.result] = _Chain(source, reference.evaluate(op, operands)[0], cycles)
    return found
