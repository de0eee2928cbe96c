"""How a dialect reads and writes its attributes, types and version as bytecode. See docs/dialects.md.

`Reader` and `Writer` mirror each other: what one method writes, the method of the same name reads.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from befit.errors import Error
from befit.ir.core import Module
from befit.ir.definition import OpDefinition
from befit.ir.interning import Attribute, Type
from befit.ir.rare_attributes import Resource

A = TypeVar("A", bound=Attribute)
T = TypeVar("T", bound=Type)
Item = TypeVar("Item")

Version = Any
"""A dialect's version: anything that `<` orders, such as an integer or a tuple."""

_WORD = (1 << 64) - 1
_SPARSE_INDEX_BITS = 8


class Encoding:
    """What a dialect supplies. Every method has a default, so override only what the dialect needs."""

    version: Version | None = None
    """The version that this code writes. A file of a newer one is refused."""

    def read_attribute(self, reader: Reader) -> Attribute | None:
        """Decode one attribute. None declines: the bytes are then carried along, but cannot be printed."""
        return None

    def read_type(self, reader: Reader) -> Type | None:
        return None

    def write_attribute(self, attribute: Attribute, writer: Writer) -> None:
        """Encode an attribute if it is this dialect's. Writing nothing declines, and it is stored as text."""

    def write_type(self, type: Type, writer: Writer) -> None:
        pass

    def read_version(self, reader: Reader) -> Version:
        return reader.unsigned()

    def write_version(self, writer: Writer) -> None:
        """Writing nothing leaves the file without a version for this dialect."""
        if self.version is not None:
            writer.unsigned(self.version)

    def upgrade(self, module: Module, version: Version | None) -> None:
        """Bring a loaded module up to date. Runs when the file's version is older, or None because it has none."""

    def property_layouts(self, op: OpDefinition, version: Version | None) -> Iterable[dict[str, bool]]:
        """The ways in which MLIR may have stored an op's inherent attributes: their order, and which are required.

        The first layout that accounts for every byte is taken.
        """
        return [op.inherent]

    def has_stable_layout(self, op: OpDefinition) -> bool:
        """Whether the layout will never change. Only then are inherent attributes written without their names."""
        return False


class Reader(ABC):
    """Reads one entry of a file. Every method checks its bounds and raises `befit.Error`."""

    @property
    @abstractmethod
    def format_version(self) -> int: ...

    @abstractmethod
    def dialect_version(self, dialect: str) -> Version | None:
        """The version that the file records for a dialect."""

    @abstractmethod
    def error(self, message: str) -> Error:
        """An error to raise, which names the table and the byte offset."""

    @abstractmethod
    def byte(self) -> int: ...

    @abstractmethod
    def unsigned(self) -> int: ...

    @abstractmethod
    def count(self) -> int:
        """The number of items that follow. It is refused if the bytes that are left cannot hold them."""

    @abstractmethod
    def blob(self) -> memoryview:
        """A view of the file, not a copy."""

    @abstractmethod
    def string(self) -> str: ...

    @abstractmethod
    def resource(self) -> Resource: ...

    @abstractmethod
    def attribute_at(self, index: int) -> Attribute: ...

    @abstractmethod
    def type_at(self, index: int) -> Type: ...

    def attribute(self) -> Attribute:
        return self.attribute_at(self.unsigned())

    def optional_attribute(self) -> Attribute | None:
        index, is_present = self.flagged()
        return self.attribute_at(index) if is_present else None

    def attribute_of(self, kind: type[A]) -> A:
        attribute = self.attribute_at(self.unsigned())
        if not isinstance(attribute, kind):
            raise self.error(f"expected an attribute of kind {kind.__name__}, got {type(attribute).__name__}")
        return attribute

    def type_of(self, kind: type[T]) -> T:
        found = self.type_at(self.unsigned())
        if not isinstance(found, kind):
            raise self.error(f"expected a type of kind {kind.__name__}, got {type(found).__name__}")
        return found

    def type(self) -> Type:
        return self.type_at(self.unsigned())

    def signed(self) -> int:
        zigzag = self.unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def flagged(self) -> tuple[int, bool]:
        both = self.unsigned()
        return both >> 1, bool(both & 1)

    def boolean(self) -> bool:
        return bool(self.byte())

    def list(self, read: Callable[[], Item]) -> tuple[Item, ...]:
        return tuple([read() for _ in range(self.count())])

    def bits(self, width: int) -> int:
        """The bit pattern of an integer or a float whose width both sides know."""
        if width <= 8:
            pattern = self.byte()
        elif width <= 64:
            pattern = self.signed()
        else:
            pattern = int.from_bytes(b"".join(self.list(lambda: struct.pack("<q", self.signed()))), "little")
        return pattern & ((1 << width) - 1)

    def double(self) -> float:
        return float(struct.unpack("<d", struct.pack("<q", self.signed()))[0])

    def sparse_array(self, length: int) -> tuple[int, ...]:
        """`length` unsigned integers, most of which may be zero."""
        stored, is_sparse = self.flagged()
        if stored > length:
            raise self.error(f"an array of {length} integers cannot hold {stored}")
        values = [0] * length
        if not is_sparse:
            values[:stored] = [self.unsigned() for _ in range(stored)]
        elif stored:
            if (index_bits := self.unsigned()) > _SPARSE_INDEX_BITS:
                raise self.error(f"a sparse array has {index_bits} index bits, more than {_SPARSE_INDEX_BITS}")
            for _ in range(stored):
                value, index = divmod(self.unsigned(), 1 << index_bits)
                if index >= length:
                    raise self.error(f"index {index} lies outside an array of {length} integers")
                values[index] = value
        return tuple(values)


