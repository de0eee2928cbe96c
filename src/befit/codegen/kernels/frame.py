"""The function that a kernel is written into, and the sharing of its work between threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from befit.codegen.kernels.indices import ZERO, Index
from befit.codegen.kernels.memory import Memory
from befit.codegen.llvm import Function, Register
from befit.codegen.target import Target
from befit.ir import Value
from befit.runtime.convention import Context

_PARALLEL_CYCLES = 8_000
"""Below this much work, waking other threads and moving their data costs more than it saves."""
_TASK_CYCLES = 4_000
_LONG_TASK_CYCLES = 100_000
_FEW_TASKS, _MOST_TASKS = 8, 256


def task_count(cycles: float) -> int:
    """How many tasks to cut work into. It depends on no machine, so results do not depend on the threads."""
    if cycles < _PARALLEL_CYCLES:
        return 1
    wanted = max(min(cycles / _TASK_CYCLES, _FEW_TASKS), min(cycles / _LONG_TASK_CYCLES, _MOST_TASKS))
    return 1 << int(wanted).bit_length() - 1


@dataclass
class Frame:
    """Parameters are the context, then one pointer for each of `tensors`: the kernel's operands, then its results."""

    code: Function
    target: Target
    tensors: Sequence[Value]
    parameters: Sequence[str]
    in_task: bool = False
    memories: dict[Value, Memory] = field(init=False)
    """The values that are stored, and so are loaded rather than computed."""
    _scratch: dict[tuple[str, int], Register] = field(default_factory=dict)

    def __post_init__(self) -> None:
        pointers = self.code.arguments[1:]
        self.memories = {value: Memory(pointer, value.element) for value, pointer in zip(self.tensors, pointers)}

    def pointer(self, value: Value) -> Register:
        return self.memories[value].pointer

    def scratch(self, purpose: str, size: int) -> Register:
        """Stack memory, shared by all who name the same purpose and size."""
        if (purpose, size) not in self._scratch:
            self._scratch[purpose, size] = self.code.stack_bytes(size)
        return self._scratch[purpose, size]

    def context_field(self, name: Context) -> Register:
        return self.code.arguments[0].offset(name.value, "ptr").load("ptr")

    def tasks_for(self, cycles: float) -> int:
        return 1 if self.in_task else task_count(cycles)

    @contextmanager
    def each(self, count: int, cycles: float) -> Iterator[tuple[Frame, Index]]:
        """Run the body for every number in range(count), on several threads if `cycles` of work in all are worth it.

        The body is written into the frame that is yielded, and can use no register from outside.
        """
        tasks = min(count, self.tasks_for(cycles))
        if count == 1:
            yield self, ZERO
        elif tasks == 1:
            with self.code.loop(0, count) as unit:
                yield self, Index.symbol(count, unit)
        else:
            name = self.code.fresh(f"{self.code.name}.share")
            code = self.code.unit.function(name, [*self.parameters, "i64", "i64"], attributes="noinline")
            with code.loop(code.arguments[-2], code.arguments[-1]) as unit:
                yield Frame(code, self.target, self.tensors, self.parameters, True), Index.symbol(count, unit)
            code.finish()
            self._fork(code, count, min(max(1, int(count * _TASK_CYCLES / cycles)), count // 2))

    def _fork(self, share: Function, units: int, grain: int) -> None:
        """The pointers travel in a closure. `share` takes them as parameters again, which keeps their `noalias`."""
        count = len(self.parameters)
        task = self.code.unit.function(f"{share.name}.task", ["ptr", "i64", "i64"])
        pointers = [task.arguments[0].offset(slot, "ptr").load("ptr") for slot in range(count)]
        task.call(share.name, [*pointers, *task.arguments[1:]], "void")
        task.finish()
        closure = self.code.stack_bytes(8 * count)
        for slot, pointer in enumerate(self.code.arguments):
            closure.offset(slot, "ptr").store(pointer)
        arguments = [self.code.arguments[0], self.code.address_of(task.name), closure]
        arguments += [self.code.index(units), self.code.index(grain)]
        self.code.call(self.context_field(Context.PARALLEL_FOR), arguments, "void")


def share(part: Register, count: int, parts: int) -> Register:
    """Where a part begins when `count` things are dealt into nearly equal runs."""
    return (part * count).binary("udiv", parts)
