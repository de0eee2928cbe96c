"""The ten workloads called from C, beside the same file called from Python.

    python benchmarks/linked.py [NAME...]

It also gives each library's size beyond its weights, and the time from starting a C program to its first result.
Needs a C compiler, as `cc`.
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np
from models import MODELS

import befit
from befit.cli import main as befit_command
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.runtime.derived import derived_constants

ROUNDS, SECONDS = 5, 0.1
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
static void *filled(const char *name, size_t size) {
    void *data = aligned_alloc(64, size + 64 - size % 64);
    FILE *file = name ? fopen(name, "rb") : NULL;
    return !name || fread(data, 1, size, file) == size ? data : NULL;
}
int main(int count, char **words) {
    const void *arguments[] = {ARGUMENTS};
    void *results[] = {RESULTS};
    model_model *model = model_open(0);
    double best = 1e9;
    for (int round = 0; round < (count > 1 ? 3 : 1); round++) {
        int calls = count > 1 ? atoi(words[1]) : 1;
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int call = 0; call < calls; call++)
            if (model_call(model, "main", NULL, arguments, results)) return 1;
        clock_gettime(CLOCK_MONOTONIC, &end);
        double each = (end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9) / calls;
        best = each < best ? each : best;
    }
    printf("%g", best);
}
"""


def compare(name, folder):
    function, arguments = MODELS[name]()
    befit.compile(jax.export.export(jax.jit(function))(*arguments)).save(model := folder / "model.bef")
    try:
        befit_command(["link", str(model), "-o", str(library := folder / "libmodel.so")])
    except SystemExit as ended:
        assert not ended.code
    program, given = befit.load(model), [np.asarray(x) for x in jax.tree.leaves(arguments)]
    for at, array in enumerate(given):
        array.tofile(folder / str(at))
    text = PROGRAM.replace("ARGUMENTS", ", ".join(f'filled("{at}", {x.nbytes})' for at, x in enumerate(given)))
    results = ", ".join(f"filled(NULL, {x.nbytes})" for x in jax.tree.leaves(program(*arguments)))
    (folder / "main.c").write_text(text.replace("RESULTS", results))
    subprocess.run(["cc", "-O2", "main.c", library, f"-Wl,-rpath,{folder}", "-o", "main"], cwd=folder, check=True)

    def from_c(*calls):
        time.sleep(0.02)  # until Python's workers have stopped spinning
        return float(subprocess.check_output([folder / "main", *map(str, calls)], cwd=folder))

    def from_python(calls):
        return min(timeit.repeat(lambda: program(*arguments), number=calls, repeat=3)) / calls

    calls = max(int(SECONDS / 3 / from_python(1)), 1)
    ours, theirs = np.min([(from_c(calls), from_python(calls)) for _ in range(ROUNDS)], axis=0)
    start = min(timeit.repeat(lambda: subprocess.check_output(folder / "main", cwd=folder), number=1, repeat=5))
    file = ModelFile(Storage.open(model))
    beyond = library.stat().st_size - len(file.weights) - len(derived_constants(file.builds[0], file.weights))
    print(f"{name:14}{ours * 1e6:10.1f}{theirs * 1e6:10.1f}{theirs / ours:7.2f}{beyond / 1e3:12.0f}{start * 1e3:16.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names or MODELS
    print(f"{'':14}{'C, us':>10}{'Python':>10}{'lead':>7}{'beyond, KB':>12}{'to a result, ms':>16}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder))
