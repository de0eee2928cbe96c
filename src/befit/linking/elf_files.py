"""Writing an `Image` as a relocatable object, as the System V ABI defines it, and what a shared library has alike."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from befit.files import Chunk
from befit.linking.image import Area, Image, Place
from befit.runtime import elf

HEADER_BYTES, SEGMENT_BYTES, ENTRY_BYTES = 64, 56, 24
BITS, SYMBOLS, STRINGS, RELOCATIONS = 1, 2, 3, 4
LOCAL, GLOBAL, WEAK, FUNCTION = 0, 0x10, 0x20, 2
"""Of a symbol's `info`."""
_RELOCATABLE, _SHARED = 1, 3
_LINKS_A_SECTION, _IS_LARGE = 0x40, 0x1000_0000
_DATA = elf.ALLOCATED | elf.WRITABLE
_KINDS = {
    Area.CONSTANTS: (BITS, elf.ALLOCATED), Area.CODE: (BITS, elf.ALLOCATED | elf.EXECUTABLE), Area.AT_LOAD: (14, _DATA),
    Area.AT_UNLOAD: (15, _DATA), Area.DATA: (BITS, _DATA), Area.ZEROS: (elf.ZEROS, _DATA),
    Area.WEIGHTS: (BITS, elf.ALLOCATED),
}  # fmt: skip


@dataclass(eq=False)
class Section:
    name: str
    type: int
    flags: int = 0
    chunks: Sequence[Chunk] = ()
    alignment: int = 8
    link: "Section | None" = None
    info: int = 0
    entry_bytes: int = 0
    zeros: int = 0
    offset: int = 0
    address: int = 0

    @property
    def file_bytes(self) -> int:
        return sum(memoryview(chunk).nbytes for chunk in self.chunks)

    @property
    def size(self) -> int:
        return self.file_bytes + self.zeros


@dataclass
class Names:
    data: bytearray = field(default_factory=lambda: bytearray(1))

    def add(self, name: str) -> int:
        start = len(self.data) if name else 0
        self.data += name.encode() + b"\0" * bool(name)
        return start


def sections_of(image: Image) -> dict[Area, Section]:
    sections = {area: Section(area.value, *_KINDS[area], x.chunks, x.alignment) for area, x in image.areas.items()}
    sections[Area.ZEROS].zeros = image.areas[Area.ZEROS].size
    sections[Area.WEIGHTS].flags |= _IS_LARGE * (image.architecture == "x86_64")  # a linker then puts it last
    return sections


def symbol_entry(name: int, info: int, section: int, value: int) -> bytes:
    return struct.pack("<IBxHQQ", name, info, section, value, 0)


def relocation_entry(offset: int, kind: int, symbol: int, addend: int) -> bytes:
    return struct.pack("<QIIq", offset, kind, symbol, addend)


def file_chunks(architecture: str, sections: Sequence[Section], segments: Sequence[bytes] = ()) -> list[Chunk]:
    """With segments it is a shared library. A section that has no offset yet follows the one before it."""
    names = Names()
    sections = [*sections, Section(".shstrtab", STRINGS, chunks=[names.data])]
    starts = [names.add(section.name) for section in sections]
    chunks: list[Chunk] = [*segments]
    end, table = HEADER_BYTES + SEGMENT_BYTES * len(segments), [bytes(64)]
    for name, each in zip(starts, sections):
        each.offset = each.offset or end + -end % each.alignment
        chunks += [bytes(each.offset - end), *each.chunks]
        end, link = each.offset + each.file_bytes, sections.index(each.link) + 1 if each.link else 0
        fields = each.type, each.flags, each.address, each.offset, each.size, link, each.info, each.alignment
        table.append(struct.pack("<IIQQQQIIQQ", name, *fields, each.entry_bytes))
    kind, machine = _SHARED if segments else _RELOCATABLE, elf.MACHINES[architecture]
    sizes = HEADER_BYTES, SEGMENT_BYTES * bool(segments), len(segments), 64, len(table), len(table) - 1
    places = HEADER_BYTES * bool(segments), end + -end % 8
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", kind, machine, 1, 0, *places, 0, *sizes)
    return [header, *chunks, bytes(-end % 8), *table]


def relocatable(image: Image) -> list[Chunk]:
    """Only the exported symbols are global, so that two models link into one program."""
    areas, relocations, names = sections_of(image), image.relocations(), Names()
    numbers = {area: number for number, area in enumerate(areas, 1)}
    labels = {place: name for name, place in image.symbols.items()}
    own = dict.fromkeys([*labels, *(each.target for each in relocations if isinstance(each.target, Place))])
    outside = dict.fromkeys(each.target for each in relocations if isinstance(each.target, str))
    entries = [bytes(ENTRY_BYTES)]
    for place in own:
        name = labels.get(place, "")
        info = LOCAL | FUNCTION * (place.area is Area.CODE)
        entries.append(symbol_entry(names.add(name and f".{name}"), info, numbers[place.area], place.offset))
    entries += [symbol_entry(names.add(name), WEAK if name in image.weak else GLOBAL, 0, 0) for name in outside]
    for name, place in image.exported.items():
        entries.append(symbol_entry(names.add(name), GLOBAL | FUNCTION, numbers[Area.CODE], place.offset))
    strings = Section(".strtab", STRINGS, chunks=[names.data])
    symbols = Section(".symtab", SYMBOLS, 0, entries, link=strings, info=1 + len(own), entry_bytes=ENTRY_BYTES)
    targets: list[Place | str] = [*own, *outside]
    index = {target: number for number, target in enumerate(targets, 1)}
    tables = []
    for area, number in numbers.items():
        rows = [
            relocation_entry(x.place.offset, x.kind, index[x.target], x.addend)
            for x in relocations
            if x.place.area is area
        ]
        tables += [
            Section(f".rela{area.value}", RELOCATIONS, _LINKS_A_SECTION, rows, 8, symbols, number, ENTRY_BYTES)
        ] * bool(rows)
    plain_stack = Section(".note.GNU-stack", BITS)  # without it, a linker makes the stack executable
    return file_chunks(image.architecture, [*areas.values(), *tables, symbols, strings, plain_stack])
