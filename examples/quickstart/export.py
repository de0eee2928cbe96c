"""Makes spirals.jaxexport: trains a small network to tell three spiral arms apart, and exports it. Needs JAX."""

import sys
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

ARMS = 3


def spirals(count, random):
    arm, radius = random.integers(ARMS, size=count), random.uniform(0, 1.5, count)
    angle = 2 * np.pi * arm / ARMS + 3 * radius + random.normal(0, 0.3, count)
    return np.float32(radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)), arm


def logits(layers, x):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def trained():
    random, widths = np.random.default_rng(0), [2, 32, 32, ARMS]
    points, arms = spirals(1000, random)
    layers = [(np.float32(random.normal(0, m**-0.5, (m, n))), np.zeros(n, "f")) for m, n in pairwise(widths)]

    def loss(layers):
        return -jax.nn.log_softmax(logits(layers, points))[np.arange(len(arms)), arms].mean()

    def step(_, layers):
        return jax.tree.map(lambda value, slope: value - 0.3 * slope, layers, jax.grad(loss)(layers))

    return jax.lax.fori_loop(0, 3000, step, layers)


def export(path):
    layers = trained()

    def classify(points):
        scores = logits(layers, points)
        return {"arm": scores.argmax(axis=1), "confidence": jax.nn.softmax(scores).max(axis=1)}

    # An export names the source of each op. This leaves out the folders.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    points = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    Path(path).write_bytes(jax.export.export(jax.jit(classify))(points).serialize())


if __name__ == "__main__":
    export(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("spirals.jaxexport"))
