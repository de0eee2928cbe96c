"""A `flow.product` seen as a batch of matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from befit.dialects.packing import packing_of
from befit.ir import Operation, Value
from befit.ir.dtypes import element_bytes
from befit.kernels.indices import ZERO, Box, Index, Irregular, Position, unravel
from befit.kernels.probe import Probe
from befit.sizes import ceil_div, is_open, typical


class Layout:
    """The outer dimensions along which the right operand changes are the batch. The others are the rows."""

    def __init__(self, op: Operation, box: Box) -> None:
        """`box` is the part of the result to compute."""
        self.left, self.right = op.operands
        self.result, self.box = op.result, box
        outer = box.sizes[:-1]
        self.batch_shape = [size if self.right.shape[dim] != 1 else 1 for dim, size in enumerate(outer)]
        self.row_shape = [size if self.right.shape[dim] == 1 else 1 for dim, size in enumerate(outer)]
        self.packing = packing_of(op)
        self.step_start = [ZERO] * bool(self.packing)
        """A packed operand has one more dimension, which a step along the depth takes whole."""
        self.depth_shape = self.left.shape[len(outer) : len(self.left.shape) - len(self.step_start)]
        self.batches, self.rows, self.depth = map(math.prod, (self.batch_shape, self.row_shape, self.depth_shape))
        self.columns, self.element_bytes = box.sizes[-1], element_bytes(op.result.element)

    @property
    def is_tall(self) -> bool:
        return typical(self.rows) > typical(self.columns)

    @property
    def has_inner_batch(self) -> bool:
        """Whether the products of the batch are interleaved in the result, as the groups of a convolution are."""
        first = next((dim for dim, size in enumerate(self.box.sizes[:-1]) if size != 1), None)
        return self.batches != 1 and first is not None and self.row_shape[first] != 1

    @property
    def is_whole(self) -> bool:
        """If not, it is one tile of several, whose operands and results are meant to be in cache."""
        return self.box.sizes == self.result.shape

    def panels(self, columns: int) -> list[tuple[int, int, int]]:
        """Cut into panels of so many columns: the first, the count and the width of the whole ones, and of the rest.

        Of an open number of columns, all panels count as whole, and the last is cut short at run time.
        """
        if is_open(self.columns):
            return [(0, ceil_div(self.columns, columns), columns)]
        whole, rest = divmod(self.columns, columns)
        return [kind for kind in ((0, whole, columns), (whole, 1, rest)) if kind[1] and kind[2]]

    def origin_of(self, batch: Index) -> list[Index]:
        return [start + index for start, index in zip(self.box.origin, unravel(batch, self.batch_shape))]

    def in_right(self, origin: Sequence[Index]) -> list[Index]:
        return [index if size != 1 else ZERO for index, size in zip(origin, self.right.shape)]

    def row(self, origin: Sequence[Index], row: Index) -> list[Index]:
        return [start + index for start, index in zip(origin, unravel(row, self.row_shape))]


StartIndex = Callable[[Value, Position, int], Index]


class _Locator(Probe):
    def __init__(self, start_index: StartIndex) -> None:
        super().__init__()
        self._start_index = start_index

    def start_index(self, indices: Value, position: Position, count: int) -> Index:
        if indices.shape:  # a gather, whose start changes from element to element
            raise Irregular
        return self._start_index(indices, position, count)


def locate(
    value: Value, at: Sequence[Index], start_index: StartIndex = lambda _, __, count: Index.symbol(count)
) -> tuple[Value, Index] | None:
    """If `value` is only a view or a conversion of a stored tensor: that tensor, and an element's offset in it."""
    probe = _Locator(start_index)
    try:
        probe.at(value, at)
    except Irregular:
        return None
    is_plain = not probe.guards and [op.name for op in probe.ops] in ([], ["stablehlo.convert"])
    return probe.loads[0] if is_plain and len(probe.loads) == 1 else None
