"""Reading the Attributes section. A value carries no tag: its code comes from AttributeTypes, or from its kernel."""

from __future__ import annotations

import enum
import math
import struct
from typing import Any, NamedTuple

from befit import limits
from befit.formats.bef.layout import Cursor, decode_text


class Code(enum.IntEnum):
    """The kinds of attribute. Those up to QINT32 are also the dtypes that type attributes and tensors name."""

    UI8, UI16, UI32, UI64, I1, I8, I16, I32, I64, F32, F64, COMPLEX64, COMPLEX128, F16, BF16 = range(1, 16)
    STRING, RESOURCE, VARIANT, QUINT8, QUINT16, QINT8, QINT16, QINT32 = range(16, 24)
    TYPE = 25
    SHAPE = 27
    DENSE = 28
    UNIT = 29
    AGGREGATE = 30


ARRAY = 0x80
"""Set beside the code of an element, it makes the code of a packed array."""

EMPTY_ARRAY = ARRAY | Code.I32

NUMBERS: dict[int, tuple[str, int]] = {
    Code.UI8: ("uint8", 1), Code.UI16: ("uint16", 2), Code.UI32: ("uint32", 4), Code.UI64: ("uint64", 8),
    Code.I1: ("bool", 1), Code.I8: ("int8", 1), Code.I16: ("int16", 2), Code.I32: ("int32", 4), Code.I64: ("int64", 8),
    Code.F16: ("float16", 2), Code.BF16: ("bfloat16", 2), Code.F32: ("float32", 4), Code.F64: ("float64", 8),
    Code.COMPLEX64: ("complex64", 8), Code.COMPLEX128: ("complex128", 16),
}  # fmt: skip
"""The NumPy name and the size of each dtype that a tensor can hold."""

SCALAR_SIZES = {code: size for code, (name, size) in NUMBERS.items() if "complex" not in name} | {Code.TYPE: 1}
"""The attributes of fixed size, which are those that an array packs."""


class CompilationUnit(NamedTuple):
    """A reference `@root::@nested...` into a compiled module, with that module as MLIR text."""

    id: int
    root: str
    nested: tuple[str, ...]
    source: memoryview

    @property
    def text(self) -> str:
        return decode_text(self.source)


class Stored(NamedTuple):
    """An attribute as the file has it. Which fields are in use depends on `code`."""

    code: int
    data: memoryview = memoryview(b"")
    dtype: int = 0
    shape: tuple[int, ...] | None = None
    elements: tuple[Stored, ...] = ()
    unit: CompilationUnit | None = None

    @property
    def value(self) -> Any:
        """The attribute in Python's terms: arrays and aggregates are lists, and tensors are NumPy arrays."""
        match self.code:
            case Code.STRING:
                return decode_text(self.data)
            case Code.TYPE:
                return Code(self.data[0])
            case Code.SHAPE:
                return self.shape
            case Code.UNIT:
                return self.unit
            case Code.DENSE:
                return _numbers(self.dtype, self.data).reshape(self.shape)
            case Code.AGGREGATE:
                return [element.value for element in self.elements]
        if self.code == ARRAY | Code.TYPE:
            return [Code(dtype) for dtype in self.data]
        values = _numbers(self.code & ~ARRAY, self.data).tolist()
        return values if self.code & ARRAY else values[0]


def _numbers(dtype: int, data: memoryview) -> Any:
    import numpy as np  # most programs have no attribute that needs it

    if dtype == Code.BF16:
        import ml_dtypes

        return np.frombuffer(data, ml_dtypes.bfloat16)
    return np.frombuffer(data, NUMBERS[dtype][0])


def describe(code: int) -> str:
    if code & ARRAY:
        return f"an array of {describe(code & ~ARRAY)}"
    return Code(code).name.lower() if code in set(Code) else f"code {code}"


def read_attribute(cursor: Cursor, code: int, depth: int = 0) -> Stored:
    """The attribute at the cursor, which is left behind its last byte."""
    if (element := code & ~ARRAY) in SCALAR_SIZES:
        (count,) = cursor.words(1) if code & ARRAY else (1,)
        data = cursor.take(count * SCALAR_SIZES[element])
        if element == Code.TYPE:
            cursor.check(all(Code.UI8 <= dtype <= Code.QINT32 for dtype in data), "a type attribute names no dtype")
        return Stored(code, data)
    match code:
        case Code.STRING:
            return Stored(code, cursor.take(*cursor.words(1)))
        case Code.SHAPE:
            alignment, *_ = cursor.fixed("BBH")
            if not alignment:
                return Stored(code)
            _, rank = cursor.words(2)
            return Stored(code, shape=_read_dimensions(cursor, rank, least=-1))
        case Code.DENSE:
            return _read_dense(cursor)
        case Code.AGGREGATE:
            return _read_aggregate(cursor, depth)
        case Code.UNIT:
            return Stored(code, unit=_read_unit(cursor))
    raise cursor.error(f"no attribute has the code {code}")


def _read_dimensions(cursor: Cursor, rank: int, least: int) -> tuple[int, ...]:
    data = cursor.take(8 * rank)
    shape = struct.unpack(f"<{rank}q", data)
    cursor.check(all(size >= least for size in shape), "a dimension is negative")
    return shape


def _read_dense(cursor: Cursor) -> Stored:
    _, dtype, _, _, _, count, rank = cursor.fixed("BBHIIII")
    cursor.check(dtype in NUMBERS, f"a tensor cannot have the dtype {dtype}")
    cursor.check(rank <= limits.RANK, f"a tensor has more than {limits.RANK} dimensions")
    shape = _read_dimensions(cursor, rank, least=0)
    cursor.check(math.prod(shape) == count, "a tensor's shape and element count differ")
    cursor.check(math.prod(filter(None, shape)) < 2**32, "a tensor's dimensions are too large")
    return Stored(Code.DENSE, cursor.take(count * NUMBERS[dtype][1]), dtype, shape)


def _read_aggregate(cursor: Cursor, depth: int) -> Stored:
    cursor.check(depth < limits.BEF_ATTRIBUTE_DEPTH, f"arrays are nested more than {limits.BEF_ATTRIBUTE_DEPTH} deep")
    start = cursor.position
    *_, count = cursor.fixed("BBHII")
    elements = []
    for offset in cursor.words(count):
        cursor.take(start + offset - 1 - cursor.position)  # only forward: elements never overlap
        code = cursor.byte()
        cursor.check(code != Code.UNIT, "an array holds a compilation unit")
        elements.append(read_attribute(cursor, code, depth + 1))
    return Stored(Code.AGGREGATE, elements=tuple(elements))


def _read_unit(cursor: Cursor) -> CompilationUnit:
    id, root_size, nested_sizes, text_size = cursor.integer(), cursor.integer(), cursor.integers(), cursor.integer()
    root, *nested = (decode_text(cursor.take(size)) for size in (root_size, *nested_sizes))
    source = cursor.take(text_size)
    cursor.check(nested and cursor.byte() == 0, "a compilation unit is malformed")
    return CompilationUnit(id, root, tuple(nested), source)
