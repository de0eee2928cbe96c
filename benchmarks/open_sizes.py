"""What it costs to compile once for every size.

    python benchmarks/open_sizes.py [--threads N] [NAME...]

encoder, resnet,        the general build's speed as a share of a specialised build's, from size 1 to large, and the
mobilenet, lstm         time that it takes to compile
call                    what open sizes add to one call
requests                200 requests of mixed batch and length from a cold start, beside ONNX Runtime
cache                   writing a row into a cache with `into`, and attending to its filled part

Builds take turns, and each keeps its best round. The exit status is 1 if a goal is missed. `requests` needs
onnxruntime and huggingface_hub.
"""

import argparse
import functools
import math
import os
import statistics
import sys
import tempfile
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from models import Weights, mobilenet_v2, resnet18

import befit

ROUNDS, SECONDS_A_ROUND = 7, 0.05
RNG = np.random.default_rng(0)
MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


def encoder():
    """Of all-MiniLM-L6-v2's shape."""
    w, width, heads = Weights(), 384, 12
    words, positions, first = w.normal(30522, width), w.normal(512, width), w.layer_norm(width)
    layers = [
        ([w.dense(width, width) for _ in range(4)], w.layer_norm(width),
         w.dense(width, 1536), w.dense(1536, width), w.layer_norm(width))
        for _ in range(6)
    ]  # fmt: skip

    def forward(ids, mask):
        x = first(jnp.asarray(words)[ids] + jnp.asarray(positions)[: ids.shape[1]])
        bias = jnp.where(mask[:, None, None, :] > 0, 0.0, -1e9)
        for (*qkv, out), norm1, up, down, norm2 in layers:
            q, k, v = (p(x).reshape(*ids.shape, heads, -1) for p in qkv)
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (width // heads) ** -0.5 + bias
            x = norm1(x + out(jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)))
            x = norm2(x + down(jax.nn.gelu(up(x), approximate=False)))
        return x

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n", constraints=["n <= 512"]), np.int32)
    shapes = [(1, 1), (1, 3), (1, 8), (1, 21), (1, 128), (1, 509), (4, 1), (3, 40), (32, 12), (16, 128)]
    return forward, [spec] * 2, [tokens(shape) for shape in shapes]


def tokens(shape):
    return [RNG.integers(0, 30522, shape, np.int32), np.ones(shape, np.int32)]


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def opened(shape, **options):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, **options), np.float32)


def resnet():
    shapes = [(1, 1, 1), (1, 32, 32), (1, 75, 61), (1, 224, 224), (1, 480, 640), (16, 32, 32), (8, 224, 224)]
    return resnet18()[0], [opened("b, h, w, 3")], [[floats(*shape, 3)] for shape in shapes]


def mobilenet():
    shapes = [(1, 1, 1), (1, 32, 32), (1, 224, 224), (1, 481, 641), (8, 96, 96)]
    return mobilenet_v2()[0], [opened("b, h, w, 3")], [[floats(*shape, 3)] for shape in shapes]


