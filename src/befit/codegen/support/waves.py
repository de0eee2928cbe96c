"""Running a function that has several launches: one wave after another, and the launches of a wave side by side.

    int32_t run_waves(Context *context, void **buffers, Wave *first);

The kernels of those launches share the threads that run no launch.
"""

import ctypes

from befit.codegen.llvm import Function, Unit
from befit.codegen.support.sizes import sized
from befit.codegen.support.tools import Record, atomic_update, call, is_set, is_zero
from befit.runtime.convention import Context, Status
from befit.runtime.structures import Launch, Place, Wave


class _Closure(ctypes.Structure):
    _fields_ = (
        ("context", ctypes.c_void_p),
        ("buffers", ctypes.c_void_p),
        ("launches", ctypes.c_void_p),
        ("status", ctypes.c_int64),
    )


def define(unit: Unit) -> None:
    _run_launch(unit.function("run_launch", ["ptr", "i64"]))
    _run_launches(unit.function("run_launches", ["ptr", "i64", "i64"]))
    _run_waves(unit.function("run_waves", ["ptr", "ptr", "ptr"], "i32", attributes="noinline"))


def _run_launch(code: Function) -> None:
    closure = Record(code.arguments[0], _Closure)
    launch = Record(closure["launches"], Launch).neighbour(code.arguments[1])
    table = code.value(f"alloca ptr, {launch['count']}, align 8", "ptr")
    cells = closure["context"].word(Context.SIZES)
    with code.loop(0, launch["count"]) as index:
        place = Record(launch["places"], Place).neighbour(index)
        base = closure["buffers"].word(place["slot"])
        table.offset(index, "ptr").store(base.offset(sized(cells, place["offset"])))
    status = call(code, "i32", launch["entry"], closure["context"], table)
    atomic_update(closure.address("status"), "max", status.resize("i64"))
    code.finish()


def _run_launches(code: Function) -> None:
    closure, begin, end = code.arguments
    with code.loop(begin, end) as index:
        call(code, "void", "run_launch", closure, index)
    code.finish()


def _run_waves(code: Function) -> None:
    context, buffers, first = code.arguments
    closure, following = Record(code.stack_bytes(ctypes.sizeof(_Closure)), _Closure), code.variable(first)
    closure["context"], closure["buffers"], closure["status"] = context, buffers, Status.DONE
    with code.forever() as end:
        wave = Record(following.get(), Wave)
        code.exit_if(is_zero(wave["count"]) | is_set(closure["status"]), end)
        closure["launches"] = wave["launches"]
        task = code.address_of("run_launches")
        call(code, "void", "befit_parallel_for", context, task, closure.pointer, wave["count"], 1)
        following.set(wave.neighbour(code.index(1)).pointer)
    code.finish(closure["status"].resize("i32"))
