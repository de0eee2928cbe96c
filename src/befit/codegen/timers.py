"""Clock readings around each dispatch, for `befit bench --profile`. Code that has them is never saved."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from befit.codegen.llvm import Function, Register
from befit.ir import Operation
from befit.ir.dtypes import Array

MOST_EVENTS = 1 << 20
_CLOCK_MONOTONIC = 1


class Timers:
    """The generated code writes to this object's memory, so it must outlive that code."""

    def __init__(self) -> None:
        self.sites: list[tuple[Operation, Operation]] = []
        """Each dispatch with its kernel."""
        self._count = np.zeros(1, np.int64)
        self._events = np.zeros((MOST_EVENTS + 1, 3), np.int64)  # the last row takes what does not fit

    @contextmanager
    def around(self, code: Function, dispatch: Operation, kernel: Operation) -> Iterator[None]:
        start = _now(code)
        yield
        end, counter = _now(code), _address(code, self._count)
        taken = counter.load("i64")
        row = _address(code, self._events).offset(taken * 3, "i64")
        for column, value in enumerate((code.index(len(self.sites)), start, end)):
            row.offset(column, "i64").store(value)
        counter.store((taken + 1).intrinsic("smin", MOST_EVENTS))
        self.sites.append((dispatch, kernel))

    def take(self) -> Array:
        """A row for each dispatch since the last time: its site, its start and its end, in nanoseconds."""
        events, self._count[0] = self._events[: self._count[0]].copy(), 0
        return events


def _address(code: Function, array: Array) -> Register:
    return code.index(array.ctypes.data).cast("inttoptr", "ptr")


def _now(code: Function) -> Register:
    time = code.stack_bytes(16, 8)
    code.call("clock_gettime", [code.constant("i32", _CLOCK_MONOTONIC), time], "i32")
    return time.load("i64") * 1_000_000_000 + time.offset(8).load("i64")
