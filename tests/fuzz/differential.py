"""Runs random programs in befit and in XLA, and reports where they disagree.

    python -m tests.fuzz.differential [--ensembles] FIRST_SEED COUNT [CPU]

With `cuda` for a CPU, the GPU's code runs behind the stand-in for the driver, and `ptxas` must assemble it.
With `BEFIT_TEST_GPU=1` as well, it runs on a real device.

Where the two differ, eager JAX decides. befit's own reference could not: it sees a program through the same importer.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import random
import signal
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import jax
import numpy as np
from jax._src import config as jax_config

import befit
from befit import reference
from befit.importers import import_model
from tests.cuda.drivers import assembled_for_the_gpu, short_runs
from tests.fuzz import ensembles, programs

TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3}  # of the largest magnitude, or of 1
USUAL_TOLERANCE = 1e-4
CPU_SECONDS = 30
GPU_LIMITS = "which a GPU lacks", "for each thread of a GPU"
LONGEST_FOR_XLA = 150  # it can take hours over a long chain of shuffles, so eager JAX judges those
QUICK_XLA = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def agree(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    tolerance, got, want = TOLERANCES.get(want.dtype.name, USUAL_TOLERANCE), got.astype(complex), want.astype(complex)
    return np.allclose(got, want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1), equal_nan=True)


def with_its_constants(traced):
    """The lowered program. By default, JAX 0.12 would make further arguments of its large constants."""
    limit = getattr(jax_config, "embedded_constants_max_bytes", contextlib.nullcontext)
    with limit(-1):
        return traced.lower()


def verdict(seed, cpu=None, crashes=0, is_ensemble=False):
    """Even seeds reach befit through `jax.export`, and odd ones as the module that XLA gets."""
    forced = short_runs() if cpu == "cuda" else ensembles.any_tiles(random.Random(seed).choice)
    with jax.enable_x64(), forced if seed % 5 and (is_ensemble or cpu == "cuda") else contextlib.nullcontext():
        function, arguments = (ensembles if is_ensemble else programs).program(seed)
        jitted = jax.jit(function, keep_unused=True)
        traced = jitted.trace(*arguments)
        lowered = with_its_constants(traced)
        source = lowered.as_text().encode() if seed % 2 else jax.export.export(jitted)(*arguments)
        compile_it = assembled_for_the_gpu if cpu == "cuda" else functools.partial(befit.compile, cpu=cpu)
        try:
            results = compile_it(source, exact=seed % 7 == 0)(*arguments)
        except befit.Error as error:
            if cpu == "cuda" and any(limit in str(error) for limit in GPU_LIMITS):
                return "too large for a GPU"
            raise

        def agrees_with(expected):
            return all(agree(got, np.asarray(want)) for got, want in zip(results, expected, strict=True))

        is_eager = is_ensemble or len(traced.jaxpr.eqns) > LONGEST_FOR_XLA
        if crashes == 0 and not is_eager and agrees_with(lowered.compile(QUICK_XLA)(*arguments)):
            return "agree"
        if crashes < 2:
            expected = jax.core.eval_jaxpr(traced.jaxpr.jaxpr, traced.jaxpr.consts, *arguments)
        else:
            expected = reference.run(import_model(lowered.as_text().encode()), "main", arguments)
        if not agrees_with(expected):
            return "befit is wrong"
        return "XLA crashed" if crashes else "agree" if is_eager else "XLA is wrong"


def limited_verdict(*arguments):
    """A compiler that does not finish ends the process, as one that crashes does."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    return verdict(*arguments)


def verdicts(seeds, cpu, is_ensemble):
    """In another process, since XLA aborts on some programs. If eager JAX does too, the reference judges."""
    pool = new_pool()
    for seed in seeds:
        for crashes in range(3):
            try:
                outcome = pool.submit(limited_verdict, seed, cpu, crashes, is_ensemble).result()
                break
            except BrokenProcessPool:
                outcome, pool = "befit crashed", new_pool()
            except Exception as error:
                outcome = "\n".join(str(error.__cause__).splitlines()[-8:])  # the end of the other process's traceback
                break
        yield seed, outcome
    pool.shutdown()


def new_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=500)  # JAX keeps its caches


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("cpu", nargs="?")
    parser.add_argument("--ensembles", action="store_true", help="vmapped loops, judged by eager JAX alone")
    options, faults = parser.parse_args(), 0
    os.environ["BEFIT_NO_CACHE"] = "1"
    flags = [f"--{name}={str(value).lower()}" for name, value in QUICK_XLA.items()]  # for eager JAX
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    seeds = range(options.first_seed, options.first_seed + options.count)
    for seed, outcome in verdicts(seeds, options.cpu, options.ensembles):
        if outcome != "agree":
            print(f"seed {seed}: {outcome}", flush=True)
        faults += outcome not in ("agree", "XLA is wrong", "XLA crashed", "too large for a GPU")
    print(f"{options.count} programs, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
