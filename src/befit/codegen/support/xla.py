"""The handler through which XLA's foreign function interface calls compiled code, on XLA's own buffers.

    XLA_FFI_Error *befit_xla_handler(XLA_FFI_CallFrame *frame);

One handler serves all programs. A custom call has two attributes: `process`, and the address of its `ticket`.
This is an object of its own, linked against the support code. `runtime/xla` is the Python side.
"""

import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.objects import Effort, compile_object
from befit.codegen.support import memory
from befit.codegen.support.tools import (
    Record,
    atomic_load,
    atomic_store,
    atomic_update,
    call,
    external,
    is_set,
    is_zero,
    leave_if,
    now,
    null,
    zeros,
)
from befit.codegen.target import Target
from befit.runtime.convention import Buffer, Context, Status
from befit.runtime.xla import structures as xla

_API_VERSION = 0, 1
"""The oldest version of the interface that has all that we use."""
_SLOTS_ON_STACK = 256
_SIGACTION_BYTES = 256
_SIGNAL_POLL_MICROSECONDS = 300_000
"""While JAX waits for a result, it looks for signals five times a second."""
_CALLBACKS = len(Context)
"""The context has one more field, which only `call_python` reads."""


def handler_object(architecture: str) -> bytes:
    unit = Unit()
    zeros(unit, "befit_xla_process", ctypes.sizeof(xla.Process), exported=True)
    zeros(unit, "never_cancelled", 8)
    _error(unit.function("error", ["ptr", "i64", "ptr"], "ptr", attributes="cold noinline"))
    _call_python(unit.function("call_python", ["ptr", "ptr", "ptr", "ptr"], "i32", attributes="noinline"))
    _call_host(unit.function("call_host", ["ptr", "ptr", "ptr"], "i32"))
    _on_interrupt(unit.function("befit_xla_on_interrupt", ["i32"], exported=True))
    _run(unit.function("run", ["ptr", "ptr", "ptr"], "i32"))
    _end_interrupted(unit.function("end_interrupted", ["ptr", "ptr"], "ptr", attributes="cold noinline"))
    _execute(unit.function("execute", ["ptr", "ptr"], "ptr"))
    _handler(unit.function("befit_xla_handler", ["ptr"], "ptr", exported=True))
    return compile_object(unit.text(), Target.baseline(architecture), Effort.AS_WRITTEN)


def _process(code: Function) -> Record:
    return Record(code.address_of("befit_xla_process"), xla.Process)


def _error(code: Function) -> None:
    frame, arguments = Record(code.arguments[0], xla.CallFrame), _on_stack(code, xla.ErrorArguments)
    arguments["struct_size"], arguments["extension"] = ctypes.sizeof(xla.ErrorArguments), 0
    arguments["code"], arguments["message"] = code.arguments[1:]
    code.finish(call(code, "ptr", frame["api"].offset(xla.ERROR_CREATE_OFFSET).load("ptr"), arguments.pointer))


def _on_stack(code: Function, layout: type[ctypes.Structure]) -> Record:
    return Record(code.stack_bytes(ctypes.sizeof(layout), 8), layout)


def _fail_if(condition: Register, frame: Record, kind: int, message: str | Register) -> None:
    code = condition.code
    with code.when(condition, rarely=True):
        text = code.string(message) if isinstance(message, str) else message
        code.leave(call(code, "ptr", "error", frame.pointer, kind, text))


def _handler(code: Function) -> None:
    frame, process = Record(code.arguments[0], xla.CallFrame), _process(code)
    with code.when(is_set(frame["extension"])):
        extension = Record(frame["extension"], xla.MetadataExtension)
        with code.when(extension.address("type").load("i32").compare("eq", xla.METADATA_EXTENSION)):
            _describe(code, Record(extension["metadata"], xla.Metadata))
            code.leave(null(code))

    gone = "this executable's code was compiled by befit in another process, or is gone: compile it again"
    _fail_if(frame["attr_count"].compare("ne", 2), frame, xla.FAILED_PRECONDITION, gone)
    identity, address = (Record(frame["attrs"].word(index), xla.Scalar)["value"] for index in range(2))
    _fail_if(identity.load("i64").compare("ne", process["identity"]), frame, xla.FAILED_PRECONDITION, gone)
    ticket = Record(address.load("ptr"), xla.Ticket)
    _fail_if(is_zero(ticket["program"]), frame, xla.FAILED_PRECONDITION, gone)
    with code.when(is_zero(ticket["is_timed"])):
        code.leave(call(code, "ptr", "execute", frame.pointer, ticket["program"]))
    start = now(code)
    error = call(code, "ptr", "execute", frame.pointer, ticket["program"])
    atomic_update(ticket.address("nanoseconds"), "add", now(code) - start)
    atomic_update(ticket.address("calls"), "add", code.index(1))
    code.finish(error)


