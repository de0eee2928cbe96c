"""Resources that no builtin attribute names: external ones, and those of other dialects.

A module keeps them as the text format spells them, so that they pass from either format to the other.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import cast

from befit.formats import text
from befit.formats.bytecode.tables import NamedResource, Tables
from befit.formats.text.metadata import FORMAT
from befit.ir import Module, StringAttr
from befit.ir.rare_attributes import Resource

_EXTERNAL, _OF_DIALECTS = "external_resources", "dialect_resources"
_BLOB = re.compile(r'"0x([0-9A-Fa-f]{8})([0-9A-Fa-f]*)"')

Groups = dict[tuple[str, str], Mapping[str, str]]


class _Spellings(Mapping[str, str]):
    """Spells a resource only when it is printed, since a blob may be large."""

    def __init__(self) -> None:
        self.stored: dict[str, Resource | bool | str] = {}

    def __getitem__(self, name: str) -> str:
        value = self.stored[name]
        if isinstance(value, Resource):
            return f'"0x{(value.alignment.to_bytes(4, "little") + (value.data or b"")).hex().upper()}"'
        return str(value).lower() if isinstance(value, bool) else text.print_attribute(StringAttr(value))

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


def keep_foreign_resources(module: Module, tables: Tables) -> None:
    groups: dict[tuple[str, str], _Spellings] = {}
    for section, resources in (_EXTERNAL, tables.external_resources), (_OF_DIALECTS, tables.resources):
        for named in resources:
            if (section, named.owner) != (_OF_DIALECTS, "builtin"):
                groups.setdefault((section, named.owner), _Spellings()).stored[named.name] = named.value
    if groups:
        module.metadata[FORMAT] = groups


def foreign_resources(module: Module) -> tuple[list[NamedResource], list[NamedResource]]:
    """The external resources, and those of dialects."""
    sections: dict[str, list[NamedResource]] = {_EXTERNAL: [], _OF_DIALECTS: []}
    for (section, owner), group in cast(Groups, module.metadata.get(FORMAT, {})).items():
        for name in group:
            value = group.stored[name] if isinstance(group, _Spellings) else _value_of(name, group[name])
            sections[section].append(NamedResource(owner, name, value))
    return sections[_EXTERNAL], sections[_OF_DIALECTS]


def _value_of(name: str, spelling: str) -> Resource | bool | str:
    if (blob := _BLOB.fullmatch(spelling)) and len(blob[2]) % 2 == 0:
        alignment = int.from_bytes(bytes.fromhex(blob[1]), "little")
        if alignment.bit_count() == 1:
            return Resource(name, memoryview(bytes.fromhex(blob[2])), alignment)
    attribute = text.parse_attribute(spelling)
    return attribute.value if isinstance(attribute, StringAttr) else spelling == "true"
