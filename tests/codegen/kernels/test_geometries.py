"""Tiles and vectors follow the CPU. LLVM splits any vector to fit, so one machine can run every CPU's layout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.codegen.target import Target
from tests.conformance.programs import assert_same
from tests.fuzz.steps import nibbles
from tests.models import exported, floats, saved, symbolic

NHWC = ("NHWC", "HWIO", "NHWC")


def attention(q, k, v):
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k)), v)


def convolve(x, kernel, **options):
    return lax.conv_general_dilated(
        x, kernel, **{"window_strides": (1, 1), "padding": "SAME"} | options, dimension_numbers=NHWC
    )


CASES = {
    "packed weights": (lambda x: jax.nn.relu(x @ floats(300, 333) + floats(333)), [(53, 300)]),
    "one row": (lambda x: x @ floats(70, 450), [(70,)]),
    "one row, in chains": (lambda x: [x @ floats(131, n) for n in (3, 10, 16, 21, 40)], [(131,)]),
    "two rows, in chains": (lambda x, w: x @ w, [(2, 67), (67, 17)]),
    "staged and transposed": (lambda x, w: x @ w.T, [(31, 90), (77, 90)]),
    "staged in parts": (lambda x, w: x.T @ w, [(1109, 20), (1109, 70)]),
    "packed at run time, in squares": (lambda x, w: jnp.tanh(x.T @ w / 30), [(701, 390), (701, 290)]),
    "convolution in parts": (lambda x: convolve(x, floats(2, 2, 523, 100)), [(1, 11, 13, 523)]),
    "integers": (lambda x, w: (9 * x).astype("int8") @ (9 * w).astype("int8"), [(19, 40), (40, 35)]),
    "attention in tiles": (attention, [(64, 8, 24)] * 3),
    "winograd": (lambda x: convolve(x, floats(3, 3, 64, 72)), [(2, 22, 17, 64)]),
    "winograd in blocks": (lambda x: convolve(x, floats(3, 3, 35, 21), padding=[(2, -1), (0, 3)]), [(3, 41, 26, 35)]),
    "strided": (lambda x: convolve(x, floats(5, 5, 3, 20), window_strides=(2, 2)), [(1, 33, 31, 3)]),
    "depthwise in blocks": (lambda x: convolve(x, floats(7, 7, 1, 48), feature_group_count=48), [(2, 9, 11, 48)]),
    "depthwise": (lambda x: convolve(x, floats(3, 3, 1, 70), feature_group_count=70), [(1, 13, 11, 70)]),
    "transposed": (
        lambda x: convolve(x, floats(4, 3, 9, 18), lhs_dilation=(2, 3), padding=[(2, 1), (0, 3)]),
        [(2, 7, 6, 9)],
    ),
    "kernel gradient": (jax.grad(lambda k, x: (convolve(x, k) ** 2).sum()), [(3, 3, 5, 18), (3, 9, 8, 5)]),
    "pool gradient": (
        jax.grad(lambda x: (lax.reduce_window(x, 0.0, lax.add, (1, 3, 3), (1, 2, 2), "SAME") ** 2).sum()),
        [(3, 21, 19)],
    ),
    "columns in pieces": (lambda x, w: jnp.einsum("nkc,ok->nco", x, w), [(50, 33, 3), (6, 33)]),
    "transposition": (lambda x: x.transpose(2, 1, 0) + 1, [(37, 3, 41)]),
    "short rows": (lambda x: jnp.stack([x[:, 2], x[:, 0] * 2], 1), [(301, 3)]),
    "stencil": (lambda x: sum(jnp.pad(x, 1)[i : i + 45, j : j + 83] for i in range(3) for j in range(3)), [(45, 83)]),
    "long reductions": (lambda x: (x.sum(0), x.max(), x.argmin(1)), [(1031, 71)]),
}


@pytest.fixture(params=[(16, 16), (16, 32), (32, 16), (64, 32)], ids=["sse", "neon", "avx2", "avx512"])
def geometry(request, monkeypatch):
    monkeypatch.setattr(Target, "vector_bytes", request.param[0])
    monkeypatch.setattr(Target, "vector_registers", request.param[1])


def filtered(x, inputs, outputs, taps=3, groups=1):
    weights = floats(taps, taps, inputs // groups, outputs) * (taps * taps * inputs / groups) ** -0.5
    return jnp.tanh(lax.conv_general_dilated(x, weights, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), groups))


def attention(x):
    q = jnp.tanh(x @ floats(32, 64) / 6).reshape(*x.shape[:2], 2, 32)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, q) / 6), q)


IMAGES = [(1, 1, 1), (1, 5, 5), (1, 2, 13), (3, 14, 9)]
OPEN_CASES = {
    "Winograd in blocks": (lambda x: filtered(x, 32, 32), "b, h, w", IMAGES),
    "Winograd or the direct sum": (lambda x: filtered(filtered(x, 32, 192, 1), 192, 192), "b, h, w", IMAGES),
    "depthwise in blocks": (lambda x: filtered(filtered(x, 32, 32, 5, groups=32), 32, 16, 1), "b, h, w", IMAGES),
    "depthwise in tiles": (lambda x: filtered(filtered(x, 32, 32, groups=32), 32, 16, 1), "b, h, w", IMAGES),
    "attention": (attention, "b, n", [(2, n) for n in (*range(1, 10), 101)]),
}


@pytest.mark.parametrize("name", OPEN_CASES)
def test_a_general_build_is_right_at_every_width(name, geometry, tmp_path):
    function, names, shapes = OPEN_CASES[name]
    program = befit.load(saved(exported(function, symbolic(f"{names}, 32")), tmp_path / "model.bef"), compile=False)
    for x in (floats(*shape, 32) for shape in shapes):
        np.testing.assert_allclose(program(x), function(x), atol=5e-5)


@pytest.mark.parametrize("seed", range(5))
def test_weights_that_are_widened_on_the_way_give_exact_sums(seed, geometry, tmp_path):
    """Small whole numbers make every order of the sum exact."""
    rng = np.random.default_rng([seed, Target.host().vector_bytes, Target.host().vector_registers])
    choices = (1, 3, 7), (1, 5, 16, 24), (1, 3, 17), (2, 4, 8, 32), (0, 1, 4, 70)
    panels, width, blocks, block, rows = (int(rng.choice(each)) for each in choices)
    stored = rng.integers(0, 256, (panels, blocks * block, width, 4), np.uint8)
    scales = np.float32(rng.integers(-2, 3, (blocks * 8, panels * width)))

    def function(x):
        return x @ (nibbles(jnp.asarray(stored)).astype(np.float32) * jnp.repeat(scales, block, 0))

    x = np.float32(rng.integers(-9, 9, (rows, 8 * blocks * block)))
    for shape in (x, symbolic(f"n, {x.shape[1]}")) if rows else (x,):  # JAX's open sizes are at least 1
        program = befit.load(saved(exported(function, shape), tmp_path / "model.bef"), compile=False)
        np.testing.assert_array_equal(program(x), function(x))


@pytest.mark.parametrize("name", CASES)
def test_kernels_are_right_at_every_width(name, geometry):
    function, shapes = CASES[name]
    arguments = [floats(*shape, seed=seed + 1) for seed, shape in enumerate(shapes)]
    results = befit.compile(exported(function, *arguments))(*arguments)
    expected = [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*arguments))]
    assert_same(jax.tree.leaves(results), expected, 1e-5)


@pytest.mark.parametrize("cpu", ["skylake-avx512", "neoverse-n1"])
@pytest.mark.parametrize("name", ["packed weights", "winograd", "attention in tiles"])
def test_code_for_other_cpus_is_emitted(name, cpu, tmp_path):
    function, shapes = CASES[name]
    befit.compile(exported(function, *(floats(*shape) for shape in shapes)), cpu=cpu).save(tmp_path / "m.bef")
    machine = {"skylake-avx512": b"\x3e\0", "neoverse-n1": b"\xb7\0"}[cpu]
    assert b"\x7fELF\2\1\1" + bytes(9) + b"\1\0" + machine in (tmp_path / "m.bef").read_bytes()
