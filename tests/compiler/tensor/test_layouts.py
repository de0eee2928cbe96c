"""Networks that are written with their channels first run with them last, and in whole vectors."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.codegen.kernels.evaluator import Evaluator
from befit.dialects.schedules import SCHEDULE
from befit.ir.rewriting import Rules
from tests.compiler.tensor.test_lowering import count, kernels_of
from tests.fuzz import networks
from tests.models import exported, floats


def between_convolutions(*layers):
    def function(x):
        x = lax.conv(x, floats(64, 16, 1, 1), (1, 1), "SAME")
        for layer in layers:
            x = layer(x)
        return lax.conv(x, floats(64, x.shape[1], 1, 1), (1, 1), "SAME")

    return function


def group_norm(x):
    return jax.nn.standardize(x.reshape(2, 8, -1)).reshape(x.shape)


def resize(x):
    return sum(jnp.take(x, np.arange(24) // 2 + step, 3, mode="clip") for step in (0, 1))


def channel_shuffle(x):
    return x.reshape(2, 2, 32, 12, 12).swapaxes(1, 2).reshape(x.shape)


@pytest.mark.parametrize("seed", range(40))
def test_random_network_agrees_with_jax(seed):
    function, x = networks.network(seed)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, {x.shape[1]}, h, w"), x.dtype) if seed % 4 == 0 else x
    want = jax.jit(function)(x)
    np.testing.assert_allclose(befit.compile(exported(function, spec))(x), want, 0, 1e-4 * max(abs(want).max(), 1))


def test_a_chain_of_shuffles_takes_rewrites_in_proportion(monkeypatch):
    def rewrites(depth):
        def function(x):
            return functools.reduce(lambda x, _: x.T.reshape(8, 12) + 1, range(depth), x)

        tried.clear()
        np.testing.assert_array_equal(befit.compile(exported(function, x := floats(8, 12)))(x), function(x))
        return len(tried)

    tried, rewrite = [], Rules._rewrite
    monkeypatch.setattr(Rules, "_rewrite", lambda *arguments: tried.append(None) or rewrite(*arguments))
    assert rewrites(80) < 5 * rewrites(20)


@pytest.mark.parametrize("layer", [group_norm, resize, channel_shuffle, lambda x: jnp.tanh(group_norm(x)) + x])
def test_channels_stay_last_through_a_layer(layer):
    kernels = kernels_of(between_convolutions(layer), (2, 16, 12, 12))
    stored = [x.shape for kernel in kernels for op in kernel.body if op.name == "flow.stage" for x in op.results]
    assert all(shape[-1] in (2, 16, 64) for shape in stored[:-1] if np.prod(shape) > 1000), stored


def test_a_convolution_reads_many_channels_side_by_side():
    transposition, product, _ = kernels_of(lambda x: lax.conv(x, floats(64, 32, 1, 1), (1, 1), "SAME"), (1, 32, 8, 8))
    assert (count([transposition], "flow.product"), count([product], "flow.product")) == (0, 1)


def test_a_convolution_with_few_outputs_has_its_vectors_along_the_channels():
    def function(x):
        return lax.conv_general_dilated(x, floats(3, 3, 32, 2), (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))

    (kernel,) = kernels_of(function, (1, 20, 20, 32))
    (total,) = (op for op in kernel.body if op.name == "stablehlo.reduce")
    assert total.attributes[SCHEDULE].loops[-1].lanes > 1


def test_a_depthwise_kernel_that_is_an_argument_is_laid_out_first():
    def function(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "OIHW", "NHWC"), 32)

    *_, filtering = kernels_of(function, (1, 14, 14, 32), (32, 1, 4, 5))
    assert (count([filtering], "stablehlo.reduce"), count([filtering], "stablehlo.transpose")) == (1, 0)


@pytest.mark.parametrize("seed", range(24))
def test_a_large_depthwise_filter_is_right_in_blocks_of_channels(seed):
    chance = random.Random(seed)
    taps = chance.choice([(31,), (5, 5), (7, 7), (2, 13), (3, 3, 3)])
    channels, dtype = chance.choice([8, 16, 24, 48]), chance.choice([np.float32, np.float32, np.int32, np.float16])
    strides, dilations = ([chance.choice([1, 1, 2]) for _ in taps] for _ in range(2))
    padding = [(chance.choice([0, size // 2, size]), chance.choice([-1, size // 2, size])) for size in taps]
    space = "XYZ"[: len(taps)]
    numbers = f"N{space}C", f"{space}IO", chance.choice([f"N{space}C", f"NC{space}"])
    shape = chance.choice([0, 1, 1, 3]), *(chance.choice([1, size, 2 * size + 3]) for size in taps), channels
    x, kernel = (floats(*each).round().astype(dtype) for each in (shape, (*taps, 1, channels)))

    def function(x, given):
        weights = given if seed % 2 else kernel
        return lax.conv_general_dilated(x, weights, strides, padding, None, dilations, numbers, channels)

    np.testing.assert_array_equal(befit.compile(exported(function, x, kernel))(x, kernel), function(x, kernel))


@pytest.mark.parametrize(("shape", "axis"), [((100, 5), 1), ((7, 32, 11), 1), ((64, 1), 1), ((3, 30, 2), 2)])
def test_short_rows_are_sorted_as_columns(shape, axis):
    def function(x):
        return jnp.argsort(x, axis)

    (sort,) = (op for kernel in kernels_of(function, shape) for op in kernel.body if op.name == "stablehlo.sort")
    assert sort.attributes[SCHEDULE].lanes > 1
    x = floats(*shape).round()
    np.testing.assert_array_equal(befit.compile(exported(function, x))(x), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("seed", range(6))
def test_the_edges_of_a_depthwise_filter_are_still_vectors(seed, monkeypatch):
    def noting(self, value, position):
        scalar.add(value.producer.name)
        return original(self, value, position)

    scalar, original = set(), Evaluator._lane_by_lane
    monkeypatch.setattr(Evaluator, "_lane_by_lane", noting)
    monkeypatch.setenv("BEFIT_NO_CACHE", "1")
    layers = functools.partial(networks.depthwise, random.Random(seed)), lambda x: x / x.sum(1)[:, None]
    befit.compile(exported(between_convolutions(*layers), floats(1, 16, 14, 14)))
    assert scalar == {"stablehlo.reduce"}  # the sum over the channels, whose lanes run across them
