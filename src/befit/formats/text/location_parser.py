"""Reads locations."""

from collections.abc import Generator
from typing import cast

from befit.formats.text.scanner import token
from befit.formats.text.type_parser import TypeParser
from befit.ir import (
    UNKNOWN,
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Location,
    NameLocation,
)

_PLAIN_POSITION = token(r":(\d{1,9}):(\d{1,9})(?: to (\d{1,9})?:(\d{1,9}))?(?=[),\]])")


class LocationParser(TypeParser):
    def enclosed_location(self) -> Location:
        """`(location)`. Stacks of calls nest deeply, so each unfinished location waits as a generator."""
        self.expect("(")
        unfinished = [self._location()]
        inner: Location | None = None
        while unfinished:
            try:
                unfinished[-1].send(cast(Location, inner))
            except StopIteration as finished:
                unfinished.pop()
                inner = finished.value
            else:
                unfinished.append(self._location())
                inner = None
        self.expect(")")
        return cast(Location, inner)

    def _location(self) -> Generator[None, Location, Location]:
        """Yields where it needs a nested location."""
        start = self.position
        if self.at("#"):
            if not isinstance(location := self.attribute(), Location):
                raise self.error("expected a location", start)
            return location
        if self.at('"'):
            name = self.string()
            if self.at(":"):
                return FileLocation(name or "-", self._file_position())
            if not self.accept("("):
                return NameLocation(name, UNKNOWN)
            child = yield
            self.expect(")")
            return NameLocation(name, child)
        if self.accept("callsite"):
            self.expect("(")
            callee = yield
            self.expect("at")
            caller = yield
            self.expect(")")
            return CallSiteLocation(callee, caller)
        if self.accept("fused"):
            metadata = self.attribute() if self.accept("<") else None
            self.expect(*(">[" if metadata else "["))
            parts: list[Location] = []
            while not self.accept("]"):
                if parts:
                    self.expect(",")
                parts.append((yield))
            return FusedLocation.of(parts, metadata)
        if not self.accept("unknown"):
            raise self.expected("a location")
        return UNKNOWN

    def _file_position(self) -> tuple[int, ...]:
        start = self.position
        if plain := _PLAIN_POSITION.match(self.text, start):
            self.position = plain.end()
            return tuple([int(number) for number in plain.groups() if number])
        self.expect(":")
        position = [self.integer(), self.integer() if self.accept(":") else 0]
        if self.accept("to"):
            if not self.at(":"):
                position.append(self.integer())
            self.expect(":")
            position.append(self.integer())
        if not all(0 <= number < 2**32 for number in position):
            raise self.error("a line or column is out of range", start)
        return tuple(position)
