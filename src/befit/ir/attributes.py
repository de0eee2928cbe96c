"""MLIR's builtin attributes. Strings keep bytes that are not UTF-8 as surrogate escapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt

from befit.ir.dtypes import Array, dtype_of, element_bytes, type_of
from befit.ir.interning import Attribute, Type
from befit.ir.types import F32, I1, I64, FloatType, IntegerType, ShapedType
from befit.sizes import Size, is_open

_INTERNED_BYTES = 1 << 16


class Blob:
    """Bytes too many to copy or hash, often a view of a mapped file. Two blobs are equal only if they are one."""

    __slots__ = ("view",)

    def __init__(self, view: memoryview) -> None:
        self.view = view

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _blob, (bytes(self.view),)


def _blob(data: bytes) -> Blob:
    return Blob(memoryview(data))


class UnitAttr(Attribute):
    pass


class IntegerAttr(Attribute):
    """`value` is signed, but for unsigned types and `i1`. `wrapping` brings any integer into that range."""

    value: int
    type: Type = I64

    @staticmethod
    def wrapping(value: int, type: Type) -> IntegerAttr:
        if is_open(value):
            return IntegerAttr(value, type)
        width, sign = (type.width, type.sign) if isinstance(type, IntegerType) else (64, "")
        value &= (1 << width) - 1
        if sign != "u" and type is not I1 and width and value >> (width - 1):
            value -= 1 << width
        return IntegerAttr(value, type)


class FloatAttr(Attribute):
    """Kept as its bit pattern, so that signed zeros, NaN payloads and wide formats survive."""

    bits: int
    type: FloatType

    @staticmethod
    def of(value: float, type: FloatType = F32) -> FloatAttr:
        return FloatAttr(int.from_bytes(np.array(value, dtype_of(type)).tobytes(), "little"), type)

    @property
    def value(self) -> float:
        return float(np.frombuffer(self.bits.to_bytes(element_bytes(self.type), "little"), dtype_of(self.type))[0])


class StringAttr(Attribute):
    value: str
    type: Type | None = None


class TypeAttr(Attribute):
    value: Type


class SymbolRefAttr(Attribute):
    root: str
    nested: tuple[str, ...] = ()


class ArrayAttr(Attribute):
    values: tuple[Attribute, ...]


class DictionaryAttr(Attribute):
    entries: tuple[tuple[str, Attribute], ...]
    """Sorted by name; `of` sees to that."""

    @staticmethod
    def of(entries: Mapping[str, Attribute]) -> DictionaryAttr:
        return DictionaryAttr(tuple(sorted(entries.items())))


class DenseArrayAttr(Attribute):
    """`array<i64: 1, 2>`. Floats are kept as their bit patterns."""

    element: Type
    values: tuple[int, ...]

    @staticmethod
    def of(values: Iterable[int], element: Type = I64) -> DenseArrayAttr:
        return DenseArrayAttr(element, tuple([x if type(x) is Size else int(x) for x in values]))


class DenseElementsAttr(Attribute):
    """Row-major elements of whole bytes each (`i1` too), or a single element that stands for all of them."""

    type: ShapedType
    storage: bytes | Blob

    @staticmethod
    def from_bytes(type: ShapedType, data: bytes | memoryview) -> DenseElementsAttr:
        if len(data) > _INTERNED_BYTES:
            return DenseElementsAttr(type, Blob(memoryview(data)))
        data = bytes(data)
        first = data[: element_bytes(type.element)]
        is_splat = first and data == first * (len(data) // len(first))
        return DenseElementsAttr(type, b"" if type.size == 0 else first if is_splat else data)

    @staticmethod
    def of(values: npt.ArrayLike) -> DenseElementsAttr:
        """The attribute that holds an array. A large array is not copied, so it must not change afterwards."""
        array = np.asarray(values)
        stored = array[(slice(1),) * array.ndim] if not any(array.strides) else array
        return DenseElementsAttr.from_bytes(type_of(array), np.ravel(stored).view(np.uint8).data)

    @property
    def first(self) -> Array:
        """The first element, as an array of rank 0. A splat has one even if its shape is open."""
        return np.frombuffer(self.data, dtype_of(self.type.element), 1).reshape(())

    @property
    def data(self) -> bytes | memoryview:
        return self.storage.view if isinstance(self.storage, Blob) else self.storage

    @property
    def is_splat(self) -> bool:
        return len(self.data) == element_bytes(self.type.element)

    @property
    def array(self) -> Array:
        """A read-only view in the full shape. It may be misaligned."""
        flat = np.frombuffer(self.data, dtype_of(self.type.element))
        return np.broadcast_to(flat.reshape(() if self.is_splat else self.type.shape), self.type.shape)


class DialectAttr(Attribute):
    """A dialect's attribute known by its spelling alone: `DialectAttr("corert", "shape<2>")` is `#corert.shape<2>`."""

    dialect: str
    body: str
    type: Type | None = None


UNIT = UnitAttr()
FALSE, TRUE = IntegerAttr(0, I1), IntegerAttr(1, I1)
