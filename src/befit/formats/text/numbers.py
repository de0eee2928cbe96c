"""Single integers and floats of a given type, between their spelling and their bits."""

from befit import limits
from befit.formats.text import floats
from befit.formats.text.scanner import Scanner
from befit.ir import I1, FloatType, IndexType, IntegerAttr, IntegerType, Type
from befit.ir.types import width_of
from befit.sizes import is_open

_DECIMAL_BITS = 8192
"""Wider integers are printed in hexadecimal, which takes linear time."""


def read_bits(scanner: Scanner, spelling: str, type: Type, position: int) -> int:
    """The bit pattern of a literal that was found at `position`."""
    if spelling in ("true", "false") and isinstance(type, IntegerType) and type.width == 1:
        return int(spelling == "true")
    if spelling[0] in 'tf"' or not isinstance(type, IntegerType | IndexType | FloatType):
        raise scanner.error(f"{spelling[:40]} is not a value of type {type}", position)
    if isinstance(type, FloatType):
        if "." in spelling and len(spelling) <= limits.NUMBER_DIGITS:
            return floats.bits_from_decimal(spelling, type)
        value, low, high = scanner.integer_from(spelling, position), 0, 1 << type.width
        if "x" not in spelling:
            raise scanner.error(f"a value of type {type} needs a decimal point, as in {spelling}.0", position)
    else:
        value, (low, high) = scanner.integer_from(spelling, position), integer_range(type)
    if not low <= value < high:
        raise scanner.error(f"{spelling[:40]} is out of range for {type}", position)
    return value % (1 << width_of(type))


def integer_range(type: IntegerType | IndexType) -> tuple[int, int]:
    """The half-open range of literals. A signless integer takes both signed and unsigned ones."""
    count, sign = 1 << width_of(type), type.sign if isinstance(type, IntegerType) else "s"
    return 0 if sign == "u" else -(count // 2), (count + 1) // 2 if sign == "s" else count


def spell_integer(value: int) -> str:
    return str(value) if is_open(value) or value.bit_length() <= _DECIMAL_BITS else hex(value)


def spell_bits(bits: int, type: Type) -> str:
    if is_open(bits):
        return str(bits)
    bits %= 1 << width_of(type)
    if isinstance(type, FloatType):
        return floats.spell(bits, type)
    if type is I1 or width_of(type) == 1:
        return "true" if bits else "false"
    return spell_integer(IntegerAttr.wrapping(bits, type).value)
