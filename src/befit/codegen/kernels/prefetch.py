"""Fetching ahead of a product's tiles what the hardware would fetch too late."""

from __future__ import annotations

import math

from befit.codegen.kernels.blocking import CACHE_LINE
from befit.codegen.llvm import Register

_FRACTION_BITS = 8


def prefetch(address: Register, length: int = 1) -> None:
    """Bring `length` bytes into the second-level cache. Any address will do: a prefetch never faults."""
    code = address.code
    options = [code.constant("i32", option) for option in (0, 2, 1)]  # for reading, second level, data
    for offset in range(0, length, CACHE_LINE):
        code.call("llvm.prefetch.p0", [address.offset(offset), *options], "void")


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
