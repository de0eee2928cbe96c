"""Rounding weights to the levels and scales of a packing (see `dialects/packing.py`)."""

import numpy as np

from befit.dialects.packing import BLOCK, GROUP, PANEL, Packing, words_of
from befit.ir.dtypes import Array

_ELEMENTS_AT_A_TIME = 1 << 16
_REACHES = {8: (0, -0.75, -1.5, -2.25, -3, -3.75), 4: (0, -0.9, -0.45, 0.35, 0.7, 1.1)}
"""How many steps beyond the farthest level a group's largest weight is put, for each scale that is tried."""
_LEAST_SCALE = np.float32(2.0**-126)


def in_panels(weights: Array, packing: Packing) -> Array:
    """From [stack, column, tap, channel] to the operand of `WIDEN`."""
    stack, columns, taps, channels = weights.shape
    panels, blocks = -(-columns // PANEL), -(-channels // BLOCK)
    words = np.empty((stack, panels, taps, blocks, packing.words, PANEL), np.int32)
    step = max(_ELEMENTS_AT_A_TIME // (PANEL * taps * channels), 1)
    for matrix, packed in zip(weights, words):
        for first in range(0, panels, step):
            part = matrix[first * PANEL : (first + step) * PANEL].astype(np.float32)
            padded = np.pad(part, [(0, -len(part) % PANEL), (0, 0), (0, -channels % BLOCK)])
            by_column = _words(padded.reshape(-1, GROUP), packing).reshape(-1, PANEL, taps, blocks, packing.words)
            packed[first : first + step] = np.moveaxis(by_column, 1, -1)
    return words


def _words(groups: Array, packing: Packing) -> Array:
    terms = np.ascontiguousarray(groups.T)  # NumPy is quick along long rows
    scales = _best_scales(terms, packing)
    stored = (_levels(terms / scales, packing) + packing.offset).T.astype(np.uint8, order="C").reshape(-1, BLOCK)
    return words_of(packing, stored, scales.reshape(-1, BLOCK // GROUP))


def _levels(ratios: Array, packing: Packing) -> Array:
    levels: Array = np.rint(ratios)
    return np.clip(levels, -packing.offset, packing.offset - 1, out=levels)


def _best_scales(terms: Array, packing: Packing) -> Array:
    """Of a few, the one with the least squared error. Its sign puts the largest weight on the negative side, which has
    one level more."""
    highest, lowest = terms.max(0), terms.min(0)
    largest = np.where(highest > -lowest, highest, lowest)
    tried, errors = [], []
    for reach in _REACHES[packing.bits]:
        scales = _as_bfloat16(largest / np.float32(-packing.offset - reach))
        misses = terms / scales
        misses -= _levels(misses, packing)
        tried.append(scales)
        errors.append(np.square(misses, out=misses).sum(0) * np.square(scales / tried[0]))
    return np.asarray(np.choose(np.argmin(errors, 0), tried))


def _as_bfloat16(scales: Array) -> Array:
    rounded = (scales.view(np.uint32) + 0x8000 & 0xFFFF_0000).view(np.float32)
    return np.where(np.abs(rounded) < _LEAST_SCALE, _LEAST_SCALE, rounded)
