"""Choosing the tiles in which a kernel of several stages works through its rows."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from befit.compiler.costs import Costs
from befit.dialects.flow import product_depth
from befit.dialects.schedules import Tiling
from befit.ir import Operation, Value
from befit.kernels.stages import tiles_are_boxes
from befit.passes.simplify.matching import typical_bytes
from befit.sizes import divides, evaluate, is_open, typical

_FEWEST_TILES = 8
"""With fewer, threads would stand idle that each stage by itself could have used."""
_MOST_TERMS_A_LONE_ROW = 1 << 20
"""The multiply-adds that one thread may be left with."""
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
    return divides(outer * size, rows) and all(tiles_are_boxes(shape, outer, size) for shape in shapes)


def possible_tilings(
    rows: int, roots: Sequence[Value], anchors: Sequence[Operation], passed_bytes: int, costs: Costs
) -> Iterator[Tiling]:
    """Those in which all that passes between the stages of one tile stays in cache."""
    if any(op.name not in ("flow.product", "stablehlo.reduce") for op in anchors):
        return
    products = [op for op in anchors if op.name == "flow.product"]
    is_near = (
        sum(typical_bytes(op.operands[1]) / typical(_leading_batch(op)) for op in products)
        <= costs.machine.reread_bytes
    )
    ends = {1, rows} | {count for root in roots for count in itertools.accumulate(root.shape, operator.mul)}
    totals = sorted((end for end in ends if divides(end, rows)), key=lambda end: (typical(end), repr(end)))
    for outer, total in itertools.combinations(totals, 2):
        if not divides(outer, total) or not fits(rows, roots, anchors, outer, size := total // outer):
            continue
        if is_open(rows) and not _suits_all_sizes(total, totals[-1], anchors, costs):
            continue
        least, usual = max((_fewest_rows(op, total, is_near) for op in products), default=1), typical(size)
        if most := min(usual, costs.machine.working_set_bytes * typical(total) // max(passed_bytes, 1)):
            enough = 1 if is_open(total) else _FEWEST_TILES
            fewest = max(math.ceil(usual / most), math.ceil(enough / typical(outer)))
            heights = dict.fromkeys(math.ceil(usual / count) for count in range(fewest, fewest + _COUNTS_TRIED))
            tilings = (Tiling(outer, size, height) for height in heights if height >= least)
            yield from (tiling for tiling in tilings if typical(tiling.count) >= enough)


def _suits_all_sizes(total: int, finest: int, anchors: Sequence[Operation], costs: Costs) -> bool:
    """A row must not grow with a size that could be cut too. And few rows make one tile, and so use one thread, which
    large weights, or a row as large as an image, would rather have shared."""
    products = [op for op in anchors if op.name == "flow.product"]
    shared = (op.operands[1] for op in products if _leading_batch(op) == 1)
    is_fine = not is_open(finest // total, *(math.prod(op.result.shape[:-1]) // total for op in products))
    if any(op.name == "stablehlo.reduce" and _reads_windows(op) for op in anchors):
        # Only in whole lines of an image does a window's padding lie at places that the code can know.
        is_fine = is_open(finest // total) and typical(total) >= 2 * _FEWEST_TILES
    terms = sum(op.result.tensor.size * product_depth(op) for op in products)
    if evaluate(total, {}, 1) == 1 and typical(terms) > _MOST_TERMS_A_LONE_ROW * typical(total):
        return False
    return is_fine and sum(map(typical_bytes, shared)) <= costs.machine.working_set_bytes // 2


def _reads_windows(op: Operation, depth: int = 3) -> bool:
    """As a pool or a depthwise filter does."""
    sources = (x.producer for x in op.operands if x.producer and depth)
    return op.name == "flow.windows" or any(_reads_windows(each, depth - 1) for each in sources if _is_term(each))


def _is_term(op: Operation) -> bool:
    return op.name in ("flow.windows", "stablehlo.multiply", "stablehlo.broadcast_in_dim", "stablehlo.reshape")


def _fewest_rows(product: Operation, total: int, is_near: bool) -> float:
    """Of the `total` rows that the tiles share. Tiles that take whole products of a batch read nothing twice.

    `is_near` says whether the right operands of all the stages stay in cache together.
    """
    batches = _leading_batch(product)
    if divides(total, batches):
        return 1
    whole = typical(total) / typical(batches)
    return min(_FEWEST_PRODUCT_ROWS / _product_rows(product, total), whole) if is_near else whole


def _product_rows(product: Operation, total: int) -> float:
    """How many rows of the product meet the same right operand in one of the `total` rows."""
    rows = product.result.tensor.size * product_depth(product) // product.operands[1].tensor.size
    return typical(rows * _leading_batch(product)) / typical(total)


def _leading_batch(product: Operation) -> int:
    pairs = zip(product.result.shape[:-1], product.operands[1].shape)
    return math.prod(size for size, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def best_tiling(tilings: Sequence[Tiling], anchors: Sequence[Operation], cycles: float) -> Tiling:
    """The one that ends soonest, on few threads and on many. Rows that overlap, and idle threads, count against it."""

    def time(tiling: Tiling) -> float:
        total = tiling.outer * tiling.size
        products = [_PRODUCT_ROWS_A_TILE / _product_rows(op, total) for op in anchors if op.name == "flow.product"]
        start = _CYCLES_A_TILE + min(max(products, default=0), tiling.rows) * cycles / typical(total)
        tile, count = tiling.rows * cycles / typical(total) + start, typical(tiling.count)
        return sum(weight * n * math.ceil(count / n) * tile for n, weight in _WEIGHT_OF_THREADS.items())

    return min(tilings, key=time)
