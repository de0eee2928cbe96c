"""VHLO as the bytecode reader and writer see it."""

from befit.dialects.vhlo import entries, upgrade, versions
from befit.dialects.vhlo.forms import FORMS
from befit.ir import Attribute, Dialect, Module, OpDefinition, Type
from befit.ir.encoding import Encoding, Reader, Version, Writer

_TOO_NEW = f"befit reads StableHLO up to {versions.spell(versions.NEWEST)}"


class _VhloEncoding(Encoding):
    """The dialect has no version, since each op has its own. So `upgrade` runs on every file."""

    def read_attribute(self, reader: Reader) -> Attribute:
        code = reader.unsigned()
        if (attribute := entries.read_attribute(code, reader)) is None:
            raise reader.error(f"unknown VHLO attribute code {code}; {_TOO_NEW}")
        return attribute

    def read_type(self, reader: Reader) -> Type:
        code = reader.unsigned()
        if (type := entries.read_type(code, reader)) is None:
            raise reader.error(f"unknown VHLO type code {code}; {_TOO_NEW}")
        return type

    def write_attribute(self, attribute: Attribute, writer: Writer) -> None:
        if isinstance(attribute, entries.VersionedAttr):
            entries.write_attribute(attribute.plain, writer)

    def write_type(self, type: Type, writer: Writer) -> None:
        if isinstance(type, entries.VersionedType):
            entries.write_type(type.plain, writer)

    def has_stable_layout(self, op: OpDefinition) -> bool:
        return True

    def upgrade(self, module: Module, version: Version | None) -> None:
        upgrade.to_stablehlo(module)


DIALECT = Dialect(
    "vhlo",
    [OpDefinition(form.name, "operands*", "results*", " ".join(form.fields), "regions*") for form in FORMS.values()],
    encoding=_VhloEncoding(),
)
