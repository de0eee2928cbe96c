"""The CPython builtin through which every compiled function is called. A `Frame` tells it which, and how.

    PyObject *befit_call(PyObject *self, PyObject **arguments, Py_ssize_t count, PyObject *keywords);

`self` is a tuple whose first item is the address of the frame.
"""

import ctypes

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support import interrupts, memory
from befit.codegen.support.sizes import sized
from befit.codegen.support.tools import (
    Record,
    atomic_load,
    atomic_store,
    call,
    external,
    is_set,
    is_zero,
    leave_if,
    null,
    zeros,
)
from befit.codegen.support.trees import SCALAR_BYTES, Slots, child, hold, key, matches, process, release, retain
from befit.runtime.convention import Buffer, Context, Status
from befit.runtime.structures import Frame, Node

_MOST_DIMENSIONS = 64  # NumPy's
_SLOT_BYTES = 8 + 8 + SCALAR_BYTES
_BYTES_ON_STACK = 4096
"""The caller's stack may be small, so a call with more arrays keeps its tables on the heap."""


def define(unit: Unit) -> None:
    zeros(unit, "never_cancelled", 8)
    _match_parameters(unit.function("match_parameters", ["ptr", "ptr", "ptr", "i64", "ptr"], "i1"))
    for name, emit in ("pass_guard", _pass_guard), ("allocate_outputs", _allocate_outputs), ("run", _run):
        code = unit.function(name, ["ptr", "ptr"], "i1")
        emit(code, Record(code.arguments[0], Frame), Record(code.arguments[1], Slots))
    _call(unit.function("befit_call", ["ptr", "ptr", "i64", "ptr"], "ptr", exported=True))


def _call(code: Function) -> None:
    owner, *given = code.arguments
    frame = Record(call(code, "ptr", "PyLong_AsVoidPtr", call(code, "ptr", "PyTuple_GetItem", owner, 0)), Frame)
    slots, count = Record(code.stack_bytes(ctypes.sizeof(Slots), 8), Slots), frame["slots"]
    tables, size = code.variable(code.stack_bytes(_BYTES_ON_STACK, 16)), count * _SLOT_BYTES + frame["cells"] * 8
    with code.when(size > _BYTES_ON_STACK, rarely=True):
        tables.set(call(code, "ptr", "malloc", size))
        _fail_if(is_zero(tables.get()), frame, null(code))
    for field, start in ("held", 0), ("buffers", 8), ("scalars", 16), ("cells", _SLOT_BYTES):
        slots[field] = tables.get().offset(count * start)
    call(code, "ptr", "memset", slots["held"], code.constant("i32", 0), count * 8)

    result, done = code.variable(null(code)), code.label()
    fits = code.variable(call(code, "i1", "match_parameters", frame.pointer, slots.pointer, *given))
    with code.when(fits.get() & is_set(frame["step_count"])):
        fits.set(call(code, "i1", "befit_measure", frame["steps"], frame["step_count"], slots["cells"]))
    with code.when(~fits.get()):
        result.set(call(code, "ptr", "PyObject_Vectorcall", frame["otherwise"], *given))
        code.exit_if(code.constant("i1", 1), done)
    for step in "pass_guard", "allocate_outputs", "run":
        code.exit_if(~call(code, "i1", step, frame.pointer, slots.pointer), done)
    result.set(call(code, "ptr", "build", frame["result"], slots["held"]))
    code.jump(done)
    code.place(done)
    _release_held(code, frame, slots)
    with code.when(size > _BYTES_ON_STACK, rarely=True):
        call(code, "void", "free", tables.get())
    code.finish(result.get())


def _release_held(code: Function, frame: Record, slots: Record) -> None:
    with code.loop(len(Buffer), frame["slots"]) as slot:
        place = slots["held"].offset(slot, "ptr")
        release(place.load("ptr"))
        place.store(null(code))


def _match_parameters(code: Function) -> None:
    frame, slots = Record(code.arguments[0], Frame), Record(code.arguments[1], Slots)
    arguments, count, keywords = code.arguments[2:]
    parameters, no = Record(frame["parameters"], Node), code.constant("i1", 0)
    named = code.variable(code.index(0))
    with code.when(is_set(keywords)):
        named.set(call(code, "i64", "PyTuple_Size", keywords))
    leave_if((count > frame["positional"]) | (count + named.get()).compare("ne", parameters["count"]), no)
    with code.loop(0, parameters["count"]) as index:
        position = code.variable(index)
        with code.when(index >= count):
            found = call(code, "i64", "PySequence_Index", keywords, key(parameters, index))
            with code.when(found < 0):
                call(code, "void", "PyErr_Clear")
                code.leave(no)
            position.set(count + found)
        leave_if(~matches(child(parameters, index), arguments.word(position.get()), slots), no)
    code.finish(~no)


