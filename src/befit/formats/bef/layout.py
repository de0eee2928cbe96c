"""The framing of a BEF file, and the cursor through which all of it is read.

    file     0B EF 00, section*
    section  id, VBR(2 * length), body
           | id, VBR(2 * length + 1), alignment, padding, body

A VBR is an integer in groups of 7 bits, most significant first, with the top bit set on all but the last.
"""

import enum
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from befit.errors import Error
from befit.files import Chunk

MAGIC = b"\x0b\xef"
VERSION = 0
PADDING = b"\xcc"
PSEUDO_KERNEL = (0xABABABAB, 0xCDCDCDCD)
"""The code and the location of kernel 0, which stands for a function's entry."""

_LONGEST_VBR = 10


class SectionId(enum.IntEnum):
    STRINGS = 0
    ATTRIBUTES = 1
    KERNELS = 2
    TYPES = 3
    FUNCTION_INDEX = 4
    FUNCTIONS = 5
    LOCATION_STRINGS = 6
    LOCATIONS = 7
    ATTRIBUTE_TYPES = 8
    ATTRIBUTE_NAMES = 9
    REGISTER_TYPES = 10

    @property
    def label(self) -> str:
        return self.name.title().replace("_", "")


class FunctionKind(enum.IntEnum):
    ASYNC = 0
    NATIVE = 1
    SYNC = 2


class LocationKind(enum.IntEnum):
    UNKNOWN = 0
    FILE = 1
    NAME = 2
    CALL_SITE = 3
    FUSED = 4


class Section(NamedTuple):
    id: int
    chunks: Sequence[Chunk]
    alignment: int = 1
    """Of the body's offset in the file. At most 128."""


def frame(sections: Iterable[Section], after: Sequence[Chunk] = (MAGIC + bytes([VERSION]),)) -> list[Chunk]:
    """The pieces of a file with these sections, which may continue the file `after`. No chunk is copied."""
    chunks = list(after)
    offset = sum(memoryview(chunk).nbytes for chunk in chunks)
    for section in sections:
        length = sum(memoryview(chunk).nbytes for chunk in section.chunks)
        header = bytes([section.id]) + vbr(2 * length)
        if (offset + len(header)) % section.alignment:
            header = bytes([section.id]) + vbr(2 * length + 1) + bytes([section.alignment])
            header += padding(offset + len(header), section.alignment)
        chunks += (header, *section.chunks)
        offset += len(header) + length
    return chunks


def padding(offset: int, alignment: int) -> bytes:
    return PADDING * (-offset % alignment)


def vbr(*values: int) -> bytes:
    encoded = bytearray()
    for value in values:
        if value > 0x7F:
            for shift in range((value.bit_length() - 1) // 7 * 7, 0, -7):
                encoded.append(value >> shift & 0x7F | 0x80)
        encoded.append(value & 0x7F)
    return bytes(encoded)


def counted(values: Sequence[int]) -> bytes:
    return vbr(len(values), *values)


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode_text(data: Chunk) -> str:
    return str(data, errors="surrogateescape")


class Cursor:
    """Reads forward through a part of a file. Its errors name the file, the part, and the offset in the file."""

    __slots__ = ("base", "data", "file", "part", "position")

    def __init__(self, data: memoryview, file: str, part: str, base: int = 0, position: int = 0) -> None:
        self.data = data
        self.file = file
        self.part = part
        self.base = base
        self.position = position

    def error(self, message: str) -> Error:
        return Error(f"{self.file}: damaged BEF file: {message} ({self.part}, byte {self.base + self.position})")

    def check(self, condition: object, message: str) -> None:
        if not condition:
            raise self.error(message)

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= self.remaining:
            raise self.error(f"{size} bytes are needed where {max(self.remaining, 0)} remain")
        self.position += size
        return self.data[self.position - size : self.position]

    def byte(self) -> int:
        return self.take(1)[0]

    def align(self, alignment: int) -> None:
        self.take(-self.position % alignment)

    def fixed(self, codes: str) -> tuple[int, ...]:
        """Little-endian integers, as `struct` spells them."""
        return struct.unpack("<" + codes, self.take(struct.calcsize("<" + codes)))

    def words(self, count: int) -> tuple[int, ...]:
        data = self.take(4 * count)
        return struct.unpack(f"<{count}I", data)

    def integer(self) -> int:
        value = 0
        for byte in self.data[self.position : self.position + _LONGEST_VBR]:
            self.position += 1
            value = value << 7 | byte & 0x7F
            if byte < 0x80:
                return value
        raise self.error("an integer does not end")

    def count(self) -> int:
        """The length of a list whose items take at least a byte each."""
        count = self.integer()
        if count > self.remaining:
            raise self.error(f"{count} entries cannot fit in {self.remaining} bytes")
        return count

    def integers(self) -> list[int]:
        return [self.integer() for _ in range(self.count())]
