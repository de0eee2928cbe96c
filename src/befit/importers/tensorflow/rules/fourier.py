"""Fourier transforms."""

import operator
from collections.abc import Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.table import Rules
from befit.ir import DenseArrayAttr, Value

RULES = Rules()

_RANKS = {"": 1, "2D": 2, "3D": 3}


def _transform(b: Lowering, kind: str, x: Value, lengths: Sequence[int]) -> Value:
    return b.single("fft", x, fft_type=EnumAttr("fft_type", kind), fft_length=DenseArrayAttr.of(lengths))


@RULES.family({kind + suffix: (kind, rank) for kind in ("FFT", "IFFT") for suffix, rank in _RANKS.items()})
def _complex_fourier(variant: tuple[str, int], b: Lowering, x: Value) -> Value:
    kind, rank = variant
    return _transform(b, kind, x, x.shape[-rank:])


@RULES.family({kind + suffix: kind for kind in ("RFFT", "IRFFT") for suffix in _RANKS})
def _real_fourier(kind: str, b: Lowering, x: Value, lengths: list[int]) -> Value:
    """The input is cut, or padded with zeros, to what the lengths call for."""
    inner = [*lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]]
    shape = (*x.shape[: -len(inner)], *inner)
    return _transform(b, kind, b.pad(x, 0, [0] * len(shape), map(operator.sub, shape, x.shape)), lengths)
