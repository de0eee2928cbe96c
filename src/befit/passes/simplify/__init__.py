"""The simplifier of StableHLO, for `befit opt` and for every compile. It knows no machine.

Each module has `RULES`, which hold for any types, or `STATIC_RULES`, which count on ordinary tensors: static shapes,
not empty, and with elements that NumPy has. That leaves out quantized types, tuples and tokens.
"""

from collections.abc import Callable

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation
from befit.ir.rewriting import Rules
from befit.passes.cse import cse
from befit.passes.simplify import algebra, control, folding, hoisting, indexing, movement, updates
from befit.passes.simplify.matching import is_ordinary

_MOST_ROUNDS = 8


def _rules(is_pure: Callable[[Operation], bool], guard: Callable[[Rules[Hlo]], Rules[Hlo]]) -> Rules[Hlo]:
    on_constants = folding.empty_tensor_rules(is_pure) | guard(folding.STATIC_RULES.optional())
    static = algebra.STATIC_RULES | movement.STATIC_RULES | indexing.STATIC_RULES | updates.STATIC_RULES
    return on_constants | algebra.RULES | movement.RULES | guard(static.optional()) | control.rules(is_pure)


def rules(is_pure: Callable[[Operation], bool]) -> Rules[Hlo]:
    """For any valid module. `is_pure` says which ops have no effect."""
    return _rules(is_pure, lambda static: static.only_where(_sees_ordinary_tensors))


def _sees_ordinary_tensors(op: Operation) -> bool:
    """A rule looks at its op, and at the ops that make the operands."""
    above = (value for operand in op.operands if operand.producer for value in operand.producer.operands)
    return all(is_ordinary(value.type) and 0 not in value.shape for value in (*op.results, *op.operands, *above))


def has_no_effect(op: Operation) -> bool:
    """For an expanded program. `expand` refuses all effects but callbacks, and the order of those is a flow of data."""
    return True


CORE_RULES = _rules(has_no_effect, lambda static: static)
"""The same rules for an expanded program, whose types need no checking."""


def to_fixed_point(function: Operation, rules: Rules[Hlo]) -> None:
    """Rewrite an expanded function in rounds: a simpler body may show that a loop carries less, and the reverse."""
    for _ in range(_MOST_ROUNDS):
        changes = rules.apply(function, Hlo, has_no_effect)
        hoisting.hoist_invariants(function)
        if not changes + cse(function):
            break
