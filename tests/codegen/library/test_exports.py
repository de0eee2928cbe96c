"""JAX programs that end in library kernels, compiled whole and compared with JAX."""

import numpy as np
import pytest

import befit
from tests.codegen.library.kernels import assert_near, normal

jax = pytest.importorskip("jax")
jnp, linalg = jax.numpy, jax.lax.linalg


def kalman_filter(observations):
    def step(state, observation):
        mean, covariance = state[0], 0.9 * state[1] + jnp.eye(4) + 0.1
        spread = covariance[:2, :2] + jnp.eye(2)
        gain = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(spread), covariance[:2]).T
        state = mean + gain @ (observation - mean[:2]), covariance - gain @ spread @ gain.T
        return state, jnp.linalg.solve(covariance, mean)[0] + jnp.linalg.eigvalsh(spread)[0]

    return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)


def without_reflections(a):
    return linalg.tridiagonal(a + a.conj()), linalg.hessenberg(a), linalg.householder_product(a, a[:, 0, :0])


CASES = {
    "LAPACK in a loop": (kalman_filter, (20, 2), "f4"),
    "no reflections": (without_reflections, (2, 1, 1), "f4"),
    "no complex reflections": (without_reflections, (2, 1, 1), "c8"),
    "sorts": (lambda x: (jnp.lexsort([x[0], x[1] > 0]), jnp.median(x, 1), jax.lax.top_k(x, 3)), (3, 300), "f4"),
    "scans": (lambda x: (jax.lax.cumlogsumexp(x, 1), jnp.cumsum(x + 1j, 0), jnp.cumsum(x > 0)), (3, 900), "f4"),
    "transforms": (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 1j), (12, 34), "f4"),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax(name):
    function, shape, dtype = CASES[name]
    x, flat = normal(np.random.default_rng(0), shape, dtype), jax.jit(lambda x: jax.tree.leaves(function(x)))
    for actual, expected in zip(befit.compile(jax.export.export(flat)(x))(x), flat(x), strict=True):
        assert_near(actual, np.asarray(expected), 20)
