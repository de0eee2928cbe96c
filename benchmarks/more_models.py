"""Further workloads, with float64, awkward sizes, gradients and loops whose length depends on the data.

python benchmarks/race.py --models benchmarks/more_models.py
"""

import itertools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Weights = runpy.run_path(str(Path(__file__).with_name("models.py")))["Weights"]


def conjugate_gradient():
    """A float64 Poisson solve on a 161 x 203 grid, which runs until it has converged."""
    jax.config.update("jax_enable_x64", True)

    def laplacian(u):
        p = jnp.pad(u, 1)
        return 4.02 * u - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]

    def step(state):
        x, r, p, norm = state
        q = laplacian(p)
        alpha = norm / jnp.vdot(p, q)
        r = r - alpha * q
        new_norm = jnp.vdot(r, r)
        return x + alpha * p, r, r + new_norm / norm * p, new_norm

    def solve(b):
        return lax.while_loop(lambda state: state[3] > 1e-12, step, (jnp.zeros_like(b), b, b, jnp.vdot(b, b)))[0]

    return solve, (Weights().normal(161, 203).astype(np.float64),)


def gaussian_kernel():
    """Float64 kernel regression: distances by a product, an exponential, and a second product."""
    jax.config.update("jax_enable_x64", True)
    w = Weights()

    def predict(x, centres, weights):
        distances = (x * x).sum(1)[:, None] - 2 * x @ centres.T + (centres * centres).sum(1)
        return jnp.exp(-distances / 200) @ weights

    return predict, tuple(w.normal(*shape).astype(np.float64) for shape in [(701, 99), (1003, 99), (1003, 21)])


def odd_mlp():
    """Sizes that are no multiple of any vector, with the weights as arguments."""
    w, sizes = Weights(), [301, 777, 513, 101]
    layers = [(w.normal(m, n, scale=m**-0.5), w.normal(n, scale=0.1)) for m, n in itertools.pairwise(sizes)]

    def forward(layers, x):
        for weight, bias in layers:
            x = jax.nn.silu(x @ weight + bias)
        return jax.nn.log_softmax(x)

    return forward, (layers, w.normal(77, 301))


def conv_gradient():
    """The gradient of a small convolutional classifier."""
    w = Weights()
    kernels = [w.normal(3, 3, m, n, scale=(9 * m) ** -0.5) for m, n in [(3, 24), (24, 40), (40, 56)]]

    def loss(kernels, x):
        for kernel, stride in zip(kernels, (1, 2, 1)):
            x = jnp.tanh(
                lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            )
        return (x.mean((1, 2)) ** 2).sum()

    return jax.grad(loss), (kernels, w.normal(10, 30, 30, 3))


def gru():
    """A batch of 5 sequences through a GRU of 100 units, whose weights are arguments."""
    w = Weights()
    params = w.normal(23, 300, scale=0.2), w.normal(100, 300, scale=0.1), w.normal(300, scale=0.1)

    def run(params, xs):
        def step(h, x):
            (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ params[0] + params[2], 3, -1), jnp.split(h @ params[1], 3, -1)
            z = jax.nn.sigmoid(xz + hz)
            h = (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h
            return h, h

        return lax.scan(step, jnp.zeros((5, 100)), xs)[1]

    return run, (params, w.normal(150, 5, 23))


def n_body():
    """20 leapfrog steps of 250 bodies in three dimensions."""
    w = Weights()

    def step(_, state):
        place, speed = state
        apart = place[None] - place[:, None]
        speed = speed + 1e-3 * (apart * ((apart * apart).sum(-1, keepdims=True) + 0.1) ** -1.5).sum(1)
        return place + 1e-2 * speed, speed

    return lambda *state: lax.fori_loop(0, 20, step, state), (w.normal(250, 3), w.normal(250, 3))


def vision_transformer():
    """Two blocks on 197 patches, with channels first and weights stored as PyTorch stores them."""
    w, width, heads = Weights(), 192, 3
    patches = w.normal(width, 3, 16, 16, scale=768**-0.5)

    def linear(n_in, n_out):
        weight, bias = w.normal(n_out, n_in, scale=n_in**-0.5), w.normal(n_out, scale=0.1)
        return lambda x: x @ jnp.asarray(weight).T + bias

    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    blocks = [(w.layer_norm(width), w.layer_norm(width), *(linear(*size) for size in sizes)) for _ in range(2)]
    first = w.normal(2, 1, width)

    def forward(images):
        x = lax.conv(images, patches, (16, 16), "VALID").reshape(2, width, -1).transpose(0, 2, 1)
        x = jnp.concatenate([first, x], 1)
        for norm1, norm2, qkv, out, up, down in blocks:
            q, k, v = qkv(norm1(x)).reshape(2, -1, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
            mixed = jax.nn.softmax(q @ k.swapaxes(-1, -2) / 8) @ v
            x = x + out(mixed.transpose(0, 2, 1, 3).reshape(x.shape))
            x = x + down(jax.nn.gelu(up(norm2(x))))
        return x

    return forward, (w.normal(2, 3, 224, 224),)


def k_means():
    """Lloyd's algorithm on 5,003 points until no centre moves: distances, argmin and scatter."""
    w = Weights()
    points = w.normal(5003, 10) + 3 * w.normal(17, 10)[w.rng.integers(0, 17, 5003)]

    def cluster(points):
        def step(state):
            centres = state[0]
            nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
            sums = jax.ops.segment_sum(points, nearest, 17)
            moved = sums / jnp.maximum(jax.ops.segment_sum(jnp.ones((len(points), 1)), nearest, 17), 1)
            return moved, jnp.abs(moved - centres).max()

        return lax.while_loop(lambda state: state[1] > 1e-3, step, (points[:17], jnp.float32(1)))[0]

    return cluster, (points,)


MODELS = {
    f.__name__: f
    for f in (conjugate_gradient, gaussian_kernel, odd_mlp, conv_gradient, gru, n_body, vision_transformer, k_means)
}
