"""From the VHLO ops of any release to today's StableHLO. Types and attributes were converted as they were read."""

from befit.dialects.vhlo import fields, versions
from befit.dialects.vhlo.forms import FORMS
from befit.ir import Attribute, Module, Operation
from befit.ir.encoding import OpaqueProperties


def to_stablehlo(module: Module) -> None:
    for op in module.walk():
        if op.name.startswith("vhlo."):
            _upgrade(op)
        elif op.name == "builtin.unrealized_conversion_cast" and _is_identity(op):
            op.replace(op.operands)


def _is_identity(cast: Operation) -> bool:
    """A cast between VHLO's types and the builtin ones has become one."""
    same_types = [value.type for value in cast.operands] == [value.type for value in cast.results]
    return same_types and bool(cast.operands) and all(value.owner is not cast for value in cast.operands)


def _upgrade(op: Operation) -> None:
    form = FORMS.get(op.name)
    if form is None:
        raise op.error(f"is newer than StableHLO {versions.spell(versions.NEWEST)}, the newest that befit reads")
    if isinstance(op.properties, OpaqueProperties):
        raise op.error("has damaged properties")
    source, parent = form.source, op.parent_op
    if source == "stablehlo.return" and parent and parent.name == "func.func":
        source = "func.return"
    if form.fields:
        values = {name: fields.from_stored(name, op.get(name, Attribute), op) for name in form.fields}
        if source == "stablehlo.dynamic_conv":  # its padding has always been an operand
            values.pop("padding", None)
        discardable = {name: value for name, value in op.attributes.items() if name not in form.fields}
        op.attributes = discardable | fields.gather(source, op, values)
    op.name = source
