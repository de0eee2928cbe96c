"""Fourier transforms. A last dimension of 1 holds real numbers, and one of 2 complex ones."""

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.formula import Term, is_finite, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.shapes import stack
from befit.importers.graphs.table import Rules
from befit.ir import F64, I64, DenseArrayAttr, Value
from befit.ir.dtypes import Array

RULES = Rules()


def _transform(b: Lowering, x: Value, length: int, kind: str) -> Value:
    """Along the last dimension but one, which is cut or padded to what the length calls for.

    It is in float64. Models divide by bins that are 0 but for their input's rounding, which float32 would lose.
    """
    wanted, none = length // 2 + 1 if kind == "IRFFT" else length, [0] * (len(x.shape) - 2)
    wide = b.pad(b.convert(x, F64), 0, [*none, 0, 0], [*none, wanted - x.shape[-2], 0])
    parts = [b.reshape(b.slice_along(wide, -1, at, at + 1), wide.shape[:-1]) for at in range(x.shape[-1])]
    z = parts[0] if kind == "RFFT" else b.apply("complex", parts[0], parts[1] if parts[1:] else 0)
    y = b.single("fft", z, fft_type=EnumAttr("fft_type", kind), fft_length=DenseArrayAttr.of([length]))
    return b.convert(
        stack(b, *([y] if kind == "IRFFT" else [b.apply("real", y), b.apply("imag", y)]), axis=-1), x.element
    )


def _forward(b: Lowering, x: Value, length: int, is_half: bool) -> Value:
    y = _transform(b, x, length, "RFFT" if is_half and x.shape[-1] == 1 else "FFT")
    return b.slice_along(y, -2, 0, length // 2 + 1) if is_half else y


@RULES.op("DFT")
def _fourier(
    b: Lowering,
    x: Value,
    length: Array | None = None,
    along: Array | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    rank = len(x.shape)
    order, at = list(range(rank)), b.axis(axis if opset < 20 else -2 if along is None else along.item(), rank)
    order[at], order[-2] = rank - 2, at
    count = length.item() if length is not None else 2 * x.shape[at] - 2 if inverse and onesided else x.shape[at]
    x = b.transpose(x, order)
    y = _transform(b, x, count, "IRFFT" if onesided else "IFFT") if inverse else _forward(b, x, count, bool(onesided))
    return b.transpose(y, order)


@RULES.op("STFT")
def _short_time(
    b: Lowering, x: Value, step: Array, window: Value | None = None, length: Array | None = None, *, onesided: int = 1
) -> Value:
    x = x if len(x.shape) == 3 else stack(b, x, axis=-1)
    size = window.shape[0] if window else x.shape[1] if length is None else length.item()
    shape = ((x.shape[1] - size) // step.item() + 1, size)
    frames = take(b, x, b.add(b.multiply(b.iota(shape, 0, I64), step.item()), b.iota(shape, 1, I64)), 1)
    if window:  # products rounded to float32 may cancel to exactly 0, and a model that divides by that bin gives NaN
        frames = b.multiply(b.convert(frames, F64), b.convert(b.reshape(window, (size, 1)), F64))
    spectrum = _forward(b, frames, size, bool(onesided))
    return b.convert(_above_the_axis(b, spectrum) if x.shape[-1] == 1 else spectrum, x.element)


def _above_the_axis(b: Lowering, spectrum: Value) -> Value:
    """An imaginary part of exactly 0 becomes positive, by far less than float32's rounding.

    A real signal's first and last bins are such. PyTorch gives a negative one the angle pi, but exports `angle` as a
    test for `imag > 0`, which gives -pi. Vocoders that read the phase only work because runtimes leave some noise
    there.
    """
    real, imaginary = (Term(b, b.slice_along(spectrum, -1, at, at + 1)) for at in range(2))
    lifted = where(imaginary.equals(0) & is_finite(real), abs(real) * 2.0**-40, imaginary)
    return b.concatenate([real.value, lifted.value], len(spectrum.shape) - 1)
