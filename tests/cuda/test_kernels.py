"""The GPU's kernels, run thread by thread behind the stand-in, against JAX."""

import itertools
import re
import runpy
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.codegen import cuda
from befit.codegen.target import Target
from tests.cuda.drivers import assemble, assembled_for_the_gpu
from tests.fuzz import differential

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def on_the_gpu(function, *arguments):
    return assembled_for_the_gpu(jax.export.export(jax.jit(function))(*arguments))(*arguments)


def collatz(n):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


@pytest.mark.parametrize("name", ["lorenz", "robertson", "chains", "option", "rollout", "tracks"])
def test_an_ensemble_agrees_with_jax_in_a_few_launches(name, gpu, monkeypatch):
    monkeypatch.setattr("equinox._errors.EQX_ON_ERROR", "nan")  # it reads the environment only once
    monkeypatch.setenv("EQX_ON_ERROR", "nan")
    ensemble = runpy.run_path(Path(__file__).parents[2] / "benchmarks/ensembles.py")["ensemble"]
    with jax.enable_x64(is_wide := name in ("robertson", "chains")):
        try:
            function, arguments = ensemble(name, 37)
            got, want = on_the_gpu(function, *arguments), np.asarray(jax.jit(function)(*arguments))
        finally:
            jax.config.update("jax_enable_x64", False)
    assert got.dtype == want.dtype == (np.float64 if is_wide else np.float32)
    np.testing.assert_allclose(got, want, atol=(1e-9 if is_wide else 1e-5) * np.abs(want).max(), rtol=0)
    assert 0 < gpu.calls["cuLaunchKernel"] <= 4


@pytest.mark.parametrize("is_ensemble", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_agree(seed, is_ensemble):
    assert differential.verdict(seed, "cuda", is_ensemble=is_ensemble) == "agree"


def test_one_kernel_serves_any_number_of_members(gpu):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    program = assembled_for_the_gpu(jax.export.export(jax.jit(jax.vmap(collatz)))(shape))
    for members in (1, 2, 31, 33, 40_000):
        gpu.calls.clear()
        starts = np.arange(1, members + 1, dtype=np.int32)
        np.testing.assert_array_equal(program(starts), jax.vmap(collatz)(starts))
        assert gpu.calls["cuLaunchKernel"] == 1
    assert len(gpu.texts) == 1


SURROUNDINGS = {
    "elementwise": (lambda x: jnp.tanh(x).T[::2] + 1, floats(33, 7)),
    "gather": (lambda x: x[jnp.argsort(x[:, 0])], floats(50, 3)),
    "reduction": (lambda x: x.sum(0) + x.max(), floats(5000, 3)),
    "product": (lambda x: x @ x.T, floats(40, 50)),
    "convolution": (lambda x: lax.conv(x, x[:, :, :3, :3], (1, 1), "SAME"), floats(4, 3, 9, 9)),
    "scan": (lambda x: jnp.cumsum(x, 1), floats(9, 70)),
    "scatter": (lambda x: jnp.zeros(5).at[(x > 0) * 3].add(x), floats(100)),
    "loop": (lambda x: lax.while_loop(lambda y: y.max() < 99, lambda y: y * 2 + 1, x), floats(100)),
    "empty": (lambda x: x + 1, floats(0, 4)),
}


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_what_surrounds_an_ensemble_runs_there_too(name, gpu):
    function, x = SURROUNDINGS[name]
    assert differential.agree(on_the_gpu(function, x), np.asarray(function(x)))
    assert bool(gpu.calls["cuLaunchKernel"]) == bool(x.size)


def test_random_bits_are_kept():
    def draw(seed):
        return jax.random.bits(jax.random.key(seed), (300,))

    np.testing.assert_array_equal(on_the_gpu(draw, np.uint32(7)), draw(7))


def test_what_jax_exports_where_it_has_a_gpu_is_taken():
    def walk(seed):
        return jnp.cumsum(jax.random.randint(jax.random.key(seed), (300,), -9, 9))

    source = jax.export.export(jax.jit(walk), platforms=["cuda"])(7)
    for device in "cpu", "cuda":
        np.testing.assert_array_equal(befit.compile(source, device=device)(7), walk(7))


def test_bytes_from_an_odd_place_become_words():
    def words(x):
        return lax.bitcast_convert_type(x[1:401].reshape(100, 4), np.uint32) + 1

    x = RNG.integers(0, 256, 405, np.uint8)
    np.testing.assert_array_equal(on_the_gpu(words, x), x[1:401].copy().view(np.uint32) + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_angles_and_remainders_need_no_math_library(dtype):
    limits = np.finfo(dtype)
    x = (np.exp(RNG.uniform(0, np.log(limits.max) - 1, 500)) * RNG.choice([-1, 1], 500)).astype(dtype)
    x, y = np.append(x, dtype([0, np.inf, np.nan, limits.max])), np.append(x[::-1] / 7, dtype([1, 1, 1, 0]))
    with jax.enable_x64(), np.errstate(invalid="ignore"):
        *angles, remainder = on_the_gpu(lambda x, y: (jnp.sin(x), jnp.cos(x), jnp.tan(x), lax.rem(x, y)), x, y)
        for got, exact in zip(angles, (np.sin, np.cos, np.tan)):
            np.testing.assert_allclose(got, exact(x.astype(np.float64)), rtol=4 * limits.eps)
        np.testing.assert_array_equal(remainder, np.fmod(x, y))


def test_ptxas_may_neither_fuse_nor_approximate(gpu):
    """It may fuse a float operation that names no rounding."""
    gpu.texts.clear()
    x = floats(100)
    befit.compile(jax.export.export(jax.jit(lambda x: jnp.sqrt(x * x + 2) / (x - 3)))(x), device="cuda", exact=True)
    operations = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|fma)\.[\w.]*f32", b"".join(gpu.texts).decode()))
    assert operations >= {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "sqrt.rn.f32"}
    assert all(re.fullmatch(r"(add|sub|mul|div|sqrt)\.rn\.f32", each) for each in operations)


@pytest.mark.parametrize("vector", ["<16 x double>", "<32 x i32>", "<128 x i8>"])
def test_a_long_vector_is_read_before_its_place_is_written(vector):
    """The stand-in cannot tell, since it runs the code from before NVIDIA's back end."""
    text = f"""define ptx_kernel void @move(ptr %source, ptr %target) {{
      %old = load {vector}, ptr %source, align 8
      store i64 0, ptr %source
      store {vector} %old, ptr %target, align 8
      ret void
    }}"""
    accesses = re.findall(r"\b(ld|st)\.global", cuda.compile_ptx(text, Target.gpu()).decode())
    assert [kind for kind, _ in itertools.groupby(accesses)] == ["ld", "st"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_a_small_state_stays_in_registers(gpu):
    on_the_gpu(jax.vmap(collatz), np.arange(1, 100, dtype=np.int32))
    assert set(re.findall(r"(\d+) bytes stack frame", assemble(*gpu.texts))) == {"0"}
