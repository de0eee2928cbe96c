"""Values that are late or have failed, and the routines that wait for them.

A routine is a generator. To call another routine it yields it, and is sent the result. `run_routine` keeps the callers
in a list, so the depth of a BEF program's recursion has nothing to do with Python's stack.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

from befit import limits
from befit.errors import Error

Routine = Generator[Any, Any, Any]


@dataclass(frozen=True, slots=True)
class Failure:
    """Stands in a register for the value that a kernel could not give, and for all that depends on it."""

    message: str
    origin: str = ""
    cause: Exception | None = None

    def __str__(self) -> str:
        return f"{self.origin} failed: {self.message}" if self.origin else self.message


CANCELLED = Failure("the call was cancelled")


class Pending:
    """A value that comes later. It may turn out to be a `Failure`, but never another `Pending`."""

    __slots__ = ("_lock", "_waiters", "value")

    def __init__(self) -> None:
        self.value: Any = self
        self._lock = threading.Lock()
        self._waiters: list[Callable[[Any], Routine]] = []

    def subscribe(self, waiter: Callable[[Any], Routine]) -> bool:
        """Have `waiter(value)` run once there is a value. If there is one already, do nothing and give False."""
        with self._lock:
            if self.value is self:
                self._waiters.append(waiter)
            return self.value is self

    def resolve(self, value: Any) -> Routine:
        """Set the value, and run on this thread all that waited for it."""
        if type(value) is Pending:
            if value.subscribe(self.resolve):
                return
            value = value.value
        with self._lock:
            self.value = value
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            yield waiter(value)


def resolve_all(promised: list[Pending], values: list[Any]) -> Routine:
    for pending, value in zip(promised, values, strict=True):
        yield pending.resolve(value)


def run_routine(routine: Routine) -> Any:
    callers: list[Routine] = []
    result = None
    while True:
        try:
            callee = routine.send(result)
        except StopIteration as stop:
            if not callers:
                return stop.value
            routine, result = callers.pop(), stop.value
        else:
            if len(callers) == limits.CALL_DEPTH:
                raise Error(f"calls are nested more than {limits.CALL_DEPTH:,} deep")
            callers.append(routine)
            routine, result = callee, None


def suspendable(
    routine: Routine, result_count: int, promised: list[Pending] | None = None, sent: Any = None
) -> Routine:
    """Run a routine that may also yield a `Pending`, to be sent its value.

    The caller does not wait with it: it gets pending results at once, and the routine goes on when the value comes.
    """
    while True:
        try:
            request = routine.send(sent)
        except StopIteration as stop:
            results = stop.value
            break
        if type(request) is not Pending:
            sent = yield request
            continue
        if promised is None:
            promised = [Pending() for _ in range(result_count)]
        if request.subscribe(partial(suspendable, routine, result_count, promised)):
            return list(promised)
        sent = request.value
    if promised:
        yield resolve_all(promised, results)
    return results
