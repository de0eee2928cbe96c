"""Runs random programs in befit and in XLA, and reports where they disagree.

    python -m tests.fuzz.differential FIRST_SEED COUNT [CPU]

Where the two differ, the reference interpreter, which follows the StableHLO specification, decides.
"""

import argparse
import multiprocessing
import sys
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import jax
import numpy as np

import befit
from befit import reference
from befit.dialects import func
from befit.importers import import_model
from tests.fuzz.programs import program

TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3}  # of the largest magnitude, or of 1
USUAL_TOLERANCE = 1e-4


def agree(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    tolerance, got, want = TOLERANCES.get(want.dtype.name, USUAL_TOLERANCE), got.astype(complex), want.astype(complex)
    return np.allclose(got, want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1), equal_nan=True)


def verdict(seed, cpu=None, runs_xla=True):
    with jax.enable_x64():
        function, arguments = program(seed)
        jitted = jax.jit(function)
        exported = bytes(jax.export.export(jitted)(*arguments).serialize())
        expected = [np.asarray(result) for result in jitted(*arguments)] if runs_xla else None
    jax.clear_caches()
    results = befit.compile(exported, cpu=cpu)(*arguments)
    if runs_xla and all(map(agree, results, expected)):
        return "agree"
    module = import_model(exported)
    main = next(op for op in func.functions(module) if "tf_saved_model.exported_names" in op.attributes)
    if not all(map(agree, results, reference.run(module, func.name_of(main), arguments))):
        return "befit is wrong"
    return "XLA is wrong" if runs_xla else "XLA crashed"


def verdicts(seeds, cpu):
    """In another process, since XLA aborts on some programs. Such a program is judged again without XLA."""
    pool = new_pool()
    for seed in seeds:
        for runs_xla in (True, False):
            try:
                outcome = pool.submit(verdict, seed, cpu, runs_xla).result()
                break
            except BrokenProcessPool:
                outcome, pool = "befit crashed", new_pool()
            except Exception:
                outcome = traceback.format_exc(limit=-3)
                break
        yield seed, outcome
    pool.shutdown()


def new_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("cpu", nargs="?")
    options, faults = parser.parse_args(), 0
    for seed, outcome in verdicts(range(options.first_seed, options.first_seed + options.count), options.cpu):
        if outcome != "agree":
            print(f"seed {seed}: {outcome}", flush=True)
        faults += outcome not in ("agree", "XLA is wrong", "XLA crashed")
    print(f"{options.count} programs, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
