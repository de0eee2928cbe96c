"""Opening and closing a handle, its workspaces, its errors, and the one way from it into compiled code."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from befit import limits
from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support import gate
from befit.codegen.support.tools import (
    Record,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    is_set,
    is_zero,
    leave_if,
    null,
    zeros,
)
from befit.linking.records import PUBLIC, Handle, Outcome, Workspace, fail_if, outside, words
from befit.runtime import lapack
from befit.runtime.convention import ALIGNMENT, Buffer, Context

SET_THREADS = "openblas_set_num_threads_local"
CANCELLED = "the call was cancelled"
NO_MEMORY = "cannot allocate the memory that the call needs"


@dataclass(frozen=True)
class Variable:
    size: int
    initial: str | None
    """The symbol of a pointer to its first value, or None for zeros."""
    number: int | None
    """Among those that some function writes. The others are read where they lie."""

    def slot(self, handle: Register, is_next: bool = False) -> Register:
        assert self.number is not None
        return handle.offset(ctypes.sizeof(Handle) + 16 * self.number + 8 * is_next)


def define(
    unit: Unit,
    variables: Mapping[str, Variable],
    needs: Sequence[tuple[Sequence[int], str]],
    arena: int,
    has_lapack: bool,
) -> None:
    """`needs` has, for each function, the features of its builds and what to say if none fits."""
    own = [each for each in variables.values() if each.number is not None]
    for symbol, size in ("error_key", 16), ("open_handles", 8), ("opening", 128):
        zeros(unit, symbol, size)
    _errors(unit)
    _aligned(unit.function("aligned", ["i64"], "ptr"))
    _fit_arena(unit.function("fit_arena", ["ptr", "i64"], "i1"))
    _take_workspace(unit.function("take_workspace", ["ptr"], "ptr"), _lapack_table(unit) if has_lapack else None)
    _launch(unit.function("launch", ["ptr", "ptr", "ptr", "ptr", "ptr", "i64"], "i32"))
    _open(unit.function(f"{PUBLIC}_open", ["i32"], "ptr", exported=True), own, needs, arena)
    _close(unit.function(f"{PUBLIC}_close", ["ptr"], exported=True), own)
    _cancel(unit.function(f"{PUBLIC}_cancel", ["ptr"], exported=True))


def _lapack_table(unit: Unit) -> tuple[str, int]:
    """Of the system's routines, by their names in Fortran. The table starts past the kernels' own words."""
    routines = [outside(unit, SET_THREADS, "extern_weak"), *(outside(unit, f"{name}_") for name in lapack.SLOTS)]
    return words(unit, [*[0] * -lapack.LOCK_SLOT, *routines]), -lapack.LOCK_SLOT


def _errors(unit: Unit) -> None:
    """Each thread's is a pointer to constant text, so nothing needs freeing when it ends."""
    for symbol in "befit_at_load", "befit_at_unload", "note_failure":
        code = unit.function(symbol, ["ptr"] * (symbol == "note_failure"), exported=True)
        key, has_key = code.address_of("error_key"), code.address_of("error_key").offset(8)
        if symbol == "befit_at_load":
            has_key.store(is_zero(call(code, "i32", "pthread_key_create", key, 0)).cast("zext", "i64"))
        else:
            with code.when(is_set(has_key.load("i64"))):
                call(
                    code,
                    "i32",
                    "pthread_setspecific" if code.arguments else "pthread_key_delete",
                    key.load("i32"),
                    *code.arguments,
                )
        code.finish()
    code = unit.function(f"{PUBLIC}_error", [], "ptr", exported=True)
    key = code.address_of("error_key")
    leave_if(is_zero(key.offset(8).load("i64")), code.string("the process has no room for a message"))
    message = call(code, "ptr", "pthread_getspecific", key.load("i32"))
    code.finish(is_set(message).select(message, code.string("")))


def _aligned(code: Function) -> None:
    start = code.stack_slot("ptr")
    failure = call(code, "i32", "posix_memalign", start, ALIGNMENT, code.arguments[0].intrinsic("umax", 1))
    leave_if(is_set(failure), null(code))
    code.finish(start.load("ptr"))


def _fit_arena(code: Function) -> None:
    workspace, size = Record(code.arguments[0], Workspace), code.arguments[1]
    with code.when((size > workspace["arena_size"]) | is_zero(workspace["arena"]), rarely=True):
        call(code, "void", "free", workspace["arena"])
        workspace["arena"], workspace["arena_size"] = call(code, "ptr", "aligned", size), size
    code.finish(is_set(workspace["arena"]))


def _workspaces(code: Function, handle: Record) -> tuple[Record, str, str]:
    """Opens a loop over them. Gives the one at hand, the label to go on at, and the one after the loop."""
    current = code.variable(atomic_load(handle.address("workspaces")).cast("inttoptr", "ptr"))
    head, after = code.label(), code.label()
    code.jump(head)
    code.place(head)
    workspace = Record(current.get(), Workspace)
    code.exit_if(is_zero(workspace.pointer), after)
    current.set(workspace["next"])
    return workspace, head, after


