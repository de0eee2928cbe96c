"""How compile time grows with a model's depth, and how it compares with XLA's on library code and on many small arrays.

    python benchmarks/compile_time.py [NAME...]

Each model is compiled at one depth and at ten times that depth, on one core, and the figure is CPU time.
Each other program is compiled from its StableHLO by both, and the figure is the better of two wall times.
The exit status is 1 if a deeper model takes over twelve times as long, or befit over twice as long as XLA.
"""

import functools
import os
import runpy
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import befit

Weights = runpy.run_path(str(Path(__file__).with_name("models.py")))["Weights"]
LIBRARY_MODELS = runpy.run_path(str(Path(__file__).with_name("library_models.py")))["MODELS"]

DEEPER, MOST_GROWTH, MOST_OVER_XLA, ROUNDS = 10, 12, 2, 2


def chained(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def mlp(depth):
    w = Weights()
    layers = [layer for _ in range(depth) for layer in (w.dense(96, 96), jax.nn.relu)]
    return lambda x: chained(layers, x), w.normal(16, 96)


def mlp_gradient(depth):
    """Every activation stays alive until the backward pass reaches it."""
    function, x = mlp(depth)
    return jax.grad(lambda x: function(x).sum()), x


def transformer(depth):
    w = Weights()

    def block():
        norms, qkv, up, down = (
            [w.layer_norm(64) for _ in range(2)],
            w.dense(64, 192),
            w.dense(64, 128),
            w.dense(128, 64),
        )

        def apply(x):
            x += jax.nn.dot_product_attention(*qkv(norms[0](x)).reshape(-1, 3, 4, 16).swapaxes(0, 1)).reshape(x.shape)
            return x + down(jax.nn.gelu(up(norms[1](x))))

        return apply

    blocks = [block() for _ in range(depth)]
    return lambda x: chained(blocks, x), w.normal(32, 64)


def elementwise(depth, size=1000):
    steps = [lambda x, rate=1 / (step + 2): x + rate * x * (1 - jnp.abs(x)) for step in range(depth)]
    return lambda x: chained(steps, x), Weights().normal(size)


def scalars(depth):
    """Straight-line code in registers, all in one function."""
    return elementwise(depth, size=3)


def updates(depth):
    """A Python loop over the elements of an array."""
    steps = [lambda x, at=step % 99: x.at[at + 1].add(x[at] * 0.5) for step in range(depth)]
    return lambda x: chained(steps, x), Weights().normal(100)


def loops(depth):
    """One small loop with a branch after another."""

    def step(x):
        return lax.cond(x[0] > 1, lambda: x / 3, lambda: x[::-1] * x)

    steps = [lambda x, count=count: lax.fori_loop(0, count + 20, lambda _, x: step(x), x) for count in range(depth)]
    return lambda x: chained(steps, x), Weights().normal(40)


def long_chain(depth):
    """Two ops a step, which no kernel is large enough to hold."""
    steps = [lambda x, rate=0.5 + step / 1e5: x * rate + 1 for step in range(depth)]
    return lambda x: chained(steps, x), Weights().normal(100)


def shuffles(depth):
    """Each step would double the terms of a fused index."""
    return lambda x: chained([lambda x: x.T.reshape(8, 12) + 1] * depth, x), Weights().normal(8, 12)


DEPTHS = {long_chain: 1000, shuffles: 20}
DEPTHS |= {mlp: 40, mlp_gradient: 30, transformer: 6, elementwise: 200, scalars: 200, updates: 100, loops: 20}


def update_of_many(kinds):
    """One step of gradient descent on a dict of 1,000 small arrays, which have up to so many shapes."""
    w, sizes = Weights(), np.random.default_rng(0)
    shapes = [sizes.integers(1, 17, sizes.integers(1, 4)) for _ in range(kinds)]
    trees = [{f"p{n}": w.normal(*shapes[n % kinds]) for n in range(1000)} for _ in range(2)]
    return functools.partial(jax.tree.map, lambda value, slope: value - 0.1 * slope), trees


BESIDE_XLA = LIBRARY_MODELS | {"many_arrays": lambda: update_of_many(10), "many_shapes": lambda: update_of_many(1000)}


def seconds_to_compile(model, *depths):
    exports = {}
    for depth in set(depths):
        function, x = model(depth)
        exports[depth] = jax.export.export(jax.jit(function))(np.asarray(x)).serialize()
    return [seconds_of(befit.compile, exports[depth], clock=time.process_time) for depth in depths]


def seconds_of(work, *arguments, clock=time.perf_counter):
    start = clock()
    work(*arguments)
    return clock() - start


def ratio_to_xla(name):
    function, arguments = BESIDE_XLA[name]()
    export, rounds = jax.export.export(jax.jit(function))(*arguments).serialize(), []
    for _ in range(ROUNDS):
        jax.clear_caches()
        rounds.append((seconds_of(befit.compile, export), seconds_of(jax.jit(function).lower(*arguments).compile)))
    ours, theirs = np.min(rounds, axis=0)
    print(f"{name:17} befit {ours:5.2f} s, XLA {theirs:5.2f} s, {ours / theirs:4.2f}x")
    return ours / theirs


def main(names):
    seconds_to_compile(transformer, 1)  # so that no figure includes the compiler's imports
    growths, cores = [], os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])  # only a deep model would use two, and they slow each other
    for model, depth in DEPTHS.items():
        if model.__name__ in names or not names:
            # The shallow compiles surround the deep one and take as long, so a busy machine slows both alike.
            around = [depth] * (DEEPER // 2)
            seconds = seconds_to_compile(model, *around, DEEPER * depth, *around)
            deep, shallow = seconds.pop(len(around)), np.mean(seconds)
            growths.append(deep / shallow)
            print(
                f"{model.__name__:13} depth {depth:3}: {shallow:5.2f} s, ten times: {deep:5.2f} s, {growths[-1]:4.1f}x"
            )
    os.sched_setaffinity(0, cores)
    ratios = [ratio_to_xla(name) for name in BESIDE_XLA if name in names or not names]
    return max(growths, default=0) > MOST_GROWTH or max(ratios, default=0) > MOST_OVER_XLA


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    sys.exit(main(sys.argv[1:]))
