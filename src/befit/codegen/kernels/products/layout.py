"""A `flow.product` seen as a batch of matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from befit.codegen.kernels.indices import ZERO, Index, unravel
from befit.codegen.kernels.nests import Box
from befit.ir import Operation
from befit.ir.dtypes import element_bytes


class Layout:
    """The outer dimensions along which the right operand changes are the batch. The others are the rows."""

    def __init__(self, op: Operation, box: Box) -> None:
        """`box` is the part of the result to compute."""
        self.left, self.right = op.operands
        self.result, self.box = op.result, box
        outer = box.sizes[:-1]
        self.batch_shape = [size if self.right.shape[dim] != 1 else 1 for dim, size in enumerate(outer)]
        self.row_shape = [size if self.right.shape[dim] == 1 else 1 for dim, size in enumerate(outer)]
        self.depth_shape = self.left.shape[len(outer) :]
        self.batches, self.rows, self.depth = map(math.prod, (self.batch_shape, self.row_shape, self.depth_shape))
        self.columns, self.element_bytes = box.sizes[-1], element_bytes(op.result.element)

    @property
    def is_tall(self) -> bool:
        return self.rows > self.columns

    @property
    def is_whole(self) -> bool:
        """If not, it is one tile of several, whose operands and results are meant to be in cache."""
        return self.box.sizes == self.result.shape

    @property
    def innermost_depth(self) -> int:
        """The dimension of either operand along which a sum steps fastest."""
        return len(self.row_shape) + max((dim for dim, size in enumerate(self.depth_shape) if size > 1), default=0)

    def origin_of(self, batch: Index) -> list[Index]:
        return [start + index for start, index in zip(self.box.origin, unravel(batch, self.batch_shape))]

    def in_right(self, origin: Sequence[Index]) -> list[Index]:
        return [index if size != 1 else ZERO for index, size in zip(origin, self.right.shape)]

    def row(self, origin: Sequence[Index], row: Index) -> list[Index]:
        return [start + index for start, index in zip(origin, unravel(row, self.row_shape))]
