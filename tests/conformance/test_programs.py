"""Programs that JAX traces, against XLA's results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.conformance.programs import assert_same, traced

RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def complex_(*shape):
    return (real(*shape) + 1j * real(*shape)).astype(np.complex64)


def integers(bound, *shape):
    return RANDOM.integers(0, bound, shape, np.int32)


def positive_definite(x):
    return x @ x.conj().swapaxes(-1, -2) + jnp.eye(x.shape[-1], dtype=x.dtype)


def bits(algorithm):
    shapes = [((), np.uint32), ((3, 5), np.uint32), ((3, 4, 2), np.uint8), ((5,), np.uint64)]
    return lambda key: [lax.rng_bit_generator(key, shape, dtype, algorithm) for shape, dtype in shapes]


def convolution(**options):
    numbers = ("NHWC", "OIHW", "CNWH")
    return lambda x, w: lax.conv_general_dilated(x, w, (2, 1), [(1, 2), (-1, 3)], dimension_numbers=numbers, **options)


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 3), (2, 1), "SAME")


def decompositions(x):
    (q, r), (u, s, vt), (w, v) = jnp.linalg.qr(x), jnp.linalg.svd(x), jnp.linalg.eigh(positive_definite(x))
    return q @ r, s, u * s[..., None, :] @ vt, w, v * w[..., None, :] @ v.conj().swapaxes(-1, -2)


def eigenvectors(x):
    values, vectors = jnp.linalg.eig(x)
    return jnp.sort(abs(values)), vectors * values @ jnp.linalg.inv(vectors)


COUNTER_ABOUT_TO_WRAP = np.array([0x0123456789ABCDEF, 2**64 - 2], np.uint64)
PROGRAMS = {
    "batched gather": (jax.vmap(lambda x, at: x[at, 1:]), real(3, 5, 4), integers(5, 3, 2, 2)),
    "batched scatter": (jax.vmap(lambda x, at, y: x.at[at].add(y)), real(3, 5, 4), integers(7, 3, 6), real(3, 6, 4)),
    "dilated convolution": (convolution(lhs_dilation=(2, 1), rhs_dilation=(1, 2)), real(2, 5, 6, 3), real(4, 3, 2, 3)),
    "feature groups": (convolution(feature_group_count=2), real(2, 5, 6, 4), real(6, 2, 2, 3)),
    "batch groups": (convolution(batch_group_count=2), real(4, 5, 6, 3), real(6, 3, 2, 3)),
    "convolution gradient": (
        jax.grad(lambda x, w: (convolution()(x, w) ** 2).sum(), (0, 1)),
        real(2, 5, 6, 3),
        real(4, 3, 2, 3),
    ),
    "batched product": (lambda x, y: jnp.einsum("abcd,dbe->bcea", x, y), real(2, 3, 4, 5), real(5, 3, 2)),
    "boolean product": (lambda x, y: (x > 1) @ (y > 1), real(4, 9), real(9, 3)),
    "pooling gradient": (jax.value_and_grad(lambda x: (pool(x) ** 2).sum()), real(5, 6)),
    "dilated window": (lambda x: lax.reduce_window(x, 0.0, lax.add, (2,), (2,), [(1, 0)], (2,), (3,)), real(9)),
    "cumulative": (lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)), real(4, 19)),
    "argmax": (lambda x: (x.argmax(0), x.argmin()), integers(3, 7, 5)),
    "stable sort": (lambda x, y: lax.sort((x, y), 0), integers(4, 37, 2), real(37, 2)),
    "top k": (
        lambda x: (lax.top_k(x, 3), lax.top_k(-x.astype(np.float32), 20), lax.approx_min_k(x * 1.5, 2)[0]),
        integers(9, 2, 50),
    ),
    "loop and branch": (
        lambda x: lax.fori_loop(0, 5, lambda i, y: lax.cond(i % 2, jnp.sin, lambda y: y * x, y), x),
        real(3),
    ),
    "threefry": (bits(lax.RandomAlgorithm.RNG_THREE_FRY), COUNTER_ABOUT_TO_WRAP),
    "philox": (bits(lax.RandomAlgorithm.RNG_DEFAULT), COUNTER_ABOUT_TO_WRAP),
    "reduced precision": (lambda x: lax.reduce_precision(x * x * x * 50, 4, 3), real(40)),
    "nibbles": (
        lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int4)[:, ::-1], np.int32),
        integers(9999, 3),
    ),
    "fourier": (
        lambda x, z: (jnp.fft.irfft2(jnp.fft.rfft2(x) * 2j, x.shape), jnp.fft.ifft(z)),
        real(6, 7),
        complex_(2, 11),
    ),
    "complex loop": (
        lambda z: lax.scan(lambda c, x: (jnp.where(abs(c) < 2, c * c + x, c), c), z[0], z),
        complex_(4, 3),
    ),
    "complex reductions": (lambda z: (z.sum(0), z.prod(1), z.cumsum(1), z.max(), jnp.sort(z)), complex_(3, 4)),
    "complex call": (lambda z: jax.jit(lambda z: z * z)(z) + 1, complex_(3, 4)),
    "square": (lambda x: x**2.0, real(5, 9)),
    "complex indexing": (
        lambda z, at: (z[at], z.at[at].add(1j), z.at[at].multiply(2), jnp.pad(z.T, 1)),
        complex_(3, 4),
        integers(3, 5),
    ),
    "complex products": (
        lambda z, x: (z @ z.conj().T, jnp.convolve(z[0], x), z.astype(np.complex128)),
        complex_(3, 4),
        real(2),
    ),
    "solve": (
        lambda x: (jnp.linalg.inv(positive_definite(x)), jnp.linalg.cholesky(positive_definite(x))),
        real(2, 4, 4),
    ),
    "complex solve": (lambda z: jax.scipy.linalg.solve(positive_definite(z), z, assume_a="pos"), complex_(3, 3)),
    "decompositions": (decompositions, real(2, 4, 4)),
    "complex decompositions": (decompositions, complex_(3, 3)),
    "eigenvectors": (eigenvectors, real(4, 4)),
    "condensed forms": (
        lambda x: (jax.scipy.linalg.schur(x), jax.scipy.linalg.hessenberg(x), lax.linalg.tridiagonal(x + x.T)[1:]),
        real(4, 4),
    ),
    "tridiagonal": (
        lambda x, b: lax.linalg.tridiagonal_solve(x.at[0].set(0), x + 9, x.at[-1].set(0), b),
        real(5),
        real(5, 2),
    ),
}


@functools.cache
def traced_once(name):
    return traced(*PROGRAMS[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_xla(engine, name):
    module, expected = traced_once(name)
    assert_same(engine(module, PROGRAMS[name][1:]), expected, tolerance=1e-5)
