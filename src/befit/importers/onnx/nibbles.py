"""Weights of 4 bits take the form in which they are used, while the model is read.

A file with open sizes keeps the graph and its constants. Were a rule to repack them, the file would hold both forms.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from befit.dialects.packing import BLOCK, GROUP, PANEL, UINT4, widening, words_of
from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.writing import GraphBuilder
from befit.ir import Attribute, DenseElementsAttr, IntegerAttr, Value
from befit.ir.dtypes import Array, element_of

_MIDDLE = 8


class Node(NamedTuple):
    name: str
    operands: Sequence[Value | None]
    attributes: Mapping[str, Attribute]

    def number(self, name: str, default: int = 0) -> int:
        return given.value if isinstance(given := self.attributes.get(name), IntegerAttr) else default


class Repacking:
    def __init__(self) -> None:
        self.arrays: dict[Value, Array] = {}
        """Of the initialisers, also as subgraphs see them."""
        self._dequantised: dict[Value, Node] = {}

    def replacement(self, builder: GraphBuilder, node: Node) -> Value | None:
        """The node's one result, if it had best be made in another way."""
        match node.name:
            case "com.microsoft.MatMulNBits":
                return self._in_integers(builder, node)
            case "com.microsoft.GatherBlockQuantized":
                return self._from_bytes(builder, node)
            case "MatMul" if (right := node.operands[1]) in self._dequantised and right and node.operands[0]:
                return self._as_one_product(builder, node.operands[0], self._dequantised[right])
        return None

    def note(self, node: Node, results: Sequence[Value]) -> None:
        if node.name == "DequantizeLinear" and results:
            self._dequantised[results[0]] = node

    def erase_unused(self) -> None:
        """Once all is read. They would keep the weights in their old form."""
        for value in self._dequantised:
            if value.producer and not value.users:
                value.producer.erase()

    def _known(self, node: Node, *places: int) -> tuple[Array, Array, Array | None] | None:
        """The levels, the scales and any zero points."""
        levels, scales, zeros = ([*node.operands, None][min(at, len(node.operands))] for at in places)
        if levels and scales and all(x in self.arrays for x in (levels, scales, zeros or scales)):
            return self.arrays[levels], self.arrays[scales], self.arrays[zeros] if zeros else None
        return None

    def _in_integers(self, builder: GraphBuilder, node: Node) -> Value | None:
        """Only this level of accuracy lets the other operand be quantised too."""
        (x, *_, groups, bias), known = [*node.operands, *[None] * 3][:6], self._known(node, 1, 2, 3)
        depth, columns, block = map(node.number, ("K", "N", "block_size"))
        if not (x and known) or groups or (node.number("accuracy_level"), node.number("bits", 4)) != (4, 4):
            return None
        (weights, scales, zeros), blocks = known, -(-depth // max(block, 1))
        if block % GROUP or min(depth, columns, block) < 1 or (zeros is not None and zeros.dtype != np.uint8):
            return None
        scales = scales.reshape(columns, blocks)
        zeros = np.full(scales.shape, _MIDDLE, np.uint8) if zeros is None else _unpacked(zeros, columns, blocks)
        panels = _in_panels(block, _unpacked(weights, columns, depth), scales, zeros)
        hlo = Hlo(builder.block, location=builder.location)
        wide = hlo.reshape(widening(hlo, panels, (1, columns, 1, depth)), (columns, depth))
        (product,) = builder.node(
            "onnx.MatMul", [x, hlo.transpose(hlo.convert(wide, element_of(scales.dtype)), (1, 0))]
        )
        return builder.node("onnx.Add", [product, bias])[0] if bias else product

    def _as_one_product(self, builder: GraphBuilder, x: Value, right: Node) -> Value | None:
        """As a `MatMulNBits`, which holds two to a byte. As a tensor, each would take a byte."""
        known, block = self._known(right, 0, 1, 2), right.number("block_size")
        if not known or not _has_nibbles(*known) or known[0].ndim != 2 or right.number("output_dtype"):
            return None
        (levels, scales, zeros), (depth, columns) = known, known[0].shape
        if right.number("axis", 1) % 2 or block < 1 or scales.shape != (-(-depth // block), columns):
            return None
        weights = _packed(np.pad(levels.T, [(0, 0), (0, -depth % 8)]))  # to whole words
        arrays = [weights, np.ascontiguousarray(scales.T), _packed(_or_zeros(zeros, levels, scales).T)]
        sizes = {"K": IntegerAttr(depth), "N": IntegerAttr(columns), "block_size": IntegerAttr(block)}
        return builder.node("onnx.com.microsoft.MatMulNBits", [x, *map(builder.constant, arrays)], 1, **sizes)[0]

    def _from_bytes(self, builder: GraphBuilder, node: Node) -> Value | None:
        """The same op takes a table of bytes too."""
        known, (_, indices, scales, *_) = self._known(node, 0, 2, 3), node.operands
        if not (known and indices and scales) or not _has_nibbles(*known) or known[0].shape[-1] % 2:
            return None
        if (node.number("quantize_axis", 1) + 1) % known[0].ndim or node.number("bits", 4) != 4:
            return None
        table, zeros = (builder.constant(_packed(x)) for x in (known[0], _or_zeros(known[2], *known[:2])))
        kept = {name: x for name, x in node.attributes.items() if name.endswith(("_axis", "_size"))}
        return builder.node(f"onnx.{node.name}", [table, indices, scales, zeros], 1, **kept)[0]


def _has_nibbles(levels: Array, scales: Array, zeros: Array | None) -> bool:
    is_matched = zeros is None or (zeros.dtype, zeros.shape) == (levels.dtype, scales.shape)
    return levels.dtype.name in ("int4", "uint4") and levels.ndim == scales.ndim > 1 and levels.size > 0 and is_matched


def _or_zeros(zeros: Array | None, levels: Array, scales: Array) -> Array:
    return np.zeros(scales.shape, levels.dtype) if zeros is None else zeros


def _packed(nibbles: Array) -> Array:
    """Along the last axis. Signed ones all grow by 8, which their differences do not show."""
    levels = (nibbles.astype(np.int8) + _MIDDLE * (nibbles.dtype.name == "int4")).astype(np.uint8)
    levels = np.pad(levels, [*[(0, 0)] * (levels.ndim - 1), (0, levels.shape[-1] % 2)])
    return np.ascontiguousarray(levels[..., ::2] | levels[..., 1::2] << 4)


def _unpacked(data: Array, rows: int, count: int) -> Array:
    levels = np.stack([data & 15, data >> 4], -1).reshape(rows, -1)[:, :count]
    return levels.reshape(rows, count)  # which fails if the rows are too short


def _in_panels(block_size: int, levels: Array, scales: Array, zeros: Array) -> DenseElementsAttr:
    blocks = -(-levels.shape[1] // BLOCK)

    def by_block(x: Array, count: int) -> Array:
        padded = np.pad(x, [(0, -len(x) % PANEL), (0, blocks * count)])[:, : blocks * count]
        return padded.reshape(1, -1, PANEL, 1, blocks, count)

    scales, zeros = (
        by_block(x.repeat(block_size // GROUP, 1), BLOCK // GROUP) for x in (scales.astype(np.float32), zeros)
    )
    return DenseElementsAttr.of(np.moveaxis(words_of(UINT4, by_block(levels, BLOCK), scales, zeros), 2, -1))
