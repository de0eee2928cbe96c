"""The tables of a file that is being read: strings, dialects, op names, entries, properties and resources.

Only their framing is read here. `entries.py` decodes an attribute or a type when something first refers to it.
"""

from __future__ import annotations

from typing import NamedTuple

from befit.errors import Error
from befit.formats.bytecode import container
from befit.formats.bytecode.container import Cursor, ResourceKind, Section
from befit.ir.rare_attributes import Resource

_REQUIRED = (Section.STRINGS, Section.DIALECTS, Section.ENTRIES, Section.ENTRY_SIZES, Section.IR)


class OpName(NamedTuple):
    name: str
    dialect: str
    was_registered: bool


Entry = tuple[str, int, int, bool]
"""An attribute or a type: its dialect, where it starts and ends in the file, and whether it is binary."""


class NamedResource(NamedTuple):
    """`owner` is a dialect, or for an external resource the name of its group."""

    owner: str
    name: str
    value: Resource | bool | str


class Tables:
    def __init__(self, data: memoryview, file: str) -> None:
        self.data = data
        self.file = file
        self.version, sections = _read_frame(Cursor(data, 0, len(data), file, "the header"))
        self.ir = sections[Section.IR]
        self.strings = _read_strings(sections[Section.STRINGS])
        self.dialects: list[str] = []
        self.dialect_versions: dict[str, Cursor] = {}
        self.op_names: list[OpName] = []
        self._read_dialects(sections[Section.DIALECTS])
        self.attributes, self.types = self._read_entries(sections[Section.ENTRY_SIZES], sections[Section.ENTRIES])
        self.properties = _read_properties(sections[Section.PROPERTIES]) if Section.PROPERTIES in sections else []
        self.external_resources: list[NamedResource] = []
        self.resources: list[NamedResource] = []
        """Those of dialects. A handle is a position in this list."""
        if Section.RESOURCES in sections:
            self._read_resources(sections[Section.RESOURCE_INDEX], sections[Section.RESOURCES])

    def _string(self, cursor: Cursor) -> str:
        return self.strings[cursor.index(len(self.strings), "string")]

    def _flagged_string(self, cursor: Cursor, has_flag: bool) -> tuple[str, bool]:
        index, flag = cursor.flagged() if has_flag else (cursor.unsigned(), False)
        if index >= len(self.strings):
            raise cursor.missing("string", index, len(self.strings))
        return self.strings[index], flag

    def _dialect(self, cursor: Cursor) -> str:
        return self.dialects[cursor.index(len(self.dialects), "dialect")]

    def _read_dialects(self, cursor: Cursor) -> None:
        for _ in range(cursor.count()):
            dialect, has_version = self._flagged_string(cursor, self.version >= container.DIALECT_VERSIONS)
            self.dialects.append(dialect)
            if has_version:
                self.dialect_versions[dialect] = cursor.section(Section.DIALECT_VERSION)[1]
        if self.version >= container.OPTIONAL_ARGUMENT_LOCATIONS:
            cursor.count()  # of all op names, a hint for allocation
        while cursor.left:
            dialect = self._dialect(cursor)
            for _ in range(cursor.count()):
                name, was_registered = self._flagged_string(cursor, self.version >= container.PROPERTIES)
                self.op_names.append(OpName(f"{dialect}.{name}", dialect, was_registered))

    def _read_entries(self, sizes: Cursor, content: Cursor) -> tuple[list[Entry], list[Entry]]:
        attribute_count, type_count = sizes.count(), sizes.count()
        entries: list[Entry] = []
        position = content.position
        while sizes.left:
            dialect = self._dialect(sizes)
            for _ in range(sizes.count()):
                flagged = sizes.unsigned()
                start, position = position, position + (flagged >> 1)
                entries.append((dialect, start, position, flagged & 1 == 1))
        content.take(position - content.position)
        if len(entries) != attribute_count + type_count:
            raise sizes.error(f"expected {attribute_count + type_count} entries, got {len(entries)}")
        return entries[:attribute_count], entries[attribute_count:]

    def _read_resources(self, index: Cursor, content: Cursor) -> None:
        for _ in range(index.count()):
            self.external_resources += self._read_group(self._string(index), index, content)
        while index.left:
            self.resources += self._read_group(self._dialect(index), index, content)

    def _read_group(self, owner: str, index: Cursor, content: Cursor) -> list[NamedResource]:
        group = []
        for _ in range(index.count()):
            name, cursor, kind = self._string(index), content.part(index.unsigned(), content.table), index.byte()
            value: Resource | bool | str
            if not cursor.left:
                value = Resource(name)
            elif kind == ResourceKind.BLOB:
                alignment, size = cursor.unsigned(), cursor.unsigned()
                cursor.align(alignment)
                value = Resource(name, cursor.take(size), alignment)
            elif kind == ResourceKind.BOOLEAN:
                value = bool(cursor.byte())
            elif kind == ResourceKind.STRING:
                value = self._string(cursor)
            else:
                raise index.error(f"unknown resource kind {kind}")
            cursor.finish()
            group.append(NamedResource(owner, name, value))
        return group


def _read_frame(cursor: Cursor) -> tuple[int, dict[Section, Cursor]]:
    if not container.is_bytecode(cursor.data):
        raise Error(f"{cursor.file} is not MLIR bytecode")
    cursor.take(len(container.MAGIC))
    if (version := cursor.unsigned()) > container.NEWEST_VERSION:
        raise cursor.error(f"the format version is {version}, but befit reads 0 to {container.NEWEST_VERSION}")
    while cursor.byte():  # the name of the producer
        pass
    cursor.table = "the list of sections"
    sections: dict[Section, Cursor] = {}
    while cursor.left:
        id, content = cursor.section()
        if sections.setdefault(id, content) is not content:
            raise content.error("the section appears twice")
    required = list(_REQUIRED)
    if version >= container.PROPERTIES:
        required.append(Section.PROPERTIES)
    if Section.RESOURCES in sections or Section.RESOURCE_INDEX in sections:
        required += (Section.RESOURCES, Section.RESOURCE_INDEX)
    for id in required:
        if id not in sections:
            raise cursor.error(f"{id.title} is missing")
    return version, sections


def _read_strings(cursor: Cursor) -> list[str]:
    """The sizes come first, last string first, and count a closing NUL."""
    sizes = [cursor.unsigned() for _ in range(cursor.count())]
    strings = [str(cursor.take(size)[:-1], "utf-8", "surrogateescape") for size in reversed(sizes)]
    cursor.finish()
    return strings


def _read_properties(cursor: Cursor) -> list[Cursor]:
    blobs = [cursor.part(cursor.unsigned(), cursor.table) for _ in range(cursor.count() if cursor.left else 0)]
    cursor.finish()
    return blobs
