"""How a product is cut into tiles, which fit the registers, and blocks of tiles, which fit the cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

from befit.codegen.kernels.products.layout import Layout

CACHE_LINE = 64
BLOCK_BYTES = 256 << 10
"""How much of the left operand a block holds: about half of a small second-level cache."""
DEPTH_UNROLL = 4

_STAGED_DEPTH = 256
"""About how deep a panel of the right operand is when a task lays it out on its stack."""
_BLOCK_SIDE, _SUMS_BYTES, _MOST_SQUARES = 256, 256 << 10, 16
_LONGEST_SUM = 2048
"""About how many terms are added one after another, before a new sum starts. Rounding errors grow with this."""
_MOST_ROWS, _MOST_VECTORS = 8, 8
_FMA_LATENCY = 4
_FEWEST_BLOCK_ROWS = 48
"""A block reads the whole right operand again, which this many rows pay for."""


@dataclass(frozen=True)
class Tiling:
    """`row_tiles` tiles cover the rows. The first `tall_tiles` have `rows` rows, and the others one less."""

    rows: int
    row_tiles: int
    tall_tiles: int
    columns: int

    @staticmethod
    def choose(rows: int, columns: int, lanes: int, registers: int) -> Tiling:
        def tiling(vectors: int) -> Tiling:
            fitting = (registers - 1 - vectors) // vectors if rows > 1 else 1
            tiles = math.ceil(rows / min(max(fitting, 1), _MOST_ROWS))
            height = math.ceil(rows / tiles)
            return Tiling(height, tiles, rows - tiles * (height - 1), vectors * lanes)

        def step_cycles(height: int, width: int) -> float:
            vectors = math.ceil(width / lanes)
            return max(height * vectors / 2, (height + vectors) / 2, _FMA_LATENCY) + 0.1 * height + 0.3 * vectors

        def total_cycles(tile: Tiling) -> float:
            whole, tail = divmod(columns, tile.columns)
            return tile.row_tiles * (
                whole * step_cycles(tile.rows, tile.columns) + bool(tail) * step_cycles(tile.rows, tail)
            )

        return min(map(tiling, range(1, _MOST_VECTORS + 1)), key=total_cycles)

    def share_of(self, height: int, width: int, columns: int) -> float:
        """How much of a result with so many columns lies in tiles of this size."""
        down = self.tall_tiles if height == self.rows else self.row_tiles - self.tall_tiles
        across = columns // self.columns if width == self.columns else 1
        return down / self.row_tiles * across * width / columns


@dataclass(frozen=True)
class Blocking:
    """The row tiles are dealt into `down` blocks, and the column tiles into `across`.

    A block goes through the depth in boxes of the shape `part`, and keeps its sums on the stack in between.
    """

    down: int
    across: int
    part: tuple[int, ...]

    @staticmethod
    def choose(layout: Layout, tiling: Tiling, tasks: int, is_staged: bool) -> Blocking:
        smaller_bytes = min(layout.rows, layout.columns) * layout.depth * layout.element_bytes
        is_one_kept = tiling.row_tiles <= 2 or smaller_bytes <= 2 * BLOCK_BYTES
        if is_one_kept and layout.depth <= (1.5 * _STAGED_DEPTH if is_staged else 2 * _LONGEST_SUM):
            return Blocking._in_strips(layout, tiling, tasks, is_staged)
        return Blocking._in_squares(layout, tiling, tasks, is_staged)

    @staticmethod
    def _in_strips(layout: Layout, tiling: Tiling, tasks: int, is_staged: bool) -> Blocking:
        """The smaller operand stays in cache, and the other goes by once."""
        down = 1
        if layout.is_tall:
            row_bytes = max(layout.depth, 8 * layout.columns) * layout.element_bytes
            down = math.ceil(layout.rows / max(BLOCK_BYTES // row_bytes, _FEWEST_BLOCK_ROWS))
            if not is_staged:
                down = max(down, min(tasks, layout.rows // _FEWEST_BLOCK_ROWS))
        across = min(math.ceil(tasks / down), math.ceil(layout.columns / tiling.columns))
        return Blocking(min(max(down, math.ceil(tasks / across)), tiling.row_tiles), across, layout.depth_shape)

    @staticmethod
    def _in_squares(layout: Layout, tiling: Tiling, tasks: int, is_staged: bool) -> Blocking:
        """Neither operand stays in cache. A square block does the most work for what it reads."""
        height, panels = min(layout.rows, _BLOCK_SIDE), math.ceil(layout.columns / tiling.columns)
        widest = max(_SUMS_BYTES // _BLOCK_SIDE // layout.element_bytes // tiling.columns, 1)
        down, across = math.ceil(layout.rows / height), math.ceil(panels / widest)
        # Threads need enough blocks, and an even number if there are few.
        while (blocks := down * across) < min(tasks, _MOST_SQUARES):
            is_wide, side = (
                layout.columns * down >= layout.rows * across,
                max(layout.rows / down, layout.columns / across),
            )
            if side < (_BLOCK_SIDE * 3 // 4 if blocks >= 4 and blocks % 2 == 0 else _FEWEST_BLOCK_ROWS):
                break
            if is_wide and across < panels:
                across = min(across + 1 if blocks > 4 and blocks % 2 else 2 * across, panels)
            elif 2 * down <= tiling.row_tiles:
                down *= 2
            else:
                break
        terms = BLOCK_BYTES // layout.element_bytes // max(math.ceil(layout.rows / down), tiling.columns)
        longest = _STAGED_DEPTH if is_staged else _LONGEST_SUM
        return Blocking(down, across, _part_of(layout.depth_shape, min(terms, max(longest, math.isqrt(layout.depth)))))


def _part_of(shape: tuple[int, ...], terms: int) -> tuple[int, ...]:
    """A box of about so many terms, made of whole inner dimensions. Parts of one length need one copy of the code."""
    if math.prod(shape) <= 1.5 * terms:
        return shape
    wanted = terms // math.prod(shape[1:])
    if not wanted:
        return 1, *_part_of(shape[1:], terms)
    divisors = [length for length in range(wanted // 2 + 1, wanted * 5 // 4 + 1) if shape[0] % length == 0]
    even = math.ceil(shape[0] / math.ceil(shape[0] / wanted))
    otherwise = min(even + -even % DEPTH_UNROLL, wanted)
    return min(divisors, key=lambda n: (n % DEPTH_UNROLL > 0, abs(n - wanted)), default=otherwise), *shape[1:]
