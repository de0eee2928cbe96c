"""Products with the weights that `compiler/narrowing` has made, and lookups in them.

The other operand is quantised on the way, however few rows it has. A row's results so do not depend on its batch.
"""

import math

from befit.compiler.narrowing.uses import Use, use_of
from befit.compiler.tensor.convolutions import channels_last, in_result_layout, with_channels
from befit.compiler.tensor.products import arranged, dot_labels, product
from befit.compiler.tensor.reductions import windows_of
from befit.dialects.packing import (
    BLOCK,
    GROUP,
    LEFT_WORDS,
    PACKING,
    PANEL,
    is_widening,
    packing_with,
)
from befit.dialects.stablehlo.attributes import GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import window_of
from befit.ir import BF16, F32, I32, I64, UI8, UI64, Operation, StringAttr, TensorType, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()
LEFTOVERS: Rules[Hlo] = Rules()
"""For the end, when all that can take narrow weights has done so."""


def _narrow_use(op: Operation, operand: int) -> Use | None:
    use = use_of(op, operand)
    if not use or not is_widening(use.weight.producer) or use.arrangement.shape != use.weight.shape:
        return None
    _, order = use.arrangement.permutation() or ((), ())
    return use if list(order) == sorted(order) else None


def _panels(hlo: Hlo, use: Use) -> Value:
    """[1, panel, tap, block, word, column in the panel]"""
    assert use.weight.producer
    (stack,) = use.weight.producer.operands
    if use.layer:
        stack = hlo.dynamic_slice(stack, [use.layer, *[0] * 5], (1, *stack.shape[1:]))
    return stack


def _quantised(hlo: Hlo, x: Value, panels: Value) -> Value:
    """From [..., channel] to [..., block, word]."""
    ends = [0] * (len(x.shape) - 1)
    padded = hlo.pad(hlo.convert(x, F32), 0, [*ends, 0], [*ends, -x.shape[-1] % BLOCK])
    blocks = hlo.reshape(padded, (*x.shape[:-1], panels.shape[3], BLOCK))
    type, packing = TensorType((*blocks.shape[:-1], LEFT_WORDS), I32), StringAttr(packing_with(panels.shape[-2]).name)
    return hlo.create("flow.quantize", [blocks], [type], {PACKING: packing}).result


def _sums(hlo: Hlo, left: Value, panels: Value, outer_rank: int, columns: int) -> Value:
    shape = (*[1] * outer_rank, *left.shape[outer_rank:-1], panels.shape[-2], columns)
    right = hlo.create("flow.panels", [panels], [TensorType(shape, I32)]).result
    return product(hlo, left, right, outer_rank, packing_with(panels.shape[-2]))


@RULES.on("stablehlo.dot_general")
def multiply_by_narrow_weights(hlo: Hlo, op: Operation) -> Value | None:
    if not (use := _narrow_use(op, 1) or _narrow_use(op, 0)):
        return None
    (labels, natural, size), x, panels = dot_labels(op), op.operands[1 - use.operand], _panels(hlo, use)
    columns, depth = ([labels[use.operand][dim] for dim in dims] for dims in (use.column_dims, use.channel_dims))
    rows = [label for label in natural if label not in columns]
    left = arranged(hlo, x, labels[1 - use.operand], [*rows, *depth])
    left = _quantised(hlo, hlo.reshape(left, (*left.shape[: len(rows)], use.weight.shape[-1])), panels)
    sums = hlo.convert(_sums(hlo, left, panels, len(rows), use.weight.shape[1]), op.result.element)
    return arranged(hlo, hlo.reshape(sums, [size[label] for label in (*rows, *columns)]), [*rows, *columns], natural)


@RULES.on("stablehlo.convolution")
def convolve_with_narrow_weights(hlo: Hlo, op: Operation) -> Value | None:
    if not (use := _narrow_use(op, 1)):
        return None
    source, panels = channels_last(hlo, op)[0], _panels(hlo, use)
    words = math.prod(blocks := (panels.shape[3], LEFT_WORDS))
    pixels = hlo.reshape(_quantised(hlo, source, panels), (*source.shape[:-1], words))
    patches = windows_of(hlo, pixels, 0, with_channels(window_of(op), words))
    left = hlo.reshape(patches, (*patches.shape[:-1], *blocks))
    return in_result_layout(hlo, op, _sums(hlo, left, panels, len(source.shape), use.weight.shape[1]))


@RULES.on("stablehlo.gather", "stablehlo.dynamic_slice")
def look_up_narrow_weights(hlo: Hlo, op: Operation) -> Value | None:
    if not (use := _narrow_use(op, 0)):
        return None
    panels, (*batch, channels) = _panels(hlo, use), op.result.shape
    rows = hlo.reshape(op.operands[1], (*batch, 1))
    rows = rows if rows.element is UI64 else hlo.maximum(hlo.convert(rows, I64), 0)
    rows = hlo.minimum(rows, use.weight.shape[1] - 1)
    places = hlo.concatenate([hlo.divide(rows, PANEL), hlo.apply("remainder", rows, PANEL)], len(batch))
    numbers = GatherDimensions((len(batch), len(batch) + 1), (0, 1, 2, 5), (), (), (1, 5), len(batch))
    words = hlo.gather(panels, places, numbers, (1, 1, 1, *panels.shape[3:5], 1))
    return hlo.convert(_widened(hlo, words, channels), op.result.element)


@LEFTOVERS.on("stablehlo.custom_call")
def widen_in_full(hlo: Hlo, op: Operation) -> Value | None:
    if not is_widening(op):
        return None
    (stack, columns, _, channels), words = op.result.shape, hlo.transpose(op.operands[0], [0, 1, 5, 2, 3, 4])
    by_column = hlo.slice_along(hlo.reshape(words, (stack, -1, *words.shape[3:])), 1, 0, columns)
    return _widened(hlo, by_column, channels)


def _widened(hlo: Hlo, words: Value, channels: int) -> Value:
    """From [..., block, word] to float32 [..., channel]."""
    *outer, blocks, count = words.shape
    packing, shape = packing_with(count), (*outer, blocks, BLOCK // GROUP, 1)
    head, rest = (hlo.slice_along(words, -1, *ends) for ends in ((0, -2 * packing.bits), (-2 * packing.bits, None)))
    stored = hlo.reshape(hlo.bitcast(rest, UI8), (*outer, blocks, packing.bits // 4, GROUP))
    if packing.bits == 4:
        stored = hlo.concatenate([hlo.and_(stored, 15), hlo.apply("shift_right_logical", stored, 4)], len(outer) + 1)
    if packing.has_zero_points:
        head = hlo.reshape(head, shape)
        scales, zeros = hlo.bitcast(hlo.and_(head, -16), F32), hlo.convert(hlo.and_(head, 15), F32)
    else:
        scales, zeros = hlo.reshape(hlo.bitcast(head, BF16), shape), hlo.constant(packing.offset, F32)
    levels = hlo.subtract(hlo.convert(stored, F32), zeros)
    weights = hlo.reshape(hlo.multiply(levels, hlo.convert(scales, F32)), (*outer, blocks * BLOCK))
    return hlo.slice_along(weights, -1, 0, channels)
