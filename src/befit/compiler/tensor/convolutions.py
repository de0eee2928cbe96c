"""Lowering `convolution` to sums of products over a view of all the input's windows."""

import math
from typing import Any

from befit.compiler.tensor.polyphase import Axis, Run, split_axis
from befit.compiler.tensor.products import FEWEST_COLUMNS, dots, multiply_and_sum, product, summing_type
from befit.compiler.tensor.reductions import stored, windows_of
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import Window, group_counts, window_of
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import inverse, made_by
from befit.sizes import divides, is_open, largest, surely, typical

RULES: Rules[Hlo] = Rules()

_FEWEST_CHANNELS = 8
"""That vectors run along."""
_LONG_ROW = 32
_BLOCK, _MANY_TAPS = 16, 25
"""A cache line of channels, and the taps from which on it pays to copy the image into such blocks and back."""
_MOST_RUNS = 64
"""Each run of phases is a kernel to compile."""


def channels_last(hlo: Hlo, op: Operation) -> tuple[Value, Value, int]:
    """A convolution's input as [batch, space..., channel], its kernel as [space..., in, out], and its groups."""
    numbers, (feature_groups, batch_groups) = op.get("dimension_numbers", ConvDimensions), group_counts(op)
    source, kernel = map(hlo.transpose, op.operands, (numbers.input_order, numbers.kernel_order))
    if batch_groups > 1:  # the groups move from the batch to the channels
        batch, *space, channels = source.shape
        split = hlo.reshape(source, (batch_groups, batch // batch_groups, *space, channels))
        moved = hlo.transpose(split, [*range(1, len(space) + 2), 0, len(space) + 2])
        source = hlo.reshape(moved, (batch // batch_groups, *space, batch_groups * channels))
    kernel = hlo.reverse(kernel, [dim for dim, is_reversed in enumerate(window_of(op).reversal) if is_reversed])
    return source, kernel, feature_groups * batch_groups


def in_result_layout(hlo: Hlo, op: Operation, sums: Value) -> Value:
    order = op.get("dimension_numbers", ConvDimensions).output_order
    last = hlo.reshape(hlo.convert(sums, op.result.element), [op.result.shape[dim] for dim in order])
    return hlo.transpose(last, inverse(order))


@RULES.on("stablehlo.convolution")
def lower_convolution(hlo: Hlo, op: Operation) -> Value:
    source, kernel, groups = channels_last(hlo, op)
    source, window = hlo.convert(source, summing_type(op)), window_of(op)
    kernel = hlo.convert(hlo.reshape(kernel, (*kernel.shape[:-1], groups, -1)), source.element)
    space = window.positions(source.shape[1:-1])
    lows = [low for low, _ in window.padding]
    is_dilated = max(window.base_dilations, default=1) > 1 and not is_open(*window.dimensions, *lows)
    axes = [split_axis(window, at, results, kernel.shape[-1]) for at, results in enumerate(space) if is_dilated]
    runs = math.prod(sum(run.taps > 0 for run in axis.runs) for axis in axes)
    if not is_dilated or not 0 < runs <= _MOST_RUNS:
        return in_result_layout(hlo, op, _convolve(hlo, op, source, kernel, window))
    woven = hlo.reshape(
        _in_phases(hlo, op, source, kernel, axes), (-1, *map(_woven_length, axes), groups, kernel.shape[-1])
    )
    for dim, (axis, results) in enumerate(zip(axes, space), 1):
        woven = hlo.slice_along(woven, dim, axis.skipped, axis.skipped + results)
    return in_result_layout(hlo, op, woven)


def _woven_length(axis: Axis) -> int:
    return axis.length * sum(run.phases for run in axis.runs)


def _in_phases(hlo: Hlo, op: Operation, source: Value, kernel: Value, axes: list[Axis]) -> Value:
    """[batch, result, phase, result, phase..., group, out]"""
    rank, (batch, *space, channels), (groups, outputs) = len(axes), source.shape, kernel.shape[-2:]
    low = [-min(run.first_input for run in axis.runs if run.taps) for axis in axes]
    ends = [largest(*(run.first_input + axis.span(run) for run in axis.runs if run.taps)) for axis in axes]
    padded = hlo.pad(source, 0, [0, *low, 0], [0, *(end - size for end, size in zip(ends, space)), 0])
    counts, ones = [axis.length for axis in axes], (1,) * rank
    strides, dilations = tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes)
    order = [0, *(dim for at in range(1, rank + 1) for dim in (at, rank + 1 + at)), rank + 1, 2 * rank + 2]

    def weave(runs: list[Run]) -> Value:
        if (at := len(runs)) < rank:
            return hlo.concatenate([weave([*runs, run]) for run in axes[at].runs], 2 * at + 2)
        shape = (batch, *counts, groups, *(run.phases for run in runs), outputs)
        if not all(run.taps for run in runs):
            return hlo.full([shape[dim] for dim in order], 0, source.element)
        starts = [before + run.first_input for before, run in zip(low, runs)]
        limits = [start + axis.span(run) for start, axis, run in zip(starts, axes, runs)]
        part = hlo.slice(padded, [0, *starts, 0], [batch, *limits, channels])
        window = Window(tuple(run.taps for run in runs), strides, ((0, 0),) * rank, ones, dilations, ())
        sums = _convolve(hlo, op, part, _taps_of(hlo, kernel, axes, runs), window)
        return hlo.transpose(hlo.reshape(sums, shape), order)

    return weave([])


def _taps_of(hlo: Hlo, kernel: Value, axes: list[Axis], runs: list[Run]) -> Value:
    """[taps..., in, group, phases and out]"""
    rank, channels, taps = len(axes), kernel.shape[-3:], [run.taps for run in runs]
    starts, steps = [run.first_tap for run in runs], [axis.tap_step for axis in axes]
    limits = [x.first_tap + (x.phases - 1) * x.phase_step + (x.taps - 1) * step + 1 for x, step in zip(runs, steps)]
    part, ones = hlo.slice(kernel, [*starts, 0, 0, 0], [*limits, *channels]), (1,) * (rank + 3)
    phase_steps = (*(run.phase_step for run in runs), 1, 1, 1)
    window = Window((*taps, *channels), phase_steps, ((0, 0),) * (rank + 3), ones, (*steps, 1, 1, 1), ())
    by_phase = hlo.reshape(windows_of(hlo, part, 0, window), (*(run.phases for run in runs), *taps, *channels))
    moved = hlo.transpose(hlo.reverse(by_phase, range(rank)), [*range(rank, 2 * rank + 2), *range(rank), 2 * rank + 2])
    is_merged = any(run.phases > 1 for run in runs)
    return hlo.reshape(stored(hlo, moved) if is_merged else moved, (*taps, *channels[:2], -1))


def _convolve(hlo: Hlo, op: Operation, source: Value, kernel: Value, window: Window) -> Value:
    """From [batch, space..., channel] and [taps..., in, group, out] to [batch, space..., group, out].

    Vectors run along the outputs, the inputs, the groups or the rows: whichever is first long enough.
    """
    rank, (*taps, inputs, groups, outputs) = len(source.shape), kernel.shape
    numbers = op.get("dimension_numbers", ConvDimensions)
    is_gradient = numbers.input_batch_dimension == rank - 1
    is_depthwise = inputs == 1 and groups >= _FEWEST_CHANNELS
    is_narrow = is_depthwise or typical(outputs) < FEWEST_COLUMNS
    if is_narrow and not is_gradient and typical(inputs) < _FEWEST_CHANNELS:
        in_planes = numbers.input_feature_dimension == 1 and not made_by(op.operands[0], "stablehlo.transpose")
        if groups < _FEWEST_CHANNELS or (in_planes and typical(source.shape[-2]) >= _LONG_ROW):
            return _along_rows(hlo, source, kernel, window)
        is_blocked = inputs == outputs == 1 and surely(math.prod(taps) >= _MANY_TAPS) and divides(_BLOCK // 2, groups)
        return (_along_blocks if is_blocked else _along_groups)(hlo, source, kernel, window)
    order = [rank - 1, *range(1, rank - 1), 0] if is_gradient else range(rank)
    is_stored = is_narrow and (groups < _FEWEST_CHANNELS or not is_gradient)
    patches = windows_of(hlo, source, 0, with_channels(window, inputs), order if is_stored else ())
    by_group = hlo.transpose(kernel, [rank - 1, *range(rank - 1), rank])
    right = hlo.reshape(by_group, (*[1] * (rank - 1), groups, 1, *taps, inputs, outputs))
    if not is_gradient:
        return (dots if is_narrow else product)(hlo, patches, right, rank)
    # A kernel's gradient has its "batch" innermost in memory and its "channels" outermost. The loops follow suit.
    outer, depth = [*range(1, rank - 1), 0, rank - 1], [rank, 2 * rank - 1, *range(rank + 1, 2 * rank - 1)]
    operands = hlo.transpose(patches, outer + depth), hlo.transpose(right, [*outer, *depth, 2 * rank])
    return hlo.transpose((multiply_and_sum if is_narrow else product)(hlo, *operands, rank), [*inverse(outer), rank])


def with_channels(window: Window, inputs: int, dim: int = -1) -> Window:
    """A window over the batch too, and over the channels at `dim`, a group at a time."""
    return _with_dimension(_with_dimension(window, 0), 1 if dim == 1 else len(window.dimensions) + 1, inputs)


def _with_dimension(window: Window, at: int, size: int = 1) -> Window:
    """One more, along which the window takes `size` elements and then the next so many."""
    added = {"dimensions": size, "strides": size, "padding": (0, 0), "base_dilations": 1, "window_dilations": 1}
    old = vars(window)
    fields: dict[str, Any] = {name: (*old[name][:at], new, *old[name][at:]) for name, new in added.items()}
    return Window(**fields, reversal=())


def _along_groups(hlo: Hlo, source: Value, kernel: Value, window: Window) -> Value:
    rank = len(source.shape)
    patches = windows_of(hlo, source, 0, with_channels(window, kernel.shape[-3]))
    weights = stored(hlo, hlo.transpose(kernel, [*range(rank - 1), rank, rank - 1]))
    sums = _weighted_sums(
        hlo, patches, rank - 1, weights, kernel.shape[-1], [*range(rank + 2, 2 * rank + 1), rank - 1, rank]
    )
    return hlo.transpose(sums, [*range(rank - 1), rank, rank - 1])


def _along_blocks(hlo: Hlo, source: Value, kernel: Value, window: Window) -> Value:
    """A large depthwise filter takes its channels a cache line at a time. Such a block's padded image and its weights
    each lie in one piece, and stay in the nearest cache."""
    (batch, *space, channels), rank = source.shape, len(source.shape)
    width = _BLOCK if divides(_BLOCK, channels) else _BLOCK // 2
    order, split = [0, rank - 1, *range(1, rank - 1), rank], (channels // width, width)
    blocks = hlo.transpose(hlo.reshape(source, (batch, *space, *split)), order)
    patches = windows_of(hlo, blocks, 0, _with_dimension(with_channels(window, 1, 1), rank), range(rank + 1))
    by_block = hlo.transpose(hlo.reshape(kernel, (*kernel.shape[:-3], *split)), [rank - 2, *range(rank - 2), rank - 1])
    weights = hlo.broadcast_in_dim(stored(hlo, by_block), patches.shape, [1, *range(rank + 3, 2 * rank + 1), rank])
    sums = stored(hlo, hlo.sum(hlo.multiply(patches, weights), range(rank + 1, 2 * rank + 2)))
    return hlo.reshape(hlo.transpose(sums, inverse(order)), (batch, *sums.shape[2:-1], channels, 1))


def _along_rows(hlo: Hlo, source: Value, kernel: Value, window: Window) -> Value:
    """Each channel is a plane of its own. It is stored with its padding, since a vector may lie partly in that."""
    rank, window = len(source.shape), with_channels(window, kernel.shape[-3], 1)
    (batch, *space, channels), order = source.shape, [0, rank - 1, *range(1, rank - 1)]
    planes = hlo.transpose(source, order) if channels != 1 else hlo.reshape(source, (batch, 1, *space))
    patches = windows_of(hlo, planes, 0, window, range(rank))
    sums = _weighted_sums(hlo, patches, 2, kernel, kernel.shape[-1], [*range(rank + 3, 2 * rank + 1), rank + 2, 1, 2])
    return hlo.transpose(sums, [0, *range(3, rank + 1), 1, 2])


def _weighted_sums(hlo: Hlo, patches: Value, at: int, weights: Value, outputs: int, dims: list[int]) -> Value:
    """The patches gain the outputs as their dimension `at`. `dims` says where the weights' dimensions then lie."""
    rank, shape = len(patches.shape), (*patches.shape[:at], outputs, *patches.shape[at:])
    values = hlo.broadcast_in_dim(patches, shape, [dim + (dim >= at) for dim in range(rank)])
    return hlo.sum(hlo.multiply(values, hlo.broadcast_in_dim(weights, shape, dims)), range(rank // 2 + 1, rank + 1))
