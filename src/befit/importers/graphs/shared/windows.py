"""Convolutions and pools. An image is [batch, channel, space...] here, and the compiler chooses its own layout
later."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.reductions import identity_of, widened
from befit.ir import I32, I64, Value
from befit.sizes import is_open, largest, smallest

Pads = Sequence[tuple[int, int]]


class Sliding(NamedTuple):
    """How a window moves over the last dimensions of a tensor."""

    window: Sequence[int]
    strides: Sequence[int]
    pads: Pads
    dilations: Sequence[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.window, self.dilations, strict=True)]

    def over(self, rank: int) -> "Sliding":
        ones = [1] * (rank - len(self.window))
        pads = [*[(0, 0)] * len(ones), *self.pads]
        return Sliding([*ones, *self.window], [*ones, *self.strides], pads, [*ones, *self.dilations])

    def rounding_up(self) -> "Sliding":
        """With one more window where it would start inside the image, and end past the padding."""
        ends = zip(self.pads, self.strides, self.spans)
        return self._replace(pads=[(low, largest(high, smallest(high + s - 1, n - 1))) for (low, high), s, n in ends])


def same_padding(size: int, span: int, stride: int, is_odd_first: bool = False) -> tuple[int, int]:
    """Just enough for a window at every stride."""
    total = largest(0, span - 1 - (size - 1) % stride) if span > 1 else 0
    low = (total + is_odd_first) // 2
    # More at the end, too little for another window, makes the result's size a simple expression.
    return low, (span - 1 if is_open(size) else total) - low


def _numbers(rank: int) -> ConvDimensions:
    space = tuple(range(2, rank))
    return ConvDimensions(0, 1, space, 1, 0, space, 0, 1, space)


def add_along_channels(b: Lowering, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.add(x, b.broadcast_in_dim(bias, x.shape, [1]))


def convolve(b: Lowering, x: Value, kernel: Value, sliding: Sliding, groups: int) -> Value:
    """The kernel is [outputs, inputs of a group, taps...]."""
    return b.convolution(
        x, kernel, _numbers(len(x.shape)), sliding.strides, sliding.pads, None, sliding.dilations, groups
    )


def convolve_transposed(b: Lowering, x: Value, kernel: Value, sliding: Sliding, groups: int) -> Value:
    """The kernel is [inputs, outputs of a group, taps...]. The pads are cut from the result, or added if negative."""
    (inputs, outputs, *taps), rank = kernel.shape, len(x.shape)
    by_group = b.transpose(
        b.reshape(kernel, (groups, inputs // groups, outputs, *taps)), (0, 2, 1, *range(3, rank + 1))
    )
    flipped = b.reverse(b.reshape(by_group, (groups * outputs, inputs // groups, *taps)), range(2, rank))
    pads = [(span - 1 - low, span - 1 - high) for span, (low, high) in zip(sliding.spans, sliding.pads)]
    return b.convolution(x, flipped, _numbers(rank), None, pads, sliding.strides, sliding.dilations, groups)


def window_sums(b: Lowering, x: Value, sliding: Sliding) -> Value:
    window, strides, pads, dilations = sliding.over(len(x.shape))
    return b.reduce_window([x], [0], window, Hlo.add, strides, pads, None, dilations)[0]


def max_pool(b: Lowering, x: Value, sliding: Sliding) -> Value:
    window, strides, pads, dilations = sliding.over(len(x.shape))
    return b.reduce_window(
        [x], [identity_of(Hlo.maximum, x.element)], window, Hlo.maximum, strides, pads, None, dilations
    )[0]


def max_pool_places(b: Lowering, x: Value, numbers: Value, sliding: Sliding) -> Value:
    """For each window, the one of `numbers` that stands beside its greatest element, or its first NaN."""

    def better(hlo: Hlo, best: Value, best_at: Value, value: Value, at: Value) -> list[Value]:
        is_first = hlo.and_(hlo.compare("LT", at, best_at), hlo.compare("EQ", value, best))
        wins = hlo.or_(hlo.or_(hlo.compare("GT", value, best), is_first), hlo.compare("NE", value, value))
        return [hlo.select(wins, value, best), hlo.select(wins, at, best_at)]

    (window, strides, pads, dilations), least = sliding.over(len(x.shape)), identity_of(Hlo.maximum, x.element)
    inputs = [x, b.broadcast_to(b.convert(numbers, I64), x.shape)]
    return b.reduce_window(inputs, [least, 2**63 - 1], window, better, strides, pads, None, dilations)[1]


def average_pool(b: Lowering, x: Value, sliding: Sliding, counted: Pads | None = None) -> Value:
    """Of the padding, only what is `counted` goes into the number that a sum is divided by."""
    sums, counts = window_sums(b, widened(b, x), sliding), b.constant(1, I32)
    margins = counted or [(0, 0)] * len(sliding.window)
    for axis, (taps, stride, pair, dilation, margin) in enumerate(zip(*sliding, margins), -len(margins)):
        if tuple(pair) == tuple(margin):
            counts = b.multiply(counts, taps)
            continue
        shape = (sums.shape[axis], taps)
        places = b.add(
            b.multiply(b.iota(shape, 0), stride), b.subtract(b.multiply(b.iota(shape, 1), dilation), pair[0])
        )
        is_inside = b.and_(b.compare("GE", places, -margin[0]), b.compare("LT", places, x.shape[axis] + margin[1]))
        counts = b.multiply(counts, b.reshape(b.sum(b.convert(is_inside, I32), [1]), (shape[0], *[1] * (-1 - axis))))
    return b.convert(b.divide(sums, b.folded(b.convert(counts, sums.element))), x.element)


def pixel_numbers(b: Lowering, shape: Sequence[int]) -> Value:
    """Row-major."""
    return b.reshape(b.iota([math.prod(shape)], 0, I64), shape)


def fold_columns(b: Lowering, columns: Value, space: Sequence[int], sliding: Sliding) -> Value:
    """From [batch, channels times taps, windows] to an image, in which overlapping windows add up."""
    (batch, rows, _), taps = columns.shape, math.prod(sliding.window)
    sides = zip(space, sliding.pads, sliding.spans, sliding.strides)
    counts, rests = zip(*(divmod(size + sum(pair) - span, stride) for size, pair, span, stride in sides))
    planes = b.reshape(columns, (batch * (rows // taps), taps, *(count + 1 for count in counts)))
    is_own_tap = b.compare("EQ", b.iota((taps, taps), 0), b.iota((taps, taps), 1))
    kernel = b.reshape(b.convert(is_own_tap, columns.element), (taps, 1, *sliding.window))
    pads = [(low, high - rest) for (low, high), rest in zip(sliding.pads, rests)]
    return b.reshape(
        convolve_transposed(b, planes, kernel, sliding._replace(pads=pads), 1), (batch, rows // taps, *space)
    )
