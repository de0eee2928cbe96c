"""With a tiny cache, small random products go through every kind of block, part and edge."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.schedule import products
from befit.compiler.tensor import winograd
from befit.machine import Machine
from tests.conformance.programs import assert_same
from tests.models import exported, floats


@pytest.fixture(autouse=True)
def tiny_cache(monkeypatch):
    monkeypatch.setattr(Machine, "working_set_bytes", 6400)
    for name, value in {"_STAGED_DEPTH": 12, "_LONGEST_SUM": 24, "_SHORTEST_FOR_A_CALL": 30}.items():
        monkeypatch.setattr(products, name, value)
    monkeypatch.setattr(winograd, "_MOST_TILES", 13)


def check(function, left, right, right_is_constant):
    def applied(left, *given):
        return jnp.tanh(function(left, given[0] if given else right) / 16)

    arguments = [left] if right_is_constant else [left, right]
    assert_same([befit.compile(exported(applied, *arguments))(*arguments)], [np.asarray(applied(*arguments))], 1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_product(seed):
    rng = np.random.default_rng(seed)
    size = dict(zip("bmnkl", rng.integers(1, [4, 130, 200, 90, 5]).tolist()))
    left, right = ("".join(rng.permutation(list(labels))) for labels in ("bmkl", rng.choice(["bnkl", "nkl"])))
    operands = [floats(*map(size.get, labels), seed=at) for at, labels in enumerate((left, right))]
    check(lambda a, b: jnp.einsum(f"{left},{right}->bmn", a, b), *operands, seed % 2)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_convolution(seed):
    rng = np.random.default_rng(seed)
    batch, height, width, inputs, outputs = rng.integers([1, 9, 9, 20, 20], [4, 30, 30, 70, 70]).tolist()
    taps, strides = ([3, 3], [1, 1]) if seed % 2 else rng.integers(1, [[5, 5], [3, 3]]).tolist()
    options = {"padding": rng.integers(-1, 3, (2, 2)).tolist(), "dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    operands = floats(batch, height, width, inputs), floats(*taps, inputs, outputs, seed=1)
    check(lambda a, b: lax.conv_general_dilated(a, b, strides, **options), *operands, seed % 4)
