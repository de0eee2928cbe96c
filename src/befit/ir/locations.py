"""Where an operation came from, and the error that points there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from befit.errors import Error
from befit.ir.interning import Attribute


class Location(Attribute):
    def source(self) -> FileLocation | None:
        """Of a stack of calls, the innermost line that is in no installed library, or else the innermost of all."""
        own = (position for position in self._positions() if "-packages/" not in position.file)
        return next(own, None) or next(self._positions(), None)

    def _positions(self) -> Iterator[FileLocation]:
        pending, seen = [self], set()
        while pending:
            location = pending.pop()
            if location in seen:
                continue
            seen.add(location)
            match location:
                case FileLocation():
                    yield location
                case NameLocation(_, child):
                    pending.append(child)
                case CallSiteLocation(callee, caller):
                    pending += (caller, callee)
                case FusedLocation(parts):
                    pending += reversed(parts)

    def __str__(self) -> str:
        """The place as a message gives it, or "" if it is unknown."""
        if source := self.source():
            return ":".join([source.file, *map(str, source.position[:2])])
        return self.name if isinstance(self, NameLocation) else ""


class UnknownLocation(Location):
    pass


UNKNOWN = UnknownLocation()


class FileLocation(Location):
    file: str
    position: tuple[int, ...]
    """(line, column), or a range: (line, column, end column), (line, column, end line, end column). May be shorter."""


class NameLocation(Location):
    name: str
    child: Location = UNKNOWN


class CallSiteLocation(Location):
    callee: Location
    caller: Location


class FusedLocation(Location):
    parts: tuple[Location, ...]
    metadata: Attribute | None = None

    @staticmethod
    def of(locations: Iterable[Location], metadata: Attribute | None = None) -> Location:
        """Simplified as in MLIR: without unknowns and repeats, and with like lists spliced in."""
        parts: dict[Location, None] = {}
        for location in locations:
            if isinstance(location, FusedLocation) and location.metadata is metadata:
                parts.update(dict.fromkeys(location.parts))
            elif location is not UNKNOWN:
                parts[location] = None
        kept = tuple(parts) or (UNKNOWN,)
        return kept[0] if len(kept) == 1 and metadata is None else FusedLocation(kept, metadata)


def error_at(location: Location, message: str) -> Error:
    place = str(location)
    return Error(f"{place}: {message}" if place else message)
