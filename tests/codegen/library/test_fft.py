import numpy as np
import pytest

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import DenseArrayAttr
from tests.codegen.library.kernels import assert_near, normal, run

NUMPY = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def fft(kind, lengths):
    attributes = {"fft_type": EnumAttr("fft_type", kind), "fft_length": DenseArrayAttr.of(lengths)}
    return lambda hlo, x: hlo.single("fft", x, **attributes)


def check(kind, batch, lengths, is_double):
    real, complex_ = (np.float64, np.complex128) if is_double else (np.float32, np.complex64)
    shape = (*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1])
    x = normal(np.random.default_rng(0), shape, real if kind == "RFFT" else complex_)
    exact = NUMPY[kind](x.astype(np.longdouble if kind == "RFFT" else np.clongdouble), lengths, range(-len(lengths), 0))
    assert_near(run(fft(kind, lengths), x)[0], exact.astype(real if kind == "IRFFT" else complex_), 6)


@pytest.mark.parametrize("kind", NUMPY)
@pytest.mark.parametrize("length", [1, 2, 3, 8, 17, 30, 77, 2 * 101, 1024])
def test_one_axis(kind, length):
    check(kind, (3,), (length,), is_double=length % 3 == 2)


@pytest.mark.parametrize("kind", NUMPY)
@pytest.mark.parametrize(("batch", "lengths"), [((), (19, 22)), ((2,), (4, 6, 3)), ((3,), (64, 32))])
def test_several_axes(kind, batch, lengths):
    check(kind, batch, lengths, is_double=False)


@pytest.mark.parametrize("kind", NUMPY)
@pytest.mark.parametrize(("rows", "length"), [(16, 1), (17, 2), (21, 7), (35, 48), (19, 2 * 53), (16, 127)])
def test_rows_that_share_vectors(kind, rows, length):
    check(kind, (rows,), (length,), is_double=rows == 35)


@pytest.mark.parametrize("length", [11, 11 * 13, 17 * 32, 19 * 23, 16 * 113, 128 * 3])
def test_large_primes_and_eights(length):
    check("FFT", (), (length,), is_double=length % 2 == 1)


@pytest.mark.parametrize("length", [13 * 2**12, 10_007])
def test_a_long_sequence_works_in_the_workspace(length):
    check("FFT", (2,), (length,), is_double=True)
