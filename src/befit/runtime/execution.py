"""One call of a BEF function from outside: its work queue, its threads, and whether it is still wanted."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from befit.errors import Error
from befit.runtime.routines import Failure, Pending, Routine, run_routine

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future


class Execution:
    """The calling thread works through the queue in order. Up to `threads - 1` more join it when tasks pile up."""

    def __init__(self, threads: int = 1) -> None:
        self.lock = threading.Lock()
        """Guards the counters of this execution and of its frames. It is never held while a kernel runs."""
        self.is_cancelled = False
        self.is_troubled = False
        """Whether anything has failed or was cancelled. Until then, no operand needs a check."""
        self.first_failure: Failure | None = None
        self.cleanups: list[Callable[[], None]] = []
        """Called when the execution ends, however it ends."""
        self._threads = threads
        self._queue: SimpleQueue[Routine | None] = SimpleQueue()
        self._unfinished = 0
        self._helpers: list[threading.Thread] = []
        self._crash: BaseException | None = None
        self._awaited: set[Future[Any]] = set()
        self._event_loop: _EventLoop | None = None

    def run(self, routine: Routine) -> None:
        """Run a routine, and everything that it starts, to the end."""
        self.enqueue(routine)
        try:
            self._work()
        except BaseException:  # Ctrl-C, above all: stop the other threads before the caller moves on
            self.cancel()
            self._queue.put(None)
            raise
        finally:
            for helper in self._helpers:
                helper.join()
            while self.cleanups:
                self.cleanups.pop()()
        if self._crash:
            raise self._crash

    def cancel(self) -> None:
        """From any thread: kernels that have not started never will, and async ones are cancelled."""
        self.is_cancelled = self.is_troubled = True
        for future in self._awaited.copy():
            future.cancel()

    def fail(self, origin: str, error: Exception) -> Failure:
        """The value that stands for a kernel's results after it raised `error`."""
        message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        failure = Failure(message, origin, error)
        self.is_troubled = True
        self.first_failure = self.first_failure or failure
        return failure

    def enqueue(self, task: Routine) -> None:
        with self.lock:
            self._unfinished += 1
            if 1 + len(self._helpers) < min(self._threads, self._unfinished - len(self._awaited)):
                helper = threading.Thread(target=self._help, name="befit-stream", daemon=True)
                helper.start()
                self._helpers.append(helper)
        self._queue.put(task)

    def outcome_of(self, future: Future[Any]) -> Pending:
        """Resolves to the future itself, through the queue, once it is done. Cancelling the execution cancels it."""
        pending = Pending()

        def on_done(future: Future[Any]) -> None:
            self._awaited.discard(future)
            self._queue.put(pending.resolve(future))

        with self.lock:
            self._unfinished += 1
            self._awaited.add(future)
        future.add_done_callback(on_done)
        if self.is_cancelled:
            future.cancel()
        return pending

    def start_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        with self.lock:
            if not self._event_loop:
                self._event_loop = _EventLoop()
                self.cleanups.append(self._event_loop.close)
        return self._event_loop.start(coroutine)

    def _work(self) -> None:
        while task := self._queue.get():
            run_routine(task)
            with self.lock:
                self._unfinished -= 1
                if not self._unfinished:
                    break
        self._queue.put(None)  # each worker that stops tells the next

    def _help(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self._crash = error
            self.cancel()
            self._queue.put(None)


class _EventLoop:
    """Where `async def` kernels run. It has its own thread, because the caller's may be inside another event loop."""

    def __init__(self) -> None:
        import asyncio  # slow to import, and seldom needed

        started: SimpleQueue[tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = SimpleQueue()

        async def serve() -> None:
            closed = asyncio.Event()
            started.put((asyncio.get_running_loop(), closed.set))
            await closed.wait()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], name="befit-async", daemon=True)
        self._thread.start()
        self._loop, self._stop = started.get()
        self._submit = asyncio.run_coroutine_threadsafe

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return self._submit(coroutine, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop)
        self._thread.join()
