"""The floating-point mode of native code: round to nearest, keep subnormal numbers, trap on nothing.

The mode belongs to a thread, and a caller's may be another: XLA's threads flush subnormal numbers to zero, and so does
a process that has loaded a library built with `-ffast-math`. `befit/float_mode.py` does the same job for Python.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import call, is_set, leave_if

_STANDARD = {"x86_64": 0x1F80, "aarch64": 0}
"""The value of the control register, MXCSR or FPCR."""
_CONTROLS = {"x86_64": 0xFFC0, "aarch64": 0xFFFF_FFFF}
"""MXCSR's lowest six bits only record which exceptions have occurred."""
_UNCHANGED, _FE_TONEAREST = -1, 0


def define(unit: Unit, architecture: str) -> None:
    _set_standard(unit.function("set_standard_mode", [], "i64", exported=True), architecture)
    _restore(unit.function("restore_mode", ["i64"], exported=True), architecture)


@contextmanager
def standard_mode(code: Function) -> Iterator[None]:
    before = call(code, "i64", "set_standard_mode")
    yield
    call(code, "void", "restore_mode", before)


def _set_standard(code: Function, architecture: str) -> None:
    """Gives what `restore_mode` needs. Reading the register is cheap and writing is not, so it is seldom written."""
    control = _read(code, architecture)
    leave_if((control & _CONTROLS[architecture]).compare("eq", _STANDARD[architecture]), code.index(_UNCHANGED))
    # x86 has a second rounding mode, that of the x87 unit, on which OpenBLAS computes norms. C's function sets both.
    rounding = call(code, "i32", "fegetround").resize("i64")
    with code.when(is_set(rounding)):
        call(code, "i32", "fesetround", _FE_TONEAREST)
    _write(code.index(_STANDARD[architecture]), architecture)
    code.finish(control | rounding << 32)


def _restore(code: Function, architecture: str) -> None:
    (before,) = code.arguments
    leave_if(before.compare("eq", _UNCHANGED))
    with code.when(is_set(before >> 32)):
        call(code, "i32", "fesetround", before >> 32)
    _write(before & 0xFFFF_FFFF, architecture)
    code.finish()


def _read(code: Function, architecture: str) -> Register:
    if architecture == "aarch64":
        return call(code, "i64", "llvm.aarch64.get.fpcr")
    slot = code.stack_slot("i32")
    call(code, "void", "llvm.x86.sse.stmxcsr", slot)
    return slot.load("i32").resize("i64", signed=False)


def _write(control: Register, architecture: str) -> None:
    code = control.code
    if architecture == "aarch64":
        call(code, "void", "llvm.aarch64.set.fpcr", control)
    else:
        slot = code.stack_slot("i32")
        slot.store(control.resize("i32"))
        call(code, "void", "llvm.x86.sse.ldmxcsr", slot)
