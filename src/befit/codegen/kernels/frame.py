"""The function that a kernel is written into, and the sharing of its work between threads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from befit.codegen.kernels.memory import Memory
from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.target import Target
from befit.dialects.flow import tied_operands
from befit.ir import Operation, Value
from befit.kernels.indices import ZERO, Index
from befit.runtime.convention import STACK_BYTES, Context
from befit.sizes import is_open, surely


@dataclass
class Frame:
    """Parameters are the context, then one pointer for each of the kernel's operands and results."""

    code: Function
    target: Target
    kernel: Operation
    parameters: Sequence[str]
    shared: Unit
    """Where the functions go that all kernels may call."""
    forks: list[int] = field(default_factory=list)
    """The units of each `parallel_for`."""
    memories: dict[Value, Memory] = field(init=False)
    """Where the stored values lie."""
    _scratch: dict[tuple[object, int], Register] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        tensors = (*self.kernel.body.arguments, *self.kernel.body.terminator.operands)
        pointers = self.code.arguments[1:]
        self.memories = {value: Memory(pointer, value.element) for value, pointer in zip(tensors, pointers)}

    def scratch(self, purpose: object, size: int) -> Register:
        """Stack memory, shared by all who name the same purpose and size."""
        if (purpose, size) not in self._scratch:
            self._scratch[purpose, size] = self.code.stack_bytes(size)
            if sum(size for _, size in self._scratch) > STACK_BYTES // 2:
                raise self.kernel.error(f"has a schedule that needs over {STACK_BYTES // 2} bytes of stack")
        return self._scratch[purpose, size]

    @property
    def may_repeat(self) -> bool:
        """Whether a result's element may be computed twice. One that replaces its own operand may not."""
        return all(tie < 0 for tie in tied_operands(self.kernel))

    @property
    def first_unit(self) -> Register:
        """Of the range that a task has been given."""
        return self.code.arguments[-2] if len(self.code.arguments) > len(self.parameters) else self.code.index(0)

    def unless_empty(self, *values: Value) -> AbstractContextManager[None]:
        """Code for a tensor may count on there being an element, so it is skipped where an open size is 0."""
        sizes = {value.tensor.size: None for value in values if not surely(value.tensor.size > 0)}
        tests = [self.code.index(size) > 0 for size in sizes if is_open(size)]
        return self.code.when(functools.reduce(operator.and_, tests)) if tests else nullcontext()

    def context_field(self, name: Context) -> Register:
        return self.code.arguments[0].word(name)

    @contextmanager
    def ranges(self, count: int, grain: int | Register) -> Iterator[tuple[Frame, Register, Register]]:
        """Run the body on ranges that cover `count` units, on several threads unless the grain is 0.

        The body is written into the frame that is yielded, and can use no register from outside.
        """
        if grain == 0 or count == 1:
            yield self, self.code.index(0), self.code.index(count)
            return
        name = self.code.fresh(f"{self.code.name}.share")
        code = self.code.unit.function(name, [*self.parameters, "i64", "i64"], attributes="noinline")
        yield replace(self, code=code), code.arguments[-2], code.arguments[-1]
        code.finish()
        self._fork(code, count, grain)

    @contextmanager
    def each(self, count: int, grain: int | Register) -> Iterator[tuple[Frame, Index]]:
        """The same, for a body that takes one unit at a time."""
        if count == 1:
            yield self, ZERO
        else:
            with self.ranges(count, grain) as (task, begin, end), task.code.loop(begin, end) as unit:
                yield task, Index.symbol(count, unit)

    def _fork(self, share: Function, units: int, grain: int | Register) -> None:
        """The pointers travel in a closure. `share` takes them as parameters again, which keeps their `noalias`."""
        count = len(self.parameters)
        self.forks.append(units)
        if self.target.is_gpu:
            with own_units(self.code.arguments[0], units) as unit:
                self.code.call(share.name, [*self.code.arguments[:count], unit, unit + 1], "void")
            return
        task = self.code.unit.function(f"{share.name}.task", ["ptr", "i64", "i64"])
        pointers = [task.arguments[0].word(slot) for slot in range(count)]
        task.call(share.name, [*pointers, *task.arguments[1:]], "void")
        task.finish()
        parallel_for(self.code.arguments[0], task.name, self.code.words(self.code.arguments), units, grain)


def parallel_for(context: Register, task: str, closure: Register, units: int, grain: int | Register) -> None:
    code = context.code
    arguments = [context, code.address_of(task), closure, code.index(units), code.index(grain)]
    code.call(context.word(Context.PARALLEL_FOR), arguments, "void")


def own_units(context: Register, units: int) -> AbstractContextManager[Register]:
    """On a GPU: a loop over the units of this thread. Neighbouring threads have neighbouring ones."""
    thread, threads = (context.word(at, "i64") for at in (Context.PARALLEL_FOR, Context.THREADS))
    return context.code.loop(thread, units, threads)


def share(part: Register, count: int | Register, parts: int) -> Register:
    """Where a part begins when `count` things are dealt into nearly equal runs."""
    return (part * count).binary("udiv", parts)
