"""The ops that torchvision adds for its detectors."""

import math

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.detection import align_regions, convolve_deformed
from befit.importers.graphs.shared.searches import suppress
from befit.importers.graphs.shared.windows import Sliding, add_along_channels
from befit.importers.graphs.table import Rules
from befit.ir import F32, I32, I64, Value
from befit.ir.dtypes import dtype_of, float_info

RULES = Rules()


@RULES.op("torchvision.nms")
def _non_max_suppression(b: Lowering, boxes: Value, scores: Value, overlap: float) -> Value:
    if not b.agree(boxes.shape, (*scores.shape, 4)):
        raise b.error(f"has scores of {scores.type} for boxes of {boxes.type}")
    finite = b.maximum(b.convert(scores, F32), float(float_info(dtype_of(F32)).min))  # no score is too low to be kept
    limits = b.constant(scores.shape[0], I32), b.constant(overlap, F32), b.constant(-math.inf, F32)
    chosen, count = suppress(b, boxes, finite, *limits)
    return b.convert(b.slice_along(chosen, 0, 0, b.integer(count)), I64)


@RULES.op("torchvision.roi_align")
def _align(b: Lowering, x: Value, rows: Value, scale: float, high: int, wide: int, ratio: int, centres: bool) -> Value:
    """A row is the number of an image, and a region of it."""
    images = b.convert(b.reshape(b.slice_along(rows, 1, 0, 1), rows.shape[:1]), I64)
    return align_regions(b, x, b.slice_along(rows, 1, 1, 5), images, (high, wide), scale, ratio, centres)


@RULES.op("torchvision.deform_conv2d")
def _deformed(b: Lowering, x: Value, kernel: Value, offsets: Value, mask: Value, bias: Value, *numbers: int) -> Value:
    strides, padding, dilations, (groups, _, uses_mask) = numbers[:2], numbers[2:4], numbers[4:6], numbers[6:]
    sliding = Sliding(kernel.shape[2:], strides, [(amount, amount) for amount in padding], dilations)
    y = convolve_deformed(b, x, kernel, offsets, mask if uses_mask else None, sliding, groups)
    return add_along_channels(b, y, bias)
