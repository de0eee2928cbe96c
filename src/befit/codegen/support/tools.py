"""What systems code needs beyond `codegen.llvm`: records, atomics, globals and calls into C."""

import ctypes
from dataclasses import dataclass

from befit.codegen.llvm import Function, Operand, Register, Unit

_CLOCK_MONOTONIC = 1


@dataclass(frozen=True)
class Record:
    """A pointer to a ctypes structure, which so is the one statement of its layout."""

    pointer: Register
    layout: type[ctypes.Structure]

    def address(self, field: str) -> Register:
        return self.pointer.offset(getattr(self.layout, field).offset)

    def __getitem__(self, field: str) -> Register:
        return self.address(field).load(self._scalar(field), align=8)

    def __setitem__(self, field: str, value: Operand) -> None:
        code = self.pointer.code
        register = value if isinstance(value, Register) else code.constant(self._scalar(field), value)
        self.address(field).store(register, align=8)

    def neighbour(self, distance: Register) -> "Record":
        """Another element of the array that this record is in."""
        return Record(self.pointer.offset(distance * ctypes.sizeof(self.layout)), self.layout)

    def _scalar(self, field: str) -> str:
        return "ptr" if {name: kind for name, kind, *_ in self.layout._fields_}[field] is ctypes.c_void_p else "i64"


def zeros(unit: Unit, name: str, size: int, exported: bool = False) -> None:
    linkage = "dso_local" if exported else "internal"
    unit.globals.append(f"@{name} = {linkage} global [{size} x i8] zeroinitializer, align 128")


def external(code: Function, name: str) -> Register:
    """The address of data that the process defines."""
    code.unit.declarations.setdefault(name, f"@{name} = external global i8")
    return code.address_of(name)


def call(code: Function, returns: str, callee: str | Register, *arguments: Register | int) -> Register:
    """A Python integer goes as an i64, which also serves for a C int or a null pointer."""
    return code.call(callee, [code.index(argument) for argument in arguments], returns)


def now(code: Function) -> Register:
    """In nanoseconds."""
    time = code.stack_bytes(16, 8)
    call(code, "i32", "clock_gettime", _CLOCK_MONOTONIC, time)
    return time.load("i64") * 1_000_000_000 + time.offset(8).load("i64")


def null(code: Function) -> Register:
    return code.constant("ptr", 0)


def is_zero(value: Register) -> Register:
    return value.compare("eq", 0)


def is_set(value: Register) -> Register:
    return value.compare("ne", 0)


def leave_if(condition: Register, value: Register | None = None) -> None:
    with condition.code.when(condition):
        condition.code.leave(value)


def atomic_load(address: Register, order: str = "acquire") -> Register:
    return address.code.value(f"load atomic i64, {address} {order}, align 8", "i64")


def atomic_store(address: Register, value: Register | int, order: str = "release") -> None:
    address.code.emit(f"store atomic {address.code.index(value)}, {address} {order}, align 8")


def atomic_update(address: Register, operation: str, value: Register) -> Register:
    """Gives the old value."""
    return address.code.value(f"atomicrmw {operation} {address}, {value} acq_rel", value.scalar)


def acquire(lock: Register) -> None:
    """Spins until the word is 0, and makes it 1."""
    with lock.code.forever() as locked:
        lock.code.exit_if(compare_and_swap(lock, 0, 1), locked)


def compare_and_swap(address: Register, expected: Register | int, new: Register | int) -> Register:
    """Gives whether it swapped."""
    code = address.code
    pair = code.value(f"cmpxchg {address}, {code.index(expected)}, {code.index(new)} acq_rel acquire", "{ i64, i1 }")
    return code.value(f"extractvalue {pair}, 1", "i1")
