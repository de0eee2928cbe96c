"""The builtin attributes that befit carries from file to file but seldom looks into."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

from befit import limits
from befit.ir.interning import Attribute, Interned
from befit.ir.types import ShapedType


@dataclass(eq=False)
class Resource:
    """Named bytes kept outside the IR. `data` is None where the file declares the name but elides the bytes."""

    name: str
    data: memoryview | None = None
    alignment: int = 1


class DenseResourceAttr(Attribute):
    type: ShapedType
    resource: Resource


class DenseStringsAttr(Attribute):
    type: ShapedType
    values: tuple[str, ...]
    """A single string stands for all elements."""


class SparseElementsAttr(Attribute):
    type: ShapedType
    indices: Attribute
    values: Attribute


class DistinctAttr(Attribute):
    referenced: Attribute
    identity: object
    """A fresh `object()` for each distinct attribute, so that equal contents never merge."""


class StridedLayoutAttr(Attribute):
    strides: tuple[int, ...]
    offset: int


class AffineExpr(Interned):
    pass


class AffineLeaf(AffineExpr):
    kind: Literal["dim", "symbol", "constant"]
    value: int


class AffineBinary(AffineExpr):
    kind: Literal["+", "*", "mod", "floordiv", "ceildiv"]
    left: AffineExpr
    right: AffineExpr


class AffineMapAttr(Attribute):
    dims: int
    symbols: int
    results: tuple[AffineExpr, ...]


class IntegerSetAttr(Attribute):
    dims: int
    symbols: int
    constraints: tuple[AffineExpr, ...]
    is_equality: tuple[bool, ...]


@functools.lru_cache(limits.AFFINE_VARIABLES)
def identity_map(rank: int) -> AffineMapAttr:
    return AffineMapAttr(rank, 0, tuple(AffineLeaf("dim", position) for position in range(rank)))
