"""Fourier transforms, one axis at a time."""

import math

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.table import Rules
from befit.ir import DenseArrayAttr, Type, Value

RULES = Rules()


def _along(b: Lowering, kind: str, x: Value, axis: int, length: int) -> Value:
    last = len(x.shape) - 1
    swap = [last if at == axis else axis if at == last else at for at in range(last + 1)]
    attributes = {"fft_type": EnumAttr("fft_type", kind), "fft_length": DenseArrayAttr.of([length])}
    return b.transpose(b.single("fft", b.transpose(x, swap), like=None, **attributes), swap)


def _scaled(
    b: Lowering, y: Value, axes: list[int], shape: tuple[int, ...], normalization: int, is_inverse: bool
) -> Value:
    """`normalization` divides by 1, by the root of the length or by the length. StableHLO's inverse does the last."""
    power = is_inverse - normalization / 2
    return b.multiply(y, int(math.prod(shape[axis] for axis in axes)) ** power) if power else y


@RULES.op("_fft_c2c")
def _complex(b: Lowering, x: Value, axes: list[int], normalization: int, is_forward: bool) -> Value:
    for axis in axes:
        x = _along(b, "FFT" if is_forward else "IFFT", x, axis, x.shape[axis])
    return _scaled(b, x, axes, x.shape, normalization, not is_forward)


@RULES.op("_fft_r2c")
def _from_real(b: Lowering, x: Value, axes: list[int], normalization: int, is_one_sided: bool, *, dtype: Type) -> Value:
    if not is_one_sided:
        return _complex(b, b.convert(x, dtype), axes, normalization, True)
    y = _complex(b, _along(b, "RFFT", x, axes[-1], x.shape[axes[-1]]), axes[:-1], 0, True)
    return _scaled(b, y, axes, x.shape, normalization, False)


@RULES.op("_fft_c2r")
def _to_real(b: Lowering, x: Value, axes: list[int], normalization: int, length: int) -> Value:
    x = _complex(b, b.slice_along(x, axes[-1], 0, length // 2 + 1), axes[:-1], 2, False)
    y = _along(b, "IRFFT", x, axes[-1], length)
    return _scaled(b, y, axes, y.shape, normalization, True)
