"""One call's native code, with the requests that it makes of the device."""

from __future__ import annotations

import ctypes
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from befit.errors import Error
from befit.runtime.convention import Context, Status
from befit.runtime.cuda import driver
from befit.runtime.cuda.convention import CONTROL, SLOTS, SLOTS_BYTES, Request
from befit.runtime.entry import Code
from befit.runtime.support import process_support

_POINTER, _WORDS = ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64)
_Serve = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _WORDS)
_Gate = ctypes.CFUNCTYPE(ctypes.c_int32, *[_POINTER] * 4)


class Runner:
    """Runs the entries of one build, one call at a time."""

    def __init__(self, code: Code, kernels: Sequence[Any]) -> None:
        self._gpu, self._kernels = driver.device(), kernels
        self._gate = _Gate(process_support(code.build.support).library.address("befit_run"))
        self._control, self._cancelled = self._gpu.allocate(SLOTS + SLOTS_BYTES), ctypes.c_int32()
        self._set_cancelled(False)

    def _set_cancelled(self, value: bool) -> None:
        """The host's loops read one flag, and kernels another."""
        self._cancelled.value = value
        self._gpu.write(self._control.address, ctypes.addressof(self._cancelled), 4, is_urgent=True)

    def run(self, entry: int, buffers: Sequence[int], sizes: Sequence[int]) -> None:
        """Python runs signal handlers on the main thread alone. In native code it would never get to them, and in a
        callback their exceptions would be lost. So that thread hands the work to another, and only waits."""
        if self._cancelled.value:
            self._set_cancelled(False)
        failures = list[BaseException]()
        work = functools.partial(self._run, entry, buffers, sizes, failures)
        if threading.current_thread() is not threading.main_thread():
            work()
        else:
            try:
                _on_the_helper(work)
            except BaseException:
                self._set_cancelled(True)
                _on_the_helper(lambda: None)  # whose turn comes once the work has stopped
                raise
        if failures:
            raise failures.pop(0)

    def _run(self, entry: int, buffers: Sequence[int], sizes: Sequence[int], failures: list[BaseException]) -> None:
        def serve(context: int, site: int, words: Any) -> int:
            try:
                self._serve(*words[:4])
            except BaseException as error:  # nothing may be raised through native code
                failures.append(error)
                return Status.FAILED
            return Status.DONE

        context, callback, open_sizes = _words([0] * (CONTROL + 1)), _Serve(serve), _words([*sizes, 0])
        context[Context.CANCELLED], context[Context.SIZES] = map(ctypes.addressof, (self._cancelled, open_sizes))
        context[Context.CALL_HOST], context[CONTROL] = _POINTER.from_buffer(callback).value, self._control.address
        try:
            with self._gpu.current():
                status = self._gate(context, _words(buffers), entry, None)
                self._gpu.wait()
            if status == Status.OUT_OF_MEMORY:
                raise Error("cannot allocate the memory that a call needs")
            if status == Status.FAILED and not failures:
                raise Error(ctypes.string_at(context[Context.MESSAGE]).decode())
        except BaseException as error:
            failures.append(error)

    def _serve(self, request: int, first: int, second: int, third: int) -> None:
        if request == Request.LAUNCH:
            self._gpu.launch(self._kernels[first], second, third)
        else:
            getattr(self._gpu, Request(request).name.lower())(first, second, third)


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def _on_the_helper(work: Callable[[], None]) -> None:
    def job() -> None:
        work()
        done.release()

    (done := threading.Lock()).acquire()
    _jobs().put(job)
    done.acquire()


@functools.cache
def _jobs() -> queue.SimpleQueue[Callable[[], None]]:
    """The helper stays, since to start a thread takes longer than a small kernel does."""

    def help() -> None:
        while True:
            jobs.get()()

    jobs = queue.SimpleQueue[Callable[[], None]]()
    threading.Thread(target=help, name="befit-gpu", daemon=True).start()
    return jobs
