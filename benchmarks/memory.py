"""Measure the memory plan: the arenas of models.py, what the optimisations remove, and what an update in a loop costs.

    python benchmarks/memory.py [NAME...]

Needs jax. The exit status is 1 if an arena is more than 1.1 times its lower bound, if a result changes when the
optimisations are off, or if a step of the scan slows by more than 1.5 times when its buffer grows 100 times.
"""

import os
import runpy
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import befit
from befit.compiler import pipeline
from befit.compiler.stream.report import plan_of
from befit.dialects import flow, func

MODELS = runpy.run_path(str(Path(__file__).with_name("models.py")))["MODELS"]


def compile_and_plan(exported, optimize):
    """The program, and its entry as the stream phase left it."""
    entries = []

    def lower(lower_to_stream, module, weights):
        lower_to_stream(module, weights, optimize)
        entries.extend(function.clone() for function in func.functions(module) if flow.ENTRY in function.attributes)

    with mock.patch.object(pipeline, "lower_to_stream", partial(lower, pipeline.lower_to_stream)):
        return befit.compile(exported), entries[0]


def compare(name):
    function, arguments = MODELS[name]()
    exported = jax.export.export(jax.jit(function))(*arguments)
    (plain, plain_entry), (program, entry) = (compile_and_plan(exported, optimize) for optimize in (False, True))
    before, after = plan_of(plain_entry), plan_of(entry)
    same = all(map(np.array_equal, jax.tree.leaves(plain(*arguments)), jax.tree.leaves(program(*arguments))))
    print(
        f"| {name} | {after.arena_size:,} | {after.lower_bound:,} | {before.bytes_copied:,} | {after.bytes_copied:,} "
        f"| {before.bytes_copied_in_loops:,} | {after.bytes_copied_in_loops:,} | {'yes' if same else 'NO'} |"
    )
    return same and after.arena_size <= 1.1 * after.lower_bound


def seconds_per_step(rows, width=64, steps=200_000):
    """The difference between two trip counts, which leaves out the one copy of the argument."""

    def scan(buffer, count):
        def step(i, buffer):
            return buffer.at[i % rows].set(jnp.tanh(buffer[(i + 1) % rows]) + 1)

        return jax.lax.fori_loop(0, count, step, buffer)

    buffer = np.ones((rows, width), np.float32)
    program = befit.compile(jax.export.export(jax.jit(scan))(buffer, np.int32(0)))

    def seconds(count):
        start = time.perf_counter()
        program(buffer, np.int32(count))
        return time.perf_counter() - start

    return (min(seconds(2 * steps) for _ in range(7)) - min(seconds(steps) for _ in range(7))) / steps


def main():
    print("| model | arena | lower bound | copied, off | on | copied in loops, off | on | same results |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    holds = [compare(name) for name in sys.argv[1:] or MODELS]
    small, large = seconds_per_step(40), seconds_per_step(4000)
    print(f"\nA step that updates one row: {small * 1e9:.0f} ns of 40 rows, {large * 1e9:.0f} ns of 4,000 rows")
    return not (all(holds) and large <= 1.5 * small)


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    sys.exit(main())
