"""Shardy's annotations, which JAX leaves even in programs for one device.

Nothing in befit looks inside them, so a binary attribute is read straight into its spelling.
"""

from collections.abc import Callable, Iterable, Sequence

from befit import limits
from befit.dialects.common import RETURN_SYNTAX
from befit.ir import Attribute, Dialect, DialectAttr, OpDefinition, StringAttr, SymbolRefAttr, Trait
from befit.ir.assembly import Format
from befit.ir.codecs import SYMBOL_NAME, shortened
from befit.ir.encoding import Encoding, OpaqueAttr, Reader
from befit.ir.strings import quote

_LETTERS = "ijklmnopqrstuvwxyz"
_FACTOR_KINDS = ("reduction", "need_replication", "permutation", "blocked_propagation")


class _HoldsOpaque(Exception):
    pass


def _inner(attribute: Attribute | None, mnemonic: str, reader: Reader) -> str:
    """The spelling of a nested attribute, which leaves out its mnemonic."""
    if isinstance(attribute, OpaqueAttr):
        raise _HoldsOpaque
    if not isinstance(attribute, DialectAttr) or attribute.dialect != "sdy" or not attribute.body.startswith(mnemonic):
        raise reader.error(f"expected an sdy {mnemonic}")
    return attribute.body[len(mnemonic) :]


def _joined(reader: Reader, spell: Callable[[], str]) -> str:
    parts, size = [], 0
    for _ in range(reader.count()):
        parts.append(spell())
        if (size := size + len(parts[-1])) > limits.SHARDING_TEXT:
            raise reader.error(f"a sharding takes over {limits.SHARDING_TEXT} characters to spell")
    return ", ".join(parts)


def _nested(reader: Reader, mnemonic: str) -> str:
    return _joined(reader, lambda: _inner(reader.attribute(), mnemonic, reader))


def _mesh(reader: Reader) -> str:
    axes, devices = _nested(reader, "mesh_axis"), ", ".join(map(str, reader.list(reader.signed)))
    return f"mesh<[{axes}], device_ids=[{devices}]>" if devices else f"mesh<[{axes}]>"


def _axis(reader: Reader) -> str:
    name, part = quote(reader.string()), reader.optional_attribute()
    return f"axis_ref{name}:{_inner(part, 'sub_axis_info', reader)}" if part else f"axis_ref{name}"


def _dimension(reader: Reader) -> str:
    axes, is_closed, (priority, has_priority) = _nested(reader, "axis_ref"), reader.boolean(), reader.flagged()
    listed = axes if is_closed else f"{axes}, ?" if axes else "?"
    return f"dimension_sharding{{{listed}}}" + (f"p{priority}" if has_priority else "")


def _sharding(reader: Reader) -> str:
    mesh = reader.attribute()
    if isinstance(mesh, SymbolRefAttr):
        place = "@" + (mesh.root if mesh.root.isascii() and mesh.root.isidentifier() else quote(mesh.root))
    else:
        place = "mesh" + _inner(mesh, "mesh", reader)
    dimensions, replicated = _nested(reader, "dimension_sharding"), _nested(reader, "axis_ref")
    return f"sharding<{place}, [{dimensions}]" + (f", replicated={{{replicated}}}>" if replicated else ">")


def _factors(indices: Iterable[int]) -> Sequence[str]:
    return [_LETTERS[index] if 0 <= index < len(_LETTERS) else f"z_{index - len(_LETTERS) + 1}" for index in indices]


def _rule(reader: Reader) -> str:
    sizes, operands, results = reader.list(reader.signed), *(_nested(reader, "tensor_mapping") for _ in range(2))
    spelling = f"op_sharding_rule<({operands})->({results})"
    if sizes:
        spelling += " {" + ", ".join(f"{name}={size}" for name, size in zip(_factors(range(len(sizes))), sizes)) + "}"
    for kind in _FACTOR_KINDS:
        if factors := _factors(reader.list(reader.signed)):
            spelling += f" {kind}={{{', '.join(factors)}}}"
    return spelling + (", custom>" if reader.boolean() else ">")


_SPELLERS: dict[int, Callable[[Reader], str]] = {
    0: lambda reader: f"manual_axes{{{_joined(reader, lambda: quote(reader.attribute_of(StringAttr).value))}}}",
    1: lambda reader: f"mesh_axis{quote(reader.string())}={reader.signed()}",
    2: _mesh,
    3: lambda reader: f"sub_axis_info({reader.signed()}){reader.signed()}",
    4: _axis,
    5: _dimension,
    6: _sharding,
    7: lambda reader: f"sharding_per_value<[{_nested(reader, 'sharding')}]>",
    8: lambda reader: f"dim_mapping{''.join(_factors(reader.list(reader.signed)))}",
    9: lambda reader: f"tensor_mapping[{_nested(reader, 'dim_mapping')}]",
    10: _rule,
}


class _SdyEncoding(Encoding):
    """The attributes of collectives and of unreduced axes are declined, and with them whatever holds one."""

    def read_attribute(self, reader: Reader) -> Attribute | None:
        code = reader.unsigned()
        try:
            return DialectAttr("sdy", _SPELLERS[code](reader)) if code in _SPELLERS else None
        except _HoldsOpaque:
            return None


_MESH_FORM = Format("$sym_name = $mesh attr-dict", sym_name=SYMBOL_NAME, mesh=shortened("sdy", "mesh"))
_SHARDED_FORM = Format("$input $sharding attr-dict : type(input, result)", sharding=shortened("sdy", "sharding"))

DIALECT = Dialect(
    "sdy",
    [
        OpDefinition("sdy.mesh", attributes="sym_name mesh", syntax=_MESH_FORM),
        OpDefinition("sdy.sharding_constraint", "input", "result", "sharding", syntax=_SHARDED_FORM),
        OpDefinition("sdy.reshard", "input", "result", "sharding", traits=Trait.PURE, syntax=_SHARDED_FORM),
        OpDefinition("sdy.sharding_group", "input", attributes="group_id"),
        OpDefinition(
            "sdy.manual_computation",
            "inputs*",
            "results*",
            "in_shardings out_shardings manual_axes",
            "body",
            Trait.ISOLATED,
        ),
        OpDefinition("sdy.return", "values*", traits=Trait.PURE | Trait.TERMINATOR, syntax=RETURN_SYNTAX),
    ],
    encoding=_SdyEncoding(),
)
