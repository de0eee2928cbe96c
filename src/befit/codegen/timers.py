"""Clock readings around each dispatch and fork, for `befit bench --profile`. Code that has them is never saved."""

import numpy as np

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import call, now
from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.runtime.convention import Context

MOST_EVENTS = 1 << 20
_REAL_CONTEXT, _SITE = len(Context), len(Context) + 1  # what a timed kernel's context has after the usual fields


class Log:
    """Rows of numbers that generated code writes, so it must outlive that code."""

    def __init__(self, columns: int) -> None:
        self._count = np.zeros(1, np.int64)
        self._rows = np.zeros((MOST_EVENTS + 1, columns), np.int64)  # the last row takes what does not fit

    def append(self, code: Function, *values: Register) -> None:
        counter, rows = (code.index(array.ctypes.data).cast("inttoptr", "ptr") for array in (self._count, self._rows))
        taken = counter.load("i64")
        for column, value in enumerate(values):
            rows.offset(taken * len(values) + column, "i64").store(value)
        counter.store((taken + 1).intrinsic("smin", MOST_EVENTS))

    def take(self) -> Array:
        """The rows since the last time."""
        rows, self._count[0] = self._rows[: self._count[0]].copy(), 0
        return rows


class Timers:
    def __init__(self) -> None:
        self.sites: list[tuple[Operation, Operation]] = []
        """Each dispatch with its kernel."""
        self.dispatches = Log(3)
        """The site, the start and the end, in nanoseconds."""
        self.forks = Log(4)
        """For each `parallel_for`: the site, the nanoseconds that it took, the count and the grain."""

    def call(self, site: tuple[Operation, Operation], symbol: str, context: Register, *pointers: Register) -> None:
        """Call a kernel with a copy of the context, whose `parallel_for` is timed too."""
        code, number = context.code, context.code.index(len(self.sites))
        self.sites.append(site)
        copy = code.stack_bytes(8 * (_SITE + 1))
        copy.store(context.load("i64", len(Context)))
        for field, value in (Context.PARALLEL_FOR, self._fork(code.unit)), (_REAL_CONTEXT, context), (_SITE, number):
            copy.offset(field, "ptr").store(value)
        start = now(code)
        call(code, "void", symbol, copy, *pointers)
        self.dispatches.append(code, number, start, now(code))

    def _fork(self, unit: Unit) -> Register:
        code = unit.function("timed_parallel_for", ["ptr", "ptr", "ptr", "i64", "i64"])
        copy, task, closure, count, grain = code.arguments
        context, start = copy.word(_REAL_CONTEXT), now(code)
        call(code, "void", context.word(Context.PARALLEL_FOR), context, task, closure, count, grain)
        self.forks.append(code, copy.word(_SITE, "i64"), now(code) - start, count, grain)
        code.finish()
        return code.address_of(code.name)
