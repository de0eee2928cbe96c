"""The thread pool behind `parallel_for`.

A job is one call of `parallel_for`. It has a queue for each thread: one cache line with that thread's share of the
units. To fork, the caller writes the queues; to join, it reads them. Thread i always starts on the i-th share, so its
part of the weights stays in its cache, and then steals from the far end of the others. Each claim takes half of what
is left in a queue, so there are few claims, and the last ones are small.

A worker watches its queue in every job, so calls that overlap or nest share the workers. Only claimed work is waited
for: the caller takes over the share of a worker that is busy, asleep, descheduled, or gone with a fork.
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
    leave_if,
    now,
    null,
    zeros,
)
from befit.runtime.convention import STACK_BYTES, Context

_SPIN_NANOSECONDS = 500_000
_SPINS_PER_YIELD = 512
_LINE_BYTES = 128  # two cache lines, since CPUs fetch them in pairs
_MOST_JOBS = 8  # a caller beyond these works alone
_FINEST_CUT = 16  # no claim is for less than this fraction of a share, which bounds the claims at six
_FUTEX_CALLS = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAIT, _FUTEX_WAKE, _SIG_SETMASK = 128, 129, 2


class _Queue(ctypes.Structure):
    _fields_ = (
        ("unclaimed", ctypes.c_int64),  # a range of units: its start in the low half, its end in the high half
        ("unfinished", ctypes.c_int64),
        ("task", ctypes.c_void_p),
        ("closure", ctypes.c_void_p),
        ("grain", ctypes.c_int64),
        ("victims", ctypes.c_int64),  # how many queues are worth stealing from
        ("padding", ctypes.c_char * (_LINE_BYTES - 48)),
    )


class _Pool(ctypes.Structure):
    _fields_ = (
        ("busy", ctypes.c_int64 * _MOST_JOBS),
        ("padding", ctypes.c_char * (_LINE_BYTES - 8 * _MOST_JOBS)),
        ("queues", _Queue * limits.THREADS * _MOST_JOBS),
        ("last_job", ctypes.c_int64),  # the highest that was ever used, so workers watch no more than they must
        ("workers", ctypes.c_int64),
        ("asleep", ctypes.c_int64 * limits.THREADS),
        ("stopping", ctypes.c_int64),
        ("process", ctypes.c_int64),  # the one that started the workers
        ("handles", ctypes.c_int64 * limits.THREADS),  # 0 for a worker that could not be started
    )


def define(unit: Unit, architecture: str) -> None:
    zeros(unit, "befit_pool", ctypes.sizeof(_Pool))
    _pause(unit.function("pause_briefly", []), architecture)
    _futex(unit.function("futex", ["ptr", "i64"]), architecture)
    _drain(unit.function("drain", ["ptr", "i64"]))
    _find_work(unit.function("find_work", ["i64"], "ptr"))
    _await_work(unit.function("await_work", ["i64"], "ptr"))
    _work(unit.function("work", ["i64"], "ptr"))
    _start_workers(unit.function("start_workers", ["i64"], attributes="cold noinline"))
    _parallel_for(unit.function("befit_parallel_for", ["ptr", "ptr", "ptr", "i64", "i64"], exported=True))
    _stop_workers(unit.function("befit_stop_workers", [], exported=True))
    _forget_workers(unit.function("befit_forget_workers", [], exported=True))


def _pool(code: Function, field: str, index: Register | int = 0) -> Register:
    """The address of a word of the pool."""
    return Record(code.address_of("befit_pool"), _Pool).address(field).offset(index, "i64")


def _queue(job: Register, thread: Register | int) -> Record:
    return Record(_pool(job.code, "queues"), _Queue).neighbour(job * limits.THREADS + thread)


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


def _claim_size(left: Register, grain: Register) -> Register:
    half = left.lshr(1)
    return (half < grain).select(left, half)


def _drain(code: Function) -> None:
    """Run a queue's units until none is unclaimed. While one is unfinished, `task` and `closure` cannot change."""
    queue, stealing = Record(code.arguments[0], _Queue), is_set(code.arguments[1])
    finished = code.variable(code.index(0))
    with code.forever() as empty:
        unclaimed = atomic_load(queue.address("unclaimed"))
        start, end = _bounds(unclaimed)
        code.exit_if(start >= end, empty)
        size = _claim_size(end - start, atomic_load(queue.address("grain"), "monotonic"))
        rest = stealing.select(unclaimed - (size << 32), unclaimed + size)
        with code.when(compare_and_swap(queue.address("unclaimed"), unclaimed, rest)):
            begin = stealing.select(end - size, start)
            call(code, "void", queue["task"], queue["closure"], begin, begin + size)
            finished.set(finished.get() + size)
    with code.when(is_set(finished.get())):
        atomic_update(queue.address("unfinished"), "sub", finished.get())
    code.finish()


