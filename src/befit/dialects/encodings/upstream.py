"""The encodings of MLIR's own dialects, and how the properties of their ops have drifted."""

from collections.abc import Iterator
from itertools import combinations

from befit.dialects.encodings import builtin_attributes, builtin_types
from befit.ir import Attribute, OpDefinition, Type
from befit.ir.encoding import Encoding, Reader, Version, Writer

# Optional attributes that ops gained after format version 5, oldest first. No marker says whether a file has them.
_ADDED_LATER = (
    "overflowFlags", "fastmath", "roundingmode", "algorithm", "result_accuracy", "arg_attrs res_attrs",
    "source_target_pairs", "no_inline", "branch_weights", "unsignedCmp", "isExact", "nonNeg", "result_tilings",
    "has_dynamic_root",
)  # fmt: skip


class DriftingEncoding(Encoding):
    """For a dialect whose ops gain attributes from one release to the next."""

    def property_layouts(self, op: OpDefinition, version: Version | None) -> Iterator[dict[str, bool]]:
        additions = [names for names in map(str.split, reversed(_ADDED_LATER)) if op.inherent.get(names[0]) is False]
        for count in range(len(additions) + 1):
            for absent in combinations(additions, count):
                yield {name: required for name, required in op.inherent.items() if not any(name in a for a in absent)}


class FuncEncoding(DriftingEncoding):
    """Version 1 appends a data layout to modules and functions. It is not written, because LLVM 23 refuses it."""

    version = 1

    def write_version(self, writer: Writer) -> None:
        pass

    def property_layouts(self, op: OpDefinition, version: Version | None) -> Iterator[dict[str, bool]]:
        for layout in super().property_layouts(op, version):
            yield layout | {"dlti": False} if version and op.name in ("builtin.module", "func.func") else layout


class BuiltinEncoding(FuncEncoding):
    def read_attribute(self, reader: Reader) -> Attribute:
        code = reader.unsigned()
        if code not in builtin_attributes.READERS:
            raise reader.error(f"unknown builtin attribute code {code}")
        return builtin_attributes.READERS[code](reader)

    def read_type(self, reader: Reader) -> Type:
        code = reader.unsigned()
        if code not in builtin_types.READERS:
            raise reader.error(f"unknown builtin type code {code}")
        return builtin_types.READERS[code](reader)

    def write_attribute(self, attribute: Attribute, writer: Writer) -> None:
        builtin_attributes.write(attribute, writer)

    def write_type(self, type: Type, writer: Writer) -> None:
        builtin_types.write(type, writer)
