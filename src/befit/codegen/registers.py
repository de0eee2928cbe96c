"""Ops on tensors that are small enough to live in registers, as straight-line code.

A tensor is one row-major vector. An op that only moves elements is one shuffle.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from befit.codegen.arithmetic import (
    ELEMENTWISE,
    apply,
    clamped_index,
    commutative_op,
    constant,
    convert,
    emit_block,
    emit_elementwise,
    register_scalar,
)
from befit.codegen.arithmetic.elements import is_small_float
from befit.codegen.llvm import Function, Register, concatenate
from befit.codegen.target import Target
from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.elements import bit_width
from befit.ir import F32, DenseElementsAttr, Operation, Value
from befit.ir.dtypes import Array, dtype_of
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS, element_numbers, grouped

_Row = list[Register]
"""One register for each input of a reduction."""
_Combine = Callable[[_Row, _Row], _Row]


def emit_register_op(code: Function, op: Operation, operands: Sequence[Register], target: Target) -> list[Register]:
    if op.name in ELEMENTWISE:
        return [emit_elementwise(op, operands, target)]
    match op.name.removeprefix("stablehlo."):
        case "constant":
            return [constant(code, op.get("value", DenseElementsAttr).array)]
        case "iota":
            positions = np.indices(op.result.shape)[op.integer("iota_dimension")]
            return [constant(code, positions.astype(dtype_of(op.result.element)))]
        case "bitcast_convert":
            return [_bitcast(op, operands[0])]
        case "dynamic_slice":
            return [_dynamic_slice(op, operands[0], operands[1:])]
        case "dynamic_update_slice":
            return [_dynamic_update_slice(op, operands[0], operands[1], operands[2:])]
        case "reduce":
            return _reduce(op, operands, target)
        case "dot_general":
            return [_dot(op, operands, target)]
    if op.name != "stablehlo.reshape" and op.name not in AFFINE_VIEWS | OVERLAYS:
        raise op.error("cannot run in registers")
    return [_pick(concatenate(operands), element_numbers(op))]


# Moving elements


def _lanes_in(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _pick(register: Register, lanes: Array) -> Register:
    return register.shuffle(np.ravel(lanes).tolist())


def _bitcast(op: Operation, x: Register) -> Register:
    source, result = (f"i{bit_width(value.element)}" for value in (op.operands[0], op.result))
    bits = x.bitcast(f"i{x.bits}").cast("trunc", source).bitcast(result)
    scalar = register_scalar(op.result.element)
    return bits.cast("bitcast" if scalar in ("float", "double") else "zext", scalar)


def _starts(op: Operation, indices: Sequence[Register], sizes: Sequence[int]) -> list[Register]:
    slack = (whole - size for whole, size in zip(op.operands[0].shape, sizes))
    return [clamped_index(index, op.operands[-1].element, most) for index, most in zip(indices, slack)]


def _dynamic_slice(op: Operation, x: Register, indices: Sequence[Register]) -> Register:
    """A barrel shifter: each bit of a start, from the highest down, chooses between two shorter slices."""
    shape, sizes = list(op.operands[0].shape), op.result.shape
    starts = _starts(op, indices, sizes)
    if op.result.tensor.size == 1:
        lane = x.code.index(0)
        for start, size in zip(starts, shape):
            lane = lane * size + start
        return x.lane(lane)
    for axis, (start, size) in enumerate(zip(starts, sizes)):
        for bit in reversed(range((shape[axis] - size).bit_length())):
            lanes, kept = _lanes_in(shape), np.arange(size + (1 << bit) - 1)
            near, far = (_pick(x, lanes.take(kept + step, axis, mode="clip")) for step in (0, 1 << bit))
            x, shape[axis] = start.lshr(bit).resize("i1").select(far, near), len(kept)
    return x


def _dynamic_update_slice(op: Operation, x: Register, update: Register, indices: Sequence[Register]) -> Register:
    """Spreads the update over the whole shape, rolls it to its start, and selects the lanes that it covers."""
    shape, sizes = op.result.shape, op.operands[1].shape
    if shape == sizes:
        return update
    positions, lanes = np.indices(shape), _lanes_in(shape)
    update = _pick(update, np.ravel_multi_index(tuple(positions), sizes, mode="clip"))
    covered, scalar = x.code.constant("i1", 1), f"i{max(x.bits, 8)}"
    for axis, (start, size) in enumerate(zip(_starts(op, indices, sizes), sizes)):
        for bit in range((shape[axis] - size).bit_length() if size > 1 else 0):
            update = start.lshr(bit).resize("i1").select(_pick(update, np.roll(lanes, 1 << bit, axis)), update)
        if size < shape[axis]:
            offsets = x.code.constants(scalar, positions[axis].ravel().tolist()) - start.resize(scalar)
            covered &= offsets.compare("ult", size)
    return covered.select(update, x)


# Reductions and products


def _grouped_lanes(value: Value, *groups: Sequence[int]) -> Array:
    return grouped(_lanes_in(value.shape), *groups)


def _tree(registers: _Row, rows: Array, combine: _Combine, keeps_order: bool = False) -> _Row:
    """Combines the rows of lanes in pairs, all the pairs of one level at once."""
    count, width = rows.shape
    if count == 1:
        return [_pick(register, rows) for register in registers]
    half = 1 << (count - 1).bit_length() - 1
    if count != 2 * half:
        first, second = (_tree(registers, part, combine, keeps_order) for part in (rows[:half], rows[half:]))
        return combine(first, second)
    parts = (rows[::2], rows[1::2]) if keeps_order else (rows[:half], rows[half:])
    first, second = ([_pick(register, part) for register in registers] for part in parts)
    return _tree(combine(first, second), _lanes_in((half, width)), combine, keeps_order)


def _is_zero(value: Value) -> bool:
    op = value.producer
    return op is not None and op.name == "stablehlo.constant" and not any(op.get("value", DenseElementsAttr).data)


def _reduce(op: Operation, operands: Sequence[Register], target: Target) -> list[Register]:
    count, rows = len(op.results), _grouped_lanes(op.operands[0], sorted(op.integers("dimensions")))
    promoted = [
        convert(register, value.element, result.element, target)
        for register, value, result in zip(operands, op.operands, op.results * 2)
    ]
    inputs, initial = promoted[:count], promoted[count:]

    def combine(first: _Row, second: _Row) -> _Row:
        return emit_block(op.body, [*first, *second], target)

    name = commutative_op(op.body)
    if count == 1 and name is None:  # it may not even be associative, and then users expect a plain loop
        return functools.reduce(combine, ([_pick(inputs[0], row)] for row in rows), initial)
    total = _tree(inputs, rows, combine, keeps_order=name is None)
    return total if name == "stablehlo.add" and _is_zero(op.operands[1]) else combine(initial, total)


def _dot(op: Operation, operands: Sequence[Register], target: Target) -> Register:
    numbers, result = op.get("dot_dimension_numbers", DotDimensions), op.result.element
    element = F32 if is_small_float(result) else result
    lhs, rhs = (convert(x, value.element, element, target) for x, value in zip(operands, op.operands))
    left = _grouped_lanes(op.operands[0], numbers.lhs_contracting_dimensions, numbers.lhs_batching_dimensions)
    right = _grouped_lanes(op.operands[1], numbers.rhs_contracting_dimensions, numbers.rhs_batching_dimensions)
    left, right = (part.reshape(len(part), -1) for part in np.broadcast_arrays(left[..., None], right[..., None, :]))

    def add(first: _Row, second: _Row) -> _Row:
        return [apply("stablehlo.add", element, [*first, *second], target)]

    terms, width = left.shape
    if terms >= 4 and 2 * width * lhs.bits <= 8 * target.vector_bytes:  # too few sums to fill a vector
        (total,) = _tree([_pick(lhs, left) * _pick(rhs, right)], _lanes_in(left.shape), add)
    else:
        total = _pick(lhs, left[0]) * _pick(rhs, right[0])
        for a, b in ((_pick(lhs, i), _pick(rhs, j)) for i, j in zip(left[1:], right[1:])):
            total = a.intrinsic("fmuladd", b, total) if a.is_float else add([a * b], [total])[0]
    return convert(total, element, result, target)