def _find_work(code: Function) -> None:
    """A queue of this thread that has unclaimed units, or null."""
    with code.loop(0, atomic_load(_pool(code, "last_job")) + 1) as job:
        queue = _queue(job, code.arguments[0])
        start, end = _bounds(atomic_load(queue.address("unclaimed"), "seq_cst"))
        leave_if(start < end, queue.pointer)
    code.finish(null(code))


def _await_work(code: Function) -> None:
    """Spin, letting other threads have the CPU now and then, and in the end sleep. Gives a queue, or null."""
    thread, deadline = code.arguments[0], code.variable(code.index(0))
    with code.forever() as tired:
        with code.loop(0, _SPINS_PER_YIELD):
            queue = call(code, "ptr", "find_work", thread)
            leave_if(is_set(queue), queue)
            call(code, "void", "pause_briefly")
        time = now(code)
        deadline.set(is_zero(deadline.get()).select(time + _SPIN_NANOSECONDS, deadline.get()))
        code.exit_if((time > deadline.get()) | _is_stopping(code), tired)
        call(code, "i32", "sched_yield")
    asleep = _pool(code, "asleep", thread)
    atomic_store(asleep, 1, "seq_cst")
    with code.when(is_zero(call(code, "ptr", "find_work", thread)) & ~_is_stopping(code)):
        call(code, "void", "futex", asleep, _FUTEX_WAIT)
    atomic_store(asleep, 0)
    code.finish(null(code))


def _is_stopping(code: Function) -> Register:
    return is_set(atomic_load(_pool(code, "stopping"), "seq_cst"))


def _work(code: Function) -> None:
    thread = code.arguments[0]
    call(code, "i64", "set_standard_mode")
    with code.forever():
        queue = Record(call(code, "ptr", "await_work", thread), _Queue)
        leave_if(is_zero(queue.pointer) & _is_stopping(code), null(code))
        with code.when(is_set(queue.pointer)):
            victims = atomic_load(queue.address("victims"))
            call(code, "void", "drain", queue.pointer, 0)
            with code.loop(1, victims) as step:
                call(
                    code, "void", "drain", queue.neighbour((thread + step).binary("urem", victims) - thread).pointer, 1
                )
    code.finish(null(code))


def _start_workers(code: Function) -> None:
    """Up to this number, with every signal blocked. One that cannot be started is like one that never wakes."""
    wanted = code.arguments[0]
    attributes, blocked, before, handle = (code.stack_bytes(128) for _ in range(4))
    call(code, "i32", "pthread_attr_init", attributes)
    call(code, "i32", "pthread_attr_setstacksize", attributes, STACK_BYTES)
    call(code, "i32", "sigfillset", blocked)
    call(code, "i32", "pthread_sigmask", _SIG_SETMASK, blocked, before)
    with (
        code.loop(atomic_update(_pool(code, "workers"), "max", wanted) + 1, wanted + 1) as thread,
        code.when(is_zero(call(code, "i32", "pthread_create", handle, attributes, code.address_of("work"), thread))),
    ):
        _pool(code, "handles", thread).store(handle.load("i64"))
    atomic_store(_pool(code, "process"), call(code, "i32", "getpid").resize("i64"))
    call(code, "i32", "pthread_sigmask", _SIG_SETMASK, before, null(code))
    call(code, "i32", "pthread_attr_destroy", attributes)
    code.finish()