def _pass_guard(code: Function, frame: Record, slots: Record) -> None:
    guard = atomic_load(frame.address("guard"), "monotonic")  # once, for without the GIL another call may clear it
    leave_if(is_zero(guard), code.constant("i1", 1))
    verdict = call(code, "ptr", "PyObject_CallNoArgs", guard.cast("inttoptr", "ptr"))
    with code.when(verdict.compare("eq", external(code, "_Py_TrueStruct"))):
        atomic_store(frame.address("guard"), 0, "monotonic")
    release(verdict)
    code.finish(is_set(verdict))


def _fail_if(lacks_memory: Register, frame: Record, result: Register) -> None:
    code = lacks_memory.code
    with code.when(lacks_memory, rarely=True):
        call(code, "void", "PyErr_Clear")
        call(code, "void", "PyErr_SetObject", process(code)["error_class"], frame["out_of_memory"])
        code.leave(result)


def _allocate_outputs(code: Function, frame: Record, slots: Record) -> None:
    outputs, shape = Record(frame["outputs"], Node), code.stack_bytes(8 * _MOST_DIMENSIONS, 8)
    with code.loop(0, outputs["count"]) as index:
        node, usual_handler = child(outputs, index), code.variable(null(code))
        with code.loop(0, node["count"]) as axis:
            shape.offset(axis, "i64").store(sized(slots["cells"], node["items"].word(axis, "i64")))
        with code.when(is_set(sized(slots["cells"], node["recycled"]))):
            usual_handler.set(call(code, "ptr", "PyDataMem_SetHandler", process(code)["recycler"]))
        description = external(code, "PyArray_Type"), retain(node["object"]), node["count"], shape
        array = call(code, "ptr", "PyArray_NewFromDescr", *description, 0, 0, 0, 0)
        with code.when(is_set(usual_handler.get())):
            release(call(code, "ptr", "PyDataMem_SetHandler", usual_handler.get()))
            release(usual_handler.get())
        _fail_if(is_zero(array), frame, code.constant("i1", 0))
        hold(slots, node, array)
    code.finish(code.constant("i1", 1))


def _run(code: Function, frame: Record, slots: Record) -> None:
    watches = code.variable(is_set(frame["interruptible"]))
    with code.when(watches.get()):
        watches.set(call(code, "ptr", "pthread_self").compare("eq", process(code)["main_thread"]))
    context = code.stack_bytes(8 * len(Context))
    for field, value in {
        Context.PARALLEL_FOR: external(code, "befit_parallel_for"),
        Context.CANCELLED: watches.get().select(code.address_of(interrupts.FLAG), code.address_of("never_cancelled")),
        Context.LAPACK: frame["lapack"],
        Context.THREADS: frame["threads"],
        Context.CALL_HOST: null(code),
        Context.SIZES: slots["cells"],
    }.items():
        context.offset(field, "ptr").store(value)

    # A run that can be interrupted changes no input, so it can start again after a signal whose handler raises nothing.
    with code.forever():
        arena = memory.take_arena(frame["spare_arena"], sized(slots["cells"], frame["arena_size"]))
        _fail_if(is_zero(arena), frame, code.constant("i1", 0))
        fixed = {Buffer.WEIGHTS: frame["weights"], Buffer.DERIVED_CONSTANTS: frame["derived_constants"]}
        for slot, value in (fixed | {Buffer.ARENA: arena}).items():
            slots["buffers"].offset(slot, "ptr").store(value)
        thread = call(code, "ptr", "PyEval_SaveThread")
        with code.when(watches.get()):
            call(code, "void", "watch_interrupts")
        status = call(code, "i32", "befit_run", context, slots["buffers"], frame["entry"], frame["waves"])
        with code.when(watches.get()):
            call(code, "void", "befit_unwatch_interrupts")
        call(code, "void", "PyEval_RestoreThread", thread)
        memory.return_arena(frame["spare_arena"], arena)
        leave_if(status.compare("eq", Status.DONE), code.constant("i1", 1))
        _fail_if(status.compare("eq", Status.OUT_OF_MEMORY), frame, code.constant("i1", 0))
        with code.when(status.compare("eq", Status.FAILED)):
            message = context.word(Context.MESSAGE)
            call(code, "void", "PyErr_SetString", process(code)["error_class"], message)
            code.leave(code.constant("i1", 0))
        leave_if(is_set(call(code, "i32", "PyErr_CheckSignals")), code.constant("i1", 0))
    code.finish(code.constant("i1", 0))