def _describe(code: Function, metadata: Record) -> None:
    """XLA asks this once, when the handler is registered."""
    metadata["version_size"], metadata["version_extension"] = 24, 0
    for field, value in zip(("major_version", "minor_version", "traits"), (*_API_VERSION, 0)):
        metadata.address(field).store(code.constant("i32", value))


def _execute(code: Function) -> None:
    frame, program = Record(code.arguments[0], xla.CallFrame), Record(code.arguments[1], xla.Linked)
    no_memory = "befit cannot allocate the memory that the call needs"
    is_long, table = program["slot_count"] > _SLOTS_ON_STACK, code.variable(code.stack_bytes(8 * _SLOTS_ON_STACK, 8))
    with code.when(is_long, rarely=True):
        table.set(call(code, "ptr", "malloc", program["slot_count"] * 8))
        _fail_if(is_zero(table.get()), frame, xla.RESOURCE_EXHAUSTED, no_memory)
    buffers = table.get()
    for count, array, first in ("arg_count", "args", 0), ("ret_count", "rets", frame["arg_count"]):
        with code.loop(0, frame[count]) as index:
            slot = program["slots"].word(index + first, "i64")
            buffers.offset(slot, "ptr").store(Record(frame[array].word(index), xla.XlaBuffer)["data"])

    context, spare = code.stack_bytes(8 * (_CALLBACKS + 1), 8), _process(code).address("spare_arena")
    status = code.variable(code.constant("i32", Status.OUT_OF_MEMORY))
    arena = memory.take_arena(spare, program["arena_size"])
    with code.when(is_set(arena)):
        constants = program["constants"]
        for place, value in (Buffer.WEIGHTS, constants), (Buffer.DERIVED_CONSTANTS, constants), (Buffer.ARENA, arena):
            buffers.offset(place, "ptr").store(value)
        status.set(call(code, "i32", "run", context, buffers, program.pointer))
        memory.return_arena(spare, arena)
    with code.when(is_long, rarely=True):
        call(code, "void", "free", buffers)

    leave_if(status.get().compare("eq", Status.DONE), null(code))
    _fail_if(status.get().compare("eq", Status.OUT_OF_MEMORY), frame, xla.RESOURCE_EXHAUSTED, no_memory)
    with code.when(status.get().compare("eq", Status.CANCELLED)):
        code.leave(call(code, "ptr", "end_interrupted", frame.pointer, program.pointer))
    code.finish(call(code, "ptr", "error", frame.pointer, xla.INTERNAL, context.word(Context.MESSAGE)))


def _end_interrupted(code: Function) -> None:
    """The main thread must meet `KeyboardInterrupt` ahead of any error of XLA's, or its `except` would not match."""
    frame, program = Record(code.arguments[0], xla.CallFrame), Record(code.arguments[1], xla.Linked)
    with code.when(_is_main_thread(code)):
        # So the call seems to succeed, with NaN for results, and Python raises as soon as it has returned.
        with code.loop(0, frame["ret_count"]) as index:
            result = Record(frame["rets"].word(index), xla.XlaBuffer)["data"]
            call(code, "ptr", "memset", result, 0xFF, program["result_bytes"].word(index, "i64"))
        lock, interrupt = call(code, "i32", "PyGILState_Ensure"), external(code, "PyExc_KeyboardInterrupt").load("ptr")
        call(code, "i32", "PyErr_CheckSignals")  # takes the signal, unless a callback has: it must raise exactly once
        call(code, "void", "PyErr_Clear")
        call(code, "i32", "PyThreadState_SetAsyncExc", _process(code)["main_thread"], interrupt)
        call(code, "void", "PyGILState_Release", lock)
        code.leave(null(code))
    call(code, "i32", "usleep", _SIGNAL_POLL_MICROSECONDS)
    code.finish(call(code, "ptr", "error", frame.pointer, xla.CANCELLED, code.string("the call was ended by Ctrl-C")))