def lstm():
    gates = Weights().dense(32 + 128, 4 * 128)

    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(gates(jnp.concatenate([x, h], -1)), 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h

    def forward(xs):
        return lax.scan(step, (jnp.zeros((xs.shape[1], 128)),) * 2, xs)[1]

    shapes = [(1, 1), (7, 1), (200, 1), (5000, 1), (200, 3), (200, 64)]
    return forward, [opened("n, b, 32")], [[floats(*shape, 32)] for shape in shapes]


def built(function, specs, threads):
    """The program, loaded so that it can compile nothing, and the seconds that compiling took."""
    exported = jax.export.export(jax.jit(function))(*specs)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        program = befit.compile(exported)
        seconds = time.perf_counter() - start
        program.save(f"{folder}/m.bef")
        return befit.load(f"{folder}/m.bef", threads=threads, compile=False), seconds


def best_times(*calls):
    repeats = [max(int(SECONDS_A_ROUND / min(timeit.repeat(call, number=1, repeat=3))), 1) for call in calls]
    rounds = [[timeit.timeit(call, number=n) / n for call, n in zip(calls, repeats)] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0)


def against_specialised(model, threads):
    function, specs, inputs = model()
    built(jnp.sin, [floats(2)], threads)  # so that no compile pays for the imports
    (general, compiling), shares, seconds = built(function, specs, threads), [], []
    for arguments in inputs:
        special, took = built(function, arguments, threads)
        np.testing.assert_allclose(general(*arguments), special(*arguments), rtol=1e-3, atol=1e-3)
        ours, theirs = best_times(*(functools.partial(each, *arguments) for each in (general, special)))
        shares.append(theirs / ours)
        seconds.append(took)
        print(f"  {arguments[0].shape!s:20} {ours * 1e3:9.3f} ms against {theirs * 1e3:9.3f}: {shares[-1]:4.0%}")
    mean, slower = statistics.geometric_mean(shares), compiling / statistics.median(seconds)
    print(f"  {mean:.0%} in the geometric mean, {min(shares):.0%} at worst")
    print(f"  compiles in {compiling:.1f} s, {slower:.1f} times the median of one shape")
    return mean >= 0.85 and min(shares) >= 0.6 and slower <= 2


def call(threads):
    x = floats(1, 2, 4)
    programs = (built(lambda x, y: x * y + 1, [spec] * 2, threads)[0] for spec in (opened("b, n, 4"), x))
    general, special = best_times(*(functools.partial(each, x, x) for each in programs))
    print(f"  {general * 1e6:.2f} us against {special * 1e6:.2f}")
    return general - special < 2e-6


def requests(threads):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    lengths = np.clip(RNG.lognormal(math.log(40), 0.8, 200), 4, 512).astype(int)
    batches = [tokens((RNG.choice([1, 1, 1, 2, 4, 8, 16]), length)) for length in lengths]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0

    def ours():
        program = befit.load(path, threads=threads, compile=False)
        return [program(*batch).shape for batch in batches]

    def theirs():
        session = onnxruntime.InferenceSession(twin, options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        feeds = (dict(zip(names, np.int64([ids, mask, 0 * mask]))) for ids, mask in batches)
        return [session.run(None, feed)[0].shape for feed in feeds]

    with tempfile.TemporaryDirectory() as folder:
        built(*encoder()[:2], threads)[0].save(path := f"{folder}/m.bef")
        twin = hf_hub_download(*MINILM)
        first, second = np.min([[timeit.timeit(each, number=1) for each in (ours, theirs)] for _ in range(3)], axis=0)
    print(f"  {first:.2f} s against ONNX Runtime's {second:.2f}, loading included")
    return first < second


def cache(threads):
    def write(cache, row, at):
        return lax.dynamic_update_slice(cache, row, (0, at, 0))

    def step(cache, row, filled):
        cache = write(cache, row, filled.shape[0] - 1)
        past = cache[:, : filled.shape[0]]
        return cache, jax.nn.softmax(row @ past.mT) @ past

    row, at, caches = floats(30, 1, 64), np.int32(77), [floats(30, rows, 64) for rows in (128, 12800)]
    writers = [built(write, [each, row, at], threads)[0].default for each in caches]
    short, long = best_times(*(functools.partial(f.into, x, x, row, at) for f, x in zip(writers, caches)))
    print(f"  writing a row: {short * 1e6:.1f} us at 128 rows, {long * 1e6:.1f} at 12,800")
    specs = [[x, row, opened("n, 0", constraints=[f"n <= {x.shape[1]}"])] for x in caches]
    steps = [(built(step, each, threads)[0].default, x) for each, x in zip(specs, caches)]
    times = best_times(*(functools.partial(f.into, (x, row.copy()), x, row, floats(100, 0)) for f, x in steps))
    print(f"  that, and attending to 100 rows: {times[0] * 1e6:.1f} us at 128 rows, {times[1] * 1e6:.1f} at 12,800")
    return long < 1.2 * short and times[1] < 1.2 * times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int)
    options, is_met = parser.parse_args(), True
    parts = {
        model.__name__: functools.partial(against_specialised, model) for model in (encoder, resnet, mobilenet, lstm)
    }
    for name, part in (parts | {"call": call, "requests": requests, "cache": cache}).items():
        if name in options.names or not options.names:
            print(name, flush=True)
            is_met &= bool(part(options.threads))
    return not is_met


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    sys.exit(main())
