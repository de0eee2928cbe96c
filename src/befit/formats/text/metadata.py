"""The `{-# ... #-}` section at the end of a file, which holds resources."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from befit.formats.text.attribute_printer import keyword_or_string
from befit.formats.text.elements import read_hexadecimal
from befit.formats.text.scanner import STRING, token
from befit.ir.rare_attributes import Resource

if TYPE_CHECKING:
    from befit.formats.text.attribute_parser import AttributeParser

FORMAT = "text"
"""The key of this format in `Module.metadata`."""

Foreign = dict[tuple[str, str], dict[str, str]]
"""Resources that no builtin attribute names: for each section and owner, the spelling under each key."""

_SECTIONS = ("dialect_resources", "external_resources")
_BUILTIN = (_SECTIONS[0], "builtin")
_VALUE = token(f"({STRING}|true|false)")
_ALIGNMENT_BYTES = 4


def read_metadata(parser: AttributeParser, foreign: Foreign) -> None:
    """Called after the opening `{-#`."""

    def key() -> str:
        name = parser.keyword_or_string()
        parser.expect(":")
        return name

    def entry(group: tuple[str, str]) -> None:
        name, start = key(), parser.position
        value = parser.take(_VALUE, "a string or a boolean")
        if group != _BUILTIN:
            foreign.setdefault(group, {})[name] = value
            return
        data = read_hexadecimal(parser, value, start)
        alignment = int.from_bytes(data[:_ALIGNMENT_BYTES], "little")
        if len(data) < _ALIGNMENT_BYTES or alignment.bit_count() != 1:
            raise parser.error("a resource must start with its alignment, a power of two in four bytes", start)
        resource = parser.resource(name)
        resource.data, resource.alignment = memoryview(data)[_ALIGNMENT_BYTES:], alignment

    def owner(section: str) -> None:
        name = key()
        parser.enclosed("{}", lambda: entry((section, name)))

    def section() -> None:
        start, name = parser.position, key()
        if name not in _SECTIONS:
            raise parser.error(f"expected {' or '.join(_SECTIONS)}", start)
        parser.enclosed("{}", lambda: owner(name))

    if not parser.at("#-}"):
        parser.separated(section)
    parser.expect("#-}")


def spell_metadata(resources: Mapping[Resource, str], foreign: Foreign) -> str:
    blobs = {
        name: f'"0x{(resource.alignment.to_bytes(_ALIGNMENT_BYTES, "little") + data).hex().upper()}"'
        for resource, name in resources.items()
        if (data := resource.data) is not None
    }
    groups = ({_BUILTIN: blobs} if blobs else {}) | foreign
    sections = []
    for section in _SECTIONS:
        owners = [
            _group(owner, (f"      {keyword_or_string(key)}: {value}" for key, value in entries.items()), "    ")
            for (home, owner), entries in groups.items()
            if home == section
        ]
        if owners:
            sections.append(_group(section, owners, "  "))
    return "\n{-#\n" + ",\n".join(sections) + "\n#-}\n" if sections else ""


def _group(name: str, lines: Iterable[str], indent: str) -> str:
    return f"{indent}{keyword_or_string(name)}: {{\n" + ",\n".join(lines) + f"\n{indent}}}"
