"""Packing the right operands of products into panels, and storing each weight only once.

A panel is one cache line wide and as deep as the sum, so a tile reads it front to back. The layout depends on no CPU
and no argument's shape.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from befit.dialects.flow import product_depth
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.model.storage import release_pages
from befit.ir import DenseElementsAttr, Module, Operation, Value
from befit.ir.dtypes import element_bytes
from befit.machine import CACHE_LINE
from befit.passes.simplify.matching import constant_of, inverse, is_outside_loop, made_by
from befit.sizes import is_open, surely

Undo = Callable[[Hlo, Value], Value]

_METADATA = "weight origins"
_ROWS_TO_PACK = 384
"""From how many rows on a dispatch of its own packs a right operand that changes."""


@dataclass(frozen=True)
class Origin:
    weight: DenseElementsAttr
    undo: tuple[Undo, ...] = ()
    """The steps that lead back to `weight`, in order."""


class Origins:
    """Remembers which constants are no more than another layout of one that the model came with."""

    def __init__(self, module: Module) -> None:
        self._of: weakref.WeakKeyDictionary[DenseElementsAttr, Origin] = weakref.WeakKeyDictionary()
        module.metadata[_METADATA] = self

    def of(self, constant: DenseElementsAttr) -> Origin:
        return self._of.get(constant) or Origin(constant)

    def note(self, folded: Operation, result: Value) -> None:
        """`folded` has been replaced by the constant `result`."""
        if folded.name == "stablehlo.reshape":
            shape = folded.operands[0].shape
            self.derive(folded.operands[0], result, lambda hlo, value: hlo.reshape(value, shape))
        elif folded.name == "stablehlo.transpose":
            order = inverse(folded.integers("permutation"))
            self.derive(folded.operands[0], result, lambda hlo, value: hlo.transpose(value, order))

    def derive(self, source: Value, result: Value, undo: Undo) -> None:
        old, new = constant_of(source), constant_of(result)
        if old and new and not new.is_splat and new not in self._of and (origin := self.of(old)).weight is not new:
            self._of[new] = Origin(origin.weight, (undo, *origin.undo))


def in_stored_layouts(model: Module, lowered: Module) -> None:
    """Rewrite each weight of `model` as the layout that `lowered` reads, and the StableHLO ops that undo it."""
    origins = lowered.metadata.get(_METADATA)
    if not isinstance(origins, Origins):
        return
    used = dict.fromkeys(constant for _, constant in _constants(lowered))
    layouts = {origins.of(constant).weight: constant for constant in used}
    for op, weight in _constants(model):
        if weight in layouts and weight not in used:
            hlo, stored = Hlo.ahead_of(op), layouts[weight]
            value = hlo.create(op.name, (), [stored.type], {"value": stored}).result
            for undo in origins.of(stored).undo:
                value = undo(hlo, value)
            op.replace([value])


def _constants(module: Module) -> list[tuple[Operation, DenseElementsAttr]]:
    ops = (op for op in module.walk() if op.name == "stablehlo.constant")
    return [(op, value) for op in ops if isinstance(value := op.attributes.get("value"), DenseElementsAttr)]


def pack_right_operands(function: Operation, origins: Origins) -> None:
    """Constants are packed now, and loop invariants before their loop. A task lays out the rest as it goes."""
    packed: dict[tuple[Value, int], Value] = {}
    for op in [op for op in function.walk() if op.name == "flow.product"]:
        widening = made_by(op.operands[1], "stablehlo.convert")
        right = widening.operands[0] if widening else op.operands[1]
        outer_rank, columns = len(op.result.shape) - 1, right.shape[-1]
        rows = op.result.tensor.size * product_depth(op) // right.tensor.size
        is_reused = constant_of(right) or is_outside_loop(right, op) or surely(rows >= _ROWS_TO_PACK)
        if not is_open(columns) and columns * element_bytes(right.element) > CACHE_LINE and is_reused:
            if (right, outer_rank) not in packed:
                packed[right, outer_rank] = _packed(right, outer_rank, origins)
            hlo = Hlo.ahead_of(op)
            view = _unpacked(hlo, packed[right, outer_rank], right.shape, outer_rank)
            op.set_operands([op.operands[0], hlo.convert(view, op.result.element)])


def _packed(right: Value, outer_rank: int, origins: Origins) -> Value:
    """From [outer..., depth..., column] to [outer..., panel, depth..., column in the panel]."""
    block, producer, shape = right.block, right.producer, right.shape
    assert block
    hlo = Hlo.behind(producer) if producer else Hlo(block, block.first)
    width = CACHE_LINE // element_bytes(right.element)
    rank, padding = len(shape), -shape[-1] % width
    split, order = (*shape[:-1], -1, width), [*range(outer_rank), rank - 1, *range(outer_rank, rank - 1), rank]
    if (constant := constant_of(right)) and not is_open(*shape):
        array = np.pad(constant.array, [(0, 0)] * (rank - 1) + [(0, padding)]) if padding else constant.array
        panels = hlo.constant(array.reshape(split).transpose(order))
        release_pages(constant.data)
        origins.derive(right, panels, lambda hlo, value: _unpacked(hlo, value, shape, outer_rank))
        return panels
    padded = hlo.pad(right, 0, [0] * rank, [0] * (rank - 1) + [padding])
    panels = hlo.transpose(hlo.reshape(padded, split), order)
    return hlo.create("flow.stage", [panels], [panels.type]).result


def _unpacked(hlo: Hlo, panels: Value, shape: tuple[int, ...], outer_rank: int) -> Value:
    rank = len(shape)
    ordered = hlo.transpose(panels, [*range(outer_rank), *range(outer_rank + 1, rank), outer_rank, rank])
    return hlo.slice_along(hlo.reshape(ordered, (*shape[:-1], -1)), rank - 1, 0, shape[-1])
