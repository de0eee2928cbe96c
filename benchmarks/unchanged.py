"""Whole JAX scripts, run as they are by `python` and by `befit python`; and what one small call costs.

Each script runs twice under each. The first run is cold: every cache is empty. The second is warm. JAX's persistent
cache is on in all four, and set to keep every program, so it also serves the single ops that befit leaves to XLA.
Times are from the start of the process to its end. The time spent compiling is what JAX logs for its backend.
"""

import argparse
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).with_name("scripts").glob("*.py"))}
RUNNERS = {"JAX": [sys.executable], "befit": [sys.executable, "-m", "befit", "python"]}


def run(runner, script, folder):
    """The seconds in all, and those of compiling."""
    environment = os.environ | {
        "XDG_CACHE_HOME": folder,
        "BEFIT_NO_CACHE": "",
        "JAX_COMPILATION_CACHE_DIR": os.path.join(folder, "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_LOG_COMPILES": "1",
    }
    start = time.perf_counter()
    done = subprocess.run([*runner, script], env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{script} has failed:\n{done.stdout}{done.stderr[-4000:]}")
    return seconds, sum(map(float, re.findall(r"Finished XLA compilation of .* in ([\d.]+) sec", done.stderr)))


def compare_scripts(names):
    print("| Script | Cold, s: befit | JAX | Lead | Warm, s: befit | JAX | Lead ", end="")
    print("| Compiling, cold: befit | JAX | warm: befit | JAX |")
    print("|---" + "|--:" * 10 + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            folders = {"befit": ours, "JAX": theirs}
            rounds = [[run(RUNNERS[who], SCRIPTS[name], folders[who]) for who in folders] for _ in ("cold", "warm")]
        totals = [f"{own:.1f} | {plain:.1f} | {plain / own:.2f}" for (own, _), (plain, _) in rounds]
        compiling = [f"{own:.2f} | {plain:.2f}" for (_, own), (_, plain) in rounds]
        print("|", " | ".join([name, *totals, *compiling]), "|", flush=True)


def compare_calls():
    import jax
    import jax.numpy as jnp

    import befit

    def network(layers, x):
        for weights, bias in layers:
            x = jnp.tanh(x @ weights + bias)
        return x

    def call(jitted, arguments):
        jitted(*arguments).block_until_ready()

    x, layers = jnp.ones(16), [(jnp.ones((16, 16)), jnp.ones(16)) for _ in range(3)]
    cases = {
        "one elementwise op on 16 numbers": (jnp.tanh, x),
        "a softmax of 16 numbers": (jax.nn.softmax, x),
        "three dense layers of width 16": (network, layers, x),
        "a loop of 10 steps": (lambda x: jax.lax.fori_loop(0, 10, lambda _, x: jnp.tanh(x), x), x),
    }
    print("| Call | `befit.jit`, µs | `jax.jit` | Lead |\n|---|--:|--:|--:|")
    for name, (function, *arguments) in cases.items():
        calls = [functools.partial(call, jit(function), arguments) for jit in (befit.jit, jax.jit)]
        turns = [[timeit.timeit(each, number=500) / 500 * 1e6 for each in calls] for _ in range(60)]
        own, plain = map(min, zip(*turns))
        print(f"| {name} | {own:.1f} | {plain:.1f} | {plain / own:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of calls, {', '.join(SCRIPTS)}; by default all")
    names = parser.parse_args().names or [*SCRIPTS, "calls"]
    if unknown := set(names) - {*SCRIPTS, "calls"}:
        parser.error(f"there is no {', '.join(unknown)}")
    if scripts := [name for name in names if name in SCRIPTS]:
        compare_scripts(scripts)
        print()
    if "calls" in names:
        compare_calls()


if __name__ == "__main__":
    main()
