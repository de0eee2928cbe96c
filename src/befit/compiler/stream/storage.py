"""What has been decided about the buffers of one function: which share storage, and which copies that spares."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from befit.compiler.stream.liveness import Command, Spans, Timeline
from befit.dialects.stream import Access
from befit.ir import Value


class Elision(enum.Enum):
    """What takes the place of a copy."""

    NOTHING = enum.auto()
    """The bytes are where they belong already."""
    SWAP = enum.auto()
    """The source and the target exchange addresses."""
    VIEW = enum.auto()
    """The target takes the address of the source."""


@dataclass(eq=False)
class Storage:
    """The memory of buffers whose lives do not overlap. Unless a field says otherwise, it lies in the arena."""

    size: int
    live: Spans
    buffers: list[Value]
    home: Value | None = None
    """The parameter or constant that it starts out at."""
    writes: list[Command] = field(default_factory=list)
    is_computed: bool = False
    """Whether anything writes to it but a copy that replaces it all."""
    viewed: list[Storage] = field(default_factory=list)
    """For a view, which has no memory of its own, all that it may point into."""
    viewer_ends: list[int] = field(default_factory=list)
    """When views of it cease to be read."""
    ring: list[Storage] = field(default_factory=list)
    """All that may exchange addresses with it, itself included. They share this list."""
    within: tuple[Storage, Value] | None = None
    """The storage that it is a part of, and the offset there."""

    @property
    def is_movable(self) -> bool:
        """Whether it has memory of its own, at an address that the planner is free to choose."""
        return self.home is None and not self.viewed and self.within is None


class Assignment:
    """At first each buffer has storage of its own, and every copy is made."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.function = timeline, timeline.function
        self.elided: dict[Command, Elision] = {}
        self.storage: dict[Value, Storage] = {}
        for buffer, size in self.function.sizes.items():
            storage = self.storage[buffer] = Storage(size, timeline.live[buffer], [buffer])
            if not buffer.producer or buffer.producer.name != "stream.resource.alloc":
                storage.home = buffer
        for command in timeline.commands.values():
            for buffer, _, length, access in command.ranges:
                if access is not Access.READ:
                    storage = self.storage[buffer]
                    storage.writes.append(command)
                    storage.is_computed |= command.op.name != "stream.copy" or length != storage.size

    def storages(self) -> list[Storage]:
        """Those in use, in the order of their first buffers."""
        return [storage for storage in dict.fromkeys(self.storage.values()) if storage.live]

    def copies(self) -> list[Command]:
        """Those that are still to be made."""
        commands = self.timeline.commands.values()
        return [command for command in commands if command.op.name == "stream.copy" and command not in self.elided]

    def ends_of(self, copy: Command) -> tuple[Storage, Storage]:
        source, target = copy.ranges
        return self.storage[source.resource], self.storage[target.resource]

    def writes_to(self, storage: Storage) -> list[Command]:
        return [command for command in storage.writes if self.elided.get(command) is not Elision.NOTHING]

    def merge(self, first: Storage, second: Storage) -> Storage:
        small, large = sorted((first, second), key=lambda storage: len(storage.buffers))
        self.storage |= dict.fromkeys(small.buffers, large)
        large.buffers += small.buffers
        large.writes += small.writes
        large.viewer_ends += small.viewer_ends
        large.live.update(small.live)
        large.is_computed |= small.is_computed
        large.home = large.home or small.home
        if small.ring:
            self.join_rings(small, large)
        small.live = Spans()
        return large

    @staticmethod
    def join_rings(first: Storage, second: Storage) -> None:
        small, large = sorted((first.ring or [first], second.ring or [second]), key=len)
        large[0].ring = large
        if small is not large:
            large += small
            for storage in small:
                storage.ring = large