def _parallel_for(code: Function) -> None:
    context, task, closure, count, grain = code.arguments
    leave_if(count < 1)
    threads = context.word(Context.THREADS, "i64").intrinsic("smin", count.binary("udiv", grain))
    with code.when((threads > 1) & (count < 1 << 31)), code.loop(0, _MOST_JOBS) as job:
        busy = _pool(code, "busy", job)
        with code.when(compare_and_swap(busy, 0, 1)):
            with code.when(atomic_load(_pool(code, "workers")) < threads - 1, rarely=True):
                call(code, "void", "start_workers", threads - 1)
            with code.when(atomic_load(_pool(code, "last_job")) < job, rarely=True):
                atomic_update(_pool(code, "last_job"), "max", job)
            queues = _queue(job, 0)
            call(code, "void", task, closure, 0, _fork(code, queues, threads))
            _join(code, queues, threads)
            atomic_store(busy, 0)
            code.leave()
    call(code, "void", task, closure, 0, count)
    code.finish()


def _fork(code: Function, queues: Record, threads: Register) -> Register:
    """Hand out all units but the caller's first claim, and give the size of that."""
    _, task, closure, count, grain = code.arguments
    share = count.binary("udiv", threads)
    grain = grain.intrinsic("smax", share.binary("udiv", _FINEST_CUT))
    kept, victims = _claim_size(share, grain), (count > threads * grain).select(threads, 0)
    start = code.variable(kept)
    with code.loop(0, threads) as thread:
        queue, end = queues.neighbour(thread), (count * (thread + 1)).binary("udiv", threads)
        queue["task"], queue["closure"], queue["unfinished"] = task, closure, end - start.get()
        atomic_store(queue.address("grain"), grain, "monotonic")
        atomic_store(queue.address("victims"), victims, "monotonic")
        atomic_store(queue.address("unclaimed"), start.get() | end << 32)
        start.set(end)
    # With no fence here, a worker that is just dozing off may be missed. That costs one dispatch its help.
    with code.loop(1, threads) as thread:
        asleep = _pool(code, "asleep", thread)
        with code.when(is_set(atomic_load(asleep, "monotonic")), rarely=True):
            atomic_store(asleep, 0)
            call(code, "void", "futex", asleep, _FUTEX_WAKE)
    return kept


def _join(code: Function, queues: Record, threads: Register) -> None:
    with code.loop(0, threads) as index:
        call(code, "void", "drain", queues.neighbour(index).pointer, index)
    spins = code.variable(code.index(0))
    with code.loop(0, threads) as index, code.forever() as finished:
        code.exit_if(is_zero(atomic_load(queues.neighbour(index).address("unfinished"))), finished)
        call(code, "void", "pause_briefly")
        spins.set(spins.get() + 1)
        with code.when(is_zero(spins.get() & _SPINS_PER_YIELD - 1)):
            call(code, "i32", "sched_yield")


def _stop_workers(code: Function) -> None:
    """While no job runs. When this returns, no thread is left in our code, and the next job starts new ones."""
    is_ours = call(code, "i32", "getpid").resize("i64").compare("eq", atomic_load(_pool(code, "process")))
    atomic_store(_pool(code, "stopping"), 1, "seq_cst")
    with code.loop(1, atomic_load(_pool(code, "workers")) + 1) as thread:
        handle, asleep = _pool(code, "handles", thread), _pool(code, "asleep", thread)
        atomic_store(asleep, 0, "seq_cst")
        with code.when(is_ours & is_set(handle.load("i64"))):
            call(code, "void", "futex", asleep, _FUTEX_WAKE)
            call(code, "i32", "pthread_join", handle.load("i64"), 0)
        handle.store(code.index(0))
    for field in "workers", "stopping":
        atomic_store(_pool(code, field), 0)
    code.finish()


def _forget_workers(code: Function) -> None:
    """For the child of a fork, which has none of them."""
    call(code, "ptr", "memset", code.address_of("befit_pool"), code.constant("i32", 0), ctypes.sizeof(_Pool))
    code.finish()
