"""The thread pool behind `parallel_for`.

Each thread has a lane: one cache line with its share of the tasks. To fork, the caller writes each worker's lane; to
join, it reads them. Thread i always starts on the i-th share, so its part of the weights stays in its cache, and then
steals from the far end of the others. Only a claimed task is waited for: the caller takes over the share of a worker
that is asleep, descheduled, or gone with a fork.
"""

import ctypes

from befit import limits
from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import (
    Record,
    atomic_load,
    atomic_store,
    atomic_update,
    call,
    compare_and_swap,
    is_set,
    is_zero,
    now,
    null,
    zeros,
)
from befit.runtime.convention import STACK_BYTES, Context

_SPIN_NANOSECONDS = 500_000
_SPINS_PER_YIELD = 512
_LANE_BYTES = 128  # two cache lines, since CPUs fetch them in pairs
_FUTEX_CALLS = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAIT, _FUTEX_WAKE, _SIG_SETMASK = 128, 129, 2


class _Lane(ctypes.Structure):
    _fields_ = (
        ("unclaimed", ctypes.c_int64),  # a range of tasks: its start in the low half, its end in the high half
        ("unfinished", ctypes.c_int64),
        ("task", ctypes.c_void_p),
        ("closure", ctypes.c_void_p),
        ("victims", ctypes.c_int64),  # how many lanes are worth stealing from
        ("asleep", ctypes.c_int64),
        ("index", ctypes.c_int64),
        ("padding", ctypes.c_char * (_LANE_BYTES - 56)),
    )


class _Pool(ctypes.Structure):
    _fields_ = (
        ("busy", ctypes.c_int64),
        ("workers", ctypes.c_int64),
        ("padding", ctypes.c_char * (_LANE_BYTES - 16)),
        ("lanes", _Lane * limits.THREADS),
    )


def define(unit: Unit, architecture: str) -> None:
    zeros(unit, "befit_pool", ctypes.sizeof(_Pool), exported=True)
    _pause(unit.function("pause_briefly", []), architecture)
    _futex(unit.function("futex", ["ptr", "i64"]), architecture)
    _drain(unit.function("drain", ["ptr", "i64"]))
    _await_work(unit.function("await_work", ["ptr"]))
    _work(unit.function("work", ["ptr"], "ptr"))
    _hire(unit.function("hire", ["ptr", "i64"], attributes="cold noinline"))
    _parallel_for(unit.function("befit_parallel_for", ["ptr", "ptr", "ptr", "i64"], exported=True))
    _forget_workers(unit.function("befit_forget_workers", [], exported=True))


def _pause(code: Function, architecture: str) -> None:
    if architecture == "x86_64":
        call(code, "void", "llvm.x86.sse2.pause")
    else:
        call(code, "void", "llvm.aarch64.isb", code.constant("i32", 15))
    code.finish()


def _futex(code: Function, architecture: str) -> None:
    """Waits while the word is 1, or wakes one waiter."""
    word, operation = code.arguments
    call(code, "i64", "syscall", _FUTEX_CALLS[architecture], word, operation, 1, 0)
    code.finish()


def _bounds(unclaimed: Register) -> tuple[Register, Register]:
    return unclaimed & 0xFFFF_FFFF, unclaimed.lshr(32)


def _has_work(lane: Record) -> Register:
    start, end = _bounds(atomic_load(lane.address("unclaimed"), "seq_cst"))
    return start < end


def _drain(code: Function) -> None:
    """Run a lane's tasks until none is unclaimed. While one is unfinished, `task` and `closure` cannot change."""
    lane, stealing = Record(code.arguments[0], _Lane), is_set(code.arguments[1])
    finished = code.variable(code.index(0))
    with code.forever() as empty:
        unclaimed = atomic_load(lane.address("unclaimed"))
        start, end = _bounds(unclaimed)
        code.exit_if(start >= end, empty)
        rest = stealing.select(unclaimed - (1 << 32), unclaimed + 1)
        with code.when(compare_and_swap(lane.address("unclaimed"), unclaimed, rest)):
            call(code, "void", lane["task"], lane["closure"], stealing.select(end - 1, start))
            finished.set(finished.get() + 1)
    with code.when(is_set(finished.get())):
        atomic_update(lane.address("unfinished"), "sub", finished.get())
    code.finish()


def _await_work(code: Function) -> None:
    """Spin, letting other threads have the CPU now and then, and in the end sleep. May return with no work."""
    lane = Record(code.arguments[0], _Lane)
    deadline = code.variable(code.index(0))
    with code.forever() as tired:
        with code.loop(0, _SPINS_PER_YIELD):
            with code.when(_has_work(lane)):
                code.leave()
            call(code, "void", "pause_briefly")
        time = now(code)
        deadline.set(is_zero(deadline.get()).select(time + _SPIN_NANOSECONDS, deadline.get()))
        code.exit_if(time > deadline.get(), tired)
        call(code, "i32", "sched_yield")
    atomic_store(lane.address("asleep"), 1, "seq_cst")
    with code.when(~_has_work(lane)):
        call(code, "void", "futex", lane.address("asleep"), _FUTEX_WAIT)
    atomic_store(lane.address("asleep"), 0)
    code.finish()


