"""Writing out short loops that lie inside others."""

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of, known_trips

RULES: Rules[Hlo] = Rules()

_MOST_TRIPS, _MOST_OPS = 8, 320
_COSTLY = {
    f"stablehlo.{name}" for name in ("while", "case", "custom_call", "convolution", "dot_general", "sort", "fft")
}


@RULES.on("stablehlo.while")
def unroll_short_loop(hlo: Hlo, op: Operation) -> list[Value] | None:
    """It pays where the state holds a table of constants, which then fold, as the rounds of JAX's random numbers do."""
    body, trips, outer = op.regions[1].blocks[0], known_trips(op), op.parent_op
    while outer and outer.name != "stablehlo.while":
        outer = outer.parent_op
    if not outer or trips is None or trips > _MOST_TRIPS or trips * sum(1 for _ in op.walk()) > _MOST_OPS:
        return None
    has_table = any((table := constant_of(x)) and not table.is_splat for x in op.operands)
    if not has_table or any(inner.name in _COSTLY or inner.name == "func.call" for inner in body):
        return None
    state = list(op.operands)
    for _ in range(trips):
        state = hlo.inline(body, state)
    return state
