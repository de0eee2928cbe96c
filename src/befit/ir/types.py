"""MLIR's builtin types. `str` gives a spelling for messages; the text printer writes the exact one."""

from __future__ import annotations

import math
from typing import Literal

from befit.ir.interning import Attribute, Type

DYNAMIC = -(2**63)
"""The size of a dimension that is known only at run time, as MLIR stores it."""

FLOAT_WIDTHS = {
    "f4E2M1FN": 4, "f6E2M3FN": 6, "f6E3M2FN": 6, "f8E3M4": 8, "f8E4M3": 8, "f8E4M3B11FNUZ": 8, "f8E4M3FN": 8,
    "f8E4M3FNUZ": 8, "f8E5M2": 8, "f8E5M2FNUZ": 8, "f8E8M0FNU": 8, "bf16": 16, "f16": 16, "tf32": 19, "f32": 32,
    "f64": 64, "f80": 80, "f128": 128,
}  # fmt: skip


WIDEST_INTEGER = (1 << 24) - 1


class IntegerType(Type):
    width: int
    sign: Literal["", "s", "u"] = ""

    def __str__(self) -> str:
        return f"{self.sign}i{self.width}"


class IndexType(Type):
    def __str__(self) -> str:
        return "index"


class FloatType(Type):
    name: str

    @property
    def width(self) -> int:
        return FLOAT_WIDTHS[self.name]

    def __str__(self) -> str:
        return self.name


class ComplexType(Type):
    element: Type

    def __str__(self) -> str:
        return f"complex<{self.element}>"


class NoneType(Type):
    def __str__(self) -> str:
        return "none"


class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.results))})"


class TupleType(Type):
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.elements))}>"


class ShapedType(Type):
    """A type with a rank: what tensors, vectors and memrefs share."""

    shape: tuple[int, ...]
    element: Type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape

    @property
    def size(self) -> int:
        """The number of elements of a static shape. Like any dimension, it may be an expression (`befit.sizes`)."""
        return math.prod(self.shape)

    def _body(self) -> str:
        return "".join("?x" if size == DYNAMIC else f"{size}x" for size in self.shape) + str(self.element)


class TensorType(ShapedType):
    encoding: Attribute | None = None

    def __str__(self) -> str:
        return f"tensor<{self._body()}>"


class UnrankedTensorType(Type):
    element: Type

    def __str__(self) -> str:
        return f"tensor<*x{self.element}>"


class VectorType(ShapedType):
    scalable: tuple[bool, ...] = ()
    """One flag for each dimension, or none if no dimension is scalable."""

    def __str__(self) -> str:
        return f"vector<{self._body()}>"


class MemRefType(ShapedType):
    layout: Attribute | None = None
    """None is the identity layout."""
    memory_space: Attribute | None = None

    def __str__(self) -> str:
        return f"memref<{self._body()}>"


class UnrankedMemRefType(Type):
    element: Type
    memory_space: Attribute | None = None

    def __str__(self) -> str:
        return f"memref<*x{self.element}>"


class TokenType(Type):
    def __str__(self) -> str:
        return "token"


class GraphType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


class DialectType(Type):
    """A dialect's type known by its spelling alone: `DialectType("tfrt", "chain")` is `!tfrt.chain`."""

    dialect: str
    body: str

    def __str__(self) -> str:
        return f"!{self.dialect}.{self.body}"


I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
UI8, UI16, UI32, UI64 = (IntegerType(width, "u") for width in (8, 16, 32, 64))
BF16, F16, F32, F64 = (FloatType(name) for name in ("bf16", "f16", "f32", "f64"))
INDEX = IndexType()


def width_of(number: Type) -> int:
    """The bits of an integer, a float or an index."""
    return number.width if isinstance(number, IntegerType | FloatType) else 64
