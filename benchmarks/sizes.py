"""Whether any size falls off a cliff: attention, a product and a convolution at every size from 490 to 530.

    python benchmarks/sizes.py [--threads N] [NAME...]

All sizes take turns, and each keeps its best call. That time is divided by the size's multiply-adds. The exit status
is 1 if some size is over 15 % slower for its work than the best.
"""

import argparse
import os
import sys
import tempfile
import time

import jax
import numpy as np
from jax import lax

import befit

SIZES, ROUNDS, MOST_OVER_BEST = range(490, 531), 25, 1.15
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def attention(n):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.transpose(0, 2, 1) / 8) @ v

    return attend, [normal(6, n, 64) for _ in range(3)], n * n


def product(n):
    return lambda a, b: a @ b, [normal(n, n), normal(n, n)], n**3


def convolution(n):
    weights, layout = normal(3, 3, 32, 32), ("NHWC", "HWIO", "NHWC")

    def convolve(x):
        return lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=layout)

    return convolve, [normal(1, 24, n, 32)], n


def sweep(kind, threads):
    """The time for a unit of work at each size, over the least."""
    calls, best = [], np.full(len(SIZES), np.inf)
    for function, arguments, work in map(kind, SIZES):
        with tempfile.TemporaryDirectory() as folder:
            befit.compile(jax.export.export(jax.jit(function))(*arguments)).save(f"{folder}/m.bef")
            calls.append((befit.load(f"{folder}/m.bef", threads=threads), arguments, work))
    for _ in range(ROUNDS):
        for at, (program, arguments, work) in enumerate(calls):
            for _ in range(3):
                start = time.perf_counter()
                program(*arguments)
                best[at] = min(best[at], (time.perf_counter() - start) / work)
    return best / best.min()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int)
    options, worst = parser.parse_args(), 1
    for kind in attention, product, convolution:
        if kind.__name__ in options.names or not options.names:
            ratios = sweep(kind, options.threads)
            worst = max(worst, ratios.max())
            print(f"{kind.__name__}: the slowest is {SIZES[ratios.argmax()]}, by {ratios.max() - 1:.0%}")
            print("   ", *(f"{size}:{ratio:.2f}" for size, ratio in zip(SIZES, ratios)))
    return bool(worst > MOST_OVER_BEST)


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    sys.exit(main())
