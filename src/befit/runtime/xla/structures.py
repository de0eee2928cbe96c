"""The records that the handler (`codegen/support/xla.py`) reads: XLA's own, and those that Python fills in.

XLA's follow `xla/ffi/api/c_api.h` in the jaxlib wheel, as far as we read them.
"""

import ctypes

_INTEGER, _POINTER = ctypes.c_int64, ctypes.c_void_p
_HEADER = ("struct_size", _INTEGER), ("extension", _POINTER)

METADATA_EXTENSION = 1
ERROR_CREATE_OFFSET = 48
"""Of `XLA_FFI_Error_Create` in `XLA_FFI_Api`."""
CANCELLED, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, INTERNAL = 1, 8, 9, 13


class CallFrame(ctypes.Structure):
    """With its `args`, `rets` and `attrs` written out."""

    _fields_ = (
        *_HEADER, ("api", _POINTER), ("context", _POINTER), ("stage", _INTEGER),
        ("args_header", _INTEGER * 2), ("arg_count", _INTEGER), ("arg_types", _POINTER), ("args", _POINTER),
        ("rets_header", _INTEGER * 2), ("ret_count", _INTEGER), ("ret_types", _POINTER), ("rets", _POINTER),
        ("attrs_header", _INTEGER * 2), ("attr_count", _INTEGER), ("attr_types", _POINTER), ("attr_names", _POINTER),
        ("attrs", _POINTER),
    )  # fmt: skip


class XlaBuffer(ctypes.Structure):
    _fields_ = (*_HEADER, ("dtype", _INTEGER), ("data", _POINTER))


class Scalar(ctypes.Structure):
    _fields_ = (("dtype", _INTEGER), ("value", _POINTER))


class ErrorArguments(ctypes.Structure):
    _fields_ = (*_HEADER, ("message", _POINTER), ("code", _INTEGER))


class MetadataExtension(ctypes.Structure):
    _fields_ = (("struct_size", _INTEGER), ("type", ctypes.c_int), ("next", _POINTER), ("metadata", _POINTER))


class Metadata(ctypes.Structure):
    _fields_ = (
        ("struct_size", _INTEGER), ("version_size", _INTEGER), ("version_extension", _POINTER),
        ("major_version", ctypes.c_int), ("minor_version", ctypes.c_int), ("traits", ctypes.c_uint32),
    )  # fmt: skip


class Ticket(ctypes.Structure):
    """What a custom call names by its address. It is never freed, so a call of a program that is gone is an error."""

    _fields_ = (
        ("program", _POINTER),  # a `Linked`, or null
        ("is_timed", _INTEGER),
        ("calls", _INTEGER),
        ("nanoseconds", _INTEGER),
    )


class Linked(ctypes.Structure):
    """All that a call of one compiled function needs."""

    _fields_ = (
        ("entry", _POINTER),  # as `befit_run` takes them
        ("waves", _POINTER),
        ("constants", _POINTER),
        ("lapack", _POINTER),
        ("threads", _INTEGER),
        ("has_loops", _INTEGER),
        ("arena_size", _INTEGER),
        ("slot_count", _INTEGER),
        ("slots", _POINTER),  # for each of XLA's arguments and then its results, where in `buffers` it goes
        ("result_bytes", _POINTER),  # the size of each result
        ("callbacks", _POINTER),  # a Python callable: see `Callbacks`
    )


class Process(ctypes.Structure):
    _fields_ = (
        ("identity", _INTEGER),  # a random number, by which a custom call shows that it was made in this process
        ("spare_arena", _POINTER),
        ("main_thread", _POINTER),
        ("known_handler", _POINTER),  # of SIGINT, as `take_over_interrupts` left it
        ("take_over_interrupts", _POINTER),  # a Python callable
        ("interrupts_cancel", _INTEGER),
        ("interrupted", _INTEGER),  # the flag that loops poll
        ("running_loops", _INTEGER),
    )
