"""How a product is cut into tiles, which fit the registers, and blocks of tiles, which fit the cache."""

from __future__ import annotations

import math
from dataclasses import dataclass

CACHE_LINE = 64
BLOCK_BYTES = 256 << 10
"""How much of the left operand a block holds: about half of a small second-level cache."""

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


@dataclass(frozen=True)
class Blocking:
    """The row tiles are dealt into `down` blocks, and the column tiles into `across`."""

    down: int
    across: int

    @staticmethod
    def choose(tiling: Tiling, rows: int, columns: int, row_bytes: int, tasks: int, cuts_rows_first: bool) -> Blocking:
        """`row_bytes` is what a block must keep in cache for each of its rows."""
        down = math.ceil(rows / max(BLOCK_BYTES // row_bytes, _FEWEST_BLOCK_ROWS))
        if cuts_rows_first:
            down = max(down, min(tasks, rows // _FEWEST_BLOCK_ROWS))
        across = min(math.ceil(tasks / down), math.ceil(columns / tiling.columns))
        return Blocking(min(max(down, math.ceil(tasks / across)), tiling.row_tiles), across)
