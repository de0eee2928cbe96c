"""Computing a scatter's updates where it applies them, so that a sparse product is one pass over its entries."""

from collections.abc import Sequence

from befit.compiler.costs import vector_cycles
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation, Value
from befit.passes.simplify.matching import splat_of, typical_bytes

_VIEWS = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "gather", "iota", "reshape", "slice")}
_MOST_CYCLES = 6
"""A scatter mostly has one lane and one thread, so more arithmetic than this is better done beforehand."""
_LARGEST_INPUT = 4
"""In sizes of the updates. An input lives longer now, and so is copied if something updates it in the meantime."""


def may_feed_scatter(op: Operation) -> bool:
    return (
        op.name in ELEMENTWISE
        or op.name in _VIEWS
        or (op.name == "stablehlo.constant" and splat_of(op.result) is not None)
    )


def is_worth_fusing(scatter: Operation, ops: Sequence[Operation], inputs: Sequence[Value]) -> bool:
    """Whether the ops that compute the updates from these inputs should move into the scatter's kernel."""
    updates = scatter.operands[-1]
    return (
        len(updates.users) == scatter.operands.count(updates) == len(scatter.results) == 1
        and all(map(may_feed_scatter, ops))
        and sum(vector_cycles(op) for op in ops if op.name in ELEMENTWISE) <= _MOST_CYCLES
        and scatter.operands[0] not in inputs
        and all(typical_bytes(x) <= _LARGEST_INPUT * typical_bytes(updates) for x in inputs)
    )
