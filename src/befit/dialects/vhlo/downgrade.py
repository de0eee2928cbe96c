"""From today's StableHLO to the VHLO of a chosen release."""

from __future__ import annotations

from collections.abc import Iterable

from befit.dialects.common import scalar_type
from befit.dialects.encodings.elements import dense_from_resource
from befit.dialects.vhlo import entries, fields, forms, versions
from befit.dialects.vhlo.forms import Form
from befit.dialects.vhlo.versions import Opset
from befit.errors import Error
from befit.ir import Attribute, Builder, DictionaryAttr, IntegerAttr, Module, Operation, Type, Value
from befit.ir.interning import Interned
from befit.ir.rare_attributes import DenseResourceAttr

_ALWAYS_ALLOWED = ("builtin.", "sdy.")
_REDUCTIONS = {
    f"stablehlo.{stem}"
    for stem in ("all_reduce", "reduce", "reduce_scatter", "reduce_window", "scatter", "select_and_scatter")
}


def to_vhlo(module: Module, target: Opset, mixed: bool = False) -> Module:
    """A copy for the bytecode writer. With `mixed`, the ops and types of other dialects stay as they are."""
    copy = module.clone()
    ops, downgrade = list(copy.walk()), _Downgrade(target, mixed)
    converted = {op: downgrade.convert(op) for op in ops if op.name in forms.HISTORIES}
    for op in ops:
        if op in converted:
            op.name, op.attributes = converted[op]
            for value in _defined_by(op):
                value.type = entries.versioned_type(value.type)
        elif not mixed and not op.name.startswith(_ALWAYS_ALLOWED):
            raise op.error(f"is not an op of StableHLO {versions.spell(target)}")
    if len(converted) < len(ops) - 1:
        for op in ops:
            op.set_operands([_cast(operand, op, op in converted) for operand in op.operands])
    return copy


def _defined_by(op: Operation) -> Iterable[Value]:
    return (*op.results, *(value for region in op.regions for block in region.blocks for value in block.arguments))


def _cast(value: Value, user: Operation, to_versioned: bool) -> Value:
    """VHLO's ops take only its own types, and other ops none of them."""
    plain = value.type.plain if isinstance(value.type, entries.VersionedType) else value.type
    wanted = entries.versioned_type(plain) if to_versioned else plain
    if wanted is value.type:
        return value
    return Builder.ahead_of(user).create("builtin.unrealized_conversion_cast", [value], [wanted]).result


class _Downgrade:
    def __init__(self, target: Opset, mixed: bool) -> None:
        self._target = target
        self._mixed = mixed
        self._checked: set[Interned] = set()

    def convert(self, op: Operation) -> tuple[str, dict[str, Attribute]]:
        history = forms.HISTORIES[op.name]
        newest = history[-1]
        form = next((form for form in reversed(history) if form.since <= self._target), None)
        if form is None:
            raise self._lacks(op, "the op", history[0].since)
        self._check_shape(op, form, newest)
        values = fields.flatten(op, newest.fields)
        defaults = fields.defaults_of(op.name, op, values)
        for name in newest.fields:
            if name not in form.fields and values.pop(name, defaults[name]) is not defaults[name]:
                raise self._lacks(op, f"its '{name}'", newest.since)
        for name in form.fields:
            if name not in values and name not in defaults:
                raise op.error(f"needs an attribute '{name}'")
            values[name] = self._stored(op, name, values.get(name) or defaults[name])
        for entry in (*values.values(), *(value.type for value in _defined_by(op))):
            self._check(op, entry)
        return form.name, {name: entries.versioned_attribute(value) for name, value in values.items()}

    def _stored(self, op: Operation, name: str, value: Attribute) -> Attribute:
        if name == "api_version" and isinstance(value, IntegerAttr):
            return entries.ApiVersion(value.value)
        if (
            name == "backend_config"
            and isinstance(value, DictionaryAttr)
            and self._target < versions.DICTIONARY_CONFIGS
        ):
            raise self._lacks(op, "a dictionary as its 'backend_config'", versions.DICTIONARY_CONFIGS)
        return dense_from_resource(value) if isinstance(value, DenseResourceAttr) else fields.to_stored(name, value)

    def _check_shape(self, op: Operation, form: Form, newest: Form) -> None:
        if form.name in forms.ONE_OPERAND and len(op.operands) != 1:
            raise self._lacks(op, "its form with several operands", newest.since)
        if form.name in forms.NO_REGIONS and op.regions:
            raise self._lacks(op, "its form with regions", newest.since)
        if op.name in _REDUCTIONS and self._target < versions.PROMOTING_REDUCTIONS:
            for operand, result in zip(op.operands, op.results):
                if scalar_type(operand.type) is not scalar_type(result.type):
                    raise self._lacks(op, "its change of element type", versions.PROMOTING_REDUCTIONS)

    def _check(self, op: Operation, entry: object) -> None:
        """Refuse what the target lacks, at any depth. Attributes of other dialects are only annotations, and pass."""
        if isinstance(entry, tuple):
            for item in entry:
                self._check(op, item)
        elif isinstance(entry, Attribute | Type) and entry not in self._checked:
            self._checked.add(entry)
            since = entries.introduced(entry)
            if since is None:
                if isinstance(entry, Type) and not self._mixed:
                    raise op.error(f"uses the type {entry}, which StableHLO {versions.spell(self._target)} lacks")
            elif since > self._target:
                raise self._lacks(op, f"the type {entry}" if isinstance(entry, Type) else type(entry).__name__, since)
            else:
                self._check(op, tuple(entry.fields().values()))

    def _lacks(self, op: Operation, what: str, since: Opset) -> Error:
        target, needed = versions.spell(self._target), versions.spell(since)
        return op.error(f"cannot be written for StableHLO {target}: {what} came with {needed}")
