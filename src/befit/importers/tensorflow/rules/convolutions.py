"""Convolutions and pooling, in the layout that the graph has: the compiler chooses its own later."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.reductions import identity_of
from befit.importers.graphs.shared.windows import Sliding, average_pool, same_padding
from befit.importers.graphs.table import Rules
from befit.ir import FloatType, Value
from befit.ir.dtypes import dtype_of, float_info
from befit.sizes import assume, largest

RULES = Rules()


@dataclass(frozen=True)
class _Window:
    """How a filter slides over an image."""

    strides: Sequence[int]
    padding: str
    explicit_paddings: Sequence[int] = ()
    data_format: str = "NHWC"
    dilations: Sequence[int] = ()


@dataclass(frozen=True)
class _Layout:
    """Where the dimensions of an image are. TensorFlow gives strides, dilations and windows for all of them."""

    channel: int
    spatial: tuple[int, ...]

    @staticmethod
    def of(rank: int, data_format: str) -> "_Layout":
        if data_format in ("NCHW", "NCDHW", "CHANNELS_FIRST"):
            return _Layout(1, tuple(range(2, rank)))
        return _Layout(rank - 1, tuple(range(1, rank - 1)))

    def pick(self, per_dimension: Sequence[int]) -> list[int]:
        return [per_dimension[axis] if per_dimension else 1 for axis in self.spatial]

    def numbers(self, is_transposed: bool = False) -> ConvDimensions:
        """A filter is laid out as its window, then input and output channels."""
        count = len(self.spatial)
        features = (count + 1, count) if is_transposed else (count, count + 1)
        return ConvDimensions(
            0, self.channel, self.spatial, *features, tuple(range(count)), 0, self.channel, self.spatial
        )


def _padding(
    kind: str,
    explicit: Sequence[int],
    axes: Sequence[int],
    shape: Sequence[int],
    spans: Sequence[int],
    strides: Sequence[int],
) -> list[tuple[int, int]]:
    """SAME pads just enough for a window at every stride, with the odd element at the end."""
    if kind == "EXPLICIT":
        return [(explicit[2 * axis], explicit[2 * axis + 1]) for axis in axes]
    windows = zip(axes, spans, strides)
    return [same_padding(shape[axis], span, stride) if kind == "SAME" else (0, 0) for axis, span, stride in windows]


def _spans(window: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]


def _check_fits(
    b: Lowering, x: Value, axes: Sequence[int], padding: Sequence[tuple[int, int]], spans: Sequence[int]
) -> None:
    sizes = ((x.shape[axis], sum(pads), span) for axis, pads, span in zip(axes, padding, spans))
    if not all(size == 0 or assume(size + extra >= span - 1) for size, extra, span in sizes):
        raise b.error(f"has a window of {list(spans)}, which is larger than its input, {x.type}")


@RULES.op("Conv2D", "Conv3D", "Conv")
def _convolution(b: Lowering, x: Value, filter: Value, *, window: _Window) -> Value:
    """A filter with fewer input channels than the image makes a grouped convolution."""
    layout = _Layout.of(len(filter.shape), window.data_format)
    batch = x.shape[: len(x.shape) - len(filter.shape) + 1]
    x = b.reshape(x, (math.prod(batch), *x.shape[len(batch) :]))
    steps, rates = layout.pick(window.strides), layout.pick(window.dilations)
    spans = _spans(filter.shape[:-2], rates)
    pads = _padding(window.padding, window.explicit_paddings, layout.spatial, x.shape, spans, steps)
    _check_fits(b, x, layout.spatial, pads, spans)
    groups = x.shape[layout.channel] // filter.shape[-2]
    y = b.convolution(x, filter, layout.numbers(), steps, pads, rhs_dilation=rates, feature_groups=groups)
    return b.reshape(y, (*batch, *y.shape[1:]))


@RULES.op("DepthwiseConv2dNative")
def _depthwise(b: Lowering, x: Value, filter: Value, *, window: _Window) -> Value:
    height, width, channels, multiplier = filter.shape
    return _convolution(b, x, b.reshape(filter, (height, width, 1, channels * multiplier)), window=window)


@RULES.op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed(b: Lowering, shape: list[int], filter: Value, y: Value, *, window: _Window) -> Value:
    """The adjoint of the convolution that takes an image of `shape` to `y`: dilate `y`, and flip the filter."""
    layout = _Layout.of(len(y.shape), window.data_format)
    if len(shape) != len(y.shape):  # only the spatial sizes were given
        shape = [dict(zip(layout.spatial, shape)).get(axis, filter.shape[-2]) for axis in range(len(y.shape))]
    if shape[layout.channel] != filter.shape[-2]:
        raise b.error("is a grouped transposed convolution, which is not supported")
    steps, rates = layout.pick(window.strides), layout.pick(window.dilations)
    spans = _spans(filter.shape[:-2], rates)
    forward = _padding(window.padding, window.explicit_paddings, layout.spatial, shape, spans, steps)
    dilated = _spans(layout.pick(y.shape), steps)
    pads = [
        (span - 1 - before, size + before - extent)
        for span, (before, _), size, extent in zip(spans, forward, layout.pick(shape), dilated)
    ]
    flipped = b.reverse(filter, range(len(spans)))
    return b.convolution(y, flipped, layout.numbers(is_transposed=True), None, pads, steps, rates)


@RULES.op("MaxPool", "MaxPool3D")
def _max_pool(
    b: Lowering,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
) -> Value:
    pads = _padding(padding, explicit_paddings, range(len(x.shape)), x.shape, ksize, strides)
    _check_fits(b, x, range(len(x.shape)), pads, ksize)
    least = identity_of(Hlo.maximum, x.element)
    if isinstance(x.element, FloatType):  # TensorFlow starts from the least finite number, and passes over NaN
        least = float(float_info(dtype_of(x.element)).min)
        x = b.select(b.compare("GT", x, least), x, least)
    return b.reduce_window([x], [least], ksize, Hlo.maximum, strides, pads)[0]


@RULES.op("MaxPoolV2")
def _max_pool_computed(b: Lowering, x: Value, ksize: list[int], strides: list[int], *, padding: str) -> Value:
    return _max_pool(b, x, ksize=ksize, strides=strides, padding=padding)


@RULES.op("AvgPool", "AvgPool3D")
def _average_pool(b: Lowering, x: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str) -> Value:
    """Padding does not count towards an average."""
    pads = _padding(padding, (), range(len(x.shape)), x.shape, ksize, strides)
    _check_fits(b, x, range(len(x.shape)), pads, ksize)
    return average_pool(b, x, Sliding(ksize, strides, pads, [1] * len(ksize)))


@RULES.op("ExtractImagePatches")
def _patches(
    b: Lowering, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    """Each window's elements, row by row, laid along the channels."""
    spans = _spans(ksizes, rates)
    x = b.pad(x, 0, *zip(*_padding(padding, (), range(4), x.shape, spans, strides)))
    batch, rows, columns, channels = (
        largest(0, (size - span) // step + 1) for size, span, step in zip(x.shape, spans, strides)
    )
    _, height, width, _ = ksizes
    if list(spans) == list(ksizes) == list(strides):  # the windows tile the image, as in a vision transformer
        tiles = b.slice(x, [0] * 4, (batch, rows * height, columns * width, channels))
        tiles = b.transpose(b.reshape(tiles, (batch, rows, height, columns, width * channels)), (0, 1, 3, 2, 4))
        return b.reshape(tiles, (batch, rows, columns, height * width * channels))
    extents = np.array([largest(span, 0) for span in _spans((batch, rows, columns, channels), strides)], object)
    corners = (np.multiply(offset, rates).astype(object) for offset in np.ndindex(*ksizes))
    return b.concatenate([b.slice(x, corner, corner + extents, strides) for corner in corners], 3)
