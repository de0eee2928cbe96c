"""Products, convolutions, normalisation, transforms and factorisations."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, EnumAttr
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.ir import FloatAttr, Operation
from befit.ir.dtypes import Array
from befit.reference.numbers import convert, kind, widen
from befit.reference.reductions import window_elements
from befit.reference.rules import Rule, in_dialect, result_dtype


def _in_64_bits(rule: Rule) -> Rule:
    """The operands take the kind of the result, and its values are rounded or wrapped once."""

    def compute(op: Operation, *operands: Array) -> list[Array]:
        dtype = result_dtype(op)
        results = rule(op, *(widen(x if kind(x.dtype) == kind(dtype) else convert(x, dtype)) for x in operands))
        return [convert(np.asarray(x), dtype) for x in (results if isinstance(results, list) else [results])]

    return compute


def _dot_general(op: Operation, lhs: Array, rhs: Array) -> Array:
    lhs_batch, rhs_batch, lhs_summed, rhs_summed = op.get("dot_dimension_numbers", DotDimensions).fields().values()

    def matrices(x: Array, batch: Sequence[int], summed: Sequence[int]) -> tuple[Array, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return x.transpose(*batch, *free, *summed).reshape(sizes), [x.shape[axis] for axis in free]

    (left, rows), (right, columns) = matrices(lhs, lhs_batch, lhs_summed), matrices(rhs, rhs_batch, rhs_summed)
    return np.asarray(left @ right.swapaxes(1, 2)).reshape([lhs.shape[axis] for axis in lhs_batch] + rows + columns)


def _convolution(op: Operation, lhs: Array, rhs: Array, padding: Array | None = None) -> Array:
    if not lhs.size:
        rhs = np.zeros_like(rhs)  # as in XLA, padding alone gives zeros, even under weights that are not finite
    numbers = list(op.get("dimension_numbers", ConvDimensions).fields().values())
    lhs_order, rhs_order, result_order = ((*numbers[at : at + 2], *numbers[at + 2]) for at in (0, 3, 6))
    images, kernel = lhs.transpose(lhs_order), rhs.transpose(rhs_order)
    window = dataclasses.replace(window_of(op), dimensions=kernel.shape[2:])
    if padding is not None:
        window = dataclasses.replace(window, padding=tuple((int(low), int(high)) for low, high in padding))
    kernel = np.flip(kernel, tuple(2 + axis for axis, is_reversed in enumerate(window.reversal) if is_reversed))

    feature_groups, batch_groups = group_counts(op)
    groups, batch, (inputs, outputs) = feature_groups * batch_groups, len(images) // batch_groups, kernel.shape[:2]
    positions = window.positions(images.shape[2:])
    images = images.reshape(batch_groups, batch, feature_groups, inputs, *images.shape[2:]).swapaxes(0, 1)
    total = np.zeros((batch, groups, outputs // groups, math.prod(positions)), lhs.dtype)
    for offsets, covered in zip(np.ndindex(window.dimensions), window_elements(images, 0, window)):
        weights = kernel[(..., *offsets)].T.reshape(groups, outputs // groups, inputs)
        total += weights @ covered.reshape(batch, groups, inputs, math.prod(positions))
    return total.reshape(batch, outputs, *positions).transpose(np.argsort(result_order))


def _dynamic_conv(op: Operation, lhs: Array, rhs: Array, padding: Array) -> Array | Sequence[Array]:
    return _in_64_bits(functools.partial(_convolution, padding=padding))(op, lhs, rhs)


def _fft(op: Operation, x: Array) -> Array:
    length, name = op.integers("fft_length"), op.get("fft_type", EnumAttr).value.lower()
    if not x.size:
        return np.zeros(op.result.shape, result_dtype(op))
    return convert(getattr(np.fft, f"{name}n")(widen(x), length, range(-len(length), 0)), result_dtype(op))


def solve_triangular(a: Array, b: Array, is_left: bool, is_lower: bool, is_unit: bool, transpose: str) -> Array:
    """Substitution, which reads one triangle of `a`. `transpose` is "N", "T" or "C", as in BLAS."""
    a = a.conj() if transpose == "C" else a
    if (transpose != "N") == is_left:
        a, is_lower = a.swapaxes(-1, -2), not is_lower
    x = np.array(b if is_left else b.swapaxes(-1, -2))
    size = a.shape[-1]
    for row in range(size) if is_lower else reversed(range(size)):
        known = slice(0, row) if is_lower else slice(row + 1, size)
        x[..., row, :] -= (a[..., row : row + 1, known] @ x[..., known, :])[..., 0, :]
        if not is_unit:
            x[..., row, :] /= a[..., row, row, None]
    return x if is_left else x.swapaxes(-1, -2)


def _triangular_solve(op: Operation, a: Array, b: Array) -> Array:
    transpose = {"TRANSPOSE": "T", "ADJOINT": "C"}.get(op.get("transpose_a", EnumAttr).value, "N")
    is_left, is_lower, is_unit = (bool(op.integer(name)) for name in ("left_side", "lower", "unit_diagonal"))
    return solve_triangular(a, b, is_left, is_lower, is_unit, transpose)


def _cholesky(op: Operation, a: Array) -> Array:
    """The other triangle is zero, and a matrix that is not positive definite gives NaN throughout."""
    result = np.full_like(a, np.nan)
    for batch in np.ndindex(a.shape[:-2]):
        try:
            result[batch] = np.linalg.cholesky(a[batch], upper=not op.integer("lower", 0))
        except np.linalg.LinAlgError:
            continue
    return result


def _per_feature(op: Operation, x: Array) -> tuple[tuple[int, ...], float]:
    """The dimensions that a batch norm averages over, and its epsilon."""
    axes = tuple(axis for axis in range(x.ndim) if axis != op.integer("feature_index"))
    return axes, op.get("epsilon", FloatAttr).value


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))


def _batch_norm_inference(op: Operation, x: Array, *parameters: Array) -> Array:
    axes, epsilon = _per_feature(op, x)
    scale, offset, mean, variance = (np.expand_dims(parameter, axes) for parameter in parameters)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + offset)


def _batch_norm_training(op: Operation, x: Array, scale: Array, offset: Array) -> list[Array]:
    axes, _ = _per_feature(op, x)
    mean = _mean(x, axes)
    statistics = [mean.ravel(), _mean((x - mean) ** 2, axes).ravel()]
    return [_batch_norm_inference(op, x, scale, offset, *statistics), *statistics]


def _batch_norm_grad(op: Operation, x: Array, *others: Array) -> list[Array]:
    (axes, epsilon), gradient = _per_feature(op, x), others[3]
    scale, mean, variance = (np.expand_dims(parameter, axes) for parameter in others[:3])
    normal = (x - mean) / np.sqrt(variance + epsilon)
    centred = gradient - _mean(gradient, axes) - normal * _mean(gradient * normal, axes)
    return [centred * scale / np.sqrt(variance + epsilon), (gradient * normal).sum(axes), gradient.sum(axes)]


def _einsum(op: Operation, *operands: Array) -> Array:
    return np.asarray(np.einsum(op.string("einsum_config"), *operands))


RULES = in_dialect(
    "stablehlo",
    {
        "batch_norm_grad": _in_64_bits(_batch_norm_grad),
        "batch_norm_inference": _in_64_bits(_batch_norm_inference),
        "batch_norm_training": _in_64_bits(_batch_norm_training),
        "cholesky": _in_64_bits(_cholesky),
        "convolution": _in_64_bits(_convolution),
        "dot": _in_64_bits(lambda op, lhs, rhs: lhs @ rhs),
        "dot_general": _in_64_bits(_dot_general),
        "dynamic_conv": _dynamic_conv,
        "einsum": _in_64_bits(_einsum),
        "fft": _fft,
        "triangular_solve": _in_64_bits(_triangular_solve),
        "unary_einsum": _in_64_bits(_einsum),
    },
)
