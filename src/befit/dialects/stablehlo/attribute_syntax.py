"""The text of StableHLO's attributes and types."""

from collections.abc import Callable
from typing import Any

from befit.dialects.fields import BOOLEAN, INTEGER, INTEGERS, Field, read_fields, write_fields
from befit.dialects.stablehlo import attributes as hlo
from befit.dialects.stablehlo import meshes
from befit.ir import DYNAMIC, ArrayAttr, Attribute, IntegerType, Operation, TensorType, Type, Value
from befit.ir.codecs import bracketed, shortened
from befit.ir.syntax import DialectSyntax, Parser, Printer

_NAMED_RESULTS = {
    "stablehlo.batch_norm_grad": ("grad_operand", "grad_scale", "grad_offset"),
    "stablehlo.batch_norm_training": ("output", "batch_mean", "batch_var"),
    "stablehlo.rng_bit_generator": ("output_state", "output"),
}


def read_enum(parser: Parser, kind: str) -> hlo.EnumAttr:
    start, value = parser.position, parser.keyword()
    if value not in (cases := hlo.ENUMS[kind].values()):
        raise parser.error(f"expected one of {', '.join(cases)}", start)
    return hlo.EnumAttr(kind, value)


def _read_sizes(parser: Parser, brackets: str = "[]") -> tuple[int, ...]:
    return tuple(parser.enclosed(brackets, lambda: DYNAMIC if parser.accept("?") else parser.integer()))


def _read_sub_axis(parser: Parser) -> meshes.SubAxisInfo:
    parser.expect("(")
    before = parser.integer()
    parser.expect(")")
    return meshes.SubAxisInfo(before, parser.integer())


def _read_kind(parser: Parser, kind: type[Attribute], read: Callable[[], Attribute]) -> Attribute:
    start = parser.position
    if not isinstance(attribute := read(), kind):
        raise parser.error(f"expected an attribute of kind {kind.__name__}", start)
    return attribute


_OPTIONAL_INTEGER, _OPTIONAL_INTEGERS = INTEGER._replace(default=0), INTEGERS._replace(default=())
_REAL = Field(lambda parser: parser.real(), lambda printer, value: printer.real(value), 0.0)
_STRING = Field(lambda parser: parser.string(), lambda printer, value: printer.string(value))
_TYPE = Field(lambda parser: parser.type(), lambda printer, value: printer.type(value))
_ATTRIBUTE = Field(lambda parser: parser.attribute(), lambda printer, value: printer.attribute(value))
_ARRAY = _ATTRIBUTE._replace(read=lambda parser: _read_kind(parser, ArrayAttr, parser.attribute))
_MODE = _ATTRIBUTE._replace(
    read=lambda parser: _read_kind(
        parser, hlo.EnumAttr, lambda: parser.dialect_attribute("stablehlo", "result_accuracy_mode")
    )
)
_MESH_AXIS = shortened("stablehlo", "mesh_axis")
_MESH_AXES = Field(
    lambda parser: ArrayAttr(tuple(parser.enclosed("[]", lambda: _MESH_AXIS.read(parser)))),
    lambda printer, axes: bracketed([_MESH_AXIS.write(printer, axis) for axis in axes.values]),
)
_SUB_AXIS = Field(_read_sub_axis, lambda printer, value: f"({value.pre_size}){value.size}", None)

_STRUCTS: dict[str, tuple[type[Attribute], list[Field]]] = {
    "axis_ref": (meshes.AxisRef, [_STRING, _SUB_AXIS]),
    "channel_handle": (hlo.ChannelHandle, [INTEGER, INTEGER]),
    "dot": (hlo.DotDimensions, [_OPTIONAL_INTEGERS] * 4),
    "dot_algorithm": (hlo.DotAlgorithm, [_TYPE] * 3 + [INTEGER] * 3 + [BOOLEAN]),
    "gather": (hlo.GatherDimensions, [_OPTIONAL_INTEGERS] * 5 + [_OPTIONAL_INTEGER]),
    "mesh": (meshes.Mesh, [_MESH_AXES, _ATTRIBUTE._replace(default=None)]),
    "mesh_axis": (meshes.MeshAxis, [_STRING, INTEGER]),
    "output_operand_alias": (hlo.OutputOperandAlias, [INTEGERS, INTEGER, INTEGERS]),
    "replica_group_mesh_axes": (meshes.ReplicaGroupMeshAxes, [_ATTRIBUTE, _ARRAY]),
    "result_accuracy": (hlo.ResultAccuracy, [_REAL, _REAL, _OPTIONAL_INTEGER, _MODE]),
    "scatter": (hlo.ScatterDimensions, [_OPTIONAL_INTEGERS] * 5 + [_OPTIONAL_INTEGER]),
}
"""The attributes that are spelled `<name = value, ...>`, with how each field of the class is spelled."""


