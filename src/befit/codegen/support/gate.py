"""The gate through which every call enters compiled code, whoever makes it.

    int32_t befit_run(Context *context, void **buffers, int32_t (*entry)(Context *, void **), Wave *waves);

It runs `entry`, or `waves` if that is null, and gives the `Status`. Behind it, nothing depends on the caller's thread:
the floating-point mode is the standard one, and `STACK_BYTES` of stack are free. A thread that has less left is lent
another stack, which it keeps until it ends. That serves kernels' scratch memory, LLVM's spills and LAPACK alike.

`befit_run_on` also takes the top of a stack to run on, and so needs to know nothing of the thread.
"""

import ctypes
import mmap

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.float_mode import standard_mode
from befit.codegen.support.tools import Record, call, is_set, is_zero, leave_if, null, zeros
from befit.runtime.convention import STACK_BYTES, TASK_STACK_BYTES, Status

_GUARD_BYTES = 2 * TASK_STACK_BYTES
"""A lent stack ends in memory that faults. There is so much of it that no kernel's frame can reach beyond."""
MAPPED_BYTES = _GUARD_BYTES + STACK_BYTES
_ATTRIBUTES_BYTES = 128  # more than any C library's `pthread_attr_t`


class _Thread(ctypes.Structure):
    _fields_ = (
        ("floor", ctypes.c_int64),  # the lowest address of its own stack
        ("size", ctypes.c_int64),  # 0 if the C library cannot tell
        ("spare", ctypes.c_void_p),  # a stack to lend, or null
    )


def define(unit: Unit) -> None:
    parameters = ["ptr"] * 4
    zeros(unit, "thread_key", 8)
    _prepare(unit.function("befit_prepare_gate", [], "i32", exported=True))
    _meet_thread(unit.function("meet_thread", [], "ptr"))
    _forget_thread(unit.function("forget_thread", ["ptr"]))
    _run_here(unit.function("run_here", parameters, "i32", attributes="noinline"))
    _run_on(unit.function("befit_run_on", [*parameters, "ptr"], "i32", exported=True, attributes="noinline"))
    _run(unit.function("befit_run", parameters, "i32", exported=True))


def _prepare(code: Function) -> None:
    """Once for the process, before any call."""
    code.finish(call(code, "i32", "pthread_key_create", *map(code.address_of, ("thread_key", "forget_thread"))))


def _key(code: Function) -> Register:
    return code.address_of("thread_key").load("i32")


def _meet_thread(code: Function) -> None:
    """Asking for the bounds of a stack is slow, so it is done at a thread's first call. Gives null without memory."""
    thread = Record(call(code, "ptr", "calloc", 1, ctypes.sizeof(_Thread)), _Thread)
    leave_if(is_zero(thread.pointer), null(code))
    attributes = code.stack_bytes(_ATTRIBUTES_BYTES, 16)
    with code.when(is_zero(call(code, "i32", "pthread_getattr_np", call(code, "ptr", "pthread_self"), attributes))):
        call(code, "i32", "pthread_attr_getstack", attributes, thread.address("floor"), thread.address("size"))
        call(code, "i32", "pthread_attr_destroy", attributes)
    call(code, "i32", "pthread_setspecific", _key(code), thread.pointer)
    code.finish(thread.pointer)


def _forget_thread(code: Function) -> None:
    thread = Record(code.arguments[0], _Thread)
    _drop_spare(code, thread)
    call(code, "void", "free", thread.pointer)
    code.finish()


def _drop_spare(code: Function, thread: Record) -> None:
    with code.when(is_set(thread["spare"])):
        call(code, "i32", "munmap", thread["spare"], MAPPED_BYTES)


def new_stack(code: Function) -> Register:
    """The lowest address of `MAPPED_BYTES`, or null without memory."""
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    stack = call(code, "ptr", "mmap", 0, MAPPED_BYTES, protection, flags, -1, 0)
    is_mapped = stack.cast("ptrtoint", "i64").compare("ne", -1)
    with code.when(is_mapped):
        call(code, "i32", "mprotect", stack, _GUARD_BYTES, 0)
    return is_mapped.select(stack, null(code))


def _stack_pointer(code: Function) -> Register:
    return call(code, "ptr", "llvm.stacksave.p0").cast("ptrtoint", "i64")


def _run_here(code: Function) -> None:
    context, buffers, entry, waves = code.arguments
    status = code.variable(code.constant("i32", Status.DONE))
    with standard_mode(code):
        with code.when(is_set(entry)):
            status.set(call(code, "i32", entry, context, buffers))
        with code.when(is_zero(entry)):
            status.set(call(code, "i32", "run_waves", context, buffers, waves))
    code.finish(status.get())


def _run_on(code: Function) -> None:
    """Moves the stack pointer by an `alloca` of the distance, which may wrap around. Returning moves it back."""
    *arguments, top = code.arguments
    moved = code.value(f"alloca i8, {_stack_pointer(code) - top.cast('ptrtoint', 'i64')}, align 16", "ptr")
    code.emit(f"store volatile {moved}, {code.stack_slot('ptr')}")  # LLVM drops an `alloca` that nothing uses
    code.finish(call(code, "i32", "run_here", *arguments))


def _run(code: Function) -> None:
    out_of_memory = code.constant("i32", Status.OUT_OF_MEMORY)
    known = code.variable(call(code, "ptr", "pthread_getspecific", _key(code)))
    with code.when(is_zero(known.get()), rarely=True):
        known.set(call(code, "ptr", "meet_thread"))
        leave_if(is_zero(known.get()), out_of_memory)
    thread = Record(known.get(), _Thread)
    room = _stack_pointer(code) - thread["floor"]
    with code.when((room >= STACK_BYTES) & (room < thread["size"])):  # a coroutine's stack lies somewhere else
        code.leave(call(code, "i32", "run_here", *code.arguments))

    stack = code.variable(thread["spare"])
    thread["spare"] = 0  # the call may call back, and so come here again
    with code.when(is_zero(stack.get())):
        stack.set(new_stack(code))
        leave_if(is_zero(stack.get()), out_of_memory)
    status = call(code, "i32", "befit_run_on", *code.arguments, stack.get().offset(MAPPED_BYTES))
    _drop_spare(code, thread)
    thread["spare"] = stack.get()
    code.finish(status)