def _take_workspace(code: Function, routines: tuple[str, int] | None) -> None:
    """One that no call is using, or a new one, or null without memory."""
    handle = Record(code.arguments[0], Handle)
    old, head, after = _workspaces(code, handle)
    with code.when(compare_and_swap(old.address("busy"), 0, 1)):
        atomic_store(old.address("cancelled"), 0, "monotonic")
        code.leave(old.pointer)
    code.jump(head)
    code.place(after)
    new = Record(call(code, "ptr", "calloc", 1, ctypes.sizeof(Workspace)), Workspace)
    leave_if(is_zero(new.pointer), null(code))
    new["busy"], new["stack"] = 1, gate.new_stack(code)
    with code.when(is_zero(new["stack"])):
        call(code, "void", "free", new.pointer)
        code.leave(null(code))
    for field, value in {
        Context.PARALLEL_FOR: code.address_of(outside(code.unit, "befit_parallel_for")),
        Context.CANCELLED: new.address("cancelled"),
        Context.LAPACK: code.address_of(routines[0]).offset(routines[1], "ptr") if routines else null(code),
        Context.THREADS: handle["threads"],
    }.items():
        new.pointer.offset(field, "ptr").store(value)
    with code.forever() as listed:
        first = atomic_load(handle.address("workspaces"))
        new["next"] = first.cast("inttoptr", "ptr")
        code.exit_if(compare_and_swap(handle.address("workspaces"), first, new.pointer.cast("ptrtoint", "i64")), listed)
    code.finish(new.pointer)


def _launch(code: Function) -> None:
    """Takes a workspace, the call's `buffers`, an entry or waves as the gate does, the sizes, and the arena's."""
    pointer, buffers, entry, waves, cells, arena_size = code.arguments
    workspace = Record(pointer, Workspace)
    fail_if(~call(code, "i1", "fit_arena", pointer, arena_size), Outcome.OUT_OF_MEMORY, NO_MEMORY)
    buffers.offset(Buffer.ARENA, "ptr").store(workspace["arena"])
    pointer.offset(Context.SIZES, "ptr").store(cells)
    status = call(
        code, "i32", "befit_run_on", pointer, buffers, entry, waves, workspace["stack"].offset(gate.MAPPED_BYTES)
    )
    with code.when(is_set(status), rarely=True):
        is_cancelled = status.compare("eq", Outcome.CANCELLED)
        call(
            code,
            "void",
            "note_failure",
            is_cancelled.select(code.string(CANCELLED), pointer.word(Context.MESSAGE)),
        )
    code.finish(status)


def _open(code: Function, variables: list[Variable], needs: Sequence[tuple[Sequence[int], str]], arena: int) -> None:
    def refuse_if(condition: Register, message: str, handle: Register | None = None) -> None:
        with code.when(condition, rarely=True):
            call(code, "void", f"{PUBLIC}_close", null(code) if handle is None else handle)
            call(code, "void", "note_failure", code.string(message))
            code.leave(null(code))

    threads, present = code.arguments[0].resize("i64"), call(code, "i64", "cpu_features")
    refuse_if(threads.compare("ugt", limits.THREADS), f"threads must be from 0 to {limits.THREADS}")
    for masks, message in needs:
        lacks = code.constant("i1", 1)
        for mask in masks:
            lacks &= (present & mask).compare("ne", mask)
        refuse_if(lacks, message)
    handle = Record(call(code, "ptr", "calloc", 1, ctypes.sizeof(Handle) + 16 * len(variables)), Handle)
    no_memory = "cannot allocate the memory that the model needs"
    refuse_if(is_zero(handle.pointer), no_memory)
    _count_handles(code, 1)
    handle["threads"], handle["features"] = threads, present
    with code.when(is_zero(threads)):
        handle["threads"] = call(code, "i64", "usable_cpus")
    call(code, "i32", "pthread_rwlock_init", handle.address("lock"), 0)
    for variable in variables:
        for is_next in False, True:  # room that is never used stays unmapped
            variable.slot(handle.pointer, is_next).store(room := call(code, "ptr", "calloc", 1, variable.size + 1))
            refuse_if(is_zero(room), no_memory, handle.pointer)
        if variable.initial:
            value, initial = variable.slot(handle.pointer).load("ptr"), code.address_of(variable.initial).load("ptr")
            call(code, "ptr", "memcpy", value, initial, variable.size)
    workspace = Record(call(code, "ptr", "take_workspace", handle.pointer), Workspace)
    refuse_if(is_zero(workspace.pointer), no_memory, handle.pointer)
    refuse_if(~call(code, "i1", "fit_arena", workspace.pointer, arena), no_memory, handle.pointer)
    workspace["busy"] = 0
    code.finish(handle.pointer)


def _count_handles(code: Function, change: int) -> None:
    """All handles share the pool. A mutex of zeros is one that is ready."""
    count, mutex = code.address_of("open_handles"), code.address_of("opening")
    call(code, "i32", "pthread_mutex_lock", mutex)
    count.store(count.load("i64") + change)
    with code.when(is_zero(count.load("i64"))):
        call(code, "void", "befit_stop_workers")
    call(code, "i32", "pthread_mutex_unlock", mutex)


def _close(code: Function, variables: list[Variable]) -> None:
    handle = Record(code.arguments[0], Handle)
    leave_if(is_zero(handle.pointer))
    _count_handles(code, -1)
    workspace, head, after = _workspaces(code, handle)
    call(code, "i32", "munmap", workspace["stack"], gate.MAPPED_BYTES)
    for block in workspace["arena"], workspace.pointer:
        call(code, "void", "free", block)
    code.jump(head)
    code.place(after)
    with code.loop(0, 2 * len(variables)) as number:
        call(code, "void", "free", handle.pointer.offset(ctypes.sizeof(Handle)).word(number))
    call(code, "i32", "pthread_rwlock_destroy", handle.address("lock"))
    call(code, "void", "free", handle.pointer)
    code.finish()


def _cancel(code: Function) -> None:
    handle = Record(code.arguments[0], Handle)
    leave_if(is_zero(handle.pointer))
    workspace, head, after = _workspaces(code, handle)
    atomic_store(workspace.address("cancelled"), 1)
    code.jump(head)
    code.place(after)
    code.finish()
