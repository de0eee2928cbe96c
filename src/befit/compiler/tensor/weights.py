"""Packing the right operands of products into panels, and storing each weight only once.

A panel is one cache line wide and as deep as the sum, so a tile reads it front to back. The layout depends on no CPU
and no argument's shape.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from befit.compiler.narrowing.uses import is_lookup
from befit.dialects import flow
from befit.dialects.flow import product_depth
from befit.dialects.packing import PANEL, packing_of
from befit.dialects.stablehlo.attributes import GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.model.storage import release_pages
from befit.ir import DenseElementsAttr, Module, Operation, Value
from befit.ir.dtypes import element_bytes
from befit.kernels.views import AFFINE_VIEWS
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

    def note(self, folded: Operation, source: Value, result: Value) -> None:
        """`folded` has made the constant `result` of the constant `source`."""
        if folded.name == "stablehlo.reshape":
            shape = folded.operands[0].shape
            self.derive(source, result, lambda hlo, value: hlo.reshape(value, shape))
        elif folded.name == "stablehlo.transpose":
            order = inverse(folded.integers("permutation"))
            self.derive(source, result, lambda hlo, value: hlo.transpose(value, order))
        elif folded.name == "stablehlo.bitcast_convert":
            element = source.element
            self.derive(source, result, lambda hlo, value: hlo.bitcast(value, element))

    def restored(self, hlo: Hlo, stored: DenseElementsAttr) -> Value:
        """The weight as the model has it, from another layout of it."""
        value = hlo.create("stablehlo.constant", (), [stored.type], {"value": stored}).result
        for undo in self.of(stored).undo:
            value = undo(hlo, value)
        return value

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
            op.replace([origins.restored(Hlo.ahead_of(op), layouts[weight])])


def _constants(module: Module) -> list[tuple[Operation, DenseElementsAttr]]:
    ops = (op for op in module.walk() if op.name == "stablehlo.constant")
    return [(op, value) for op in ops if isinstance(value := op.attributes.get("value"), DenseElementsAttr)]


def pack_right_operands(function: Operation, origins: Origins) -> None:
    """Constants are packed now, and loop invariants before their loop. A task lays out the rest as it goes."""
    packed: dict[tuple[Value, int], Value] = {}
    for op in [op for op in function.walk() if op.name == "flow.product"]:
        hlo, outer_rank = Hlo.ahead_of(op), len(op.result.shape) - 1
        if packing_of(op):
            _keep_steps_whole(op)
        if ready := made_by(op.operands[1], "flow.panels"):
            (panels,), shape = ready.operands, ready.result.shape
            panels = hlo.reshape(panels, (*shape[:outer_rank], -1, *shape[outer_rank:-1], PANEL))
            op.set_operands([op.operands[0], _unpacked(hlo, panels, shape, outer_rank)])
            continue
        widening = made_by(op.operands[1], "stablehlo.convert")
        right = widening.operands[0] if widening else op.operands[1]
        rows, columns = op.result.tensor.size * product_depth(op) // right.tensor.size, right.shape[-1]
        is_reused = constant_of(right) or is_outside_loop(right, op) or surely(rows >= _ROWS_TO_PACK)
        is_wide = not is_open(columns) and columns * element_bytes(right.element) > CACHE_LINE
        if (is_wide and is_reused) or packing_of(op):
            if (right, outer_rank) not in packed:
                packed[right, outer_rank] = _packed(right, outer_rank, origins)
            view = _unpacked(hlo, packed[right, outer_rank], right.shape, outer_rank)
            op.set_operands([op.operands[0], hlo.convert(view, op.operands[1].element)])
    _look_up_in_panels(function, origins, list(packed.values()))


def _keep_steps_whole(reader: Operation) -> None:
    """A step of a packed left operand must lie in one piece, so a view that might scatter it is stored."""
    while view := made_by(reader.operands[0], "stablehlo.reshape", "flow.windows"):
        reader = view
    if made_by(source := reader.operands[0], *AFFINE_VIEWS, "stablehlo.dynamic_slice"):
        reader.set_operands([flow.stage(Hlo.ahead_of(reader), source), *reader.operands[1:]])


def _look_up_in_panels(function: Operation, origins: Origins, packed: list[Value]) -> None:
    """A table of embeddings that a product has packed too is read there, and so is stored once."""
    layouts = {origins.of(panels).weight: panels for value in packed if (panels := constant_of(value))}
    for op in [op for op in function.walk() if is_lookup(op)] if layouts else ():
        widening = made_by(op.operands[0], "stablehlo.convert")
        if (table := constant_of((widening or op).operands[0])) and table in layouts:
            hlo, panels = Hlo.ahead_of(op), layouts[table]
            view = hlo.convert(origins.restored(hlo, panels), op.result.element)
            rows, rank = hlo.reshape(op.operands[1], op.result.shape[:-1]), len(op.result.shape)
            numbers = GatherDimensions((rank - 1,), (0,), (), (), (0,), rank - 1)
            op.replace([hlo.gather(view, rows, numbers, (1, view.shape[1]))])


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
    return flow.stage(hlo, hlo.transpose(hlo.reshape(padded, split), order))


def _unpacked(hlo: Hlo, panels: Value, shape: tuple[int, ...], outer_rank: int) -> Value:
    rank = len(shape)
    ordered = hlo.transpose(panels, [*range(outer_rank), *range(outer_rank + 1, rank), outer_rank, rank])
    return hlo.slice_along(hlo.reshape(ordered, (*shape[:-1], -1)), rank - 1, 0, shape[-1])
