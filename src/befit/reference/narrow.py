"""Narrow weights and the products that take them (see `dialects/packing.py`)."""

import numpy as np

from befit.dialects.packing import (
    BLOCK,
    GROUP,
    INT8,
    LEFT_CORRECTIONS,
    LEFT_SCALES,
    Packing,
    packing_of,
    packing_with,
)
from befit.ir import Operation
from befit.ir.dtypes import Array


def _weights(words: Array) -> Array:
    """From [..., word] to float32 [..., term]."""
    packing, words = packing_with(words.shape[-1]), np.ascontiguousarray(words)
    head, stored = words[..., : -2 * packing.bits], words[..., -2 * packing.bits :].view(np.uint8)
    levels = stored if packing is INT8 else np.concatenate([stored & 15, stored >> 4], -1)
    bits = head & -16 if packing.has_zero_points else head.view(np.uint16).astype(np.uint32) << 16
    zeros = np.repeat(head & 15, GROUP, -1) if packing.has_zero_points else packing.offset
    steps: Array = (levels.astype(np.int16) - zeros).astype(np.float32)
    return np.asarray(steps * np.repeat(bits.view(np.float32), GROUP, -1))


def widen(op: Operation, panels: Array) -> Array:
    stack, columns, taps, channels = op.result.shape
    weights = _weights(np.moveaxis(panels, -1, 2))
    return weights.reshape(stack, -1, taps, panels.shape[3] * BLOCK)[:, :columns, :, :channels]


def side_by_side(op: Operation, panels: Array) -> Array:
    columns: Array = np.moveaxis(panels[0], 0, -2)
    return columns.reshape(*op.result.shape[:-1], -1)[..., : op.result.shape[-1]]


def quantize(op: Operation, source: Array) -> Array:
    packing, groups = packing_of(op), source.reshape(*source.shape[:-1], BLOCK // GROUP, GROUP)
    assert packing
    with np.errstate(all="ignore"):
        sizes, share = np.abs(groups), np.float32(1 / 127)
        if packing is INT8:
            sizes, share = sizes[..., ::2] / 2 + sizes[..., 1::2] / 2, np.float32(2 / 127)
        scales = np.maximum(sizes.max(-1, keepdims=True) * share, np.finfo(np.float32).tiny)
        ratios = groups * (1 / scales)
    levels = np.rint(np.where(np.isnan(ratios), np.copysign(1, groups), ratios)).astype(np.int8)
    corrections = levels.sum(-1, np.int32) * np.int32(-packing.offset)
    parts = levels.reshape(source.shape), scales[..., 0], corrections
    return np.concatenate([np.ascontiguousarray(part).view(np.int32) for part in parts], -1)


def unpacked(packing: Packing, left: Array, right: Array) -> tuple[Array, Array]:
    """The operands with a number for each term."""
    words = np.ascontiguousarray(np.swapaxes(right, -1, -2))
    if not packing.is_scaled:
        terms = words.view(np.int8)[..., [0, 2, 1, 3] if left.itemsize == 2 else slice(None)]
        return left, np.swapaxes(terms, -1, -2)
    left = np.ascontiguousarray(left)
    scales = left[..., LEFT_SCALES:LEFT_CORRECTIONS].view(np.float32).astype(np.float64)
    levels = left[..., :LEFT_SCALES].view(np.int8)
    with np.errstate(invalid="ignore"):
        return np.where(levels == 0, 0, levels * np.repeat(scales, GROUP, -1)), np.swapaxes(_weights(words), -1, -2)
