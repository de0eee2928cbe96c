"""Decoding attributes, types and properties on demand, through their dialects' encodings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from befit import limits
from befit.errors import Error
from befit.formats import text
from befit.formats.bytecode import container
from befit.formats.bytecode.container import Cursor
from befit.formats.bytecode.tables import Entry, OpName, Tables
from befit.ir import I32, Attribute, DenseArrayAttr, DictionaryAttr, Location, OpDefinition, Registry, Type
from befit.ir.encoding import Encoding, OpaqueAttr, OpaqueProperties, OpaqueType, Reader, Version
from befit.ir.rare_attributes import Resource

_NO_ENCODING = Encoding()
_EAGER_DEPTH = 12
_CHEAP_RETRY_BYTES = 64
_SEGMENT_SIZES = {"operandSegmentSizes": "operands", "resultSegmentSizes": "results"}

Properties = tuple[dict[str, Attribute], Attribute | None]
"""What a blob adds to an op's attributes, and what is left to stand as its `properties`."""


def encoding_of(registry: Registry, dialect: str) -> Encoding:
    known = registry.dialects.get(dialect)
    return known.encoding if known and known.encoding else _NO_ENCODING


class _Table:
    def __init__(self, kind: str, entries: list[Entry]) -> None:
        self.kind = kind
        self.entries = entries
        self.values: list[Any] = [None] * len(entries)
        self.heights = bytearray(len(entries))
        self.sizes = [1] * len(entries)
        """How deeply each value nests, and how many items it holds. Locations add nothing, being printed by alias."""


class _Needed(Exception):
    """Unwinds a deep decoding, which starts again once the entry that it needs is ready."""

    def __init__(self, table: _Table, index: int) -> None:
        self.entry = table, index


class Entries:
    """The attributes and types of one file. It is the `source` of the opaque items that come from it."""

    def __init__(self, tables: Tables, registry: Registry) -> None:
        self.tables = tables
        self.registry = registry
        self.attributes = _Table("attribute", tables.attributes)
        self.types = _Table("type", tables.types)
        self.has_opaque = False
        self.depth = 0
        self.encodings = {dialect: encoding_of(registry, dialect) for dialect in tables.dialects}
        self.versions: dict[str, Version] = {}
        for dialect, cursor in tables.dialect_versions.items():
            self._read_version(dialect, EntryReader(self, cursor.position, cursor.end, cursor.table))

    def _read_version(self, dialect: str, reader: EntryReader) -> None:
        encoding = self.encodings[dialect]
        if encoding.version is not None:
            version = self.versions[dialect] = encoding.read_version(reader)
            if encoding.version < version:
                raise reader.error(
                    f"the file has version {version} of the dialect '{dialect}', "
                    f"but the newest known is {encoding.version}"
                )

    def resolve(self, table: _Table, index: int, cursor: Cursor) -> Any:
        """The value of an entry, decoded now if need be. `cursor` is what refers to it."""
        if index >= len(table.values):
            raise cursor.missing(table.kind, index, len(table.values))
        if table.values[index] is not None:
            return table.values[index]
        if self.depth > limits.BYTECODE_ENTRY_DEPTH:
            raise _too_deep(cursor)
        self.depth += 1
        try:
            self._decode(table, index)
        except _Needed as needed:
            self._decode_chain({(table, index): None, needed.entry: None}, cursor)
        except RecursionError:  # within the limit, but the regions around or the caller had used most of the stack
            raise cursor.error("regions, attributes and types together nest too deeply") from None
        finally:
            self.depth -= 1
        return table.values[index]

    def _decode_chain(self, waiting: dict[tuple[_Table, int], None], cursor: Cursor) -> None:
        """Decode with an explicit stack, on which each entry waits for the next."""
        while waiting:
            entry, _ = waiting.popitem()
            try:
                self._decode(*entry)
            except _Needed as needed:
                waiting[entry] = None
                if needed.entry in waiting:
                    raise cursor.error(f"{entry[0].kind} {entry[1]} contains itself") from None
                waiting[needed.entry] = None

    def _decode(self, table: _Table, index: int) -> None:
        dialect, start, end, is_binary = table.entries[index]
        is_type = table is self.types
        reader = EntryReader(self, start, end, "the type table" if is_type else "the attribute table")
        if self.depth > _EAGER_DEPTH:
            reader.can_retry = end - start <= _CHEAP_RETRY_BYTES
        value: Attribute | Type | None
        if not is_binary:
            value = self._parse(reader, text.parse_type if is_type else text.parse_attribute)
        else:
            encoding = self.encodings[dialect]
            value = encoding.read_type(reader) if is_type else encoding.read_attribute(reader)
            if value is None:
                value = (OpaqueType if is_type else OpaqueAttr)(dialect, self, index)
                self.has_opaque = True
            else:
                reader.finish()
        if isinstance(value, Location):
            table.heights[index] = reader.height
        elif reader.height >= limits.BYTECODE_ENTRY_DEPTH:
            raise _too_deep(reader)
        elif reader.size > limits.BYTECODE_EXPANSION:
            raise reader.error(f"{table.kind} {index} expands to over {limits.BYTECODE_EXPANSION} items")
        else:
            table.heights[index], table.sizes[index] = reader.height + 1, reader.size
        table.values[index] = value

    def _parse(self, reader: Cursor, parse: Callable[[str, Registry], Attribute | Type]) -> Attribute | Type:
        source, closing, rest = bytes(reader.data[reader.position : reader.end]).partition(b"\0")
        if rest or not closing:
            raise reader.error("a textual entry must end with its only NUL")
        try:
            return parse(source.decode(errors="surrogateescape"), self.registry)
        except Error as error:
            raise reader.error(str(error)) from None

    def properties(self, name: OpName, blob: Cursor) -> Properties:
        definition = self.registry.operations.get(name.name)
        if not name.was_registered:
            reader = EntryReader(self, blob.position, blob.end, blob.table)
            stored = reader.attribute()
            reader.finish()
            return (dict(stored.entries), None) if definition and isinstance(stored, DictionaryAttr) else ({}, stored)
        if definition:
            for layout in self.encodings[name.dialect].property_layouts(definition, self.versions.get(name.dialect)):
                reader = EntryReader(self, blob.position, blob.end, blob.table)
                if (inherent := self._read_layout(definition, layout, reader)) is not None:
                    return inherent, None
        self.has_opaque = True
        return {}, OpaqueProperties(name.name, self, bytes(blob.data[blob.position : blob.end]))

    def _read_layout(
        self, op: OpDefinition, layout: dict[str, bool], reader: EntryReader
    ) -> dict[str, Attribute] | None:
        """The inherent attributes, or None if the blob does not have this layout."""
        inline = _SEGMENT_SIZES if self.tables.version >= container.INLINE_SEGMENT_SIZES else {}
        indices, sizes = {}, {}
        try:
            for name, is_required in layout.items():
                if name not in inline:
                    index, is_present = (reader.unsigned(), True) if is_required else reader.flagged()
                    if is_present:
                        indices[name] = index
                    elif index:
                        return None
            for name, group in inline.items():
                if name in layout:
                    sizes[name] = DenseArrayAttr(I32, reader.sparse_array(len(getattr(op, group).split())))
            reader.finish()
        except Error:
            return None
        return {name: reader.attribute_at(index) for name, index in indices.items()} | sizes


