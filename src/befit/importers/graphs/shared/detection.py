"""The layers of detectors that read an image at places which they compute. An image is [batch, channel, space...]."""

import math
from collections.abc import Sequence

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, maximum, minimum, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import in_range
from befit.importers.graphs.shared.products import einsum
from befit.importers.graphs.shared.reductions import reduce, widened
from befit.importers.graphs.shared.resizing import LINEAR, sample
from befit.importers.graphs.shared.windows import Sliding
from befit.ir import I64, Value


def align_regions(
    b: Lowering, x: Value, regions: Value, images: Value, cells: Sequence[int], scale: float, ratio: int, centres: bool
) -> Value:
    """The mean of a grid of samples in each cell of each region, which is (left, top, right, bottom).

    A cell has `ratio` samples along a side. If that is not positive, it has about one for each of its pixels.
    """
    count = regions.shape[0]

    def axis(column: int, cells: int, size: int) -> tuple[Term, Term]:
        """The places of the samples and their weights, by region, cell and sample."""
        edges = (b.reshape(b.slice_along(regions, 1, at, at + 1), (count, 1, 1)) for at in (column, column + 2))
        first, last = (Term(b, widened(b, edge)) * scale - 0.5 * centres for edge in edges)
        cell = (last - first if centres else maximum(last - first, 1)) / cells
        samples, most = cell.full(ratio), ratio
        if ratio <= 0:
            samples = maximum(apply("ceil", cell), 0)
            most = b.integer(reduce(b, Hlo.maximum, b.pad(samples.to(I64).value, 0, [0] * 3, [1, 0, 0]), [0, 1, 2]))
        number, step = (Term(b, b.iota((count, cells, most), at, first.element)) for at in (1, 2))
        at = first + (number + (step + 0.5) / maximum(samples, 1)) * cell
        weight = where((step < samples) & (at >= -1) & (at <= size), 1 / maximum(samples, 1), 0)
        return minimum(maximum(at, 0), size - 1), weight

    (ys, down), (xs, across) = axis(1, cells[0], x.shape[2]), axis(0, cells[1], x.shape[3])
    shape = (1, *ys.value.shape, *xs.value.shape[1:])

    def spread(term: Term, dims: Sequence[int]) -> Term:
        return Term(b, b.broadcast_in_dim(term.value, shape, dims))

    # The batch becomes an axis of one image, so that one gather serves all regions.
    pile = b.transpose(b.reshape(widened(b, x), (1, *x.shape)), (0, 2, 1, 3, 4))
    image = spread(Term(b, in_range(b, images, x.shape[0], from_end=False)), [1])
    values = sample(b, pile, [image, spread(ys, (1, 2, 3)), spread(xs, (1, 4, 5))], LINEAR, None)
    weights = spread(down, (1, 2, 3)) * spread(across, (1, 4, 5))
    terms = b.multiply(values, b.broadcast_in_dim(weights.value, values.shape, (0, *range(2, 7))))
    return b.convert(b.transpose(b.sum(terms, (0, 4, 6)), (1, 0, 2, 3)), x.element)


def convolve_deformed(
    b: Lowering, x: Value, kernel: Value, offsets: Value, mask: Value | None, sliding: Sliding, groups: int
) -> Value:
    """Each tap of each window is moved by an offset, and weighed by the mask.

    The channels of `offsets` count a group of the image's channels, then a tap, then an axis.
    """
    (batch, channels, *space), taps, rank = x.shape, math.prod(sliding.window), len(sliding.window)
    parts, sides = offsets.shape[1] // (taps * rank), zip(space, sliding.pads, sliding.spans, sliding.strides)
    counts = [(size + sum(pair) - span) // stride + 1 for size, pair, span, stride in sides]
    if not b.agree(offsets.shape, (batch, parts * taps * rank, *counts)):
        raise b.error(f"has offsets of {offsets.type}, where it has {counts} windows of {taps} taps")
    shape = (batch * parts, *sliding.window, *counts)
    moves, places = b.reshape(widened(b, offsets), (batch * parts, taps, rank, *counts)), []
    for axis, (_, stride, (low, _), dilation) in enumerate(zip(*sliding)):
        tap, window = (Term(b, b.iota(shape, 1 + at, moves.element)) for at in (axis, rank + axis))
        move = Term(b, b.reshape(b.slice_along(moves, 2, axis, axis + 1), shape))
        places.append(window * stride + tap * dilation - low + move)
    columns = sample(b, b.reshape(widened(b, x), (batch * parts, channels // parts, *space)), places, LINEAR, None)
    if mask is not None:
        columns = b.multiply(columns, b.reshape(widened(b, mask), (shape[0], 1, *shape[1:])))
    depth = channels // groups * taps
    columns = b.reshape(columns, (batch, groups, depth, math.prod(counts)))
    weights = b.reshape(widened(b, kernel), (groups, kernel.shape[0] // groups, depth))
    y = einsum(b, weights, columns, equation="god,bgdp->bgop")
    return b.convert(b.reshape(y, (batch, kernel.shape[0], *counts)), x.element)
