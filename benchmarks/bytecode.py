"""How fast bytecode is read, against C++ MLIR in the same run; how that scales; what a 1 GB weight costs in memory.

    python benchmarks/bytecode.py [--ops 100000] [--megabytes 1024]

The module is written by MLIR itself (inside jaxlib), with a location of its own on every op. Both sides verify it.
"""

import argparse
import gc
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import befit
from befit.ir import DenseElementsAttr

OPS_IN_A_FUNCTION = 1000
REPEATS = 5
TYPE = "tensor<8x8xf32>"
PATTERN = (
    "stablehlo.add {0}, {1} : " + TYPE,
    "stablehlo.tanh {0} : " + TYPE,
    "stablehlo.constant dense<{2}.0> : " + TYPE,
    "stablehlo.dot_general {0}, {1}, contracting_dims = [1] x [0] : " + f"({TYPE}, {TYPE}) -> {TYPE}",
    "stablehlo.transpose {0}, dims = [1, 0] : " + f"({TYPE}) -> {TYPE}",
    "stablehlo.multiply {0}, {1} : " + TYPE,
)

OPEN_AND_MEASURE = """
import sys, befit, befit.dialects
def kilobytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
read = befit.read
befit.dialects.registry()
before = kilobytes("VmRSS")
module = read(sys.argv[1])
print((kilobytes("VmHWM") - before) / 1024)
"""


def program(ops):
    lines = []
    for function in range(max(1, ops // OPS_IN_A_FUNCTION)):
        lines.append(f"func.func @f{function}(%v0: {TYPE}, %v1: {TYPE}) -> {TYPE} {{")
        for n in range(2, OPS_IN_A_FUNCTION):
            lines.append(f"%v{n} = " + PATTERN[n % len(PATTERN)].format(f"%v{n - 1}", f"%v{n - 2}", n))
        lines.append(f"return %v{OPS_IN_A_FUNCTION - 1} : {TYPE}\n}}")
    return "\n".join(lines)


def seconds(*readers):
    """The best time of each, taking turns so that a busy moment hits all alike."""
    best = [float("inf")] * len(readers)
    for _ in range(REPEATS):
        for index, read in enumerate(readers):
            gc.collect()
            start = time.process_time()
            module = read()
            best[index] = min(best[index], time.process_time() - start)
            del module
    return best


def compare(ops, folder):
    """Prints a line for plain bytecode and one for VHLO, and returns our time on the former."""
    module = ir.Module.parse(program(ops), mlir.make_ir_context())
    plain, artifact = folder / "plain.mlirbc", folder / "artifact.mlirbc"
    with plain.open("wb") as file:
        module.operation.write_bytecode(file)
    artifact.write_bytes(stablehlo.serialize_portable_artifact(module, stablehlo.get_current_version()))
    times = seconds(
        lambda: befit.read(plain),
        lambda: ir.Module.parse(plain.read_bytes(), mlir.make_ir_context()),
        lambda: befit.read(artifact),
        lambda: stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), artifact.read_bytes()),
    )
    for name, ours, theirs in ("bytecode", *times[:2]), ("VHLO", *times[2:]):
        print(
            f"{name:8} {ops:8,} ops: befit {ops / ours:8,.0f} ops/s, C++ MLIR {ops / theirs:9,.0f} ops/s, "
            f"{theirs / ours:.2f} of its speed"
        )
    return times[0]


def memory_to_open(megabytes, folder):
    path, count = folder / "weight.mlirbc", megabytes << 18
    module = befit.read(f"%w = stablehlo.constant dense<0.0> : tensor<{count}xf32>".encode())
    module.body.first.attributes["value"] = DenseElementsAttr.of(np.zeros(count, np.float32))
    befit.write(module, path)
    assert path.stat().st_size > megabytes << 20
    return float(subprocess.check_output([sys.executable, "-c", OPEN_AND_MEASURE, path]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--megabytes", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        small, large = compare(options.ops // 10, Path(name)), compare(options.ops, Path(name))
        print(f"ten times the ops take {large / small:.1f} times the time")
        added = memory_to_open(options.megabytes, Path(name))
        print(f"opening a weight of {options.megabytes} MB adds {added:.1f} MB of memory")


if __name__ == "__main__":
    main()
