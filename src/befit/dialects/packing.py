"""How the operands of a `flow.product` lie in memory when they are narrower than its sums.

The right operand is made of 32-bit *words*, each with several terms of one column. So it is cut into the same panels
as one of floats. One step along the depth takes the last dimension of the left operand, and as many words of the right
one as its last dimension but one has:

    packing    sums  terms  left operand                   right operand
    bytes      i32     4    4 of i8, ui8 or i16            1 word of signed bytes. For i16, in the order 0, 2, 1, 3
    paired     i32     4    4 of ui8                       the same, and |b0 + b1| and |b2 + b3| are at most 128
    int8       f32    64    20 words from `flow.quantize`  1 word of scales, 16 of bytes that hold a level plus 128
    int4       f32    64    the same                       1 word of scales, 8 of nibbles that hold a level plus 8
    uint4      f32    64    the same                       2 words of scales, 8 of nibbles that hold a level

The 64 terms are a *block* of two *groups*, and each group has its own scale on either side. On the right those are two
bfloat16. Or with uint4 each is a float32, whose lowest four bits are replaced by the group's zero point. The first
group has the low nibbles. The left side has 64 signed bytes, two float32 scales, and for each group what makes up for
the right side's offset: the sum of its levels, times minus that offset. For uint4 the offset counts as 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from befit.ir import F32, Builder, DenseElementsAttr, Operation, StringAttr, TensorType, Value
from befit.ir.dtypes import Array

PACKING = "packing"
GROUP, BLOCK, PANEL = 32, 64, 16
LEFT_WORDS, LEFT_SCALES, LEFT_CORRECTIONS = 20, 16, 18
"""A block's words on the left, and where its scales and corrections begin."""

WIDEN = "befit.widen"
"""The target of a custom call that gives the float32 [stack, column, tap, channel] which narrowed weights stand for.
Its operand is [stack, panel, tap, block, word, column in the panel]."""


class Packing(NamedTuple):
    name: str
    words: int = 1
    """Of the right operand, in one step."""
    bits: int = 8
    offset: int = 0
    has_zero_points: bool = False

    @property
    def is_scaled(self) -> bool:
        return self.words > 1

    @property
    def terms(self) -> int:
        """In one step."""
        return BLOCK if self.is_scaled else 4


BYTES, PAIRED = Packing("bytes"), Packing("paired")
INT8, INT4, UINT4 = Packing("int8", 17, 8, 128), Packing("int4", 9, 4, 8), Packing("uint4", 10, 4, 1, True)
PACKINGS = {each.name: each for each in (BYTES, PAIRED, INT8, INT4, UINT4)}


def packing_of(op: Operation) -> Packing | None:
    if PACKING not in op.attributes:
        return None
    if op.string(PACKING) not in PACKINGS:
        raise op.error(f"needs a packing among {', '.join(PACKINGS)}")
    return PACKINGS[op.string(PACKING)]


def is_widening(op: Operation | None) -> bool:
    return op is not None and op.name == "stablehlo.custom_call" and op.string("call_target_name") == WIDEN


def packing_with(words: int) -> Packing:
    return next(each for each in (INT8, INT4, UINT4) if each.words == words)


def words_of(packing: Packing, levels: Array, scales: Array, zeros: Array | int = 0) -> Array:
    """From unsigned bytes by [..., term] and float32 by [..., group], to [..., word]."""
    stored = levels if packing.bits == 8 else levels[..., :GROUP] | levels[..., GROUP:] << 4
    bits = np.ascontiguousarray(scales).view(np.uint32)
    first = bits & 0xFFFF_FFF0 | zeros if packing.has_zero_points else (bits >> 16).astype(np.uint16)
    return np.concatenate([first.view(np.int32), np.ascontiguousarray(stored).view(np.int32)], -1)


def widening(hlo: Builder, panels: DenseElementsAttr, shape: Sequence[int]) -> Value:
    constant = hlo.create("stablehlo.constant", (), [panels.type], {"value": panels}).result
    target = {"call_target_name": StringAttr(WIDEN)}
    return hlo.create("stablehlo.custom_call", [constant], [TensorType(tuple(shape), F32)], dict(target)).result
