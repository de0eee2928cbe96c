"""The ops of the flow dialect, so that a program can be run after it has been cut into kernels."""

from collections.abc import Sequence

import numpy as np

from befit.dialects.packing import packing_of
from befit.dialects.winograd import TAPS, matrices
from befit.ir import Operation
from befit.ir.dtypes import Array, tensor_bytes
from befit.reference import narrow
from befit.reference.numbers import convert, widen
from befit.reference.rules import in_dialect, result_dtype


def _bytes_of(x: Array) -> Array:
    return np.ravel(x).view(np.uint8)


def _slice_bytes(op: Operation, source: Array, offset: Array) -> Array:
    taken = _bytes_of(source)[int(offset) :][: tensor_bytes(op.result.tensor)]
    return taken.view(result_dtype(op)).reshape(op.result.shape)


def _update_bytes(op: Operation, target: Array, offset: Array, update: Array) -> Array:
    result = _bytes_of(target).copy()
    result[int(offset) :][: update.nbytes] = _bytes_of(update)
    return result.view(result_dtype(op)).reshape(op.result.shape)


def _windows(op: Operation, source: Array) -> Array:
    counts = np.indices(op.result.shape, sparse=True)
    steps = zip(counts, op.integers("strides"), counts[source.ndim :], op.integers("dilations"))
    return np.asarray(source[tuple(place * stride + offset * dilation for place, stride, offset, dilation in steps)])


def _insert(op: Operation, target: Array, update: Array) -> Array:
    result = target.copy()
    result[tuple(slice(start, start + size) for start, size in zip(op.integers("starts"), update.shape))] = update
    return result


def _product(op: Operation, left: Array, right: Array) -> Array:
    if packing := packing_of(op):
        left, right = narrow.unpacked(packing, left, right)
    outer = list(range(op.result.tensor.rank - 1))
    axes = list(range(left.ndim))
    varying = [axis for axis in axes if axis not in outer or right.shape[axis] != 1]
    matrices = widen(right).reshape([right.shape[axis] for axis in (*varying, -1)])
    total = np.einsum(widen(left), axes, matrices, [*varying, left.ndim], [*outer, left.ndim], optimize=True)
    return convert(np.asarray(total), result_dtype(op))


def _patches(op: Operation, source: Array, size: int, step: int, counts: Sequence[int]) -> Array:
    """[image, y, x, channel, row, column], with zeros outside the source."""
    for axis, (count, low) in enumerate(zip(counts, op.integers("low")), 1):
        places, length = np.arange((count - 1) * step + size) - low, source.shape[axis]
        source = np.insert(source, length, 0, axis).take(np.where((places >= 0) & (places < length), places, -1), axis)
    return np.lib.stride_tricks.sliding_window_view(widen(source), (size, size), (1, 2))[:, ::step, ::step]


def _winograd_input(op: Operation, source: Array) -> Array:
    blocks, count, points, _, channels = op.result.shape
    side = points - TAPS + 1
    tiles = _patches(op, source, points, side, op.integers("grid")[1:]).reshape(-1, channels, points, points)
    tiles = tiles.take(np.arange(blocks * count).reshape(blocks, count), 0, mode="clip")
    return convert(np.einsum("ip,jq,btcpq->btijc", *[matrices(side).input] * 2, tiles, optimize=True), source.dtype)


def _winograd_output(op: Operation, sums: Array, source: Array, kernel: Array) -> Array:
    """The direct sum, which is what the transforms and the products between them must come to."""
    patches = _patches(op, source, TAPS, 1, op.result.shape[1:3])
    return convert(np.einsum("nyxcpq,pqco->nyxo", patches, widen(kernel), optimize=True), source.dtype)


RULES = in_dialect(
    "flow",
    {
        "insert": _insert,
        "panels": narrow.side_by_side,
        "product": _product,
        "quantize": narrow.quantize,
        "stage": lambda op, *values: list(values),
        "tensor.empty": lambda op: np.zeros(op.result.shape, result_dtype(op)),
        "tensor.slice": _slice_bytes,
        "tensor.update": _update_bytes,
        "windows": _windows,
        "winograd_input": _winograd_input,
        "winograd_output": _winograd_output,
    },
)
