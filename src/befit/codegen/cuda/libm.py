"""The few functions of the C library that generated code calls for rare arguments. A GPU has no such library."""

import functools
import itertools
import math

from befit.codegen.arithmetic.floats import horner, is_finite, magnitude
from befit.codegen.llvm import Function, Register, Unit

_TABLE_BITS, _WINDOW_BITS = 1280, 192
_TERMS = 10


def define_called(unit: Unit) -> None:
    for name in "sin", "cos", "tan", "fmod":
        if name in unit.declarations:
            code = unit.function(name, ["double"] * (1 + (name == "fmod")), "double", attributes="noinline cold")
            code.finish(_remainder(code) if name == "fmod" else _of_huge_angle(code, name))


def _remainder(code: Function) -> Register:
    """Long division in binary, where every step is exact."""
    x, y = code.arguments
    with code.when(~(is_finite(x) & (magnitude(y) > 0))):
        code.leave(x.like(math.nan))
    rest, divisor = code.variable(magnitude(x)), code.variable(magnitude(y))
    with code.forever() as is_large:
        code.exit_if(divisor.get() * 2 > rest.get(), is_large)
        divisor.set(divisor.get() * 2)
    with code.forever() as done:
        rest.set((rest.get() >= divisor.get()).select(rest.get() - divisor.get(), rest.get()))
        code.exit_if(divisor.get() <= magnitude(y), done)
        divisor.set(divisor.get() / 2)
    return rest.get().intrinsic("copysign", x)


@functools.cache
def _turns_in_a_radian() -> bytes:
    """`1 / (2 pi)`, times two to the `_TABLE_BITS`. Pi is from Machin's formula."""
    one = 1 << _TABLE_BITS + 64

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_TABLE_BITS // 4))

    pi = 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)
    return ((one << _TABLE_BITS) // (2 * pi)).to_bytes(_TABLE_BITS // 8 + 32, "little")


def _of_huge_angle(code: Function, name: str) -> Register:
    """Payne and Hanek's reduction: of `1 / (2 pi)`, only a window of bits decides the fraction of a turn."""
    (x,), wide = code.arguments, f"i{_WINDOW_BITS}"
    bits = magnitude(x).bitcast("i64")
    exponent = (bits.lshr(52) - 1075).intrinsic("smax", -64)  # the lanes that are not huge come here too
    shift, table = _TABLE_BITS - _WINDOW_BITS - exponent, code.address_of(code.unit.table(_turns_in_a_radian()))
    words = [table.word(shift.lshr(6) + at, "i64") for at in range(4)]
    window = [high.intrinsic("fshr", low, shift) for low, high in itertools.pairwise(words)]
    factor = sum((word.resize(wide, signed=False) << 64 * at for at, word in enumerate(window)), code.constant(wide, 0))
    turn = factor * (bits & (1 << 52) - 1 | 1 << 52).resize(wide, signed=False)
    quarters, rest = (turn + (1 << _WINDOW_BITS - 3)).lshr(_WINDOW_BITS - 2).resize("i32"), turn << 2
    size = (rest < 0).select(-rest, rest)
    low, middle, high = (size.lshr(64 * at).resize("i64").cast("uitofp", "double") for at in range(3))
    angle = ((low * 2.0**-64 + middle) * 2.0**-64 + high) * (math.pi / 2 * 2.0**-64)
    angle = (rest < 0).select(-angle, angle)
    cosine, sine = (
        horner(angle * angle, [(-1) ** k / math.factorial(2 * k + odd) for k in range(_TERMS)]) for odd in (0, 1)
    )

    def sine_after(count: Register) -> Register:
        value = (count & 1).compare("ne", 0).select(cosine, sine * angle)
        return (count & 2).compare("ne", 0).select(-value, value)

    value = sine_after(quarters + (name == "cos"))
    value = value / sine_after(quarters + 1) if name == "tan" else value
    return is_finite(x).select(value if name == "cos" else (x < 0).select(-value, value), math.nan)
