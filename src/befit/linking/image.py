"""Many ELF objects as one: their sections joined by kind, and every reference among them resolved to a place."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from befit.files import Chunk
from befit.runtime import elf

PAGE = 1 << 16
"""The largest that either architecture uses."""


class Area(enum.Enum):
    """In the order of their addresses. The weights come last, so that no distance between the others is large."""

    CONSTANTS = ".rodata"
    CODE = ".text"
    AT_LOAD = ".init_array.00101"
    AT_UNLOAD = ".fini_array.00101"
    DATA = ".data"
    ZEROS = ".bss"
    WEIGHTS = ".lrodata"


class Place(NamedTuple):
    area: Area
    offset: int


class Relocation(NamedTuple):
    place: Place
    kind: int
    target: Place | str
    """A name is one that another library must define."""
    addend: int


@dataclass
class Contents:
    chunks: list[Chunk] = field(default_factory=list)
    size: int = 0
    alignment: int = 8


class Image:
    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self.areas = {area: Contents() for area in Area}
        self.symbols: dict[str, Place] = {}
        self.exported: dict[str, Place] = {}
        self.weak: set[str] = set()
        """The outside names that may be missing."""
        self._relocations: list[tuple[Relocation, str]] = []

    def append(self, area: Area, data: Chunk, alignment: int, size: int | None = None) -> Place:
        contents = self.areas[area]
        gap, size = -contents.size % alignment, memoryview(data).nbytes if size is None else size
        contents.chunks += [] if area is Area.ZEROS else [bytes(gap), data]
        contents.size, contents.alignment = contents.size + gap + size, max(contents.alignment, alignment)
        return Place(area, contents.size - size)

    def add(self, objects: Sequence[Chunk], prefix: str = "") -> None:
        """Their global symbols get the prefix, and they find one another's first."""
        for file in map(elf.ObjectFile, objects):
            starts = {
                number: self.append(_area_of(section), file.contents(section), max(section.alignment, 1), section.size)
                for number, section in enumerate(file.sections)
                if section.flags & elf.ALLOCATED
            }
            places = [_moved(starts[x.section], x.offset) if x.section in starts else x.name for x in file.symbols]
            for symbol, place in zip(file.symbols, places):
                if symbol.is_global and isinstance(place, Place):
                    self.symbols[prefix + symbol.name] = place
            for section, offset, kind, number, addend in file.relocations:
                self._relocations.append(
                    (Relocation(_moved(starts[section], offset), kind, places[number], addend), prefix)
                )

    def refer(self, place: Place, kind: int, name: str) -> None:
        self._relocations.append((Relocation(place, kind, name, 0), ""))

    def relocations(self) -> list[Relocation]:
        def found(name: str, prefix: str) -> Place | str:
            return self.symbols.get(prefix + name) or self.symbols.get(name) or name

        return [
            each._replace(target=found(each.target, prefix)) if isinstance(each.target, str) else each
            for each, prefix in self._relocations
        ]


def _moved(place: Place, offset: int) -> Place:
    return Place(place.area, place.offset + offset)


def _area_of(section: elf.Section) -> Area:
    if section.flags & elf.WRITABLE:
        return Area.ZEROS if section.type == elf.ZEROS else Area.DATA
    return Area.CODE if section.flags & elf.EXECUTABLE else Area.CONSTANTS
