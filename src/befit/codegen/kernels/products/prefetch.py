"""Fetching ahead of a product's tiles what the hardware would fetch too late."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from befit.codegen.kernels.indices import Index, Position
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.products.blocking import BLOCK_BYTES, CACHE_LINE
from befit.codegen.kernels.products.layout import Layout
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Value
from befit.ir.dtypes import element_bytes

_FRACTION_BITS = 8
_SHORTEST_TO_HIDE_A_MISS = 48


class Place(NamedTuple):
    address: Register
    pitch: int
    """In bytes, to the next element along some dimension."""


def prefetch(address: Register, length: int = 1) -> None:
    """Bring `length` bytes into the second-level cache. Any address will do: a prefetch never faults."""
    code = address.code
    options = [code.constant("i32", option) for option in (0, 2, 1)]  # for reading, second level, data
    for offset in range(0, length, CACHE_LINE):
        code.call("llvm.prefetch.p0", [address.offset(offset), *options], "void")


def locate(memories: Mapping[Value, Memory], value: Value, at: Sequence[Index], dim: int) -> Place | None:
    """Where an element lies, if `value` is a view of one stored tensor."""
    probe, step = Probe(memories), Index.symbol(2)
    probe.at(value, [index + step * (place == dim) for place, index in enumerate(at)])
    if len(probe.loads) != 1 or probe.guards:
        return None
    ((memory, offset),) = probe.loads
    start, pitch = offset - step * offset.factor(step), offset.factor(step) * element_bytes(memory.element)
    return Place(memory.address(start), pitch) if start.is_emittable else None


def prefetch_left(layout: Layout, memories: Mapping[Value, Memory], at: Sequence[Index]) -> None:
    """A large transposed operand has a new line at each step along the depth."""
    is_matrix = layout.depth in layout.depth_shape
    if layout.is_whole and is_matrix and layout.rows * layout.depth * layout.element_bytes >= BLOCK_BYTES:
        found = locate(memories, layout.left, at, layout.innermost_depth)
        if found and found.pitch >= CACHE_LINE:
            prefetch(found.address)


def far_results(layout: Layout, stage: Stage, memories: Mapping[Value, Memory]) -> list[Memory]:
    """What the epilogue reads and writes. A tile touches a few lines in each of many rows: no hardware follows that."""
    size = layout.result.tensor.size
    if not layout.is_whole or size * layout.element_bytes < BLOCK_BYTES or layout.depth < _SHORTEST_TO_HIDE_A_MISS:
        return []
    inputs = (operand for op in stage.fused if op.name in ELEMENTWISE for operand in op.operands)
    values = dict.fromkeys((*inputs, *stage.op.results))
    return [memories[value] for value in values if value in memories and value.tensor.size == size]


def prefetch_columns(layout: Layout, results: Sequence[Memory], at: Sequence[Index], width: int) -> None:
    for memory in results:
        offset = Position(layout.result.shape, at).flat - memory.origin
        prefetch(memory.address(offset), width * element_bytes(memory.element))


class PanelAhead:
    """Fetches the next panel of the right operand at an even pace, while `tiles` tiles work on the present one."""

    def __init__(self, strips: list[Register], pitch: int, tiles: int) -> None:
        """A strip is one cache line for each step of the depth, `pitch` bytes apart."""
        self._strips, self._pitch, self._tiles = strips, pitch, tiles
        code = strips[0].code
        self._progress = code.variable(code.index(0))

    def advance(self, steps: int) -> None:
        """Called when a tile is about to go `steps` further along the depth."""
        progress = self._progress.get()
        first = progress.lshr(_FRACTION_BITS) * self._pitch
        for strip in self._strips:
            for line in range(math.ceil(steps / self._tiles)):
                prefetch(strip.offset(first).offset(line * self._pitch))
        self._progress.set(progress + math.ceil((steps << _FRACTION_BITS) / self._tiles))
