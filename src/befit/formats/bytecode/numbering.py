"""The tables of a file that is being written. An item gets its index when something first refers to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import chain, groupby
from typing import Generic, TypeVar

from befit import limits
from befit.errors import Error
from befit.files import Chunk
from befit.formats import text
from befit.formats.bytecode import container
from befit.formats.bytecode.container import Output, ResourceKind, Section
from befit.formats.bytecode.entries import Entries, encoding_of
from befit.formats.bytecode.tables import NamedResource
from befit.ir import Attribute, Registry, Type
from befit.ir.encoding import OpaqueAttr, OpaqueType, Version, Writer
from befit.ir.rare_attributes import DistinctAttr, Resource
from befit.ir.symbols import claim_name

Key = TypeVar("Key")

_DIALECT_OF_TEXT = re.compile(r"[#!](\w+)")


class NeedsSource(Exception):
    """An opaque item was met. Writing starts again, from the tables of the file that it came from."""

    def __init__(self, source: Entries) -> None:
        self.source = source


class Indexed(dict[Key, int], Generic[Key]):
    """Looking up a new key appends it."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.order = list(keys)
        self.update((key, index) for index, key in enumerate(self.order))

    def __missing__(self, key: Key) -> int:
        self[key] = index = len(self.order)
        self.order.append(key)
        return index

    def include(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key not in self:
                self.__missing__(key)


class Numbering:
    """With a `source`, its strings, entries and resources keep their indices, and new ones follow them."""

    def __init__(self, version: int, registry: Registry, source: Entries | None, origin: Entries | None) -> None:
        self.version = version
        self.registry = registry
        self.source = source
        self._origin = source or origin
        self.strings = Indexed(source.tables.strings if source else ())
        self.dialects = Indexed(source.tables.dialects if source else ())
        self.op_names: Indexed[tuple[str, bool]] = Indexed()
        self.properties: Indexed[bytes] = Indexed()
        self.attributes: Indexed[Attribute | Type] = Indexed()
        self.types: Indexed[Attribute | Type] = Indexed()
        self._resources = list(source.tables.resources if source else ())
        self._resource_names = {named.name for named in self._resources}
        self._handles = {named.value: handle for handle, named in enumerate(self._resources)}
        self._encodings = [(name, known.encoding) for name, known in registry.dialects.items() if known.encoding]
        if source:
            self._keep_entries(source)

    def _keep_entries(self, source: Entries) -> None:
        # What was read from VHLO is no longer what its bytes say, so those bytes cannot stand for it.
        reusable = (OpaqueAttr, OpaqueType, DistinctAttr) if "vhlo" in source.encodings else (Attribute, Type)
        for table, kept in (self.attributes, source.attributes), (self.types, source.types):
            table.order = list(kept.values)
            table.update((value, index) for index, value in enumerate(kept.values) if isinstance(value, reusable))

    def require(self, source: object) -> None:
        assert isinstance(source, Entries)
        if self.source is None:
            raise NeedsSource(source)
        if self.source is not source:
            raise Error(
                f"cannot write items of unknown dialects from both {self.source.tables.file} and "
                f"{source.tables.file}: each refers to the tables of its own file"
            )

    def handle_of(self, resource: Resource) -> int:
        if resource not in self._handles:
            name = claim_name(resource.name, self._resource_names)
            self._handles[resource] = len(self._resources)
            self._resources.append(NamedResource("builtin", name, resource))
        return self._handles[resource]

    def write_sections(
        self, file: Output, ir: Output, external: list[NamedResource], of_dialects: list[NamedResource]
    ) -> None:
        """Versions and entries come first, since encoding them may add to every other table."""
        if not self.source:
            self._resources += of_dialects
        versions: list[Output | None] = []
        attributes, types = self._kept_entries()
        self.dialects.include(name.partition(".")[0] for name, _ in self.op_names.order)
        while (len(attributes), len(types), len(versions)) != self._lengths():
            attributes += map(self._encode, self.attributes.order[len(attributes) :])
            types += map(self._encode, self.types.order[len(types) :])
            versions += map(self._version_of, self.dialects.order[len(versions) :])
        index, resources, alignment = self._resource_sections(external)
        file.section(Section.DIALECTS, self._dialect_section(versions))
        sizes, content = self._entry_sections(attributes, types)
        file.section(Section.ENTRY_SIZES, sizes)
        file.section(Section.ENTRIES, content)
        file.section(Section.IR, ir)
        file.section(Section.RESOURCE_INDEX, index)
        file.section(Section.RESOURCES, resources, alignment)
        file.section(Section.STRINGS, self._string_section())
        if self.version >= container.PROPERTIES:
            properties = Output()
            properties.unsigned(len(self.properties.order))
            for blob in self.properties.order:
                properties.blob(blob)
            file.section(Section.PROPERTIES, properties)

    def _lengths(self) -> tuple[int, int, int]:
        self.dialects.include(named.owner for named in self._resources)
        return len(self.attributes.order), len(self.types.order), len(self.dialects.order)

    def _kept_entries(self) -> tuple[list[_Encoded], list[_Encoded]]:
        kept: tuple[list[_Encoded], list[_Encoded]] = [], []
        if self.source:
            tables = self.source.tables
            for encoded, entries in zip(kept, (tables.attributes, tables.types)):
                for dialect, start, end, is_binary in entries:
                    encoded.append((self.dialects[dialect], _holding(tables.data[start:end]), is_binary))
        return kept

    def _encode(self, entry: Attribute | Type) -> _Encoded:
        if isinstance(entry, OpaqueAttr | OpaqueType):
            self.require(entry.source)
        writer = EntryWriter(self)
        for dialect, encoding in self._encodings:
            if isinstance(entry, Type):
                encoding.write_type(entry, writer)
            else:
                encoding.write_attribute(entry, writer)
            if writer.size:
                return self.dialects[dialect], writer, True
        if isinstance(entry, Type):
            spelling = text.print_type(entry, self.registry)
        else:
            spelling = text.print_attribute(entry, self.registry)
        owner = _DIALECT_OF_TEXT.match(spelling)
        return self.dialects[owner[1] if owner else "builtin"], _holding(_terminated(spelling)), False

    def _version_of(self, dialect: str) -> Output | None:
        encoding, origin = encoding_of(self.registry, dialect), self._origin
        version: Output | None = None
        if encoding.version is not None:
            writer = EntryWriter(self)
            encoding.write_version(writer)
            version = writer if writer.size else None
            source = self.source
            if version and source and dialect in source.encodings and source.versions.get(dialect) != encoding.version:
                raise Error(
                    f"cannot write {source.tables.file} again: its items of unknown dialects may refer to "
                    f"those of '{dialect}', which has been upgraded"
                )
        elif origin and (stored := origin.tables.dialect_versions.get(dialect)):
            self.require(origin)
            version = _holding(stored.data[stored.position : stored.end])
        if version and self.version < container.DIALECT_VERSIONS:
            raise Error(f"format version {self.version} cannot hold the version of the dialect '{dialect}'")
        return version

    def _dialect_section(self, versions: list[Output | None]) -> Output:
        section = Output()
        section.unsigned(len(self.dialects.order))
        for dialect, version in zip(self.dialects.order, versions):
            self._write_name(section, dialect, version is not None, container.DIALECT_VERSIONS)
            if version:
                section.section(Section.DIALECT_VERSION, version)
        if self.version >= container.OPTIONAL_ARGUMENT_LOCATIONS:
            section.unsigned(len(self.op_names.order))
        for name, is_registered in _grouped(section, self.op_names.order, lambda op: self._dialect_of(op[0])):
            self._write_name(section, name.partition(".")[2], is_registered, container.PROPERTIES)
        return section

    def _dialect_of(self, op_name: str) -> int:
        dialect, dot, _ = op_name.partition(".")
        if not dot:
            raise Error(f"bytecode cannot hold the op '{op_name}', whose name has no dialect")
        return self.dialects[dialect]

    def _write_name(self, section: Output, name: str, flag: bool, flagged_since: int) -> None:
        if self.version >= flagged_since:
            section.flagged(self.strings[name], flag)
        else:
            section.unsigned(self.strings[name])

    def _entry_sections(self, attributes: list[_Encoded], types: list[_Encoded]) -> tuple[Output, Output]:
        sizes, content = Output(), Output()
        sizes.unsigned(len(attributes))
        sizes.unsigned(len(types))
        for entries in attributes, types:
            for _, entry, is_binary in _grouped(sizes, entries, lambda encoded: encoded[0]):
                sizes.flagged(entry.size, is_binary)
                content.extend(entry)
        return sizes, content

    def _resource_sections(self, external: list[NamedResource]) -> tuple[Output, Output, int]:
        index, content, alignment = Output(), Output(), 1
        index.unsigned(len(list(groupby(named.owner for named in external))))
        for named in chain(
            _grouped(index, external, lambda named: self.strings[named.owner]),
            _grouped(index, self._resources, lambda named: self.dialects[named.owner]),
        ):
            start, kind = content.size, self._write_resource(named, content)
            index.unsigned(self.strings[named.name])
            index.unsigned(content.size - start)
            index.byte(kind)
            if isinstance(named.value, Resource):
                alignment = max(alignment, named.value.alignment)
        return index, content, alignment

    def _write_resource(self, named: NamedResource, content: Output) -> ResourceKind:
        value = named.value
        if isinstance(value, bool):
            content.byte(value)
            return ResourceKind.BOOLEAN
        if isinstance(value, str):
            content.unsigned(self.strings[value])
            return ResourceKind.STRING
        if value.alignment > limits.RESOURCE_ALIGNMENT:
            raise Error(f"the resource '{named.name}' asks for an alignment of over {limits.RESOURCE_ALIGNMENT} bytes")
        if value.data is not None:
            content.unsigned(value.alignment)
            content.unsigned(len(value.data))
            content.align(value.alignment)
            content.raw(value.data)
        return ResourceKind.BLOB

    def _string_section(self) -> Output:
        section, strings = Output(), [_terminated(string) for string in self.strings.order]
        section.unsigned(len(strings))
        for string in reversed(strings):
            section.unsigned(len(string))
        section.raw(b"".join(strings))
        return section


_Encoded = tuple[int, Output, bool]
"""An entry's dialect, its bytes, and whether they are binary."""


def _grouped(section: Output, items: Iterable[Key], owner_of: Callable[[Key], int]) -> Iterable[Key]:
    """Yields the items in order, and writes a header ahead of each run that has one owner."""
    for owner, run in groupby(items, owner_of):
        group = list(run)
        section.unsigned(owner)
        section.unsigned(len(group))
        yield from group


def _terminated(string: str) -> bytes:
    return string.encode(errors="surrogateescape") + b"\0"


def _holding(data: Chunk) -> Output:
    output = Output()
    output.raw(data)
    return output


class EntryWriter(Output, Writer):
    def __init__(self, numbering: Numbering) -> None:
        super().__init__()
        self._numbering = numbering

    @property
    def format_version(self) -> int:
        return self._numbering.version

    def dialect_version(self, dialect: str) -> Version | None:
        return encoding_of(self._numbering.registry, dialect).version

    def string(self, value: str) -> None:
        self.unsigned(self._numbering.strings[value])

    def resource(self, resource: Resource) -> None:
        self.unsigned(self._numbering.handle_of(resource))

    def index_of(self, entry: Attribute | Type) -> int:
        return (self._numbering.types if isinstance(entry, Type) else self._numbering.attributes)[entry]
