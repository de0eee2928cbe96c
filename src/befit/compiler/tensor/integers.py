"""Dots and convolutions of tensors that arrive quantised, as products of bytes.

With x' and w' for the levels in the types that the machine multiplies, and zx and zw for their zero points there,

    sum((x' - zx) * (w' - zw)) = sum(x' * w') - zx * sum(w') - zw * sum(x' - zx)

The scales, if there are any, are applied to that.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from befit.compiler.tensor.convolutions import with_channels
from befit.compiler.tensor.folding import folded_views
from befit.compiler.tensor.levels import Levels, levels_of
from befit.compiler.tensor.products import arranged, dot_labels, product, summing_type
from befit.compiler.tensor.reductions import windows_of
from befit.compiler.tensor.weights import Origins
from befit.dialects.packing import BYTES, PAIRED, Packing
from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.ir import F32, I8, I16, I32, UI8, Operation, TensorType, Type, Value
from befit.ir.dtypes import Array
from befit.ir.rewriting import Rules
from befit.machine import Machine
from befit.passes.simplify.matching import constant_of, inverse, terms_of
from befit.sizes import is_open, surely

_FEWEST_COLUMNS, _FEWEST_TERMS = 8, 16
_MOST_TERMS = 2**31 // 255**2
"""A longer sum might not fit 32 bits, where the floats that it stands for would."""


class _Operand(NamedTuple):
    levels: Levels
    number: int
    dims: dict[int, int]
    """Where in the result each dimension lies that is not summed."""


class _Right(NamedTuple):
    words: Value
    """[outer..., depth..., word, column]"""
    packing: Packing
    left_element: Type
    sums: Value
    """[outer..., column]"""
    is_centred: bool
    """Whether its zero point has been taken off. If not, unsigned levels have lost 128."""


def rules(machine: Machine, origins: Origins, exact: bool) -> Rules[Hlo]:
    """`exact` leaves those in floats alone, whose sums round."""
    rules: Rules[Hlo] = Rules()

    def is_worth_it(op: Operation, terms: int, columns: int) -> bool:
        is_float = summing_type(op) is F32 and op.result.element is F32 and not exact and surely(terms <= _MOST_TERMS)
        is_large = not is_open(terms, columns) and terms >= _FEWEST_TERMS and columns >= _FEWEST_COLUMNS
        return is_large and (is_float or summing_type(op) is I32)

    @rules.on("stablehlo.dot_general")
    def multiply_bytes(hlo: Hlo, op: Operation) -> Value | None:
        found = [each for each in map(levels_of, op.operands) if each]
        if len(found) < 2:
            return None
        labels, natural, size = dot_labels(op)
        side = int(bool(constant_of(found[1].source)) or not constant_of(found[0].source))
        left, right = (
            _Operand(found[at], at, {dim: natural.index(x) for dim, x in enumerate(labels[at]) if x in natural})
            for at in (1 - side, side)
        )
        columns = [label for label in natural if label not in labels[1 - side]]
        outer, depth = [x for x in natural if x not in columns], [x for x in labels[side] if x not in natural]
        terms, width, rows = (math.prod(size[label] for label in part) for part in (depth, columns, outer))
        is_packed_often = rows == 1 and not constant_of(right.levels.source)
        if (
            is_packed_often
            or not is_worth_it(op, terms, width)
            or any(x.levels.dims - x.dims.keys() for x in (left, right))
        ):
            return None

        def as_matrices(value: Value) -> Value:
            value = arranged(hlo, value, labels[side], [*outer, *depth, *columns])
            return hlo.reshape(value, (*value.shape[: len(outer)], terms, width))

        def as_rows(value: Value, _: Value | None) -> Value:
            value = arranged(hlo, value, labels[1 - side], [*outer, *depth])
            return _filled_up(hlo, hlo.reshape(value, (*value.shape[: len(outer)], terms)), -1)

        def as_result(sums: Value) -> Value:
            sums = hlo.reshape(sums, [*sums.shape[:-1], *(size[label] for label in columns)])
            return arranged(hlo, sums, [*outer, *columns], natural)

        packed = _packed(hlo, right.levels, as_matrices, len(outer), machine, origins)
        return _finished(hlo, op, left, right, packed, as_rows, as_result)

    @rules.on("stablehlo.convolution")
    def convolve_bytes(hlo: Hlo, op: Operation) -> Value | None:
        (source, kernel), numbers = map(levels_of, op.operands), op.get("dimension_numbers", ConvDimensions)
        window, features, shape = window_of(op), numbers.kernel_output_feature_dimension, op.operands[1].shape
        if not source or not kernel or source.dims or kernel.dims - {features} or any(window.reversal):
            return None
        is_plain = {*group_counts(op), *window.base_dilations} == {1}
        if not is_plain or not is_worth_it(op, terms_of(op), shape[features]):
            return None
        rank, order = len(shape), numbers.kernel_order

        def as_matrices(value: Value) -> Value:
            return hlo.reshape(hlo.transpose(value, order), [*[1] * (rank + 1), *(shape[dim] for dim in order)])

        def as_rows(value: Value, zero: Value | None) -> Value:
            pixels = _filled_up(hlo, hlo.transpose(value, numbers.input_order), -1)
            filler = hlo.convert(hlo.reshape(hlo.slice(zero, [0] * rank, [1] * rank), ()), value.element) if zero else 0
            return windows_of(hlo, pixels, filler, with_channels(window, pixels.shape[-1]))

        def as_result(sums: Value) -> Value:
            return hlo.transpose(hlo.reshape(sums, (*sums.shape[:-2], sums.shape[-1])), inverse(numbers.output_order))

        packed = _packed(hlo, kernel, as_matrices, rank, machine, origins)
        right = {features: numbers.output_feature_dimension}
        return _finished(hlo, op, _Operand(source, 0, {}), _Operand(kernel, 1, right), packed, as_rows, as_result)

    return rules


def _filled_up(hlo: Hlo, value: Value, axis: int) -> Value:
    """To whole words."""
    amounts = [0] * len(value.shape)
    amounts[axis] = -value.shape[axis] % 4
    return hlo.pad(value, 0, [0] * len(amounts), amounts)


def _left_element(machine: Machine, is_paired: bool) -> Type:
    if machine.byte_dots == "signed":
        return I8
    return UI8 if machine.byte_dots or (is_paired and "ssse3" in machine.features) else I16


def _byte_order(left_element: Type) -> list[int]:
    return [0, 2, 1, 3] if left_element is I16 else [0, 1, 2, 3]


def _packed(
    hlo: Hlo, levels: Levels, as_matrices: Callable[[Value], Value], outer_rank: int, machine: Machine, origins: Origins
) -> _Right:
    whole = levels.viewed(hlo)
    matrices = folded_views(as_matrices(whole), origins)
    depth, shift = range(outer_rank, len(matrices.shape) - 1), 128 * (matrices.element is UI8)
    if (constant := constant_of(matrices)) and not is_open(*matrices.shape):
        zero = levels.zero and constant_of(levels.zero.value)
        shifts = [np.asarray(np.int16(shift))]
        if levels.zero and zero and zero.is_splat:
            shifts.insert(0, zero.first.astype(np.int16))
        elif levels.zero and zero and len(levels.zero.dims) == 1 and zero.type.size == matrices.shape[-1]:
            shifts[:0] = [zero.array.astype(np.int16)] * (math.prod(matrices.shape[:outer_rank]) == 1)
        low, high = (extreme(constant.array, tuple(range(depth.stop))) for extreme in (np.min, np.max))
        taken = next(x for x in shifts if np.all((low - x >= -128) & (high - x < 128)))
        return _packed_now(hlo, matrices, taken, depth, machine, origins)._replace(is_centred=taken is not shifts[-1])
    element, signed = _left_element(machine, False), hlo.subtract(hlo.convert(matrices, I32), shift)
    filled = _filled_up(hlo, hlo.convert(hlo.convert(signed, I8), UI8), -2)
    fours = hlo.reshape(filled, (*filled.shape[:-2], filled.shape[-2] // 4, 4, filled.shape[-1]))
    words = hlo.full((*fours.shape[:-2], 1, fours.shape[-1]), 0, I32)
    for place, term in enumerate(_byte_order(element)):
        byte = hlo.convert(hlo.slice_along(fours, -2, term, term + 1), I32)
        words = hlo.or_(words, hlo.apply("shift_left", byte, 8 * place))
    return _Right(words, BYTES, element, hlo.sum(signed, depth), False)


def _packed_now(
    hlo: Hlo, matrices: Value, shift: Array, depth: Sequence[int], machine: Machine, origins: Origins
) -> _Right:
    constant, (*outer, channels, columns), element = constant_of(matrices), matrices.shape, matrices.element
    assert constant
    padding = [(0, 0)] * len(outer) + [(0, -channels % 4), (0, 0)]
    fours = np.pad(constant.array - shift, padding).reshape(*outer, -1, 4, columns)
    is_paired = bool(np.abs(fours[..., ::2, :] + fours[..., 1::2, :]).max() <= 128)
    left, rank = _left_element(machine, is_paired), fours.ndim
    in_order = np.swapaxes(fours[..., _byte_order(left), :], -1, -2).astype(np.int8, order="C")
    words = hlo.constant(np.swapaxes(in_order.view(np.int32), -1, -2))

    def undo(hlo: Hlo, value: Value) -> Value:
        pairs = hlo.reshape(hlo.bitcast(value, I8), (*outer, -1, columns, 2, 2))
        last = [rank, rank - 1] if left is I16 else [rank - 1, rank]
        terms = hlo.reshape(hlo.transpose(pairs, [*range(rank - 2), *last, rank - 2]), (*outer, -1, columns))
        return hlo.add(hlo.convert(hlo.slice_along(terms, -2, 0, channels), element), hlo.constant(shift, element))

    origins.derive(matrices, words, undo)
    sums = hlo.constant(fours.sum((*depth, rank - 2), np.int32))
    return _Right(words, PAIRED if is_paired and left is UI8 else BYTES, left, sums, False)


def _finished(
    hlo: Hlo,
    op: Operation,
    left: _Operand,
    right: _Operand,
    packed: _Right,
    as_rows: Callable[[Value, Value | None], Value],
    as_result: Callable[[Value], Value],
) -> Value:
    """`as_rows` takes the left operand and its zero point, and gives [outer..., depth...] in whole words."""
    levels, shape, element = left.levels.viewed(hlo), op.result.shape, packed.left_element
    wide, own = hlo.convert(levels, I32), range(len(levels.shape))
    centred = hlo.subtract(wide, left.levels.zero.broadcast(hlo, I32, levels.shape, own)) if left.levels.zero else wide
    shift = 128 * ((element is UI8) - (levels.element is UI8))
    has_zero = element is not I16 and bool(shift or left.levels.zero)

    def zero_over(operand: _Operand, shift: int, shape: Sequence[int], dims: dict[int, int] | range) -> Value:
        zero = operand.levels.zero
        return hlo.add(zero.broadcast(hlo, I32, shape, dims), shift) if zero else hlo.full(shape, shift, I32)

    taken = hlo.convert(centred if element is I16 else hlo.add(wide, shift) if shift else levels, element)
    rows = as_rows(taken, zero_over(left, shift, [1] * len(own), own) if has_zero and not left.levels.dims else None)
    fours = hlo.reshape(rows, (*rows.shape[:-1], rows.shape[-1] // 4, 4))
    sums = as_result(product(hlo, fours, packed.words, len(packed.sums.shape) - 1, packed.packing))
    if has_zero:
        sums = hlo.subtract(sums, hlo.multiply(zero_over(left, shift, shape, left.dims), as_result(packed.sums)))
    right_shift = -128 * (right.levels.source.element is UI8)
    if not packed.is_centred and (right_shift or right.levels.zero):
        zero = zero_over(right, right_shift, shape, right.dims)
        sums = hlo.subtract(sums, hlo.multiply(zero, _row_sums(hlo, op, centred, left, right)))
    sums = hlo.convert(sums, op.result.element)
    scales = [x.levels.scale.broadcast(hlo, F32, shape, x.dims) for x in (left, right) if x.levels.scale]
    return hlo.multiply(sums, hlo.multiply(*scales) if scales[1:] else scales[0]) if scales else sums


def _row_sums(hlo: Hlo, op: Operation, centred: Value, left: _Operand, right: _Operand) -> Value:
    """The op itself, with one column of ones."""
    columns = {dim for dim, place in right.dims.items() if place not in left.dims.values()}
    ones = hlo.full([1 if dim in columns else size for dim, size in enumerate(op.operands[right.number].shape)], 1, I32)
    operands = [centred, ones] if right.number else [ones, centred]
    return hlo.emit(op.name, operands, [TensorType((), I32)], (), **op.attributes)[0]