def read_convolution_dimensions(parser: Parser) -> hlo.ConvDimensions:
    """`[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`"""

    def layout(first: str, second: str) -> tuple[Any, ...]:
        start = parser.position
        roles = parser.enclosed(
            "[]", lambda: next(filter(parser.accept, (first, second, "?")), None) or parser.integer()
        )
        spatial = range(len(roles) - roles.count("?") - 2)
        positions = {role: position for position, role in enumerate(roles) if role != "?"}
        if positions.keys() != {first, second, *spatial}:
            raise parser.error(f"expected {first}, {second} and the spatial dimensions from 0, once each", start)
        return positions[first], positions[second], tuple(positions[index] for index in spatial)

    input = layout("b", "f")
    parser.expect("x")
    kernel = layout("i", "o")
    parser.expect("->")
    return hlo.ConvDimensions(*input, *kernel, *layout("b", "f"))


def write_convolution_dimensions(dimensions: hlo.ConvDimensions) -> str | None:
    """None if the dimensions are not a permutation, which only the raw form can show."""
    fields, layouts = list(dimensions.fields().values()), []
    for (first, second, spatial), letters in zip((fields[:3], fields[3:6], fields[6:]), ("bf", "io", "bf")):
        roles = dict(zip((first, second, *spatial), (*letters, *range(len(spatial)))))
        if sorted(roles) != list(range(len(spatial) + 2)):
            return None
        layouts.append(bracketed([roles[position] for position in sorted(roles)]))
    return "{}x{}->{}".format(*layouts)


_RAW_CONVOLUTION = [INTEGER, INTEGER, INTEGERS] * 3


class StablehloSyntax(DialectSyntax):
    def parse_type(self, parser: Parser, mnemonic: str) -> Type | None:
        return meshes.FutureType(tuple(parser.enclosed("<>", parser.type))) if mnemonic == "future" else None

    def parse_attribute(self, parser: Parser, mnemonic: str) -> Attribute | None:
        if mnemonic == "bounds":
            return hlo.Bounds(_read_sizes(parser, "<>"))
        if mnemonic == "sub_axis_info":
            return _read_sub_axis(parser)
        if mnemonic in hlo.ENUMS and not parser.at("<"):
            return read_enum(parser, mnemonic)
        if mnemonic not in (*hlo.ENUMS, *_STRUCTS, "conv", "type_extensions"):
            return None
        parser.expect("<")
        if mnemonic in _STRUCTS:
            return read_fields(parser, *_STRUCTS[mnemonic])
        if mnemonic == "conv" and parser.accept("raw"):
            return read_fields(parser, hlo.ConvDimensions, _RAW_CONVOLUTION)
        attribute: Attribute
        if mnemonic == "conv":
            attribute = read_convolution_dimensions(parser)
        elif mnemonic == "type_extensions":
            parser.expect("bounds", "=")
            attribute = hlo.Bounds(_read_sizes(parser))
        else:
            attribute = read_enum(parser, mnemonic)
        parser.expect(">")
        return attribute

    def print_body(self, printer: Printer, item: Type | Attribute) -> str | None:
        match item:
            case hlo.EnumAttr(kind, value):
                return f"{kind}<{value}>" if kind == "result_accuracy_mode" else f"{kind} {value}"
            case hlo.ConvDimensions():
                layouts = write_convolution_dimensions(item)
                return f"conv<{layouts or 'raw ' + write_fields(printer, item, _RAW_CONVOLUTION)}>"
            case hlo.Bounds(bounds):
                return f"bounds<{', '.join('?' if bound == DYNAMIC else str(bound) for bound in bounds)}>"
            case meshes.SubAxisInfo():
                return f"sub_axis_info{_SUB_AXIS.write(printer, item)}"
            case meshes.FutureType(types):
                return f"future<{printer.types(types)}>"
        for mnemonic, (struct, spellings) in _STRUCTS.items():
            if isinstance(item, struct):
                equals = "=" if struct is meshes.Mesh else " = "
                return f"{mnemonic}<{write_fields(printer, item, spellings, equals)}>"
        return None

    def name_hint(self, op: Operation, value: Value) -> str | None:
        if value.owner is not op:
            return "iterArg" if op.name == "stablehlo.while" else None
        if op.name == "stablehlo.constant":
            return "c" if isinstance(value.type, TensorType) and isinstance(value.element, IntegerType) else "cst"
        names = _NAMED_RESULTS.get(op.name, ())
        return names[value.index] if len(names) == len(op.results) else None
