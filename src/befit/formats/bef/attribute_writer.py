"""Writing the Attributes section.

Shapes, tensors and aggregates start with one header: alignment (u8), dtype (u8), the size of all that precedes the
payload (u16), and the whole size (u32). The padding goes before the header, so that the payload is aligned.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Sequence

from befit import limits
from befit.dialects import tfrt
from befit.errors import Error
from befit.formats.bef.attributes import ARRAY, EMPTY_ARRAY, NUMBERS, SCALAR_SIZES, Code
from befit.formats.bef.corert import dimensions_of, dtype_code, is_shape
from befit.formats.bef.layout import PADDING, counted, encode_text, padding, vbr
from befit.ir import (
    ArrayAttr,
    Attribute,
    DenseElementsAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    TypeAttr,
)

_HEADER = struct.Struct("<BBHI")
_LARGEST_PREFIX = 0xFFFF
_LARGEST_SECTION = 0xFFFFFFFF


class AttributeWriter:
    """Each distinct attribute is stored once. An `Error` from here says what is wrong, and the caller says where."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.alignment = 1
        self.offsets: dict[Attribute, int] = {}
        self._codes: dict[int, int] = {}
        self._unit_count = 0

    def add(self, attribute: Attribute) -> int:
        if attribute not in self.offsets:
            if isinstance(attribute, tfrt.RawAttr):
                self.offsets[attribute] = self._append(attribute.data, attribute.alignment, -attribute.offset)
            else:
                _check_nesting(attribute)
                code = _code_of(attribute)
                self._record(attribute, self._write(attribute, code), code)
        return self.offsets[attribute]

    def add_unit(self, reference: SymbolRefAttr, text: str) -> None:
        root, *nested = map(encode_text, (reference.root, *reference.nested))
        source = encode_text(text)
        sizes = vbr(self._unit_count, len(root)) + counted(list(map(len, nested))) + vbr(len(source))
        self._record(reference, self._append(b"".join([sizes, root, *nested, source, b"\0"])), Code.UNIT)
        self._unit_count += 1

    def types_section(self) -> bytes:
        return vbr(len(self._codes), *(number for entry in self._codes.items() for number in entry))

    def _record(self, attribute: Attribute, offset: int, code: int) -> None:
        self.offsets[attribute], self._codes[offset] = offset, code

    def _append(self, data: bytes, alignment: int = 1, prefix: int = 0) -> int:
        """Append `data` so that its byte number `prefix` is aligned, and give its offset."""
        self.alignment = max(self.alignment, alignment)
        self.data += padding(len(self.data) + prefix, alignment)
        self._reserve(len(data))
        self.data += data
        return len(self.data) - len(data)

    def _reserve(self, size: int) -> None:
        if len(self.data) + size > _LARGEST_SECTION:
            raise Error("the attributes of a BEF file cannot pass 4 GB")

    def _append_headed(self, alignment: int, dtype: int, fields: bytes, payload: bytes = b"") -> int:
        prefix = _HEADER.size + len(fields)
        self._reserve(prefix + len(payload))
        header = _HEADER.pack(alignment, dtype, prefix, prefix + len(payload))
        return self._append(header + fields + payload, alignment, prefix)

    def _write(self, attribute: Attribute, code: int) -> int:
        match attribute:
            case StringAttr(value):
                return self._append(_u32(len(text := encode_text(value))) + text, 4)
            case ArrayAttr(elements) if code == Code.AGGREGATE:
                return self._write_aggregate(elements)
            case ArrayAttr(elements):
                packed = b"".join(_scalar_bytes(element, code & ~ARRAY) for element in elements)
                return self._append(_u32(len(elements)) + packed, max(SCALAR_SIZES[code & ~ARRAY], 4), 4)
            case DenseElementsAttr():
                return self._write_dense(attribute)
            case _ if code == Code.SHAPE:
                if (shape := dimensions_of(attribute)) is None:
                    return self._append(_u32(0), 4)
                return self._append_headed(8, 0, _u32(len(shape)), _dimensions(shape))
        return self._append(_scalar_bytes(attribute, code), SCALAR_SIZES[code])

    def _write_dense(self, attribute: DenseElementsAttr) -> int:
        type = attribute.type
        if (dtype := dtype_code(type.element)) not in NUMBERS:
            raise Error(f"BEF cannot store a tensor of {type.element}")
        if type.rank > limits.RANK or max(type.shape, default=0) > _LARGEST_SECTION:
            raise Error(f"a tensor may have at most {limits.RANK} dimensions, each below 2^32")
        self._reserve(type.size * NUMBERS[dtype][1] + _LARGEST_PREFIX)
        fields = _u32(20 + 8 * type.rank, type.size, type.rank) + _dimensions(type.shape)
        return self._append_headed(8, dtype, fields, bytes(attribute.data) * (type.size if attribute.is_splat else 1))

    def _write_aggregate(self, elements: Sequence[Attribute]) -> int:
        if len(elements) > (most := (_LARGEST_PREFIX - _HEADER.size - 4) // 4):
            raise Error(f"BEF cannot store a mixed array of {len(elements):,} elements, only up to {most:,}")
        codes = [_code_of(element) for element in elements]
        alignment = max(4, *map(_alignment_in_aggregate, elements, codes))
        start = self._append_headed(alignment, 0, bytes(4 + 4 * len(elements)))
        offsets = []
        for element, code in zip(elements, codes):
            self.data += PADDING
            offset = self._write(element, code)
            self.data[offset - 1] = code
            offsets.append(offset - start)
        struct.pack_into(f"<{2 + len(offsets)}I", self.data, start + 4, len(self.data) - start, len(offsets), *offsets)
        return start


def _check_nesting(attribute: Attribute) -> None:
    """An array that is shared in the IR is spelled out wherever it appears, so a short text can mean a vast file."""
    level, elements = Counter([attribute] if isinstance(attribute, ArrayAttr) else []), 0
    for _ in range(limits.BEF_ATTRIBUTE_DEPTH):
        outer, level = level, Counter()
        for array, repeats in outer.items():
            for element in array.values:
                if isinstance(element, ArrayAttr):
                    level[element] += repeats
                    elements += repeats * (1 + len(element.values))
        if elements > limits.BEF_NESTED_ELEMENTS:
            raise Error(f"nested arrays have more than {limits.BEF_NESTED_ELEMENTS:,} elements")
        if not level:
            return
    raise Error(f"arrays are nested more than {limits.BEF_ATTRIBUTE_DEPTH} deep")


def _code_of(attribute: Attribute) -> int:
    match attribute:
        case IntegerAttr(_, type) | FloatAttr(_, type):
            if (code := dtype_code(type)) not in SCALAR_SIZES:
                raise Error(f"BEF cannot store a number of type {type}")
            return code
        case TypeAttr(type):
            if not dtype_code(type):
                raise Error(f"BEF cannot store the type {type}, which is not a dtype")
            return Code.TYPE
        case StringAttr():
            return Code.STRING
        case DenseElementsAttr():
            return Code.DENSE
        case _ if is_shape(attribute):
            return Code.SHAPE
        case ArrayAttr(()):
            return EMPTY_ARRAY
        case ArrayAttr(elements):
            codes = {Code.AGGREGATE if isinstance(element, ArrayAttr) else _code_of(element) for element in elements}
            return ARRAY | codes.pop() if len(codes) == 1 and codes <= SCALAR_SIZES.keys() else Code.AGGREGATE
        case SymbolRefAttr():
            raise Error("BEF cannot store a symbol reference in a mixed or nested array")
    raise Error(f"BEF cannot store an attribute of kind {attribute.__class__.__name__}")


def _alignment_in_aggregate(element: Attribute, code: int) -> int:
    if code == Code.SHAPE:
        return 4 if dimensions_of(element) is None else 8
    return 8 if isinstance(element, ArrayAttr | DenseElementsAttr) else SCALAR_SIZES.get(code, 4)


def _scalar_bytes(attribute: Attribute, code: int) -> bytes:
    if isinstance(attribute, TypeAttr):
        return bytes([dtype_code(attribute.value)])
    assert isinstance(attribute, IntegerAttr | FloatAttr)
    bits, size = attribute.value if isinstance(attribute, IntegerAttr) else attribute.bits, SCALAR_SIZES[code]
    return (bits % (1 << 8 * size)).to_bytes(size, "little")


def _u32(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _dimensions(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(shape)}q", *shape)
