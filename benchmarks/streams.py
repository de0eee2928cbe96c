"""What running independent loops on separate streams gains, beside the same model in one launch, and XLA.

    python benchmarks/streams.py

Each figure is the best of several rounds, on all the CPUs that the process may use. It needs at least two.
"""

import os
import timeit
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import befit
from befit.compiler import pipeline


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def bidirectional_lstm(steps=500, width=64):
    def direction(x, seed, reverse):
        inputs, recurrent = floats(2, width, 4 * width, seed=seed) / width

        def step(state, row):
            keep, take, show, new = jnp.split(state[0] @ recurrent + row, 4)
            cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(take) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return lax.scan(step, (jnp.zeros(width),) * 2, x @ inputs, reverse=reverse)[1]

    return lambda x: jnp.hstack([direction(x, 1, False), direction(x, 2, True)]), floats(steps, width)


def pendulums(count, steps):
    def swing(start):
        def step(_, state):
            speed = state[1] - 0.01 * (jnp.sin(state[0]) + 0.1 * state[1])
            return state[0] + 0.01 * speed, speed

        return lax.fori_loop(0, steps, step, (start, 0 * start))[0]

    return lambda x: sum(swing(start) for start in x), floats(count)


MODELS = {
    "bidirectional LSTM": bidirectional_lstm(),
    "4 ODEs of 20,000 steps": pendulums(4, 20_000),
    "2 ODEs of 2,500 steps": pendulums(2, 2_500),
}


def microseconds(action):
    action()
    return min(timeit.repeat(action, number=20, repeat=9)) / 20 * 1e6


def compare(name, function, x):
    jitted = jax.jit(function)
    exported = jax.export.export(jitted)(x)
    split = befit.compile(exported)
    with mock.patch.object(pipeline, "split_into_waves"):
        whole = befit.compile(exported)
    np.testing.assert_array_equal(split(x), whole(x))
    runs = (split, x), (whole, x), (jitted, jax.device_put(x))
    ours, before, theirs = (microseconds(lambda run=run, x=x: np.asarray(run(x))) for run, x in runs)
    print(
        f"{name:24} streams {ours:7.1f} us | one launch {before:7.1f} us, gain {before / ours:.2f}x "
        f"| xla {theirs:7.1f} us, lead {theirs / ours:.1f}x"
    )


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    for name, model in MODELS.items():
        compare(name, *model)
