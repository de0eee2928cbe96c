"""The forms that convolutions and dots take. All numbers are small integers, so every order of adding is exact."""

import math

import jax
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after
from befit.dialects.flow import product_depth
from tests.models import exported


def integers(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def assert_agrees(function, *arguments):
    got, want = befit.compile(exported(function, *arguments))(*arguments), jax.jit(function)(*arguments)
    jax.tree.map(np.testing.assert_array_equal, got, want)


def ops_of(function, *arguments, phase="schedule"):
    return list(module_after(phase, exported(function, *arguments), Options()).walk())


def multiplications(function, *arguments):
    ops = ops_of(function, *arguments)
    in_products = sum(op.result.tensor.size * product_depth(op) for op in ops if op.name == "flow.product")
    return in_products + sum(op.result.tensor.size for op in ops if op.name == "stablehlo.multiply")


def random_convolution(rng):
    def draw(*choices):
        return choices[rng.integers(len(choices))]

    space = "HWD"[: draw(1, 1, 2, 2, 3)]
    most = {1: 70, 2: 20, 3: 5}[len(space)]
    groups, inputs, outputs = draw(1, 1, 1, 3, 9), draw(1, 1, 3, 17), draw(1, 2, 3, 5, 18)
    sizes, taps = (rng.integers(1, top + 1, len(space)).tolist() for top in (most, most // 3 + 2))
    strides, spread, dilation = (
        [draw(*c) for _ in space] for c in [(1, 1, 1, 2, 3), (1, 1, 2, 3, 4, 7), (1, 1, 1, 2, 3)]
    )
    spans = [(size - 1) * step + 1 for size, step in zip(taps, dilation)]
    low = [int(rng.integers(-1, span + 1)) for span in spans]
    padding = [(before, max(draw(0, 1, span), span - size - before)) for before, span, size in zip(low, spans, sizes)]
    layout = draw(f"N{space}C", f"NC{space}")
    x = integers(rng, *({"N": draw(1, 2), "C": groups * inputs, **dict(zip(space, sizes))}[dim] for dim in layout))
    kernel = integers(rng, *taps, inputs, groups * outputs)

    def convolve(x, kernel):
        return lax.conv_general_dilated(
            x, kernel, strides, padding, spread, dilation, (layout, f"{space}IO", layout), groups
        )

    return convolve, x, kernel


@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions_and_their_gradients(seed):
    convolve, x, kernel = random_convolution(np.random.default_rng(seed))
    if seed % 3 == 0:
        assert_agrees(lambda x: convolve(x, kernel), x)
    elif seed % 3 == 1:
        assert_agrees(convolve, x, kernel)
    else:
        sums = integers(np.random.default_rng(seed), *jax.eval_shape(convolve, x, kernel).shape)
        assert_agrees(lambda x, kernel, sums: jax.vjp(convolve, x, kernel)[1](sums), x, kernel, sums)


@pytest.mark.parametrize(
    ("stride", "taps", "channels", "groups"),
    [((64,), (256,), 8, 1), ((16, 5), (16, 7), 3, 1), ((4, 4), (8, 8), 16, 16)],
)
def test_a_transposed_convolution_multiplies_no_spread_out_zeros(stride, taps, channels, groups):
    rng, space = np.random.default_rng(0), "HW"[: len(taps)]
    x, kernel = integers(rng, 1, *[20] * len(taps), channels), integers(rng, *taps, channels // groups, channels)

    def upsample(x, kernel):
        padding, layout = [(size - 1,) * 2 for size in taps], (f"N{space}C", f"{space}IO", f"N{space}C")
        return lax.conv_general_dilated(x, kernel, [1] * len(taps), padding, stride, None, layout, groups)

    needed = 20 ** len(taps) * kernel.size
    assert needed <= multiplications(upsample, x, kernel) <= 1.2 * needed
    assert_agrees(upsample, x, kernel)


def test_what_is_not_finite_spoils_only_the_results_that_it_is_a_term_of():
    def upsample(x, kernel):
        return lax.conv_general_dilated(x, kernel, [1], [(0, 0)], [2])

    x, kernel = np.ones((1, 1, 40), np.float32), np.ones((1, 1, 3), np.float32)
    program = befit.compile(exported(upsample, x, kernel))
    assert program(x, np.float32([[[1, math.inf, 1]]])).ravel().tolist() == [2, math.inf] * 38 + [2]
    x[..., 9] = np.nan
    assert np.flatnonzero(np.isnan(program(x, kernel))).tolist() == [16, 17, 18]


@pytest.mark.parametrize("taps", [(4, 1), (5, 5), (17, 3), (36, 2), (37, 2)])
def test_rows_of_a_filter_share_their_loads(taps):
    rng = np.random.default_rng(0)
    arguments = integers(rng, 43, 71), integers(rng, *taps)

    def blur(image, weights):
        return jax.scipy.signal.convolve(image, weights, "same")

    joint = [op.attributes["schedule"].joint for op in ops_of(blur, *arguments) if op.name == "stablehlo.reduce"]
    assert joint == [taps[0] != 37]
    assert_agrees(blur, *arguments)


@pytest.mark.parametrize(
    ("formula", "left", "right", "dtype"),
    [
        ("ik,k->i", (23, 70), (70,), np.float32),
        ("ik,kj->ij", (37, 67), (67, 3), np.float32),
        ("ik,kj->ij", (37, 67), (67, 2), np.int32),
        ("ik,jk->ij", (5, 100), (41, 100), np.float32),
        ("ik,jk->ij", (9, 100), (41, 100), np.float32),
        ("bik,bjk->bij", (3, 2, 48), (3, 9, 48), np.float32),
        ("k,kj->j", (1024,), (1024, 1600), np.float32),
        ("k,kj->j", (1021,), (1021, 1549), np.float32),
        ("ki,kj->ij", (1030, 1543), (1030, 3), np.float32),
        ("bkl,bklj->bj", (2, 256, 4), (2, 256, 4, 1540), np.int32),
    ],
)
def test_a_matrix_times_a_few_vectors(formula, left, right, dtype):
    rng = np.random.default_rng(0)
    arguments = integers(rng, *left, dtype=dtype), integers(rng, *right, dtype=dtype)
    assert_agrees(lambda a, b: jax.numpy.einsum(formula, a, b), *arguments)


@pytest.mark.parametrize("passes", [1, 7, 8, 33])
@pytest.mark.parametrize(("depth", "rows"), [(1, 5), (19, 1), (19, 11), (64, 40)])
def test_a_left_operand_that_is_read_many_times_across_its_rows(passes, depth, rows):
    rng = np.random.default_rng(0)
    arguments = integers(rng, 9, depth, passes), integers(rng, depth, rows)
    assert_agrees(lambda a, b: lax.dot_general(a, b, ((1, 0), ((), ()))).transpose(1, 2, 0), *arguments)


def test_a_large_matrix_is_read_a_few_whole_rows_at_a_time():
    ops = ops_of(jax.numpy.matmul, np.zeros(2048, np.float32), np.zeros((2048, 1024), np.float32))
    (schedule,) = [op.attributes["schedule"] for op in ops if hasattr(op.attributes.get("schedule"), "part_steps")]
    assert (schedule.part_steps, schedule.staging, schedule.block_panels * schedule.columns >= 1024) == (8, (), True)


@pytest.mark.parametrize(
    ("shape", "window", "options", "most_taps"),
    [
        ((300,), (101,), {}, 10),
        ((2, 150), (1, 36), {"padding": "SAME", "window_dilation": (1, 2)}, 6),
        ((90, 3), (35, 1), {"padding": [(-2, 7), (1, 0)], "base_dilation": (2, 1)}, 7),
        ((30, 41), (7, 9), {"padding": "SAME"}, 9),
        ((9, 20, 21), (3, 6, 8), {"window_strides": (1, 2, 1), "padding": [(1, 1), (0, 3), (4, 0)]}, 8),
        ((32, 32), (8, 8), {"window_strides": (8, 8)}, 64),
    ],
)
@pytest.mark.parametrize(("initial", "reducer"), [(0.0, lax.add), (-math.inf, lax.max)])
def test_windows_that_overlap_share_their_work(shape, window, options, most_taps, initial, reducer):
    def pool(x):
        return lax.reduce_window(x, initial, reducer, window, **{"window_strides": [1] * len(shape)} | options)

    x = np.random.default_rng(0).integers(-999, 999, shape).astype(np.float32)
    sums = [op for op in ops_of(pool, x) if op.name == "stablehlo.reduce"]
    assert max(op.operands[0].tensor.size // op.result.tensor.size for op in sums) == most_taps
    assert_agrees(pool, x)
