"""`stablehlo.convert`, between any two real element types."""

from befit.codegen.arithmetic import small_floats
from befit.codegen.arithmetic.elements import is_signed, is_small_float, register_scalar
from befit.codegen.arithmetic.floats import at_most, is_nan
from befit.codegen.llvm import Register, bits_of
from befit.codegen.target import Target
from befit.ir import F32, FloatType, Type


def convert(register: Register, source: Type, result: Type, target: Target) -> Register:
    """Integers wrap. A float that an integer cannot hold gives the nearest one that it can, and NaN gives 0."""
    if source is result:
        return register
    if is_small_float(source):
        return convert(small_floats.decode(register, source, target), F32, result, target)
    if is_small_float(result):
        real = register if register.is_float else convert(register, source, F32, target)
        return small_floats.encode(real, result, target)
    scalar = register_scalar(result)
    if scalar == "i1":
        return register.compare("ne", 0)
    if isinstance(result, FloatType):
        if register.is_float:
            return register.cast("fpext" if result.width > register.bits else "fptrunc", scalar)
        return register.cast("sitofp" if is_signed(source) else "uitofp", scalar)
    if register.is_float:
        return _saturated(register, scalar, is_signed(result))
    return register.resize(scalar, is_signed(source))


def clamped_index(index: Register, element: Type, most: int) -> Register:
    """An index of any integer type as the nearest `i64` from 0 to `most`."""
    wide = index.resize("i64", is_signed(element))
    return (wide.intrinsic("smax", 0) if is_signed(element) else wide).intrinsic("umin", most)


def _saturated(x: Register, scalar: str, signed: bool) -> Register:
    """`llvm.fptosi.sat` does this too, but one lane at a time on x86."""
    past_largest = 1 << bits_of(scalar) - signed
    if bits_of(scalar) <= 16:  # both ends are floats, so one instruction holds each
        inside = at_most((x > -past_largest * signed).select(x, -past_largest * signed), past_largest - 1)
        return (is_nan(x).select(0, inside) if signed else inside).cast("fptosi", "i32").resize(scalar)
    whole = (x >= past_largest).select(past_largest - 1, x.cast("fptosi" if signed else "fptoui", scalar))
    if not signed:
        return (x > 0).select(whole, 0)
    return is_nan(x).select(0, (x <= -past_largest).select(-past_largest, whole))
