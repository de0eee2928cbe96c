"""A kernel's body, seen as the loop nests that it will become."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from befit.dialects.flow import ANCHORS
from befit.dialects.schedules import Loop, Tiling
from befit.ir import Operation, Value
from befit.ir.dtypes import tensor_bytes
from befit.kernels.indices import Box, Index, strides_of
from befit.kernels.walker import is_stored
from befit.machine import CACHE_LINE
from befit.sizes import NeedsNumber, ceil_div, current_facts, divides, indicator, is_open, smallest, symbol


@dataclass(frozen=True)
class Stage:
    """A `flow.stage` and the ops fused into it. All its results have one size and are computed in one nest."""

    op: Operation
    fused: tuple[Operation, ...]

    @cached_property
    def anchor(self) -> Operation | None:
        """The op that brings its own loops. The rest of the stage is its epilogue."""
        return next((op for op in self.fused if op.name in ANCHORS), None)

    @property
    def domain(self) -> Value:
        """The value whose elements the loops run through."""
        if (anchor := self.anchor) is None:
            return self.op.operands[0]
        return anchor.operands[1] if anchor.name == "stablehlo.dynamic_update_slice" else anchor.result


@contextmanager
def working_on(kernel: Operation) -> Iterator[None]:
    """Names the kernel as the reason, if a size turns out to need a number."""
    try:
        yield
    except NeedsNumber as error:
        raise error.at(kernel.string("sym_name").rpartition("_")[0], kernel.location) from None


def stages_of(kernel: Operation) -> list[Stage]:
    return [Stage(op, _fused_into(op)) for op in kernel.body if op.name == "flow.stage"]


def _fused_into(stage: Operation) -> tuple[Operation, ...]:
    fused: dict[Operation, None] = {}
    pending = list(stage.operands)
    while pending:
        if not is_stored(value := pending.pop()) and value.producer and value.producer not in fused:
            fused[value.producer] = None
            pending += value.producer.operands
    return tuple(fused)


def tiles_are_boxes(shape: tuple[int, ...], outer: int, size: int) -> bool:
    """Whether any run of rows within a slab is a box, if a tensor is seen as `outer` slabs of `size` rows."""
    if not divides(outer * size, math.prod(shape)):
        return False
    row, dims = math.prod(shape) // (outer * size), zip(shape, strides_of(shape))
    return any(divides(stride, row) and divides(size * row, extent * stride) for extent, stride in dims)


TILE_ROWS = symbol("_tile")
"""The height of the tile at hand, where that is not the same for all."""


def tile_height(tiling: Tiling) -> int:
    """If that is `TILE_ROWS`, the facts in force describe this tiling's tiles from now on."""
    if not is_open(tiling.size) or tiling.rows <= 1:
        return tiling.rows
    facts = current_facts()
    # No tile is empty, which proves that its first row lies inside its slab.
    facts.typical[repr(TILE_ROWS)], facts.least[repr(TILE_ROWS)] = tiling.rows, 1
    return TILE_ROWS


@dataclass(frozen=True)
class Tile:
    """The rows that the stages are working on, from the row `first` on. Without a tiling, that is all of them."""

    tiling: Tiling
    first: Index

    def run_of(self, value: Value) -> tuple[Index, int]:
        """The offset of its first element, and the number of them."""
        row = value.tensor.size // (self.tiling.outer * self.tiling.size)
        return self.first * row, tile_height(self.tiling) * row

    def box_of(self, value: Value) -> Box:
        return Box.of_run(value.shape, *self.run_of(value))


UNTILED = Tiling(1, 1, 1)
MOST_STACKED_BYTES, MOST_PLACES = 3 << 17, 64


def passed_values(kernel: Operation) -> list[Value]:
    """Those that exist only a tile at a time."""
    stored = (result for op in kernel.body if op.name == "flow.stage" for result in op.results)
    return [value for value in stored if kernel.body.last not in value.users]


def tile_bytes(value: Value, tiling: Tiling) -> int:
    """The room for the tallest tile of it, in whole cache lines."""
    size = tensor_bytes(value.tensor) // (tiling.outer * tiling.size) * tiling.rows

    return ceil_div(size, CACHE_LINE) * CACHE_LINE


def workspace_bytes(kernel: Operation, tiling: Tiling) -> int:
    """Tiles lie on the stack, unless open sizes make them too large. Then each task has a place here."""
    size = sum(tile_bytes(value, tiling) for value in passed_values(kernel))
    if not is_open(size):
        return 0
    places = 1 if tiling.grain == 0 else smallest(tiling.count, MOST_PLACES)
    return places * size * indicator(size > MOST_STACKED_BYTES)


def placed(origin: Sequence[Index], loops: Sequence[Loop], counters: Sequence[Index]) -> list[Index]:
    """The indices that loops have reached."""
    indices = list(origin)
    for loop, counter in zip(loops, counters):
        indices[loop.dim] += counter * loop.stride
    return indices
