"""Reading the sections, symbols and relocations of a 64-bit little-endian ELF object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from befit.errors import Error
from befit.files import Chunk

WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4
UNDEFINED = 0
_SYMBOL_TABLE, _RELOCATIONS, ZEROS = 2, 4, 8
MACHINES = {"x86_64": 62, "aarch64": 183}


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


class Relocation(NamedTuple):
    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


class ObjectFile:
    def __init__(self, data: Chunk) -> None:
        self._data = data = bytes(data)
        if data[:6] != b"\x7fELF\x02\x01" or len(data) < 64:
            raise Error("the machine code is not a 64-bit ELF object")
        machine, table, count = struct.unpack_from("<18xH20xQ12xH", data)
        self.architecture = next((name for name, number in MACHINES.items() if number == machine), f"machine {machine}")
        self.sections = [Section._make(struct.unpack_from("<IIQQQQIIQQ", data, table + 64 * i)) for i in range(count)]
        self.symbols = list(self._symbols())
        self.relocations = list(self._relocations())

    def contents(self, section: Section) -> bytes:
        """Empty for a section of zeros."""
        return b"" if section.type == ZEROS else self._data[section.offset : section.offset + section.size]

    def _symbols(self) -> Iterator[Symbol]:
        for table in self.sections:
            if table.type == _SYMBOL_TABLE:
                names = self.contents(self.sections[table.link])
                for name, info, section, offset in struct.iter_unpack("<IBxHQ8x", self.contents(table)):
                    yield Symbol(names[name : names.index(0, name)].decode(), info >> 4 != 0, section, offset)

    def _relocations(self) -> Iterator[Relocation]:
        for table in self.sections:
            if table.type == _RELOCATIONS and self.sections[table.info].flags & ALLOCATED:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", self.contents(table)):
                    yield Relocation(table.info, offset, kind, symbol, addend)
