"""What every library kernel is written with: its buffers, its scratch memory, its threads and its loops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from befit.codegen.arithmetic import from_memory, memory_scalar, to_memory
from befit.codegen.kernels.frame import Frame, share
from befit.codegen.llvm import Function, Register
from befit.dialects.schedules import SCHEDULE, LibrarySchedule
from befit.ir import Operation, Type
from befit.ir.dtypes import element_bytes
from befit.runtime.convention import ALIGNMENT, SCRATCH_ON_STACK_BYTES
from befit.sizes import assume, is_open, smallest

Offset = Register | int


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
        self.schedule = op.get(SCHEDULE, LibrarySchedule)

    @contextmanager
    def each(self, count: int) -> Iterator[tuple[Worker, Register]]:
        """Runs the body for every number in range(count), in as many tasks as the schedule says."""
        tasks = smallest(count, self.schedule.tasks)
        with self.frame.each(tasks, grain=1) as (frame, index):
            task = frame.code.index(index)
            worker = Worker(self, frame, task)
            if count == tasks:
                yield worker, task
            else:
                with frame.code.loop(share(task, count, tasks), share(task + 1, count, tasks)) as item:
                    yield worker, item


class Worker:
    """The code that one thread runs."""

    def __init__(self, job: Job, frame: Frame, task: Register) -> None:
        self.frame, self.op, self.code, self.target = frame, job.op, frame.code, frame.target
        self._schedule, self._task = job.schedule, task
        self._stack_left, self._workspace_left = SCRATCH_ON_STACK_BYTES, job.schedule.scratch

    def operand_pointer(self, index: int) -> Register:
        return self.code.arguments[1 + index]

    def result_pointer(self, index: int) -> Register:
        return self.code.arguments[1 + len(self.frame.kernel.body.arguments) + index]

    def _workspace(self) -> Register:
        return self.result_pointer(len(self.op.results))

    def shared(self, size: int) -> Register:
        """Memory that all tasks see."""
        if not assume(size <= self._schedule.shared):
            raise self.op.error(f"has a schedule that cannot run: it needs {size} shared bytes")
        return self._workspace()

    @property
    def operands(self) -> list[Buffer]:
        return [Buffer(self.operand_pointer(x.index), x.element) for x in self.frame.kernel.body.arguments]

    @property
    def results(self) -> list[Buffer]:
        return [Buffer(self.result_pointer(index), value.element) for index, value in enumerate(self.op.results)]

    def scratch(self, element: Type, count: int) -> Buffer:
        """Memory that no other thread uses: on the stack while that lasts, and then in the workspace."""
        size = count * element_bytes(element)
        size += -size % ALIGNMENT
        if not is_open(size) and size <= self._stack_left:
            self._stack_left -= size
            return Buffer(self.code.stack_bytes(size), element)
        if not assume(size <= self._workspace_left):
            raise self.op.error(
                f"has a schedule that cannot run: {self._schedule.scratch} bytes of scratch are too few"
            )
        self._workspace_left -= size
        start = self._task * self._schedule.scratch + (self._schedule.shared + self._workspace_left)
        return Buffer(self._workspace().offset(start), element)

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """The workspace that is taken inside is free again afterwards."""
        before = self._workspace_left
        yield
        self._workspace_left = before

    def lanes(self, *elements: Type) -> int:
        return min(self.target.lanes(element_bytes(element)) for element in elements)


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


def bit_length(code: Function, number: Offset) -> Offset:
    if isinstance(number, int):
        return number.bit_length()
    return 64 - code.call("llvm.ctlz.i64", [code.index(number), code.constant("i1", 0)], "i64")


def overlapping(number: Offset, size: int, total: int) -> Offset:
    """Where a run of `size` begins. The last overlaps the one before it, and so needs no code of its own."""
    start = number * size
    return min(start, total - size) if isinstance(start, int) else start.intrinsic("smin", total - size)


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