class Writer(ABC):
    """Writes one entry of a file."""

    @property
    @abstractmethod
    def format_version(self) -> int: ...

    @abstractmethod
    def dialect_version(self, dialect: str) -> Version | None:
        """The version at which a dialect is being written."""

    @abstractmethod
    def byte(self, value: int) -> None: ...

    @abstractmethod
    def unsigned(self, value: int) -> None: ...

    @abstractmethod
    def blob(self, data: bytes | memoryview) -> None:
        """Large data is not copied, so it must not change before the file is written."""

    @abstractmethod
    def string(self, value: str) -> None: ...

    @abstractmethod
    def resource(self, resource: Resource) -> None: ...

    @abstractmethod
    def index_of(self, entry: Attribute | Type) -> int: ...

    def attribute(self, attribute: Attribute) -> None:
        self.unsigned(self.index_of(attribute))

    def optional_attribute(self, attribute: Attribute | None) -> None:
        self.flagged(0 if attribute is None else self.index_of(attribute), attribute is not None)

    def type(self, type: Type) -> None:
        self.unsigned(self.index_of(type))

    def signed(self, value: int) -> None:
        self.unsigned(value << 1 if value >= 0 else ~(value << 1))

    def flagged(self, value: int, flag: bool) -> None:
        self.unsigned(value << 1 | flag)

    def boolean(self, value: bool) -> None:
        self.byte(int(value))

    def list(self, items: Collection[Item], write: Callable[[Item], None]) -> None:
        self.unsigned(len(items))
        for item in items:
            write(item)

    def bits(self, pattern: int, width: int) -> None:
        """A negative integer is written as its two's complement."""
        pattern &= (1 << width) - 1
        if width <= 8:
            self.byte(pattern)
            return
        count = max(1, -(-pattern.bit_length() // 64))
        if width > 64:
            self.unsigned(count)
        for word in struct.unpack(f"<{count}q", pattern.to_bytes(8 * count, "little")):
            self.signed(word)

    def double(self, value: float) -> None:
        self.signed(struct.unpack("<q", struct.pack("<d", value))[0])

    def sparse_array(self, values: Sequence[int]) -> None:
        """Only the non-zero integers with their indices, unless those are over half or an index is over 255."""
        nonzero = {index: value for index, value in enumerate(values) if value}
        index_bits = max(nonzero, default=0).bit_length()
        fits = index_bits <= _SPARSE_INDEX_BITS and max(values, default=0) << index_bits <= _WORD
        if not fits or len(nonzero) > len(values) // 2:
            self.flagged(len(values), False)
            for value in values:
                self.unsigned(value)
            return
        self.flagged(len(nonzero), True)
        if nonzero:
            self.unsigned(index_bits)
        for index, value in nonzero.items():
            self.unsigned(value << index_bits | index)


class OpaqueAttr(Attribute):
    """A binary attribute that no known dialect decodes. It means something only with the tables of its file."""

    dialect: str
    source: object
    index: int


class OpaqueType(Type):
    """As `OpaqueAttr`, for a type."""

    dialect: str
    source: object
    index: int

    def __str__(self) -> str:
        return f"!{self.dialect}<binary>"


class OpaqueProperties(Attribute):
    """The `properties` of an op whose layout is unknown. Symbol references may hide in any opaque item."""

    op: str
    source: object
    data: bytes
