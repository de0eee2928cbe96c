"""How each element type is held.

| element                 | in a register          | in memory             |
|-------------------------|------------------------|-----------------------|
| f32, f64                | `float`, `double`      | the same              |
| narrower floats         | their bits, as `iN`    | the same, whole bytes |
| integers of N bits      | `iN`                   | at least `i8`         |
"""

import numpy as np

from befit.codegen.llvm import Function, Register
from befit.errors import Error
from befit.ir import F32, F64, FloatType, IndexType, IntegerType, Type
from befit.ir.dtypes import Array, element_bytes, element_of

_NATIVE_FLOATS: dict[Type, str] = {F32: "float", F64: "double"}


def is_small_float(element: Type) -> bool:
    return isinstance(element, FloatType) and element not in _NATIVE_FLOATS


def is_signed(element: Type) -> bool:
    return not isinstance(element, IntegerType) or (element.sign != "u" and element.width > 1)


def memory_scalar(element: Type) -> str:
    if not isinstance(element, IntegerType | FloatType | IndexType):
        raise Error(f"elements of type {element} do not fit a register")
    return _NATIVE_FLOATS.get(element) or f"i{8 * element_bytes(element)}"


def register_scalar(element: Type) -> str:
    return f"i{element.width}" if isinstance(element, IntegerType) else memory_scalar(element)


def from_memory(register: Register, element: Type) -> Register:
    scalar = register_scalar(element)
    return register.compare("ne", 0) if scalar == "i1" else register.cast("trunc", scalar)


def to_memory(register: Register, element: Type) -> Register:
    return register.cast("zext", memory_scalar(element))


def constant(code: Function, array: Array) -> Register:
    """The elements of `array`, in row-major order and bit for bit."""
    flat = np.ravel(array)
    scalar = register_scalar(element_of(flat.dtype))
    bits = flat.view(f"u{flat.itemsize}")
    if scalar in ("float", "double"):
        if not np.isnan(flat).any():
            return _listed(code, scalar, flat.tolist(), bits)
        return _listed(code, f"i{8 * flat.itemsize}", bits.tolist(), bits).bitcast(scalar)
    return _listed(code, scalar, bits.tolist(), bits)


def _listed(code: Function, scalar: str, values: list[float], bits: Array) -> Register:
    return code.constant(scalar, values[0], len(values)) if (bits == bits[0]).all() else code.constants(scalar, values)
