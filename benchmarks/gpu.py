"""Tries the ensembles on an NVIDIA GPU: their answers, their lead over XLA there, and `compute-sanitizer`'s verdict.

Needs a JAX with CUDA, `cuda-bindings`, diffrax, numpyro and the CUDA toolkit's `compute-sanitizer`.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import timeit

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or XLA takes most of the memory

import jax
import numpy as np
from ensembles import LARGE, ensemble

import befit

TOLERANCE = 1e-3  # of the largest value
MEMBERS_UNDER_SANITIZER = 100


def measure(name):
    """Gives the error, and the lead. The arrays lie on the GPU."""
    function, arguments = LARGE[name]()
    arguments = jax.block_until_ready(jax.device_put(arguments))
    ours, theirs = befit.jit(function, device="cuda"), jax.jit(function)
    with jax.default_matmul_precision("highest"):  # XLA would round factors to TF32
        got, want = np.asarray(ours(*arguments)), np.asarray(theirs(*arguments))
        calls = lambda: ours(*arguments), lambda: theirs(*arguments).block_until_ready()
        seconds = [min(timeit.repeat(call, number=1, repeat=10)) for call in calls]
    error, lead = np.abs(got - want).max() / np.abs(want).max(), seconds[1] / seconds[0]
    print(
        f"{name:10} befit {1e3 * seconds[0]:9.2f} ms, XLA {1e3 * seconds[1]:9.2f}: lead {lead:.1f}, error {error:.0e}"
    )
    return error, lead


def is_clean(name):
    """JAX stays on the CPU there, so that only befit's kernels are judged."""
    command = ["compute-sanitizer", "--error-exitcode=1", sys.executable, __file__, "--once", name]
    return subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--once", choices=list(LARGE), help="only run this one, with few members")
    if name := parser.parse_args().once:
        function, arguments = ensemble(name, MEMBERS_UNDER_SANITIZER)
        befit.jit(function, device="cuda")(*arguments)
        return None
    if jax.default_backend() != "gpu" or not shutil.which("compute-sanitizer"):
        return "this needs a GPU that JAX sees, and compute-sanitizer on the PATH"
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    errors, leads = zip(*map(measure, LARGE))
    verdicts = {
        "the answers agree": all(error <= TOLERANCE for error in errors),
        "compute-sanitizer finds nothing": all(list(map(is_clean, LARGE))),
        "every lead is 1 or more": min(leads) >= 1,
        f"their mean, {statistics.geometric_mean(leads):.1f}, is 10 or more": statistics.geometric_mean(leads) >= 10,
    }
    for claim, holds in verdicts.items():
        print("yes:" if holds else "NO: ", claim)
    return not all(verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
