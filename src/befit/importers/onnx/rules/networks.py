"""Convolutions, pools, normalisation and softmax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import windows
from befit.importers.graphs.shared.detection import convolve_deformed
from befit.importers.graphs.shared.indexing import in_range, one_hot, scatter_slices, take
from befit.importers.graphs.shared.networks import batch_norm, log_softmax, per_channel, softmax, standardised
from befit.importers.graphs.shared.reductions import mean, position_of, reduce, widened
from befit.importers.graphs.shared.windows import Sliding
from befit.importers.graphs.table import Rules
from befit.importers.onnx.elements import ELEMENTS
from befit.importers.onnx.rules.elementwise import activated
from befit.ir import F32, F64, Value
from befit.sizes import largest

RULES = Rules()


@dataclass(frozen=True)
class Window:
    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    pads: Sequence[int] = ()
    dilations: Sequence[int] = ()
    auto_pad: Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET"
    ceil_mode: int = 0

    def sliding(self, space: Sequence[int], taps: Sequence[int] = ()) -> Sliding:
        """As given, before `ceil_mode`."""
        rank, given = len(space), self.pads if self.auto_pad != "VALID" else ()
        pads = list(zip(given[:rank], given[rank:], strict=True)) or [(0, 0)] * rank
        sliding = Sliding(taps or self.kernel_shape, self.strides or [1] * rank, pads, self.dilations or [1] * rank)
        if not self.auto_pad.startswith("SAME"):
            return sliding
        sides = zip(space, sliding.spans, sliding.strides, strict=True)
        return sliding._replace(
            pads=[windows.same_padding(n, span, s, self.auto_pad == "SAME_LOWER") for n, span, s in sides]
        )

    def pooling(self, x: Value) -> Sliding:
        sliding = self.sliding(x.shape[2:])
        return sliding.rounding_up() if self.ceil_mode and not self.auto_pad.startswith("SAME") else sliding


@RULES.op("Conv")
def convolution(
    b: Lowering, x: Value, kernel: Value, bias: Value | None = None, *, window: Window, group: int = 1
) -> Value:
    y = windows.convolve(b, x, kernel, window.sliding(x.shape[2:], kernel.shape[2:]), group)
    return per_channel(b, y, None, bias)


@RULES.op("com.microsoft.FusedConv")
def _activated_convolution(
    b: Lowering,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    window: Window,
    group: int = 1,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Value:
    y = convolution(b, x, kernel, bias, window=window, group=group)
    return activated(b, b.add(y, skip) if skip else y, activation, activation_params)


@RULES.op("DeformConv")
def _deformed(
    b: Lowering,
    x: Value,
    kernel: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    window: Window,
    group: int = 1,
    offset_group: int = 1,
) -> Value:
    sliding = window.sliding(x.shape[2:], kernel.shape[2:])
    if not b.agree([offsets.shape[1]], [offset_group * math.prod(sliding.window) * len(sliding.window)]):
        raise b.error(f"has offsets of {offsets.type}, which do not fit its {offset_group} groups of them")
    return per_channel(b, convolve_deformed(b, x, kernel, offsets, mask, sliding, group), None, bias)


@RULES.op("ConvTranspose")
def _transposed(
    b: Lowering,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    window: Window,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Value:
    space = x.shape[2:]
    sliding, extras, pads = window.sliding(space, kernel.shape[2:]), output_padding or [0] * len(space), []
    for at, (size, stride, span, (low, high)) in enumerate(zip(space, sliding.strides, sliding.spans, sliding.pads)):
        if output_shape or window.auto_pad.startswith("SAME"):
            wanted = output_shape[at - len(space)] if output_shape else size * stride
            total = (size - 1) * stride + span + extras[at] - wanted
            low = largest((total + (window.auto_pad != "SAME_UPPER")) // 2, 0)
            high = total - low
        pads.append((low, high - extras[at]))
    return per_channel(b, windows.convolve_transposed(b, x, kernel, sliding._replace(pads=pads), group), None, bias)


@RULES.op("MaxPool")
def _max_pool(b: Lowering, x: Value, *, window: Window, storage_order: int = 0, outputs: int) -> list[Value]:
    results, rank = [windows.max_pool(b, x, window.pooling(x))], len(x.shape)
    if outputs > 1:
        order = [0, 1, *reversed(range(2, rank))] if storage_order else range(rank)
        numbers = b.reshape(b.transpose(windows.pixel_numbers(b, [x.shape[at] for at in order]), order), [-1])
        places = windows.max_pool_places(b, x, windows.pixel_numbers(b, x.shape), window.pooling(x))
        results.append(take(b, numbers, places, 0) if storage_order else places)
    return results


@RULES.op("MaxUnpool")
def _unpool(b: Lowering, x: Value, places: Value, shape: list[int] | None = None, *, window: Window) -> Value:
    sliding = window.sliding(x.shape[2:])
    sides = zip(x.shape[2:], sliding.strides, sliding.spans, sliding.pads)
    shape = shape or [*x.shape[:2], *((size - 1) * stride + span - sum(pair) for size, stride, span, pair in sides)]
    indices = in_range(b, b.reshape(places, (-1, 1)), count := math.prod(shape), from_end=False)
    return b.reshape(scatter_slices(b, b.full([count], 0, x.element), indices, b.reshape(x, [-1]), None), shape)


@RULES.op("AveragePool")
def average_pool(b: Lowering, x: Value, *, window: Window, count_include_pad: int = 0) -> Value:
    counted = window.sliding(x.shape[2:]).pads if count_include_pad else None
    return windows.average_pool(b, x, window.pooling(x), counted)


def _norm(b: Lowering, x: Value, p: float, add_up: Callable[[Value], Value]) -> Value:
    terms = b.apply("abs", widened(b, x))
    total = add_up(terms if p == 1 else b.multiply(terms, terms) if p == 2 else b.apply("power", terms, p))
    return b.convert(
        total if p == 1 else b.apply("sqrt", total) if p == 2 else b.apply("power", total, 1 / p), x.element
    )


@RULES.op("LpPool")
def _norm_pool(b: Lowering, x: Value, *, window: Window, p: int = 2) -> Value:
    return _norm(b, x, p, lambda terms: windows.window_sums(b, terms, window.pooling(x)))


@RULES.op("GlobalLpPool")
def _global_norm(b: Lowering, x: Value, *, p: int = 2) -> Value:
    return _norm(b, x, p, lambda terms: reduce(b, Hlo.add, terms, _space(x), keep_dims=True))


@RULES.op("GlobalAveragePool")
def global_mean(b: Lowering, x: Value) -> Value:
    return mean(b, x, _space(x), keep_dims=True)


@RULES.op("GlobalMaxPool")
def _global_maximum(b: Lowering, x: Value) -> Value:
    return reduce(b, Hlo.maximum, x, _space(x), keep_dims=True)


def _space(x: Value) -> list[int]:
    return list(range(2, len(x.shape)))


@RULES.op("Col2Im")
def _fold(b: Lowering, columns: Value, space: list[int], taps: list[int], *, window: Window) -> Value:
    return windows.fold_columns(b, columns, space, window.sliding(space, taps))


@RULES.op("LpNormalization")
def _unit_length(b: Lowering, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    length = _norm(b, x, p, lambda terms: reduce(b, Hlo.add, terms, [axis], keep_dims=True))
    return b.select(b.compare("EQ", length, 0), 0, b.divide(x, length))


@RULES.op("LRN")
def _local_response(
    b: Lowering, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    ones = [1] * (len(x.shape) - 2)
    sliding = Sliding([size, *ones], [1, *ones], [((size - 1) // 2, size // 2), *[(0, 0)] * len(ones)], [1, *ones])
    sums = windows.window_sums(b, b.multiply(wide := widened(b, x), wide), sliding)
    return b.convert(b.divide(wide, b.apply("power", b.add(b.multiply(sums, alpha / size), bias), beta)), x.element)


@RULES.op("BatchNormalization")
def _batch_norm(
    b: Lowering,
    x: Value,
    scale: Value,
    bias: Value,
    *moving: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value]:
    if not training_mode:
        return [batch_norm(b, x, scale, bias, moving[0], moving[1], epsilon)]
    centre = mean(b, wide := widened(b, x), others := [0, *_space(x)])
    deviation = b.subtract(wide, b.broadcast_in_dim(centre, x.shape, [1]))
    variance = mean(b, b.multiply(deviation, deviation), others)
    updated = [
        b.add(b.multiply(old, momentum), b.multiply(b.convert(new, old.element), 1 - momentum))
        for old, new in zip(moving, (centre, variance))
    ]
    return [batch_norm(b, x, scale, bias, centre, variance, epsilon), *updated]


@RULES.op("InstanceNormalization")
def _instance_norm(b: Lowering, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return b.convert(per_channel(b, standardised(b, widened(b, x), _space(x), epsilon)[0], scale, bias), x.element)


@RULES.op("LayerNormalization")
def layer_norm(
    b: Lowering,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = list(range(b.axis(axis, len(x.shape)), len(x.shape)))
    y, *statistics = standardised(b, b.convert(x, F64 if x.element is F64 else F32), axes, epsilon)
    y = b.multiply(b.convert(y, x.element), scale)
    return [y if bias is None else b.add(y, bias), *(b.convert(each, ELEMENTS[stash_type]) for each in statistics)]


def _hardmax(b: Lowering, x: Value, *, axis: int) -> Value:
    on, off = (b.constant(number, x.element) for number in (1, 0))
    return one_hot(b, position_of(Hlo.maximum, b, x, axis, nan_wins=True), x.shape[axis], on, off, axis=axis)


@RULES.family({"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax})
def along_rows(function: Callable[..., Value], b: Lowering, x: Value, *, axis: int | None = None, opset: int) -> Value:
    """Before opset 13, all dimensions from the axis on count as one."""
    axis = b.axis((-1 if opset >= 13 else 1) if axis is None else axis, len(x.shape))
    rows = x if opset >= 13 else b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return b.reshape(function(b, rows, axis=axis), x.shape)
