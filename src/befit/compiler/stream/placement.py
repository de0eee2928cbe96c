"""Computing a part where it belongs in the whole: a piece of a concatenation, or a row of a scan's output.

A buffer that is copied into a range of another can lie in that range from the start, provided that nothing else
needs or writes those bytes in the meantime.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from typing import NamedTuple

from befit.compiler.stream.liveness import Command, Timeline
from befit.compiler.stream.storage import Assignment, Elision, Storage
from befit.dialects.stream import Access, Range
from befit.ir import Operation, Value
from befit.passes.iree.indices import known
from befit.sizes import possibly

_MOST_TOUCHES = 512
"""A part that waits through more touches of the whole is copied, which keeps the time to plan linear."""


class _Touch(NamedTuple):
    time: int
    writes: bool
    start: int
    stop: int


def place_parts(assignment: Assignment) -> None:
    touches = _touches(assignment)
    for copy in assignment.copies():
        part, whole = assignment.ends_of(copy)
        target = copy.ranges[1]
        if target.length != part.size or target.length == whole.size or not part.is_movable or part.ring:
            continue
        first, last = part.live.starts[0] & ~1, part.live.ends[-1] & ~1
        assert copy.op.parent
        block = assignment.timeline.extents[copy.op.parent]
        if not (block.first < first and last < block.last):
            continue
        if any(touch.writes for touch in touches[part][bisect_left(touches[part], (copy.time,)) :]):
            continue
        start, stop = _bounds(target, whole)
        if not _is_free(touches[whole], start, stop, first, copy.time, last):
            continue
        step = block.steps[bisect_right(block.steps, first, key=assignment.timeline.time.__getitem__) - 1]
        if _hoist(target.offset, step, assignment.timeline):
            part.within = whole, target.offset
            whole.live.add(first, last + 1)
            assignment.elided[copy] = Elision.NOTHING
            insort(touches[whole], _Touch(first, True, start, stop), key=_time)
            insort(touches[whole], _Touch(last, False, start, stop), key=_time)


def _time(touch: _Touch) -> int:
    return touch.time


def _touches(assignment: Assignment) -> dict[Storage, list[_Touch]]:
    touches: dict[Storage, list[_Touch]] = defaultdict(list)
    for command in assignment.timeline.commands.values():
        if _has_effect(assignment, command):
            swaps = assignment.elided.get(command) is Elision.SWAP
            for range in command.ranges:
                storage = assignment.storage[range.resource]
                writes = swaps or range.access is not Access.READ
                touches[storage].append(_Touch(command.time, writes, *_bounds(range, storage)))
    for storage, listed in touches.items():
        listed += [_Touch(end & ~1, False, 0, storage.size) for end in storage.viewer_ends]
        listed.sort(key=_time)
    return touches


def _has_effect(assignment: Assignment, command: Command) -> bool:
    return command.op.name != "stream.discard" and assignment.elided.get(command) is not Elision.NOTHING


def _bounds(range: Range, storage: Storage) -> tuple[int, int]:
    start = known(range.offset)
    return (0, storage.size) if start is None else (start, start + range.length)


def _is_free(touches: list[_Touch], start: int, stop: int, first: int, copied: int, last: int) -> bool:
    """Whether no command touches these bytes between the times `first` and `copied`, or writes them up to `last`."""
    low, high = bisect_left(touches, (first,)), bisect_left(touches, (last + 1,))
    return high - low <= _MOST_TOUCHES and not any(
        possibly(touch.start < stop)
        and possibly(start < touch.stop)
        and (touch.time < copied or (touch.writes and touch.time > copied))
        for touch in touches[low:high]
    )


def _hoist(value: Value, before: Operation, timeline: Timeline) -> bool:
    """Make a value available ahead of an op, unless it depends on a later command, loop or branch."""
    late: dict[Operation, None] = {}
    pending = [value]
    while pending:
        op = pending[-1].producer
        if op is None or op in late or not _follows(pending[-1], before, timeline):
            pending.pop()
        elif op in timeline.commands or op in timeline.extents:
            return False
        elif waiting := [x for x in op.operands if x.producer not in late and _follows(x, before, timeline)]:
            pending += waiting
        else:
            late[op] = None
    assert before.parent
    for op in late:
        before.parent.insert(op.detach(), before)
        timeline.time[op] = timeline.time[before]
    return True


def _follows(value: Value, step: Operation, timeline: Timeline) -> bool:
    op = value.producer
    return op is not None and op.parent is step.parent and (op is step or timeline.time[op] > timeline.time[step])
