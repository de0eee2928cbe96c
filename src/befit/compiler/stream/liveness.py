"""When each buffer holds bytes that are still needed.

Time counts through the function in the order of its text. A command takes two instants and holds all its buffers for
both. A copy of a whole buffer is the exception: it reads in the first and writes in the second, so that its source
and its target may be found to share storage.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from befit.compiler.stream.buffers import Function
from befit.dialects import stream
from befit.dialects.stream import Access, Range
from befit.ir import Block, Operation, Value


class Spans:
    """A set of instants, as sorted closed intervals."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        low, high = bisect_left(self.ends, start - 1), bisect_right(self.starts, end + 1)
        if low < high:
            start, end = min(start, self.starts[low]), max(end, self.ends[high - 1])
        self.starts[low:high], self.ends[low:high] = [start], [end]

    def update(self, other: Spans) -> None:
        for start, end in other:
            self.add(start, end)

    def overlaps(self, other: Spans) -> bool:
        few, many = sorted((self, other), key=len)
        return any(many._meets(start, end) for start, end in few)

    def _meets(self, start: int, end: int) -> bool:
        index = bisect_left(self.ends, start)
        return index < len(self.starts) and self.starts[index] <= end

    def __contains__(self, instant: int) -> bool:
        return self._meets(instant, instant)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts, self.ends)

    def __len__(self) -> int:
        return len(self.starts)


@dataclass(eq=False)
class Command:
    op: Operation
    time: int
    loop_depth: int
    ranges: list[Range]
    is_move: bool
    """Whether it copies all of one buffer over all of another."""


@dataclass
class _Extent:
    first: int
    last: int = 0
    steps: list[Operation] = field(default_factory=list)
    """For a block, its commands, loops and branches."""


class Timeline:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.commands: dict[Operation, Command] = {}
        self.live: dict[Value, Spans] = {buffer: Spans() for buffer in function.sizes}
        self.time: dict[Operation, int] = {}
        """When each op begins. One that touches no memory takes no time."""
        self.extents: dict[Operation | Block, _Extent] = {}
        self._captured: dict[Operation, dict[Value, None]] = {}
        self._now = 0
        body = function.op.body
        self._number(body, 0)
        self.end = self._now
        needed = dict.fromkeys(function.outputs.values(), self.end)
        self._trace(body, needed)

    def _tick(self) -> int:
        self._now += 2
        return self._now - 2

    def _number(self, block: Block, loop_depth: int) -> dict[Value, None]:
        """Gives the buffers from outside that the block touches."""
        extent, sizes = _Extent(self._tick()), self.function.sizes
        touched: dict[Value, None] = {}
        for op in block:
            self.time[op] = self._now
            if op.name in stream.COMMANDS:
                ranges = stream.ranges_of(op)
                is_move = op.name == "stream.copy" and all(sizes[part.resource] == part.length for part in ranges)
                self.commands[op] = Command(op, self._tick(), loop_depth, ranges, is_move)
                touched |= dict.fromkeys(part.resource for part in ranges)
                extent.steps.append(op)
            elif op.name in ("scf.while", "scf.index_switch"):
                first, captured = self._tick(), self._captured.setdefault(op, {})
                for region in op.regions:
                    captured |= self._number(region.blocks[0], loop_depth + (op.name == "scf.while"))
                self.extents[op] = _Extent(first, self._tick() + 1)
                touched |= captured
                extent.steps.append(op)
        extent.last = self._tick() + 1
        self.extents[block] = extent
        return {buffer: None for buffer in touched if buffer.block is not block}

    def _trace(self, block: Block, needed: dict[Value, int]) -> dict[Value, int]:
        """Walk backwards. `needed` maps each live buffer to the end of its span, and ends as on entry."""
        for op in reversed(self.extents[block].steps):
            if op in self.commands:
                self._trace_command(self.commands[op], needed)
            else:
                self._trace_regions(op, needed)
        for buffer, end in needed.items():
            self.live[buffer].add(self.extents[block].first, end)
        return needed

    def _trace_command(self, command: Command, needed: dict[Value, int]) -> None:
        early, late = command.time, command.time + 1
        for buffer, _, length, access in reversed(command.ranges):
            if access is Access.WRITE and length == self.function.sizes[buffer]:
                self.live[buffer].add(late if command.is_move else early, needed.pop(buffer, late))
            else:
                needed.setdefault(buffer, early if command.is_move else late)

    def _trace_regions(self, op: Operation, needed: dict[Value, int]) -> None:
        """Buffers that the op does not touch stay as they are, so the work does not grow with their number."""
        extent, captured = self.extents[op], self._captured[op]
        after = [buffer for buffer in captured if buffer in needed]
        for buffer in after:
            self.live[buffer].add(extent.last, needed.pop(buffer))
        # All that a loop touches must last from one iteration to the next.
        at_exit = list(captured) if op.name == "scf.while" else after
        for region in op.regions:
            block = region.blocks[0]
            on_entry = self._trace(block, dict.fromkeys(at_exit, self.extents[block].last))
            needed |= dict.fromkeys(on_entry, extent.first + 1)
