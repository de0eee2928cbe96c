"""Where each op that only moves data takes its elements from. Fusion, layouts, registers and kernels all ask here.

There are two kinds. An *affine view* reads its operand at a position that is a linear function of its own. An *overlay*
lays pieces over a background, as `pad` does.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from befit.dialects.stablehlo.builder import padding_attribute
from befit.ir import Attribute, DenseArrayAttr, IntegerAttr, Operation, Value
from befit.ir.dtypes import Array
from befit.kernels.indices import Index

Place = TypeVar("Place", Index, Array)

AFFINE_VIEWS = frozenset(
    {"stablehlo.broadcast_in_dim", "stablehlo.transpose", "stablehlo.slice", "stablehlo.reverse", "flow.windows"}
)
OVERLAYS = frozenset({"stablehlo.pad", "stablehlo.concatenate", "flow.insert"})

_ONE_FOR_EACH_DIMENSION = {
    "start_indices", "limit_indices", "strides", "edge_padding_low", "edge_padding_high", "interior_padding",
    "window_dimensions", "window_strides", "base_dilations", "window_dilations",
}  # fmt: skip


def operand_indices(op: Operation, at: Sequence[Place]) -> list[Place]:
    """Which element of its operand an affine view holds at `at`."""
    shape = op.operands[0].shape
    match op.name:
        case "stablehlo.broadcast_in_dim":
            return [at[dim] * (size != 1) for dim, size in zip(op.integers("broadcast_dimensions"), shape)]
        case "stablehlo.transpose":
            return [at[op.integers("permutation").index(dim)] for dim in range(len(shape))]
        case "stablehlo.slice":
            steps = zip(at, op.integers("start_indices"), op.integers("strides"))
            return [i * step + start for i, start, step in steps]
        case "stablehlo.reverse":
            return [i * -1 + (shape[dim] - 1) if dim in op.integers("dimensions") else i for dim, i in enumerate(at)]
        case "flow.windows":
            taps = zip(at, at[len(shape) :], op.integers("strides"), op.integers("dilations"))
            return [window * stride + tap * dilation for window, tap, stride, dilation in taps]
    raise op.error("cannot be part of a fused kernel")


class Piece(NamedTuple):
    """It begins at `starts` in the result, with its elements `steps` apart. What lies outside is cut off."""

    value: Value
    starts: Sequence[int]
    steps: Sequence[int]


def overlay_of(op: Operation) -> tuple[list[Piece], Value | None]:
    """The pieces, and what shows between them: a scalar, a tensor of the result's shape, or nothing."""
    first, rank = op.operands[0], len(op.result.shape)
    if op.name == "stablehlo.pad":
        steps = [gap + 1 for gap in op.integers("interior_padding")]
        return [Piece(first, op.integers("edge_padding_low"), steps)], op.operands[1]
    if op.name == "flow.insert":
        return [Piece(op.operands[1], op.integers("starts"), [1] * rank)], first
    along = op.integer("dimension")
    starts = itertools.accumulate((x.shape[along] for x in op.operands), initial=0)
    pieces = zip(op.operands, starts)
    return [Piece(x, [start * (dim == along) for dim in range(rank)], [1] * rank) for x, start in pieces], None


def untouched_dims(op: Operation, operand: Value) -> dict[int, int]:
    """The dimensions of the result that are whole dimensions of this operand, element for element."""
    shape = op.result.shape
    if op.name in OVERLAYS:
        placed = [piece for piece in overlay_of(op)[0] if piece.value is operand]
        same = (dim for dim, (size, own) in enumerate(zip(shape, operand.shape)) if size == own)
        return {dim: dim for dim in same if all((each.starts[dim], each.steps[dim]) == (0, 1) for each in placed)}
    at = [Index.symbol(size) for size in shape]
    pairs = ((at.index(i), dim) for dim, i in enumerate(operand_indices(op, at)) if i.terms and i in at)
    return {dim: source for dim, source in pairs if shape[dim] == operand.shape[source]}


def element_numbers(op: Operation) -> Array:
    """For each element of the result, its number among the elements of all the operands, one after another."""
    at, ends = list(np.indices(op.result.shape)), itertools.accumulate(x.tensor.size for x in op.operands)
    numbers = {x: np.arange(end - x.tensor.size, end).reshape(x.shape) for x, end in zip(op.operands, ends)}
    if op.name == "stablehlo.reshape":
        return numbers[op.operands[0]].reshape(op.result.shape)
    if op.name in AFFINE_VIEWS:
        return np.broadcast_to(numbers[op.operands[0]][tuple(operand_indices(op, at))], op.result.shape)
    pieces, background = overlay_of(op)
    result = np.array(np.broadcast_to(numbers[background] if background else 0, op.result.shape))
    for value, starts, steps in pieces:
        places = [np.arange(size) * step + start for size, start, step in zip(value.shape, starts, steps)]
        inside = [(each >= 0) & (each < size) for each, size in zip(places, result.shape)]
        result[np.ix_(*(each[kept] for each, kept in zip(places, inside)))] = numbers[value][np.ix_(*inside)]
    return result


def grouped(array: Array, *groups: Sequence[int]) -> Array:
    """With one dimension for each group of dimensions, and a last one for all the others."""
    listed = [dim for group in groups for dim in group]
    order = [*listed, *(dim for dim in range(array.ndim) if dim not in listed)]
    return array.transpose(order).reshape([*(math.prod(array.shape[dim] for dim in group) for group in groups), -1])


def before_transposing(op: Operation, order: Sequence[int]) -> dict[str, Attribute]:
    """For an op that keeps its dimensions in place: the attributes with which it runs ahead of a transposition."""
    undo, moved = np.argsort(order), dict[str, Attribute]()
    for name in op.attributes:
        if name in _ONE_FOR_EACH_DIMENSION:
            moved[name] = DenseArrayAttr.of(np.take(op.integers(name), undo))
        elif name == "padding":
            moved[name] = padding_attribute(op.integers(name)[2 * dim : 2 * dim + 2] for dim in undo)
        elif name == "dimension":
            moved[name] = IntegerAttr(order[op.integer(name)])
    return moved
