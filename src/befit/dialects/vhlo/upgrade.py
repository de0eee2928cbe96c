"""From the VHLO ops of any release to today's StableHLO. Types and attributes were converted as they were read."""

from befit.dialects.common import types_of
from befit.dialects.stablehlo.attributes import DOT_EXTRAS
from befit.dialects.vhlo import fields, versions
from befit.dialects.vhlo.forms import FORMS, LATER_DOT, Form
from befit.ir import Attribute, Module, Operation, TypeAttr
from befit.ir.encoding import OpaqueProperties
from befit.ir.types import NoneType


def to_stablehlo(module: Module) -> None:
    known: dict[tuple[object, ...], dict[str, Attribute]] = {}  # most ops repeat the attributes of an earlier one
    for op in module.walk():
        if op.name.startswith("vhlo."):
            form = _form_of(op)
            if form.fields:
                key = (op.name, *op.attributes.items())
                if key not in known:
                    known[key] = _attributes_of(op, form)
                op.attributes = known[key].copy()
            is_function_end = form.source == "stablehlo.return" and op.parent_op and op.parent_op.name == "func.func"
            op.name = "func.return" if is_function_end else form.source
        elif op.name == "builtin.unrealized_conversion_cast" and _is_identity(op):
            op.replace(op.operands)


def _is_identity(cast: Operation) -> bool:
    """A cast between VHLO's types and the builtin ones has become one."""
    same_types = types_of(cast.operands) == types_of(cast.results)
    return same_types and bool(cast.operands) and all(value.owner is not cast for value in cast.operands)


def _form_of(op: Operation) -> Form:
    if op.name not in FORMS:
        raise op.error(f"is newer than StableHLO {versions.spell(versions.NEWEST)}, the newest that befit reads")
    if isinstance(op.properties, OpaqueProperties):
        raise op.error("has damaged properties")
    if op.name == LATER_DOT.name:
        if len(op.operands) > 2 or any(
            op.attributes.pop(name, None) is not TypeAttr(NoneType()) for name in DOT_EXTRAS
        ):
            raise op.error(f"is scaled or sparse, which is newer than StableHLO {versions.spell(versions.NEWEST)}")
        return FORMS["vhlo.dot_general_v2"]
    return FORMS[op.name]


def _attributes_of(op: Operation, form: Form) -> dict[str, Attribute]:
    values = {name: fields.from_stored(name, op.get(name, Attribute), op) for name in form.fields}
    if form.source == "stablehlo.dynamic_conv":  # its padding has always been an operand
        values.pop("padding", None)
    discardable = {name: value for name, value in op.attributes.items() if name not in form.fields}
    return discardable | fields.gather(form.source, op, values)
