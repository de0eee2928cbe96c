"""What every library kernel is written with: its buffers, its scratch memory, its threads and its loops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from befit.codegen.arithmetic import from_memory, memory_scalar, to_memory
from befit.codegen.kernels.cost import lanes_for
from befit.codegen.kernels.frame import Frame, share
from befit.codegen.llvm import Function, Register
from befit.ir import Operation, Type
from befit.ir.dtypes import element_bytes
from befit.runtime.convention import ALIGNMENT, TASK_STACK_BYTES

Offset = Register | int

_MOST_TASKS = 32
"""Each task has scratch memory of its own."""
_STACK_BYTES = TASK_STACK_BYTES // 8


@dataclass(frozen=True)
class Buffer:
    """Elements in memory."""

    pointer: Register
    element: Type

    def at(self, offset: Offset) -> Buffer:
        return Buffer(self.pointer.offset(offset, memory_scalar(self.element)), self.element)

    def load(self, offset: Offset, lanes: int = 1) -> Register:
        return from_memory(self.at(offset).pointer.load(memory_scalar(self.element), lanes), self.element)

    def store(self, offset: Offset, value: Register) -> None:
        self.at(offset).pointer.store(to_memory(value, self.element))

    def clear(self, count: int) -> None:
        self.pointer.fill(0, count * element_bytes(self.element))


class Job:
    """One kernel being written. Its parameters are the context, the operands, the results and maybe a workspace."""

    def __init__(self, frame: Frame, op: Operation) -> None:
        self.frame, self.op = frame, op
        self.tensor_count = len(op.operands) + len(op.results)
        self.workspace_bytes = 0

    def reserve(self, size: int) -> int:
        """The offset of so many bytes of the workspace."""
        offset = self.workspace_bytes
        self.workspace_bytes += size + -size % ALIGNMENT
        return offset

    @contextmanager
    def each(self, count: int, cycles_each: float) -> Iterator[tuple[Worker, Register]]:
        """Runs the body for every number in range(count), on several threads if that pays."""
        tasks = min(count, _MOST_TASKS, self.frame.tasks_for(count * cycles_each))
        with self.frame.each(tasks, count * cycles_each) as (frame, index):
            task = index.emit(frame.code)
            worker = Worker(self, frame, task, tasks)
            if count == tasks:
                yield worker, task
            else:
                with frame.code.loop(share(task, count, tasks), share(task + 1, count, tasks)) as item:
                    yield worker, item


class Worker:
    """The code that one thread runs."""

    def __init__(self, job: Job, frame: Frame, task: Register, tasks: int) -> None:
        self.frame, self.op, self.code, self.target = frame, job.op, frame.code, frame.target
        self._job, self._task, self._tasks = job, task, tasks
        self._stack_left = _STACK_BYTES

    def operand_pointer(self, index: int) -> Register:
        return self.code.arguments[1 + index]

    def result_pointer(self, index: int) -> Register:
        return self.code.arguments[1 + len(self.op.operands) + index]

    def workspace(self, offset: Offset) -> Register:
        return self.code.arguments[1 + self._job.tensor_count].offset(offset)

    @property
    def operands(self) -> list[Buffer]:
        return [Buffer(self.operand_pointer(index), value.element) for index, value in enumerate(self.op.operands)]

    @property
    def results(self) -> list[Buffer]:
        return [Buffer(self.result_pointer(index), value.element) for index, value in enumerate(self.op.results)]

    def scratch(self, element: Type, count: int) -> Buffer:
        """Memory that no other thread uses: on the stack while that lasts, and then in the workspace."""
        size = count * element_bytes(element)
        size += -size % ALIGNMENT
        if size <= self._stack_left:
            self._stack_left -= size
            return Buffer(self.code.stack_bytes(size), element)
        return Buffer(self.workspace(self._task * size + self._job.reserve(size * self._tasks)), element)

    def lanes(self, *elements: Type) -> int:
        return min(lanes_for(element, self.target) for element in elements)


# A `for` over one of the next generators writes a loop. Its body is run once, or once for each copy that is written.


def counting(code: Function, start: Offset, stop: Offset, unroll: int = 1) -> Iterator[Offset]:
    """`range(start, stop)`. One that is known to be no longer than `unroll` is written out."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= unroll:
        yield from range(start, stop)
    else:
        with code.loop(start, stop) as index:
            yield index


def runs(code: Function, start: Offset, stop: Offset, lanes: int) -> Iterator[tuple[Offset, int]]:
    """Covers a range with whole vectors and then the rest. Gives the start and the length of each run."""
    if isinstance(start, int) and isinstance(stop, int):
        whole, rest = divmod(stop - start, lanes)
        yield from ((start + index * lanes, lanes) for index in counting(code, 0, whole))
        yield from [(stop - rest, rest)] if rest else []
    else:
        whole_vectors = code.index(stop - start).intrinsic("smax", 0).binary("udiv", lanes)
        yield from ((start + index * lanes, lanes) for index in counting(code, 0, whole_vectors))
        yield from ((index, 1) for index in counting(code, start + whole_vectors * lanes, stop))


def nested(code: Function, ranges: Sequence[tuple[Offset, Offset]], unroll: int = 1) -> Iterator[tuple[Offset, ...]]:
    """Every combination, in row-major order."""
    if not ranges:
        yield ()
        return
    for first in counting(code, *ranges[0], unroll):
        for rest in nested(code, ranges[1:], unroll):
            yield first, *rest


def digits(number: Register, shape: Sequence[int]) -> list[Register]:
    """The coordinates of an element, from its row-major position."""
    return [number.binary("udiv", math.prod(shape[at + 1 :])).binary("urem", size) for at, size in enumerate(shape)]


def weighted(coordinates: Sequence[Offset], strides: Sequence[int]) -> Offset:
    return sum((coordinate * stride for coordinate, stride in zip(coordinates, strides, strict=True)), start=0)


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The shape as three dimensions, with `axis` in the middle."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
