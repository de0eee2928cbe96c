"""3 x 3 convolutions with up to four times fewer multiplications.

Tiles of the input and the kernel are transformed, multiplied point by point (a batch of matrix products over the
channels), and transformed back. The rounding differs from a direct sum's, so `exact` leaves this rule out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from befit.compiler.costs import Costs
from befit.compiler.tensor.convolutions import channels_last, in_result_layout
from befit.compiler.tensor.products import product
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.dialects.winograd import POINTS, TAPS, both_ways
from befit.ir import F32, I64, UNIT, Attribute, DenseArrayAttr, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of
from befit.sizes import ceil_div, is_open, surely, typical

_FEWEST_TILES, _MOST_TILES = 12, 48
"""In a block. They are the rows of its products, which with fewer would wait for the kernel's loads."""
_FEWEST_BLOCKS, _ENOUGH_BLOCKS = 4, 64
_DIRECT, _MOST_DIRECT_PIXELS = "befit.direct", 25


@dataclass(frozen=True)
class _Plan:
    """For tiles of `side` by `side` results. A side of 1 stands for the direct sum."""

    costs: Costs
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
        return [self.batch, *(ceil_div(size, self.side) for size in self.space)]

    @property
    def height(self) -> int:
        """The tiles in a block. With open sizes that is a number, so that only the count of blocks is open."""
        return _FEWEST_TILES if is_open(self.blocks) else ceil_div(math.prod(self.grid), self.blocks)

    @property
    def is_near(self) -> bool:
        """Whether the transformed kernel stays in cache."""
        return 4 * self.points**2 * self.inputs * self.outputs <= self.costs.machine.reread_bytes

    @property
    def blocks(self) -> int:
        """If the transformed kernel stays in cache, a block of tiles goes through all three steps while it does too."""
        tiles, tile_bytes = math.prod(self.grid), 4 * self.points**2 * (self.inputs + self.outputs)
        fitting = min(self.costs.machine.working_set_bytes // tile_bytes, _MOST_TILES)
        if not self.is_near or fitting < _FEWEST_TILES:
            return 1
        if is_open(tiles):
            return ceil_div(tiles, _FEWEST_TILES)
        fewest = 2 * math.ceil(max(tiles / fitting, min(tiles / _FEWEST_TILES * 3 / 4, _ENOUGH_BLOCKS)) / 2)
        if fewest < _FEWEST_BLOCKS or tiles < fewest * _FEWEST_TILES * 3 // 4:
            return 1
        return min(range(fewest, fewest * 5 // 4 + 1, 2), key=lambda blocks: -tiles % blocks)

    @property
    def cycles(self) -> float:
        points, tiles = self.points**2, typical(math.prod(self.grid))
        products = self.costs.product(tiles, points * self.inputs * self.outputs, F32, is_streamed=True)
        transforms = self.costs.winograd_transform(points * tiles * (self.inputs + self.outputs), F32, self.blocks != 1)
        return products + (self.side > 1) * transforms


def rules(costs: Costs) -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()

    @rules.on("stablehlo.convolution")
    def use_winograd(hlo: Hlo, op: Operation) -> Value | None:
        return _transformed(hlo, op, costs)

    return rules


def _transformed(hlo: Hlo, op: Operation, costs: Costs) -> Value | None:
    window, weights = window_of(op), constant_of(op.operands[1])
    is_plain = {*window.strides, *window.base_dilations, *window.window_dilations, *group_counts(op)} == {1}
    if not is_plain or window.dimensions != (TAPS, TAPS) or any(window.reversal) or not weights:
        return None
    # With more padding than this, an empty image would have results, and no pixel that their tiles could load.
    if is_open(*op.operands[0].shape) and not all(surely(low + high < TAPS) for low, high in window.padding):
        return None
    if any(value.element is not F32 for value in (*op.operands, op.result)):
        return None
    numbers = op.get("dimension_numbers", ConvDimensions)
    taps = weights.array.transpose(numbers.kernel_order)
    (batch, *space, _), (inputs, outputs) = (op.result.shape[dim] for dim in numbers.output_order), taps.shape[2:]
    plans = (_Plan(costs, side, batch, space, inputs, outputs) for side in (1, *POINTS))
    plan = min(plans, key=lambda plan: plan.cycles)
    if plan.side == 1 or _DIRECT in op.attributes or not np.isfinite(taps).all():
        return None
    pixels = batch * math.prod(space)
    if plan.is_near or not is_open(pixels):
        return _in_tiles(hlo, op, plan, taps)
    # The transformed kernel is several times larger. For a small image, reading it takes longer than it saves.
    choices = [lambda hlo: _in_tiles(hlo, op, plan, taps), lambda hlo: hlo.like(op, op.operands, **{_DIRECT: UNIT})]
    return hlo.case(hlo.compare("LE", hlo.constant(pixels, I64), _MOST_DIRECT_PIXELS), choices)[0]


def _in_tiles(hlo: Hlo, op: Operation, plan: _Plan, taps: Array) -> Value:
    window, (inputs, outputs) = window_of(op), taps.shape[2:]
    source, kernel, _ = channels_last(hlo, op)
    square, low = (plan.points, plan.points), [pair[0] for pair in window.padding]
    tiling: dict[str, Attribute] = {"grid": DenseArrayAttr.of(plan.grid), "low": DenseArrayAttr.of(low)}
    tiled = TensorType((plan.blocks, plan.height, *square, inputs), F32)
    transformed = hlo.create("flow.winograd_input", [source], [tiled], dict(tiling)).result

    with np.errstate(over="ignore"):
        spectrum = (both_ways(plan.side) @ taps.reshape(TAPS * TAPS, -1)).astype(np.float32)
    sums = product(hlo, transformed, hlo.constant(spectrum.reshape(1, 1, *square, inputs, outputs)), 4)
    type = TensorType((plan.batch, *plan.space, outputs), F32)
    return in_result_layout(hlo, op, hlo.create("flow.winograd_output", [sums, source, kernel], [type], tiling).result)
