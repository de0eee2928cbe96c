"""Laying constants out in one buffer."""

from __future__ import annotations

from collections.abc import Iterable

from befit.files import Chunk
from befit.formats.model.contents import Contents
from befit.ir import ArrayAttr, DenseElementsAttr, Operation
from befit.ir.dtypes import tensor_bytes
from befit.runtime.convention import ALIGNMENT
from befit.sizes import ceil_div


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


class Pool:
    """An append-only layout of constants. Those with the same bytes share a place, whatever their types."""

    def __init__(self, constants: Iterable[DenseElementsAttr] = ()) -> None:
        self.entries: list[tuple[int, DenseElementsAttr]] = []
        """The offset of each distinct constant, in rising order."""
        self.size = 0
        self._offsets: dict[DenseElementsAttr, int] = {}
        self._by_content = Contents()
        for constant in constants:
            self.add(constant)

    def find(self, constant: DenseElementsAttr) -> int | None:
        """The offset of these bytes, if the pool has them."""
        if constant not in self._offsets and (offset := self._by_content.find(_content(constant))) is not None:
            self._offsets[constant] = offset
        return self._offsets.get(constant)

    def add(self, constant: DenseElementsAttr) -> int:
        if (offset := self.find(constant)) is None:
            offset = self._offsets[constant] = aligned(self.size)
            self.size = offset + tensor_bytes(constant.type)
            self.entries.append((offset, constant))
            self._by_content.add(_content(constant), offset)
        return offset


def _content(constant: DenseElementsAttr) -> list[Chunk]:
    """A splat's data is one element, so the size counts too."""
    return [tensor_bytes(constant.type).to_bytes(8), constant.data]


def record_pool(module: Operation, pool: Pool) -> None:
    constants = ArrayAttr(tuple(constant for _, constant in pool.entries))
    module.body.append(Operation("stream.constant_pool", attributes={"constants": constants}))


def derived_pool(module: Operation) -> Pool:
    """The constants that the stream phase found missing from the weights."""
    lists = (op.get("constants", ArrayAttr).values for op in module.body if op.name == "stream.constant_pool")
    return Pool(constant for constants in lists for constant in constants if isinstance(constant, DenseElementsAttr))
