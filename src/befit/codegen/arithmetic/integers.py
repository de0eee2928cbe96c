"""Integer operations. Where StableHLO leaves a result open, it is the one that XLA gives on a CPU."""

from befit.codegen.arithmetic.floats import any_lane
from befit.codegen.llvm import Register


def maximum(a: Register, b: Register, signed: bool) -> Register:
    return a.intrinsic("smax" if signed else "umax", b)


def minimum(a: Register, b: Register, signed: bool) -> Register:
    return a.intrinsic("smin" if signed else "umin", b)


def absolute(x: Register, signed: bool) -> Register:
    return (x < 0).select(-x, x) if signed else x


def sign(x: Register, signed: bool) -> Register:
    return minimum(maximum(x, x.like(-1), signed) if signed else x, x.like(1), signed)


def count_leading_zeros(x: Register) -> Register:
    zero_is_poison = x.code.constant("i1", 0)
    return x.code.call(f"llvm.ctlz.{x.suffix}", [x, zero_is_poison], x.scalar, x.lanes)


def divide(a: Register, b: Register, signed: bool) -> Register:
    """Division by zero gives all ones, and the smallest value over -1 gives itself."""
    return b.compare("eq", 0).select(a.like(-1), _quotient(a, b, signed))


def remainder(a: Register, b: Register, signed: bool) -> Register:
    """The remainder of a division by zero is the dividend."""
    return a - _quotient(a, b, signed) * b


def _quotient(a: Register, b: Register, signed: bool) -> Register:
    """Divides by one where the CPU would trap."""
    traps = b.compare("eq", 0)
    if signed:
        traps |= a.compare("eq", 1 << a.bits - 1) & b.compare("eq", -1)
    divisor = traps.select(1, b)
    if a.lanes < 4 or a.bits > 32 or not b.name.startswith("%"):
        return a.binary("sdiv" if signed else "udiv", divisor)
    # Vector units divide only floats. These are wide enough that no quotient rounds up to a whole number.
    real = "double" if a.bits > 16 else "float"
    to_real, to_whole = ("sitofp", "fptosi") if signed else ("uitofp", "fptoui")
    return (a.cast(to_real, real) / divisor.cast(to_real, real)).cast(to_whole, a.scalar)


def shift(opcode: str, x: Register, count: Register) -> Register:
    """A count that is negative or past the width shifts every bit out."""
    if opcode == "ashr":
        return x >> count.intrinsic("umin", x.bits - 1)
    return count.compare("ule", x.bits - 1).select(x.binary(opcode, count), 0)


def power(base: Register, exponent: Register, signed: bool) -> Register:
    """By repeated squaring, modulo the width. A negative exponent gives 0, unless the base is 1 or -1."""
    code = base.code
    negative = exponent < 0 if signed else code.constant("i1", 0, base.lanes)
    product, square = code.variable(base.like(1)), code.variable(base)
    pending = code.variable(negative.select(exponent & 1, exponent))
    with code.forever() as done:
        bits, factor = pending.get(), square.get()
        code.exit_if(~any_lane(bits.compare("ne", 0)), done)
        product.set(product.get() * bits.resize("i1").select(factor, 1))
        square.set(factor * factor)
        pending.set(shift("lshr", bits, bits.like(1)))
    return (negative & absolute(base, signed).compare("ne", 1)).select(0, product.get())
