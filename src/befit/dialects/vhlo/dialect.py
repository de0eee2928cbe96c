"""VHLO as the bytecode reader and writer see it."""

from befit.dialects.vhlo import entries, upgrade, versions
from befit.dialects.vhlo.forms import FORMS, Form
from befit.ir import Attribute, Dialect, Module, OpDefinition, Operation, Type
from befit.ir.encoding import Encoding, Reader, Version, Writer
from befit.ir.syntax import DialectSyntax, OperationState, Parser, Printer

_TOO_NEW = f"befit reads StableHLO up to {versions.spell(versions.NEWEST)}"


_ONLY_BYTECODE = (
    "this is VHLO as text, which StableHLO does not keep stable: give the artifact itself, "
    "or what `stablehlo-translate --deserialize` makes of it"
)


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


class _Refusal(DialectSyntax):
    """Kept by its spelling, VHLO would pass for a module that has nothing in it to compile."""

    def parse_type(self, parser: Parser, mnemonic: str) -> Type:
        raise parser.error(_ONLY_BYTECODE)

    def parse(self, parser: Parser, state: OperationState) -> None:
        raise parser.error(_ONLY_BYTECODE)

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        raise op.error("has no custom form")


def _definition(form: Form) -> OpDefinition:
    return OpDefinition(form.name, "operands*", "results*", " ".join(form.fields), "regions*", syntax=_Refusal())


DIALECT = Dialect("vhlo", list(map(_definition, FORMS.values())), _Refusal(), _VhloEncoding())
