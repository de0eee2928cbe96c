"""The memory that a model of more than 4 GB takes to compile, to load, and to run in two processes.

    python benchmarks/large_model.py [GIBIBYTES]

The model is a stack of dense layers, of which every other one has its weights transposed, as PyTorch's are. The
script needs twice the model's size on disk, and exits with status 1 if a promise does not hold.
"""

import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import befit

WIDTH = 4096
LAYER_BYTES = 4 * WIDTH**2
SLACK = 128 << 20
"""What a process may take that is no copy of the weights."""


def write_model(folder, layers):
    """As StableHLO bytecode, since a JAX export cannot pass 2 GB. NumPy's result is saved beside it."""
    from befit.dialects import func
    from befit.dialects.stablehlo.attributes import DotDimensions
    from befit.dialects.stablehlo.builder import Hlo
    from befit.ir import F32, Module, TensorType

    random = np.random.default_rng(0)
    weights = random.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(WIDTH**-0.5)
    expected = x = random.standard_normal((1, WIDTH), np.float32)
    module, main = Module(), func.create("main", [TensorType(x.shape, F32)])
    hlo, (value,) = Hlo(module.body.append(main).body), main.body.arguments
    for layer in range(layers):
        weights = np.roll(weights, 1)
        right = hlo.transpose(hlo.constant(weights), [1, 0]) if layer % 2 else hlo.constant(weights)
        value = hlo.single("tanh", hlo.dot_general(value, right, DotDimensions((), (), (1,), (0,))))
        expected = np.tanh(expected @ (weights.T if layer % 2 else weights))
    func.return_(hlo, [value])
    func.retype(main)
    befit.write(module, folder / "model.mlirbc")
    np.savez(folder / "arrays.npz", x=x, expected=expected)


def memory():
    """Of this process, in bytes. Pss divides each shared page among those who map it."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()[1:]
    return {name.rstrip(":"): int(size) << 10 for name, size, _ in map(str.split, lines)}


def serve(folder, both_have_run, reports):
    start = time.perf_counter()
    program = befit.load(folder / "model.bef")
    seconds, loaded = time.perf_counter() - start, memory()
    arrays = np.load(folder / "arrays.npz")
    error = np.abs(program(arrays["x"]) - arrays["expected"]).max() / np.abs(arrays["expected"]).max()
    both_have_run.wait()
    reports.put((seconds, loaded["Rss"], memory()["Pss"], error))
    both_have_run.wait()


def peak_of_compile(folder):
    command = [sys.executable, "-m", "befit", "compile", folder / "model.mlirbc", "-o", folder / "model.bef"]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("the compile failed")
    return usage.ru_maxrss << 10


def main(folder, layers):
    processes, size = multiprocessing.get_context("spawn"), layers * LAYER_BYTES
    (writer := processes.Process(target=write_model, args=(folder, layers))).start()
    writer.join()
    peak, on_disk = peak_of_compile(folder), (folder / "model.bef").stat().st_size
    barrier, reports = processes.Barrier(2), processes.Queue()
    for _ in range(2):
        processes.Process(target=serve, args=(folder, barrier, reports)).start()
    seconds, loaded, running, error = np.array([reports.get(timeout=600) for _ in range(2)]).T
    print(f"{size / 2**30:.2f} GiB of weights")
    promises = {
        f"the compile peaks at {peak / size:.2f} times their size": peak <= 2 * size,
        f"the file is {on_disk / size:.3f} times their size": on_disk <= size + SLACK,
        f"loading takes {seconds.min():.2f} s, and the process {loaded.max() / 2**20:.0f} MiB": loaded.max() <= SLACK,
        f"two running processes take {running.sum() / size:.2f} times their size": running.sum() <= size + 2 * SLACK,
        f"the result is within {error.max():.1e} of NumPy's": error.max() <= 1e-4,
    }
    for promise, holds in promises.items():
        print("ok    " if holds else "FAILED", promise)
    return all(promises.values())


if __name__ == "__main__":
    gibibytes = float(sys.argv[1]) if sys.argv[1:] else 4.25
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(Path(name), math.ceil(gibibytes * 2**30 / LAYER_BYTES)))