def _run(code: Function) -> None:
    context, buffers, program = *code.arguments[:2], Record(code.arguments[2], xla.Linked)
    for field, value in {
        Context.PARALLEL_FOR: external(code, "befit_parallel_for"),
        Context.CANCELLED: code.address_of("never_cancelled"),
        Context.LAPACK: program["lapack"],
        Context.THREADS: program["threads"],
        Context.CALL_HOST: code.address_of("call_host"),
        Context.SIZES: context,  # no size is open, so any memory will do for the first cell
        _CALLBACKS: program["callbacks"],
    }.items():
        context.offset(field, "ptr").store(value)

    def run() -> Register:
        return call(code, "i32", "befit_run", context, buffers, program["entry"], program["waves"])

    with code.when(is_set(program["has_loops"])), code.when(_works_for_main_thread(code)):
        with _watching_interrupts(code, context):
            status = run()
        code.leave(status)
    code.finish(run())


def _works_for_main_thread(code: Function) -> Register:
    """XLA runs a program on the caller's thread, or on one of its own. Ctrl-C is not for Python's other threads."""
    return _is_main_thread(code) | is_zero(call(code, "ptr", "PyGILState_GetThisThreadState"))


def _is_main_thread(code: Function) -> Register:
    return call(code, "ptr", "pthread_self").compare("eq", _process(code)["main_thread"])


@contextmanager
def _watching_interrupts(code: Function, context: Register) -> Iterator[None]:
    """`signal.signal` puts Python's own handler back in the place of ours, which is how we learn of a change."""
    process, action = _process(code), code.stack_bytes(_SIGACTION_BYTES, 8)
    call(code, "i32", "sigaction", int(signal.SIGINT), null(code), action)
    with code.when(action.load("ptr").compare("ne", process["known_handler"]), rarely=True):
        status = call(code, "i32", "call_python", process["take_over_interrupts"], context, null(code), null(code))
        leave_if(status.compare("ne", Status.DONE), status)
    with code.when(is_zero(atomic_update(process.address("running_loops"), "add", code.index(1)))):
        atomic_store(process.address("interrupted"), 0)
    context.offset(Context.CANCELLED, "ptr").store(process.address("interrupted"))
    yield
    atomic_update(process.address("running_loops"), "sub", code.index(1))


def _on_interrupt(code: Function) -> None:
    process = _process(code)
    call(code, "i32", "PyErr_SetInterruptEx", code.arguments[0])
    atomic_store(process.address("interrupted"), atomic_load(process.address("interrupts_cancel")))
    code.finish()


def _call_host(code: Function) -> None:
    code.finish(call(code, "i32", "call_python", code.arguments[0].word(_CALLBACKS), *code.arguments))


def _call_python(code: Function) -> None:
    """Calls a function with three addresses. It gives None, or the message of a failure."""
    function, context, *_ = code.arguments
    lock, status = call(code, "i32", "PyGILState_Ensure"), code.variable(code.constant("i32", Status.DONE))
    addresses = [call(code, "ptr", "PyLong_FromVoidPtr", address) for address in code.arguments[1:]]
    arguments = code.stack_bytes(8 * len(addresses), 8)
    for position, address in enumerate(addresses):
        arguments.offset(position, "ptr").store(address)
    result = call(code, "ptr", "PyObject_Vectorcall", function, arguments, len(addresses), null(code))
    with code.when(is_zero(result)):
        interrupt = external(code, "PyExc_KeyboardInterrupt").load("ptr")
        is_interrupt = is_set(call(code, "i32", "PyErr_ExceptionMatches", interrupt))
        call(code, "void", "PyErr_Clear")
        context.offset(Context.MESSAGE, "ptr").store(code.string("a callback could not be called"))
        status.set(is_interrupt.select(code.constant("i32", Status.CANCELLED), Status.FAILED))
    with code.when(is_set(result) & result.compare("ne", external(code, "_Py_NoneStruct"))):
        context.offset(Context.MESSAGE, "ptr").store(call(code, "ptr", "PyBytes_AsString", result))
        status.set(Status.FAILED)
    for reference in (*addresses, result):
        call(code, "void", "Py_DecRef", reference)
    call(code, "void", "PyGILState_Release", lock)
    code.finish(status.get())
