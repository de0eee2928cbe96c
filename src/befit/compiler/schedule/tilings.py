"""Choosing the tiles in which a kernel of several stages works through its rows."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from befit.compiler.costs import Costs, grain_of
from befit.dialects.flow import product_depth
from befit.dialects.schedules import Tiling
from befit.ir import Operation, Value
from befit.ir.dtypes import tensor_bytes
from befit.kernels.stages import tiles_are_boxes

_FEWEST_TILES = 8
"""With fewer, threads would stand idle that each stage by itself could have used."""
_FEWEST_PRODUCT_ROWS = 24
"""A tile reads a product's right operand once more, which this many rows pay for."""
_PRODUCT_ROWS_A_TILE, _CYCLES_A_TILE = 6, 200
"""What starting a tile costs."""
_COUNTS_TRIED = 64
_WEIGHT_OF_THREADS = {2: 4, 16: 2, 64: 1 / 4}


def fits(rows: int, roots: Sequence[Value], anchors: Sequence[Operation], outer: int, size: int) -> bool:
    """Whether the stages can be cut so. A product's tile must be whole rows of its result."""
    products = [op.result.shape[:-1] for op in anchors if op.name == "flow.product"]
    shapes = (*(root.shape for root in roots), *products)
    return rows % (outer * size) == 0 and all(tiles_are_boxes(shape, outer, size) for shape in shapes)


def possible_tilings(
    rows: int, roots: Sequence[Value], anchors: Sequence[Operation], passed_bytes: int, costs: Costs
) -> Iterator[Tiling]:
    """Those in which all that passes between the stages of one tile stays in cache."""
    if any(op.name not in ("flow.product", "stablehlo.reduce") for op in anchors):
        return
    products = [op for op in anchors if op.name == "flow.product"]
    is_near = (
        sum(tensor_bytes(op.operands[1].tensor) / _leading_batch(op) for op in products) <= costs.machine.reread_bytes
    )
    ends = {1, rows} | {count for root in roots for count in itertools.accumulate(root.shape, operator.mul)}
    for outer, total in itertools.combinations(sorted(end for end in ends if rows % end == 0), 2):
        size = total // outer
        if total % outer or not fits(rows, roots, anchors, outer, size):
            continue
        least = max((_fewest_rows(op, total, is_near) for op in products), default=1)
        if most := min(size, costs.machine.working_set_bytes * total // max(passed_bytes, 1)):
            fewest = max(math.ceil(size / most), math.ceil(_FEWEST_TILES / outer))
            heights = dict.fromkeys(math.ceil(size / count) for count in range(fewest, fewest + _COUNTS_TRIED))
            tilings = (Tiling(outer, size, height) for height in heights if height >= least)
            yield from (tiling for tiling in tilings if tiling.count >= _FEWEST_TILES)


def _fewest_rows(product: Operation, total: int, is_near: bool) -> float:
    """Of the `total` rows that the tiles share. Tiles that take whole products of a batch read nothing twice.

    `is_near` says whether the right operands of all the stages stay in cache together.
    """
    batches = _leading_batch(product)
    if batches % total == 0:
        return 1
    if not is_near:
        return total / batches
    return min(_FEWEST_PRODUCT_ROWS / _product_rows(product, total), total / batches)


def _product_rows(product: Operation, total: int) -> float:
    """How many rows of the product meet the same right operand in one of the `total` rows."""
    rows = product.result.tensor.size * product_depth(product) // product.operands[1].tensor.size
    return rows * _leading_batch(product) / total


def _leading_batch(product: Operation) -> int:
    pairs = zip(product.result.shape[:-1], product.operands[1].shape)
    return math.prod(size for size, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def best_tiling(tilings: Sequence[Tiling], anchors: Sequence[Operation], cycles: float) -> Tiling:
    """The one that ends soonest, on few threads and on many. Rows that overlap, and idle threads, count against it."""

    def time(tiling: Tiling) -> float:
        total = tiling.outer * tiling.size
        products = [_PRODUCT_ROWS_A_TILE / _product_rows(op, total) for op in anchors if op.name == "flow.product"]
        start = _CYCLES_A_TILE + min(max(products, default=0), tiling.rows) * cycles / total
        tile = tiling.rows * cycles / total + start
        return sum(weight * n * math.ceil(tiling.count / n) * tile for n, weight in _WEIGHT_OF_THREADS.items())

    best = min(tilings, key=time)
    return best.replace(grain=grain_of(best.count, cycles))
