"""Workloads that each lean on one library kernel or elementary function.

python benchmarks/race.py --engines befit,xla --models benchmarks/library_ops.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def indices(count, below):
    return np.random.default_rng(0).integers(0, below, count, dtype=np.int32)


def well_conditioned(batch, size):
    a = normal(batch, size, size)
    return a @ a.swapaxes(1, 2) / size + np.eye(size, dtype=np.float32)


def pooled(x):
    return (lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME") ** 2).sum()


def elementwise(function):
    return lambda: (function, (normal(50_000),))


MODELS = {
    "exp": elementwise(jnp.exp),
    "log": elementwise(lambda x: jnp.log(abs(x))),
    "tanh": elementwise(jnp.tanh),
    "sigmoid": elementwise(jax.nn.sigmoid),
    "erf": elementwise(lax.erf),
    "gelu": elementwise(lambda x: jax.nn.gelu(x, approximate=False)),
    "sin": elementwise(jnp.sin),
    "pow": elementwise(lambda x: abs(x) ** x),
    "sort": lambda: (jnp.sort, (normal(200_000),)),
    "argsort_rows": lambda: (jnp.argsort, (normal(1000, 100),)),
    "top_k": lambda: (lambda x: lax.top_k(x, 40), (normal(8, 50_000),)),
    "cumsum": lambda: (jnp.cumsum, (normal(200_000),)),
    "histogram": lambda: (lambda i, x: jax.ops.segment_sum(x, i, 1000), (indices(100_000, 1000), normal(100_000))),
    "scatter_rows": lambda: (lambda i, x: jax.ops.segment_sum(x, i, 1000), (indices(4000, 1000), normal(4000, 128))),
    "pool_gradient": lambda: (jax.grad(pooled), (normal(16, 32, 32, 32),)),
    "spectrogram": lambda: (lambda x: abs(jnp.fft.rfft(x)), (normal(300, 400),)),
    "fft2": lambda: (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2), (normal(256, 256),)),
    "cholesky": lambda: (jnp.linalg.cholesky, (well_conditioned(200, 12),)),
    "solve": lambda: (jnp.linalg.solve, (well_conditioned(1000, 4), normal(1000, 4, 1))),
    "qr": lambda: (lambda a: tuple(jnp.linalg.qr(a)), (normal(40, 32, 32),)),
}
