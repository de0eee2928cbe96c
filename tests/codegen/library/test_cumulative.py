import jax
import numpy as np
import pytest

import befit
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, TensorType
from befit.ir.dtypes import element_of
from befit.kernels.library import is_library_op
from tests.codegen.arithmetic.lanes import assert_identical
from tests.codegen.library.kernels import run
from tests.models import exported


def scan(axis, body, backwards=False):
    def build(hlo, *operands):
        inputs, initials = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        window = [size if dim == axis else 1 for dim, size in enumerate(inputs[0].shape)]
        padding = [(0, size - 1) if backwards else (size - 1, 0) for size in window]
        return hlo.reduce_window(inputs, initials, window, body, padding=padding)

    return build


SHAPES = [((5,), 0), ((3, 1001), 1), ((300, 3), 0), ((2, 9, 2), 1), ((7, 300, 19), 1), ((40, 192), 0)]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "int64", "int8"])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_sums(shape, axis, dtype, backwards):
    x, flips = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype), [axis] * backwards
    expected = np.flip(np.cumsum(np.flip(x, flips), axis, dtype), flips)
    assert_identical(run(scan(axis, Hlo.add, backwards), x, np.zeros((), dtype))[0], expected)


@pytest.mark.parametrize("backwards", [False, True])
def test_several_inputs_keep_their_order(backwards):
    def compose(hlo, a, b, c, d):
        return hlo.multiply(a, c), hlo.add(hlo.multiply(b, c), d)

    rng = np.random.default_rng(0)
    slopes, offsets = rng.choice([-1.0, 1.0], 300), rng.integers(-9, 9, 300).astype(float)
    _, actual = run(scan(0, compose, backwards), slopes, offsets, np.ones(()), np.zeros(()))
    for index in range(0, 300, 13):
        total = 0
        for step in range(index, 300) if backwards else range(index + 1):
            total = total * slopes[step] + offsets[step]
        assert actual[index] == total


def test_maximum_keeps_nan():
    x = np.array([1, 3, 2, np.nan, *range(9)], "f4")
    assert_identical(run(scan(0, Hlo.maximum), x, np.array(-np.inf, "f4"))[0], np.maximum.accumulate(x))


@pytest.mark.parametrize(("dtype", "length", "tolerance"), [("f4", 2_000_000, 5e-6), ("bfloat16", 5000, 2**-8)])
def test_long_sums_stay_accurate(dtype, length, tolerance):
    x = np.full(length, 0.1, dtype)
    actual = befit.compile(exported(jax.lax.cumsum, x))(x)
    np.testing.assert_allclose(actual.astype(float), np.cumsum(x.astype(float)), rtol=tolerance)


@pytest.mark.parametrize(("initial", "window", "expected"), [(0, 9, True), (1, 9, False), (0, 8, False)])
def test_only_a_whole_axis_padded_with_an_identity_is_cumulative(initial, window, expected):
    hlo = Hlo(Block([TensorType((9,), element_of("f4"))]))
    (result,) = hlo.reduce_window(hlo.block.arguments, [initial], [window], Hlo.add, padding=[(window - 1, 0)])
    assert is_library_op(result.producer) == expected