def _work(code: Function) -> None:
    lane = Record(code.arguments[0], _Lane)
    index = lane["index"]
    call(code, "i64", "set_standard_mode")
    with code.forever():
        call(code, "void", "await_work", lane.pointer)
        victims = atomic_load(lane.address("victims"))
        call(code, "void", "drain", lane.pointer, 0)
        with code.loop(1, victims) as step:
            call(code, "void", "drain", lane.neighbour((index + step).binary("urem", victims) - index).pointer, 1)
    code.finish(null(code))


def _hire(code: Function) -> None:
    """Start workers, with every signal blocked. One that cannot be started is like one that never wakes."""
    pool, wanted = Record(code.arguments[0], _Pool), code.arguments[1]
    attributes, blocked, before, thread = (code.stack_bytes(128) for _ in range(4))
    call(code, "i32", "pthread_attr_init", attributes)
    call(code, "i32", "pthread_attr_setstacksize", attributes, STACK_BYTES)
    call(code, "i32", "sigfillset", blocked)
    call(code, "i32", "pthread_sigmask", _SIG_SETMASK, blocked, before)
    with code.loop(pool["workers"] + 1, wanted + 1) as index:
        lane = Record(pool.address("lanes"), _Lane).neighbour(index)
        lane["index"] = index
        call(code, "i32", "pthread_create", thread, attributes, code.address_of("work"), lane.pointer)
    call(code, "i32", "pthread_sigmask", _SIG_SETMASK, before, null(code))
    call(code, "i32", "pthread_attr_destroy", attributes)
    pool["workers"] = wanted
    code.finish()


def _parallel_for(code: Function) -> None:
    context, task, closure, count = code.arguments
    pool = Record(context.offset(Context.POOL, "ptr").load("ptr"), _Pool)
    threads = context.offset(Context.THREADS, "ptr").load("i64").intrinsic("smin", count)
    with code.when((threads > 1) & (count < 1 << 31)), code.when(compare_and_swap(pool.address("busy"), 0, 1)):
        with code.when(pool["workers"] < threads - 1, rarely=True):
            call(code, "void", "hire", pool.pointer, threads - 1)
        lanes = Record(pool.address("lanes"), _Lane)
        _fork(code, lanes, threads, task, closure, count)
        call(code, "void", task, closure, 0)
        _join(code, lanes, threads)
        atomic_store(pool.address("busy"), 0)
        code.leave()
    with code.loop(0, count) as index:
        call(code, "void", task, closure, index)
    code.finish()


def _fork(code: Function, lanes: Record, threads: Register, task: Register, closure: Register, count: Register) -> None:
    """Hand out all tasks but the first, which the caller keeps."""
    victims = (count > threads).select(threads, 0)
    with code.loop(0, threads) as index:
        lane = lanes.neighbour(index)
        start = (count * index).binary("udiv", threads).intrinsic("smax", 1)
        end = (count * (index + 1)).binary("udiv", threads)
        lane["task"], lane["closure"], lane["unfinished"] = task, closure, end - start
        atomic_store(lane.address("victims"), victims, "monotonic")
        atomic_store(lane.address("unclaimed"), start | end << 32)
    # With no fence here, a worker that is just dozing off may be missed. That costs one dispatch its help.
    with code.loop(1, threads) as index:
        asleep = lanes.neighbour(index).address("asleep")
        with code.when(is_set(atomic_load(asleep, "monotonic")), rarely=True):
            atomic_store(asleep, 0)
            call(code, "void", "futex", asleep, _FUTEX_WAKE)


def _join(code: Function, lanes: Record, threads: Register) -> None:
    with code.loop(0, threads) as index:
        call(code, "void", "drain", lanes.neighbour(index).pointer, index)
    spins = code.variable(code.index(0))
    with code.loop(0, threads) as index, code.forever() as finished:
        code.exit_if(is_zero(atomic_load(lanes.neighbour(index).address("unfinished"))), finished)
        call(code, "void", "pause_briefly")
        spins.set(spins.get() + 1)
        with code.when(is_zero(spins.get() & _SPINS_PER_YIELD - 1)):
            call(code, "i32", "sched_yield")


def _forget_workers(code: Function) -> None:
    """For the child of a fork, which has none of them."""
    call(code, "ptr", "memset", code.address_of("befit_pool"), code.constant("i32", 0), ctypes.sizeof(_Pool))
    code.finish()
