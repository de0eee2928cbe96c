"""The records that Python fills in and the support code (`codegen/support`) reads. Every field is eight bytes."""

import ctypes
import enum
from typing import Any


def _fields(**kinds: type) -> list[tuple[str, Any]]:
    return list(kinds.items())


_INTEGER, _POINTER = ctypes.c_int64, ctypes.c_void_p


class Kind(enum.IntEnum):
    CONSTANT = 0
    ARRAY = 1
    LIST = 2
    TUPLE = 3
    NAMED_TUPLE = 4
    DICT = 5


class Number(enum.IntEnum):
    """Which Python number may stand for an array of rank 0, and how it is stored."""

    NONE = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT32 = 3
    INT64 = 4


class Action(enum.IntEnum):
    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2
    """Rounds down. A divisor below 1 counts as 1."""
    AT_LEAST_ZERO = 3
    NEGATE = 4
    REQUIRE = 5
    """That the first is not negative."""
    REQUIRE_EQUAL = 6


class Step(ctypes.Structure):
    """One step in working out a call's open sizes, in a table of *cells*.

    Its operands are *sizes*, as are the fields below that say so: either a number that is not negative, or `~cell`.
    """

    _fields_ = _fields(action=_INTEGER, first=_INTEGER, second=_INTEGER, target=_INTEGER)


class Node(ctypes.Structure):
    """One value in a tree of arguments or results."""

    _fields_ = _fields(
        kind=_INTEGER,
        count=_INTEGER,  # the rank of an array, or the number of children
        items=_POINTER,  # its dimensions, as sizes, or their nodes. An argument fills in the cells that it names
        object=_POINTER,  # the constant, the dtype, or the class of a named tuple
        keys=_POINTER,  # a Python tuple of the keys or field names
        slot=_INTEGER,  # where in `buffers` an array goes
        recycled=_INTEGER,  # a size: not 0 if a result takes its memory from the recycler
        scalar_type=_POINTER,  # the NumPy scalar type that may stand for the array, or null
        number=_INTEGER,
    )


class Place(ctypes.Structure):
    """An address, as a size in bytes from one of the call's `buffers`."""

    _fields_ = _fields(slot=_INTEGER, offset=_INTEGER)


class Launch(ctypes.Structure):
    """An entry point, and the place of each of its own `buffers`."""

    _fields_ = _fields(entry=_POINTER, count=_INTEGER, places=_POINTER)


class Wave(ctypes.Structure):
    """Launches that may run side by side."""

    _fields_ = _fields(count=_INTEGER, launches=_POINTER)


class Frame(ctypes.Structure):
    """All that a call of one compiled function needs."""

    _fields_ = _fields(
        entry=_POINTER,  # that of the only launch, which takes the call's `buffers` as they are; or null
        waves=_POINTER,  # if `entry` is null; an empty wave ends the array
        weights=_POINTER,
        derived_constants=_POINTER,
        lapack=_POINTER,
        threads=_INTEGER,
        interruptible=_INTEGER,
        steps=_POINTER,
        step_count=_INTEGER,
        cells=_INTEGER,
        arena_size=_INTEGER,  # a size
        spare_arena=_POINTER,  # a cell, shared by a program's functions, for the arena of the last call
        slots=_INTEGER,
        parameters=_POINTER,  # a DICT node; the key of a parameter that has no name is None
        positional=_INTEGER,  # how many parameters may be given by position
        outputs=_POINTER,  # a TUPLE node of the arrays to allocate
        result=_POINTER,
        otherwise=_POINTER,  # takes the call over if the arguments do not match exactly, or a step fails
        guard=_POINTER,  # called before each run until it returns True; may raise
        out_of_memory=_POINTER,  # the message for that error
    )


class Process(ctypes.Structure):
    """What the support code must know of the interpreter that has loaded it."""

    _fields_ = _fields(
        header_size=_INTEGER,  # of a Python object, whose last field is its type
        main_thread=_POINTER,
        recycler=_POINTER,  # the capsule of a NumPy memory handler
        error_class=_POINTER,
        fields_name=_POINTER,  # the string "_fields"
    )


class ArrayFields(ctypes.Structure):
    """What follows the header of an `ndarray`, as NumPy's ABI fixes it. `rank` and `flags` are C ints."""

    _fields_ = _fields(
        data=_POINTER, rank=_INTEGER, dimensions=_POINTER, strides=_POINTER, base=_POINTER, dtype=_POINTER,
        flags=_INTEGER,
    )  # fmt: skip
