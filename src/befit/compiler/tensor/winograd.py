"""3 x 3 convolutions with up to four times fewer multiplications.

Tiles of the input and the kernel are transformed, multiplied point by point (a batch of matrix products over the
channels), and transformed back. The rounding differs from a direct sum's, so `exact` leaves this rule out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from befit.compiler.tensor.convolutions import channels_last, in_result_layout
from befit.compiler.tensor.products import product
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.dialects.winograd import POINTS, TAPS, matrices
from befit.ir import F32, Attribute, DenseArrayAttr, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of

RULES: Rules[Hlo] = Rules()

# What one core does in a cycle, roughly. The transformed kernel is up to four times as large and comes from memory.
_MULTIPLY_ADDS, _STREAMED_WEIGHTS, _TRANSFORMED_ELEMENTS, _TRANSFORMED_IN_CACHE = 15, 1.5, 0.8, 1.6

_CACHED_KERNEL_BYTES, _BLOCK_BYTES = 640 << 10, 320 << 10
_FEWEST_TILES, _MOST_TILES, _FEWEST_BLOCKS = 12, 48, 4


@dataclass(frozen=True)
class _Plan:
    """For tiles of `side` by `side` results. A side of 1 stands for the direct sum."""

    side: int
    batch: int
    space: Sequence[int]
    inputs: int
    outputs: int

    @property
    def points(self) -> int:
        return self.side + TAPS - 1

    @property
    def grid(self) -> list[int]:
        return [self.batch, *(math.ceil(size / self.side) for size in self.space)]

    @property
    def blocks(self) -> int:
        """If the transformed kernel stays in cache, a block of tiles goes through all three steps while it does too."""
        tiles, point_bytes = math.prod(self.grid), 4 * self.points**2
        fitting = min(_BLOCK_BYTES // (point_bytes * (self.inputs + self.outputs)), _MOST_TILES)
        if point_bytes * self.inputs * self.outputs > _CACHED_KERNEL_BYTES or fitting < _FEWEST_TILES:
            return 1
        fewest = 2 * math.ceil(max(tiles / fitting, _FEWEST_BLOCKS) / 2)
        if tiles < fewest * _FEWEST_TILES * 3 // 4:
            return 1
        return min(range(fewest, fewest * 5 // 4 + 1, 2), key=lambda blocks: -tiles % blocks)

    @property
    def cycles(self) -> float:
        points, tiles = self.points**2, math.prod(self.grid)
        products = points * self.inputs * self.outputs * max(tiles / _MULTIPLY_ADDS, 1 / _STREAMED_WEIGHTS)
        rate = _TRANSFORMED_IN_CACHE if self.blocks > 1 else _TRANSFORMED_ELEMENTS
        return products + (self.side > 1) * points * tiles * (self.inputs + self.outputs) / rate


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
    plan = min((_Plan(side, batch, space, inputs, outputs) for side in (1, *POINTS)), key=lambda plan: plan.cycles)
    if plan.side == 1 or not np.isfinite(taps).all():
        return None

    source, kernel, _ = channels_last(hlo, op)
    square, low = (plan.points, plan.points), [pair[0] for pair in window.padding]
    tiling: dict[str, Attribute] = {"grid": DenseArrayAttr.of(plan.grid), "low": DenseArrayAttr.of(low)}
    tiled = TensorType((plan.blocks, math.ceil(math.prod(plan.grid) / plan.blocks), *square, inputs), F32)
    transformed = hlo.create("flow.winograd_input", [source], [tiled], dict(tiling)).result
    both_ways = np.kron(matrices(plan.side).kernel, matrices(plan.side).kernel)
    with np.errstate(over="ignore"):
        spectrum = (both_ways @ taps.reshape(TAPS * TAPS, -1)).astype(np.float32)
    sums = product(hlo, transformed, hlo.constant(spectrum.reshape(1, 1, *square, inputs, outputs)), 4)
    type = TensorType((batch, *space, outputs), F32)
    return in_result_layout(hlo, op, hlo.create("flow.winograd_output", [sums, source, kernel], [type], tiling).result)
