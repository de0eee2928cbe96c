"""Keeping rare arguments, such as huge angles, out of the way of the common ones."""

from collections.abc import Callable, Sequence

from befit.codegen.arithmetic.floats import any_lane
from befit.codegen.llvm import Register


def corrected(
    result: Register, rare: Register, name: str, careful: Callable[..., Register], operands: Sequence[Register]
) -> Register:
    """`result`, but `careful(*operands)` in the `rare` lanes. That runs out of line, and only when needed."""
    code, symbol = result.code, f"befit.careful_{name}.{result.suffix}"
    if symbol not in code.unit.functions:
        body = code.unit.function(symbol, [x.type for x in operands], result.type, attributes="noinline cold")
        body.finish(careful(*body.arguments))
    final = code.variable(result)
    with code.when(any_lane(rare), rarely=True):
        final.set(rare.select(code.call(symbol, operands, result.scalar, result.lanes), result))
    return final.get()


def from_libm(name: str) -> Callable[..., Register]:
    """The C library's function of doubles, applied to each lane."""

    def each_lane(*operands: Register) -> Register:
        x = operands[0]
        results = x.code.variable(x)
        with x.code.loop(0, x.lanes) as lane:
            value = x.code.call(name, [operand.lane(lane).cast("fpext", "double") for operand in operands], "double")
            results.set(results.get().with_lane(lane, value.cast("fptrunc", x.scalar)))
        return results.get()

    return each_lane
