"""The records that a library keeps at run time, and tools for the code that fills them. Every field is eight bytes."""

import ctypes
import enum
from collections.abc import Sequence

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import call, leave_if
from befit.runtime.convention import Context

_INTEGER, _POINTER = ctypes.c_int64, ctypes.c_void_p


PUBLIC = "public"
"""Stands for the library's name until the symbols are exported, so that none can clash with one of ours."""


class Outcome(enum.IntEnum):
    """What a call from C gives. These numbers are part of the stable interface, and the first four are those of
    `Status`."""

    OK = 0
    CANCELLED = 1
    OUT_OF_MEMORY = 2
    FAILED = 3
    INVALID = 4


class Handle(ctypes.Structure):
    """Two pointers for each variable that is written follow it: to its value, and to room for its next one."""

    _fields_ = (
        ("threads", _INTEGER),
        ("features", _INTEGER),  # a bit for each that the CPU has
        ("workspaces", _POINTER),  # a list that only grows
        ("lock", _INTEGER * 16),  # a `pthread_rwlock_t`, for the variables
    )


class Workspace(ctypes.Structure):
    """All that one call needs. A handle has one for each of the calls that have overlapped."""

    _fields_ = (
        ("context", _POINTER * len(Context)),
        ("next", _POINTER),
        ("busy", _INTEGER),
        ("cancelled", _INTEGER),
        ("stack", _POINTER),
        ("arena", _POINTER),
        ("arena_size", _INTEGER),
    )


class Array(ctypes.Structure):
    """What passes between stages. It begins as the header's `NAME_array`, and its shape and its data follow it."""

    _fields_ = (
        ("data", _POINTER),
        ("rank", _INTEGER),
        ("shape", _POINTER),
        ("owners", _INTEGER),
        ("bytes", _INTEGER),
        ("integer_bytes", _INTEGER),  # of an element, and negative if that has a sign
    )


def words(unit: Unit, items: Sequence[int | str]) -> str:
    """The symbol of a new table. A string stands for the address of that symbol."""
    name = f"words{len(unit.globals)}"
    fields = ", ".join(f"i64 ptrtoint (ptr @{x} to i64)" if isinstance(x, str) else f"i64 {int(x)}" for x in items)
    unit.globals.append(f"@{name} = internal global [{len(items)} x i64] [{fields}], align 8")
    return name


def outside(unit: Unit, name: str, linkage: str = "external") -> str:
    """A symbol of another object, for `words`."""
    unit.declarations.setdefault(name, f"@{name} = {linkage} global i8")
    return name


def outcome(code: Function, value: Outcome) -> Register:
    return code.constant("i32", value)


def fail_if(condition: Register, value: Outcome, message: str) -> None:
    code = condition.code
    with code.when(condition, rarely=True):
        call(code, "void", "note_failure", code.string(message))
        code.leave(outcome(code, value))


def pass_on(status: Register) -> None:
    leave_if(status.compare("ne", Outcome.OK), status)
