"""Lowering `convolution` to a `flow.product` whose left operand is a view of all the input's windows."""

import math

import numpy as np

from befit.compiler.tensor.products import FEWEST_COLUMNS, multiply_and_sum, product, summing_type
from befit.compiler.tensor.reductions import windows_of
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo, padding_attribute
from befit.dialects.stablehlo.windows import Window, group_counts, window_of
from befit.ir import DenseArrayAttr, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of, inverse

RULES: Rules[Hlo] = Rules()

_MOST_PHASES = 4


def channels_last(hlo: Hlo, op: Operation) -> tuple[Value, Value, int]:
    """A convolution's input as [batch, space..., channel], its kernel as [space..., in, out], and its groups."""
    numbers, (feature_groups, batch_groups) = op.get("dimension_numbers", ConvDimensions), group_counts(op)
    order = [numbers.input_batch_dimension, *numbers.input_spatial_dimensions, numbers.input_feature_dimension]
    source = hlo.transpose(op.operands[0], order)
    if batch_groups > 1:  # the groups move from the batch to the channels
        batch, *space, channels = source.shape
        split = hlo.reshape(source, (batch_groups, batch // batch_groups, *space, channels))
        moved = hlo.transpose(split, [*range(1, len(space) + 2), 0, len(space) + 2])
        source = hlo.reshape(moved, (batch // batch_groups, *space, batch_groups * channels))
    features = [numbers.kernel_input_feature_dimension, numbers.kernel_output_feature_dimension]
    kernel = hlo.transpose(op.operands[1], [*numbers.kernel_spatial_dimensions, *features])
    kernel = hlo.reverse(kernel, [dim for dim, is_reversed in enumerate(window_of(op).reversal) if is_reversed])
    return source, kernel, feature_groups * batch_groups


def patches_of(hlo: Hlo, source: Value, group_channels: int, window: Window) -> Value:
    """[batch, space..., group, 1, taps..., channel]: a window that also steps over the channels, a group at a time."""
    over_all = Window(
        (1, *window.dimensions, group_channels),
        (1, *window.strides, group_channels),
        ((0, 0), *window.padding, (0, 0)),
        (1, *window.base_dilations, 1),
        (1, *window.window_dilations, 1),
        (),
    )
    return windows_of(hlo, source, 0, over_all)


def in_result_layout(hlo: Hlo, op: Operation, sums: Value) -> Value:
    numbers = op.get("dimension_numbers", ConvDimensions)
    order = [numbers.output_batch_dimension, *numbers.output_spatial_dimensions, numbers.output_feature_dimension]
    last = hlo.reshape(hlo.convert(sums, op.result.element), [op.result.shape[dim] for dim in order])
    return hlo.transpose(last, inverse(order))


def grouped_kernel(hlo: Hlo, kernel: Value, groups: int) -> Value:
    """The kernel as the right operand that goes with `patches_of`."""
    *taps, outputs = kernel.shape
    rank = len(taps)
    by_group = hlo.transpose(hlo.reshape(kernel, (*taps, groups, outputs // groups)), [rank, *range(rank), rank + 1])
    return hlo.reshape(by_group, (*[1] * rank, groups, 1, *taps, outputs // groups))


@RULES.on("stablehlo.convolution")
def split_into_phases(hlo: Hlo, op: Operation) -> Value | None:
    """A transposed convolution spreads its input out with zeros. Results a step apart meet the same taps, so each such
    phase is a plain convolution that never sees the zeros. Leaving them out is exact if the kernel is finite."""
    window, numbers, weights = window_of(op), op.get("dimension_numbers", ConvDimensions), constant_of(op.operands[1])
    axis = next((axis for axis, step in enumerate(window.base_dilations) if 1 < step <= _MOST_PHASES), None)
    if axis is None or not weights or window.strides[axis] * window.window_dilations[axis] > 1 or window.reversal[axis]:
        return None
    if not np.isfinite(weights.array).all():
        return None
    (source, kernel), step, (low, _) = op.operands, window.base_dilations[axis], window.padding[axis]
    tap_dim, result_dim = numbers.kernel_spatial_dimensions[axis], numbers.output_spatial_dimensions[axis]
    shape, length = op.result.shape, source.shape[numbers.input_spatial_dimensions[axis]]
    count = math.ceil(shape[result_dim] / step)
    one_phase = (*shape[:result_dim], count, 1, *shape[result_dim + 1 :])
    dilations = DenseArrayAttr.of(1 if at == axis else each for at, each in enumerate(window.base_dilations))

    def phase(offset: int) -> Value:
        first_tap, padding = (low - offset) % step, list(window.padding)
        if first_tap >= window.dimensions[axis]:
            return hlo.full(one_phase, 0, op.result.element)
        taps, before = hlo.slice_along(kernel, tap_dim, first_tap, None, step), (low - offset - first_tap) // step
        padding[axis] = before, count + taps.shape[tap_dim] - 1 - before - length
        (sums,) = hlo.like(op, [source, taps], lhs_dilation=dilations, padding=padding_attribute(padding))
        return hlo.reshape(sums, one_phase)

    woven = hlo.concatenate([phase(offset) for offset in range(step)], result_dim + 1)
    whole = hlo.reshape(woven, (*shape[:result_dim], -1, *shape[result_dim + 1 :]))
    return hlo.slice_along(whole, result_dim, 0, shape[result_dim])


@RULES.on("stablehlo.convolution")
def lower_convolution(hlo: Hlo, op: Operation) -> Value:
    source, kernel, groups = channels_last(hlo, op)
    element, rank, (inputs, outputs) = summing_type(op), len(source.shape), kernel.shape[-2:]
    patches = patches_of(hlo, hlo.convert(source, element), inputs, window_of(op))
    if inputs == 1 and groups > 1:  # depthwise: vectors run along the channels, as the kernel is stored
        taps, shape = kernel.shape[:-2], (*patches.shape[:rank], outputs // groups, *kernel.shape[:-2])
        tap_dims = range(rank + 1, len(shape))
        weights = hlo.reshape(hlo.convert(kernel, element), (*taps, groups, outputs // groups))
        weights = hlo.broadcast_in_dim(weights, shape, [*tap_dims, rank - 1, rank])
        values = hlo.broadcast_in_dim(hlo.reshape(patches, (*shape[:rank], *taps)), shape, [*range(rank), *tap_dims])
        return in_result_layout(hlo, op, hlo.sum(hlo.multiply(values, weights), tap_dims))
    lower = product if outputs // groups >= FEWEST_COLUMNS else multiply_and_sum
    right = hlo.convert(grouped_kernel(hlo, kernel, groups), element)
    if op.get("dimension_numbers", ConvDimensions).input_batch_dimension < rank - 1:
        return in_result_layout(hlo, op, lower(hlo, patches, right, rank))
    # A kernel's gradient has its "batch" innermost in memory and its "channels" outermost. The loops follow suit.
    outer, depth = [*range(1, rank - 1), 0, rank - 1], [rank, 2 * rank - 1, *range(rank + 1, 2 * rank - 1)]
    sums = lower(hlo, hlo.transpose(patches, outer + depth), hlo.transpose(right, [*outer, *depth, 2 * rank]), rank)
    return in_result_layout(hlo, op, hlo.transpose(sums, [*inverse(outer), rank]))
