"""The bytes of the container: numbers, sections and padding, in both directions.

    file    = "ML\\xefR", format version, producer, NUL, section...
    section = id (+ 0x80 if aligned), length, [alignment, padding], bytes

A number is a prefix varint: the trailing zeros of its first byte count the bytes that follow.
So 5 is `0b`, and 300 is `b2 04`.
"""

from __future__ import annotations

import enum

from befit.errors import Error
from befit.files import Chunk

MAGIC = b"ML\xefR"

# Each format version is named for what it added.
DIALECT_VERSIONS = 1
LAZY_LOADING = 2
USE_LIST_ORDERS = 3
OPTIONAL_ARGUMENT_LOCATIONS = 4
PROPERTIES = 5
INLINE_SEGMENT_SIZES = 6
NEWEST_VERSION = 6

# The bits of an op's mask byte, which say what follows its location.
HAS_ATTRIBUTES = 0x01
HAS_RESULTS = 0x02
HAS_OPERANDS = 0x04
HAS_SUCCESSORS = 0x08
HAS_REGIONS = 0x10
HAS_USE_LIST_ORDERS = 0x20
HAS_PROPERTIES = 0x40

_IS_ALIGNED = 0x80
_PADDING = b"\xcb"
_LARGEST_COPY = 1 << 12


class Section(enum.IntEnum):
    STRINGS = 0
    DIALECTS = 1
    ENTRIES = 2
    ENTRY_SIZES = 3
    IR = 4
    RESOURCES = 5
    RESOURCE_INDEX = 6
    DIALECT_VERSION = 7
    PROPERTIES = 8

    @property
    def title(self) -> str:
        return f"the {'IR' if self is Section.IR else self.name.lower().replace('_', ' ')} section"


class ResourceKind(enum.IntEnum):
    BLOB = 0
    BOOLEAN = 1
    STRING = 2


def is_bytecode(data: Chunk) -> bool:
    return data[: len(MAGIC)] == MAGIC


class Cursor:
    """A range of a file, and the one place where bounds are checked. Positions count from the start of the file."""

    def __init__(self, data: memoryview, position: int, end: int, file: str, table: str) -> None:
        self.data = data
        self.position = position
        self.end = end
        self.file = file
        self.table = table

    def error(self, message: str) -> Error:
        return Error(f"{self.file}: byte {self.position}, in {self.table}: {message}")

    @property
    def left(self) -> int:
        return self.end - self.position

    def finish(self) -> None:
        if self.position != self.end:
            raise self.error(f"{self.left} bytes are left over")

    def byte(self) -> int:
        position = self.position
        if position >= self.end:
            raise self.error("the data ends too soon")
        self.position = position + 1
        return self.data[position]

    def unsigned(self) -> int:
        position, data = self.position, self.data
        if position < self.end:
            first = data[position]
            if first & 1:
                self.position = position + 1
                return first >> 1
            if first & 2 and position + 2 <= self.end:
                self.position = position + 2
                return first >> 2 | data[position + 1] << 6
            if first & 7 == 4 and position + 3 <= self.end:
                self.position = position + 3
                return first >> 3 | data[position + 1] << 5 | data[position + 2] << 13
        first = self.byte()
        if first == 0:
            return int.from_bytes(self.take(8), "little")
        size = (first & -first).bit_length()
        return (int.from_bytes(self.take(size - 1), "little") << 8 | first) >> size

    def flagged(self) -> tuple[int, bool]:
        both = self.unsigned()
        return both >> 1, bool(both & 1)

    def count(self) -> int:
        """The number of items that follow, each of which takes a byte or more."""
        count = self.unsigned()
        if count > self.end - self.position:
            raise self.error(f"{count} items cannot fit in the {self.left} bytes that are left")
        return count

    def index(self, size: int, kind: str) -> int:
        index = self.unsigned()
        if index >= size:
            raise self.missing(kind, index, size)
        return index

    def missing(self, kind: str, index: int, size: int) -> Error:
        return self.error(f"there is no {kind} {index}: the {kind} table holds {size}")

    def take(self, size: int) -> memoryview:
        start = self.position
        if size > self.end - start:
            raise self.error(f"{size} bytes are needed, but {self.left} are left")
        self.position = start + size
        return self.data[start : start + size]

    def blob(self) -> memoryview:
        return self.take(self.unsigned())

    def part(self, size: int, table: str) -> Cursor:
        start = self.position
        self.take(size)
        return Cursor(self.data, start, self.position, self.file, table)

    def align(self, alignment: int) -> None:
        if alignment.bit_count() != 1 or alignment >> 32:
            raise self.error(f"the alignment {alignment} is not a power of two that fits in 32 bits")
        if bytes(self.take(-self.position % alignment)).strip(_PADDING):
            raise self.error("the padding is damaged")

    def section(self, expected: Section | None = None) -> tuple[Section, Cursor]:
        header = self.byte()
        number = header & ~_IS_ALIGNED
        if number >= len(Section) or expected not in (None, number):
            raise self.error(f"a section with id {number} does not belong here")
        size = self.unsigned()
        if header & _IS_ALIGNED:
            self.align(self.unsigned())
        return Section(number), self.part(size, Section(number).title)


class Output:
    """Bytes being written. Large pieces are kept by reference, so that tensors are never copied."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self._earlier: list[Chunk] = []
        self._earlier_size = 0

    @property
    def size(self) -> int:
        return self._earlier_size + len(self.tail)

    @property
    def chunks(self) -> list[Chunk]:
        return [*self._earlier, self.tail]

    def byte(self, value: int) -> None:
        self.tail.append(value)

    def unsigned(self, value: int) -> None:
        if 0 <= value < 0x80:
            self.tail.append(value << 1 | 1)
        elif 0 <= value < 1 << 56:
            size = (value.bit_length() + 6) // 7
            self.tail += ((value << 1 | 1) << (size - 1)).to_bytes(size, "little")
        elif 0 <= value < 1 << 64:
            self.tail += b"\0" + value.to_bytes(8, "little")
        else:
            raise Error("cannot write bytecode: a number does not fit in 64 bits")

    def flagged(self, value: int, flag: bool) -> None:
        self.unsigned(value << 1 | flag)

    def raw(self, data: Chunk) -> None:
        if len(data) <= _LARGEST_COPY:
            self.tail += data
        else:
            self._earlier += (self.tail, data)
            self._earlier_size += len(self.tail) + len(data)
            self.tail = bytearray()

    def blob(self, data: Chunk) -> None:
        self.unsigned(len(data))
        self.raw(data)

    def extend(self, other: Output) -> None:
        for chunk in other.chunks:
            self.raw(chunk)

    def align(self, alignment: int) -> None:
        self.raw(_PADDING * (-self.size % alignment))

    def section(self, id: Section, content: Output, alignment: int = 1) -> None:
        """Alignment counts from the start of this output, so it serves only the sections of the file itself."""
        self.byte(id | (_IS_ALIGNED if alignment > 1 else 0))
        self.unsigned(content.size)
        if alignment > 1:
            self.unsigned(alignment)
            self.align(alignment)
        self.extend(content)
