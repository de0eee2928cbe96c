"""How an op reads a weight: which of the weight's elements are summed together, behind whatever views."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, GatherDimensions
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.ir import FloatType, Operation, Value
from befit.kernels.indices import Index, Irregular, Position
from befit.kernels.views import operand_indices
from befit.passes.simplify.matching import constant_of, made_by, wide_dims
from befit.sizes import is_open

VIEWS = tuple(f"stablehlo.{name}" for name in ("convert", "dynamic_slice", "reshape", "transpose"))
Runs = tuple[tuple[int, int], ...]
"""Sizes, each with its stride in the weight."""


class Arrangement(NamedTuple):
    """A weight seen as a stack of matrices, with each column's terms by tap and channel."""

    stack: Runs
    columns: Runs
    taps: Runs
    channels: Runs

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(size for size, _ in runs) for runs in self)

    def permutation(self) -> tuple[list[int], list[int]] | None:
        """The shape to give the weight, and the order of its dimensions that is this arrangement."""
        runs = [run for role in self for run in role]
        stored = sorted(runs, key=lambda run: -run[1])
        shape = [size for size, _ in stored]
        is_dense = all(stride == math.prod(shape[at + 1 :]) for at, (_, stride) in enumerate(stored))
        return (shape, [stored.index(run) for run in runs]) if is_dense else None


class Use(NamedTuple):
    weight: Value
    """A constant, or the widening of a narrow one."""
    operand: int
    arrangement: Arrangement
    column_dims: list[int]
    channel_dims: list[int]
    """Those of the operand, in the arrangement's order."""
    layer: Value | None
    """Which matrix of the stack, as the start of a dynamic slice."""


def source_of(value: Value) -> Value:
    while isinstance(value.element, FloatType) and (view := made_by(value, *VIEWS)) and not is_lookup(view):
        value = view.operands[0]
    return value


def readers_of(value: Value) -> Iterator[tuple[Operation, int]]:
    """The ops that do more than view it, with the number of the operand."""
    for user in value.users:
        if user.name in VIEWS and isinstance(user.result.element, FloatType) and not is_lookup(user):
            yield from readers_of(user.result)
        else:
            yield from ((user, at) for at, operand in enumerate(user.operands) if operand is value)


def use_of(op: Operation, operand: int) -> Use | None:
    """For a dot, a plain convolution, or a lookup of whole rows."""
    value = op.operands[operand]
    weight, dims = source_of(value), range(len(value.shape))
    if not (constant_of(weight) or is_widening(weight.producer)) or is_open(*value.shape):
        return None
    match op.name, operand:
        case "stablehlo.dot_general", _:
            dot = op.get("dot_dimension_numbers", DotDimensions)
            summed = dot.rhs_contracting_dimensions if operand else dot.lhs_contracting_dimensions
            if dot.lhs_batching_dimensions:
                return None
            return _traced(weight, op, operand, [dim for dim in dims if dim not in summed], [], summed)
        case "stablehlo.convolution", 1:
            conv, window = op.get("dimension_numbers", ConvDimensions), window_of(op)
            if {*group_counts(op), *window.base_dilations} != {1} or any(window.reversal):
                return None
            features = [conv.kernel_output_feature_dimension], [conv.kernel_input_feature_dimension]
            return _traced(weight, op, operand, features[0], conv.kernel_spatial_dimensions, features[1])
        case _, 0 if is_lookup(op):
            return _traced(weight, op, operand, [0], [], [1])
    return None


def is_lookup(op: Operation) -> bool:
    """Whether it takes whole rows of a matrix, by numbers in its second operand. Of one row, a gather is a slice."""
    shape = op.operands[0].shape if op.name in ("stablehlo.gather", "stablehlo.dynamic_slice") else ()
    if len(shape) != 2 or op.integers("slice_sizes") != (1, shape[1]):
        return False
    if op.name == "stablehlo.dynamic_slice":
        return True
    numbers, last = op.get("dimension_numbers", GatherDimensions), len(op.result.shape) - 1
    return (numbers.start_index_map, numbers.offset_dims, numbers.collapsed_slice_dims) == ((0,), (last,), (0,))


def _traced(
    weight: Value, op: Operation, operand: int, columns: Sequence[int], taps: Sequence[int], channels: Sequence[int]
) -> Use | None:
    value = op.operands[operand]
    symbols = [Index.symbol(size) for size in value.shape]
    position, layers = Position(value.shape, symbols), list[tuple[Value, int, Index]]()
    try:
        while value is not weight and (view := value.producer):
            value = view.operands[0]
            if view.name == "stablehlo.transpose":
                position = Position(value.shape, operand_indices(view, position.indices))
            elif view.name == "stablehlo.dynamic_slice":
                at = list(position.indices)
                for dim, (part, whole) in enumerate(zip(view.result.shape, value.shape)):
                    if part != whole:
                        layers.append((view.operands[1 + dim], whole - part + 1, Index.symbol(whole - part + 1)))
                        at[dim] += layers[-1][2]
                position = Position(value.shape, at)
            else:
                position = position.reshaped(value.shape)
    except Irregular:
        return None
    flat, shape = position.flat, op.operands[operand].shape
    if flat.divisions() or layers[1:]:
        return None

    def runs(dims: Sequence[int]) -> Runs:
        merged: list[tuple[int, int]] = []
        for size, stride in ((shape[dim], flat.factor(symbols[dim])) for dim in dims if dim in wide_dims(shape)):
            joins = bool(merged) and merged[-1][1] == size * stride
            merged.append((merged.pop()[0] * size if joins else size, stride))
        return tuple(merged)

    columns, channels = (sorted(dims, key=lambda dim: -flat.factor(symbols[dim])) for dims in (columns, channels))
    stack = tuple((count, flat.factor(symbol)) for _, count, symbol in layers)
    arrangement = Arrangement(stack, runs(columns), runs(taps), runs(channels))
    if math.prod(arrangement.shape) != weight.tensor.size or not arrangement.permutation():
        return None
    return Use(weight, operand, arrangement, columns, channels, layers[0][0] if layers else None)
