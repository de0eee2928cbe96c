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


def sparse_products(x):
    rows, columns = (x[0] * 20).astype(int), (x[1] * 400).astype(int)  # some are out of range
    sums = [jax.ops.segment_sum(x[2] * x[0][columns], each, 30) for each in (rows, jnp.sort(rows))]
    messages = jnp.zeros((30, 3, 20)).at[rows].max(x[2, :, None, None] * x.reshape(-1, 3, 20)[columns])
    moved = jax.vmap(lambda y: y.at[rows].add(y[columns] / 2))(x)
    return sums, messages, moved, jnp.zeros(30).at[rows].add(1), x[0].at[rows].add(x[0, :900][columns])


def nearest(x):
    return [f(x, k, axis) for f in (jax.lax.approx_max_k, jax.lax.approx_min_k) for axis, k in enumerate((2, 9, 1))]


def spectra(a):
    def energy(a):
        (values, vectors), (u, _, vt) = jnp.linalg.eigh(a), jnp.linalg.svd(a)
        return (vectors * jnp.tanh(values) @ vectors.T)[0].sum() + (u @ vt)[0, 1]

    a = a / 8 + jnp.diag(jnp.arange(1.0, 4))
    return jax.vmap(jax.value_and_grad(energy))(a), jnp.linalg.eigvalsh(a * 2), jnp.linalg.svd(a + 1)[1]


def repeated_solves(a):
    factors = jax.scipy.linalg.lu_factor(a + 20 * jnp.eye(50)[::-1])
    return jax.lax.fori_loop(0, 3, lambda _, x: jax.scipy.linalg.lu_solve(factors, a[0] + x), a[1])


CASES = {
    "sparse products": (sparse_products, (3, 2000), "f4"),
    "nearest": (nearest, (3, 200, 4), "f4"),
    "spectra": (spectra, (19, 3, 3), "f4"),
    "repeated solves": (repeated_solves, (50, 50), "f4"),
    "complex transform": (jnp.fft.fft2, (20, 34), "c8"),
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
