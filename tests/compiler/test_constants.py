"""What is computed while compiling, and what is computed ahead of a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after
from tests.models import exported, floats

W, A, B = floats(96, 96), floats(96, 4, seed=1), floats(4, 96, seed=2)
BYTES = np.random.default_rng(0).integers(-99, 99, (512, 512), np.int8)

WEIGHTS = {
    "low rank": lambda: W + 0.5 * jnp.matmul(A, B),
    "scaled": lambda: jnp.asarray(W).T * jnp.sqrt(jnp.abs(A[:, 0])),
    "normalised": lambda: W / jnp.linalg.norm(W, axis=0),
    "masked": lambda: jnp.where(jnp.tri(96, dtype=bool), W, 0),
    "factorised": lambda: jnp.linalg.cholesky(jnp.matmul(W, W.T) + 9 * jnp.eye(96)),
    "filtered": lambda: jax.scipy.signal.convolve2d(W, A[:3], "same"),
    "summed up": lambda: jnp.cumsum(W, 1),
    "updated": lambda: jnp.asarray(W).at[np.array([5, 2, 5])].add(B[:3]),
    "transformed": lambda: jnp.fft.irfft(jnp.fft.rfft(W)),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_work_on_weights_is_done_once(name):
    def layer(x):
        return x @ WEIGHTS[name]()

    x = floats(3, 96)
    module = module_after("simplify", exported(layer, x), Options())
    (dot,) = [op for op in module.walk() if op.name == "stablehlo.dot_general"]
    weights = dot.operands[1].producer
    assert (
        weights.operands[0].producer if weights.name == "stablehlo.reshape" else weights
    ).name == "stablehlo.constant"
    np.testing.assert_allclose(befit.compile(exported(layer, x))(x), layer(x), rtol=1e-4, atol=1e-3)


def size_of(function, argument, path):
    befit.compile(exported(function, argument)).save(path / "m.bef")
    return (path / "m.bef").stat().st_size


def test_a_file_holds_a_folded_weight_in_place_of_its_operands(tmp_path):
    w, a, b = floats(512, 512), floats(512, 4), floats(4, 512)
    assert size_of(lambda x: x @ (w + 2 * jnp.matmul(a, b)), floats(1, 512), tmp_path) < 1.1 * w.nbytes


@pytest.mark.parametrize(
    "weights",
    [
        lambda: jnp.asarray(BYTES).astype(np.float32) * floats(512),
        lambda: jnp.outer(floats(512), floats(512)) + 1,
        lambda: jnp.sin(jnp.arange(512.0)[:, None] * jnp.arange(512.0)),
    ],
)
def test_folding_does_not_bloat_a_file(weights, tmp_path):
    assert size_of(lambda x: x @ weights(), floats(1, 512), tmp_path) < 1.25 * BYTES.nbytes


def test_a_shared_weight_is_not_stored_once_for_each_use(tmp_path):
    w = floats(512, 512)

    def layers(x):
        shared = jnp.asarray(w)
        return sum(x @ (shared * floats(512, seed=seed)) for seed in range(4))

    assert size_of(layers, floats(1, 512), tmp_path) < 1.1 * w.nbytes


def widened():
    return jnp.asarray(BYTES).astype(np.float32) * (floats(512) / 999)


@pytest.mark.parametrize(
    ("step", "is_hoisted"),
    [
        (lambda x: x @ widened(), False),
        (lambda x: x + x[:1] @ widened().T, False),
        (lambda x: x @ widened().T, True),
        (lambda x: (widened() @ x[0])[None] + x, False),
        (lambda x: x @ jnp.asarray(BYTES).astype(np.float32) / 999, False),
        (lambda x: x @ jnp.sin(widened()), True),
        (lambda x: widened()[x.argmax(1)], False),
    ],
)
def test_a_loop_widens_its_weights_as_it_reads_them(step, is_hoisted):
    def loop(x):
        return lax.fori_loop(0, 2, lambda _, x: jnp.tanh(step(x)), x)

    x = floats(2, 512)
    dispatches = [
        op for op in module_after("tensor", exported(loop, x), Options()).walk() if op.name == "flow.dispatch"
    ]
    homes = {op.parent_op.name for op in dispatches if op.results[0].tensor.size == BYTES.size}
    assert homes == ({"func.func"} if is_hoisted else set())
    np.testing.assert_allclose(befit.compile(exported(loop, x))(x), loop(x), atol=1e-3)
