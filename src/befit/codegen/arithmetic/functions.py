"""The functions that take more than a few instructions. Each is defined once in a unit for each width, and called."""

from collections.abc import Callable, Sequence

from befit.codegen.arithmetic import error_function, exponential, logarithm, power, trigonometry
from befit.codegen.llvm import Register, concatenate
from befit.codegen.target import Target

FUNCTIONS: dict[str, Callable[..., Register]] = {
    "atan2": trigonometry.atan2,
    "cbrt": power.cbrt,
    "cosine": trigonometry.cos,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "exponential": exponential.exp,
    "exponential_minus_one": exponential.expm1,
    "log": logarithm.log,
    "log_plus_one": logarithm.log1p,
    "logistic": exponential.logistic,
    "power": power.power,
    "remainder": trigonometry.remainder,
    "sine": trigonometry.sin,
    "tan": trigonometry.tan,
    "tanh": exponential.tanh,
}

_INLINED_CALLS = 24
"""How many calls of one function a unit inlines. A call spills every vector register, but a copy takes compile time."""
_NEVER_INLINED = ("atan2", "cbrt", "power")
_NARROWEST_BITS = 128
"""Even a scalar is computed in a vector, where selects do not branch and bits need not move to integer registers."""


def call_function(name: str, operands: Sequence[Register], target: Target) -> Register:
    """All operands have one type."""
    x = operands[0]
    if x.bits == 32 and not target.has_fma:  # the float32 formulas count on products that are not rounded
        widened = [operand.cast("fpext", "double") for operand in operands]
        return call_function(name, widened, target).cast("fptrunc", "float")
    width = min(max(1 << (x.lanes - 1).bit_length(), _NARROWEST_BITS // x.bits), target.lanes(x.bits // 8))
    pieces = []
    for start in range(0, x.lanes, width):
        picks = [min(lane, x.lanes - 1) for lane in range(start, start + width)]
        piece = _call(name, [operand.shuffle(picks) for operand in operands], target)
        pieces.append(piece.shuffle(range(min(width, x.lanes - start))))
    return concatenate(pieces)


def _call(name: str, operands: Sequence[Register], target: Target) -> Register:
    x = operands[0]
    unit, symbol = x.code.unit, f"befit.{name}.{x.suffix}"
    if symbol not in unit.functions:
        body = unit.function(symbol, [x.type] * len(operands), x.type, attributes="willreturn memory(none)")
        body.finish(FUNCTIONS[name](*body.arguments, target))
    unit.calls[symbol] += 1
    inlined = name not in _NEVER_INLINED and unit.calls[symbol] <= _INLINED_CALLS
    listed = ", ".join(map(str, operands))
    attribute = "alwaysinline" if inlined else "noinline"
    return x.code.value(f"call {x.type} @{symbol}({listed}) {attribute}", x.scalar, x.lanes)
