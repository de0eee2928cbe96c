"""3 x 3 convolutions with up to four times fewer multiplications.

Tiles of the input and the kernel are transformed, multiplied point by point (a batch of matrix products over the
channels), and transformed back. The rounding differs from a direct sum's, so `exact` leaves this rule out.
"""

import math

import numpy as np

from befit.compiler.tensor.convolutions import channels_last, in_result_layout
from befit.compiler.tensor.matching import constant_of
from befit.compiler.tensor.products import product
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.dialects.winograd import POINTS, TAPS, matrices
from befit.ir import F32, Operation, TensorType, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()

# What one core does in a cycle, roughly. The transformed kernel is up to four times as large and comes from memory.
_MULTIPLY_ADDS, _STREAMED_WEIGHTS, _TRANSFORMED_ELEMENTS = 15, 1.5, 0.8


def _cycles(side: int, batch: int, space: list[int], inputs: int, outputs: int) -> float:
    """For tiles of `side` by `side` results. A side of 1 stands for the direct sum."""
    points, tiles = (side + TAPS - 1) ** 2, batch * math.prod(math.ceil(size / side) for size in space)
    products = points * inputs * outputs * max(tiles / _MULTIPLY_ADDS, 1 / _STREAMED_WEIGHTS)
    return products + (side > 1) * points * tiles * (inputs + outputs) / _TRANSFORMED_ELEMENTS


@RULES.on("stablehlo.convolution")
def use_winograd(hlo: Hlo, op: Operation) -> Value | None:
    window, weights = window_of(op), constant_of(op.operands[1])
    is_plain = {*window.strides, *window.base_dilations, *window.window_dilations, *group_counts(op)} == {1}
    if not is_plain or window.dimensions != (TAPS, TAPS) or any(window.reversal) or not weights:
        return None
    if any(value.element is not F32 for value in (*op.operands, op.result)):
        return None
    numbers = op.get("dimension_numbers", ConvDimensions)
    order = [*numbers.kernel_spatial_dimensions, numbers.kernel_input_feature_dimension]
    taps = weights.array.transpose([*order, numbers.kernel_output_feature_dimension])
    batch, (inputs, outputs) = op.result.shape[numbers.output_batch_dimension], taps.shape[2:]
    space = [op.result.shape[dim] for dim in numbers.output_spatial_dimensions]
    side = min((1, *POINTS), key=lambda side: _cycles(side, batch, space, inputs, outputs))
    if side == 1 or not np.isfinite(taps).all():
        return None

    source, kernel, _ = channels_last(hlo, op)
    tiles, points = [math.ceil(size / side) for size in space], side + TAPS - 1
    low = [pair[0] for pair in window.padding]
    high = [pair[1] + count * side - size for pair, count, size in zip(window.padding, tiles, space)]
    padded = hlo.pad(source, 0, [0, *low, 0], [0, *high, 0])
    tiled = TensorType((batch, *tiles, points, points, inputs), F32)
    transformed = hlo.create("flow.winograd_input", [padded], [tiled]).result
    both_ways = np.kron(matrices(side).kernel, matrices(side).kernel)
    with np.errstate(over="ignore"):
        spectrum = (both_ways @ taps.reshape(TAPS * TAPS, -1)).astype(np.float32)
    sums = product(hlo, transformed, hlo.constant(spectrum.reshape(1, 1, 1, points, points, inputs, outputs)), 5)
    result = hlo.create("flow.winograd_output", [sums, padded, kernel], [TensorType((batch, *space, outputs), F32)])
    return in_result_layout(hlo, op, result.result)
