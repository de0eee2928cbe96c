"""StableHLO's and CHLO's own encodings, as torch-mlir writes them. Unlike VHLO, they carry no promise of stability."""

from collections.abc import Iterator

from befit.dialects.encodings import records
from befit.dialects.encodings.records import BOOLEAN, DIMS, DOUBLE, SIGNED, STRING, TYPE, Records, nested, optional
from befit.dialects.encodings.upstream import DriftingEncoding
from befit.dialects.stablehlo import attributes, meshes
from befit.ir import ArrayAttr, Attribute, DialectAttr, OpDefinition, Type
from befit.ir.encoding import Reader, Version, Writer

_ATTRIBUTES = Records(
    {
        1: (attributes.ChannelHandle, [SIGNED, SIGNED]),
        4: (attributes.ConvDimensions, [SIGNED, SIGNED, DIMS] * 3),
        5: (attributes.DotDimensions, [DIMS] * 4),
        7: (attributes.GatherDimensions, [*[DIMS] * 5, SIGNED]),
        11: (attributes.ScatterDimensions, [*[DIMS] * 5, SIGNED]),
        13: (attributes.Bounds, [DIMS]),
        14: (attributes.OutputOperandAlias, [DIMS, SIGNED, DIMS]),
        15: (attributes.DotAlgorithm, [TYPE, TYPE, TYPE, SIGNED, SIGNED, SIGNED, BOOLEAN]),
        17: (attributes.ResultAccuracy, [DOUBLE, DOUBLE, SIGNED, nested(attributes.EnumAttr)]),
        18: (meshes.ReplicaGroupMeshAxes, [nested(), records.INLINE_ARRAY]),
        19: (meshes.SubAxisInfo, [SIGNED, SIGNED]),
        20: (meshes.AxisRef, [STRING, optional(BOOLEAN, nested(meshes.SubAxisInfo))]),
        21: (meshes.MeshAxis, [STRING, SIGNED]),
        22: (meshes.Mesh, [nested(ArrayAttr), optional(BOOLEAN, nested())]),
    },
    enums={
        2: "comparison_direction", 3: "comparison_type", 6: "fft_type", 8: "precision", 9: "rng_algorithm",
        10: "rng_distribution", 12: "transpose", 16: "result_accuracy_mode",
    },
)  # fmt: skip
_TOKEN, _FUTURE = 0, 1
_CHLO_ENUMS = ("comparison_direction", "comparison_type")


class StableHloEncoding(DriftingEncoding):
    def property_layouts(self, op: OpDefinition, version: Version | None) -> Iterator[dict[str, bool]]:
        yield from super().property_layouts(op, version)
        if op.name == "stablehlo.dot_general":  # a product that uses these has more operands, and is refused for that
            yield dict(sorted((op.inherent | dict.fromkeys(attributes.DOT_EXTRAS, False)).items()))

    def read_attribute(self, reader: Reader) -> Attribute | None:
        return _ATTRIBUTES.read(reader.unsigned(), reader)

    def write_attribute(self, attribute: Attribute, writer: Writer) -> None:
        _ATTRIBUTES.write(attribute, writer, writer.index_of)

    def read_type(self, reader: Reader) -> Type | None:
        code = reader.unsigned()
        if code == _FUTURE:
            return meshes.FutureType(reader.list(reader.type))
        return attributes.TOKEN if code == _TOKEN else None

    def write_type(self, type: Type, writer: Writer) -> None:
        if type is attributes.TOKEN:
            writer.unsigned(_TOKEN)
        elif isinstance(type, meshes.FutureType):
            writer.unsigned(_FUTURE)
            writer.list(type.types, writer.type)


class ChloEncoding(DriftingEncoding):
    def read_attribute(self, reader: Reader) -> Attribute | None:
        code = reader.unsigned()
        if code >= len(_CHLO_ENUMS):
            return None
        return DialectAttr("chlo", f"{_CHLO_ENUMS[code]} {records.read_enum(reader, _CHLO_ENUMS[code])}")