def _too_deep(cursor: Cursor) -> Error:
    return cursor.error(f"attributes and types contain themselves, or nest over {limits.BYTECODE_ENTRY_DEPTH} deep")


class EntryReader(Cursor, Reader):
    """One is made for every entry, so it sets the cursor's fields itself."""

    def __init__(self, entries: Entries, start: int, end: int, table: str) -> None:
        tables = self._tables = entries.tables
        self.data, self.position, self.end, self.file, self.table = tables.data, start, end, tables.file, table
        self._entries = entries
        self.height, self.size, self.can_retry = 0, 1, False

    @property
    def format_version(self) -> int:
        return self._tables.version

    def dialect_version(self, dialect: str) -> Version | None:
        return self._entries.versions.get(dialect)

    def string(self) -> str:
        strings = self._tables.strings
        return strings[self.index(len(strings), "string")]

    def resource(self) -> Resource:
        resources = self._tables.resources
        named = resources[self.index(len(resources), "resource")]
        if not isinstance(named.value, Resource):
            raise self.error(f"the resource '{named.name}' is not a blob")
        return named.value

    def attribute_at(self, index: int) -> Attribute:
        attribute: Attribute = self._entry(self._entries.attributes, index)
        return attribute

    def type_at(self, index: int) -> Type:
        type: Type = self._entry(self._entries.types, index)
        return type

    def _entry(self, table: _Table, index: int) -> Any:
        if index >= len(table.values):
            raise self.missing(table.kind, index, len(table.values))
        value = table.values[index]
        if value is None:
            if self.can_retry:
                raise _Needed(table, index)
            value = self._entries.resolve(table, index, self)
        if table.heights[index] > self.height:
            self.height = table.heights[index]
        self.size += table.sizes[index]
        return value
