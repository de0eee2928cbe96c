"""Large models as C libraries: each as .so and .o, with gcc and clang, and some on AArch64. Also strace and valgrind.

    python -m tests.linking.matrix [--emulated-python .venv-aarch64/python]

Needs Debian's clang, strace and valgrind. For AArch64 it needs gcc-aarch64-linux-gnu, and the Python that
`tests/aarch64/run.sh` sets up.
"""

import argparse
import os
import re
import runpy
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import befit
from tests.aarch64.remote import Emulator
from tests.api.test_data_sizes import DOUBLED
from tests.linking import programs
from tests.linking.programs import GCC, PRELUDE, Tools, assert_same_bits, built, linked
from tests.linking.test_interface import unloading_program
from tests.models import exported, floats, layer, symbolic
from tests.support.archives import unpack

MODELS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/models.py")["MODELS"]
BOTH = GCC, Tools(("clang",))
QEMU = "qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"
CROSS = Tools(("aarch64-linux-gnu-gcc",), QEMU), Tools(("clang", "--target=aarch64-linux-gnu"), QEMU)


def workload(name):
    function, arguments = MODELS[name]()
    return exported(function, *arguments), [("main", *arguments)]


def open_encoder():
    def attention(x, seed):
        q, k, v = ((x @ floats(64, 64, seed=seed + at) / 8).reshape(*x.shape[:2], 4, 16) for at in range(3))
        return jax.nn.standardize(x + jax.nn.dot_product_attention(q, k, v).reshape(x.shape))

    def encoder(ids):
        x = jnp.asarray(floats(100, 64))[ids]
        for seed in 0, 5:
            x = attention(x, seed)
            x = jax.nn.standardize(x + jax.nn.gelu(x @ floats(64, 256, seed=seed) / 8) @ floats(256, 64) / 16)
        return x

    shapes = (1, 1), (3, 17), (8, 130)
    calls = [("main", np.arange(np.prod(shape)).reshape(shape) % 100) for shape in shapes]
    return exported(encoder, symbolic("b, n", np.int32)), calls


def on_aarch64(emulator, source, calls, folder):
    program = befit.compile(source, cpu="neoverse-n1")
    program.save(folder / "m.bef")
    whole, wanted = programs.results_of(program, calls, lambda name, *given: emulator.call(program, name, *given))
    for kind in "so", "o":
        for tools in CROSS:
            assert programs.bytes_from_c(linked(None, folder, kind), whole, tools=tools) == wanted


def report_of(*command):
    return subprocess.run(command, cwd=command[-1].parent, capture_output=True, text=True, check=True).stderr


def calls_cost_nothing(folder):
    counts, library = [], linked(layer("1", 8, 8), folder)
    for calls in 1, 1_000_000:
        loop = f"static float x[8], y[8]; for (int i = 0; i < {calls}; i++) CHECK(!m_main(model, x, y));"
        body = f"m_model *model = m_open(1); getppid(); {loop} getppid(); m_close(model);"  # marks for the trace
        program = built(f"{PRELUDE}\n#include <unistd.h>\nint main(void) {{ {body} }}", library)
        allocations = re.search(r"total heap usage: ([\d,]+)", report_of("valgrind", "--error-exitcode=1", program))[1]
        counts.append(allocations)
        _, between, _ = re.split(r"getppid.*\n", report_of("strace", "-f", program))
        assert not between, between
    assert counts[0] == counts[1], counts


def nothing_leaks(folder):
    report = report_of("valgrind", "--leak-check=full", "--fair-sched=yes", unloading_program(folder, 1000, rows=40))
    assert "no leaks are possible" in report or "definitely lost: 0 bytes" in report, report[-3000:]
    body = """m_model *model = m_open(1); m_array *y; float x[3] = {0}; int32_t times = 5;
    CHECK(!m_main(model, 3, x, &times, &y)); m_release(y); m_close(model);"""
    (folder := folder / "stages").mkdir()
    report = report_of("valgrind", built(f"{PRELUDE} int main(void) {{ {body} }}", linked(DOUBLED, folder)))
    assert "no leaks are possible" in report and "ERROR SUMMARY: 0" in report, report[-3000:]


def stateful(folder):
    unpack(Path(__file__).parents[1] / "fixtures/tensorflow/models.tar.xz", folder)
    calls = [("advance",), ("add", [1, 2, 3]), ("advance",), ("add", [5])]
    assert_same_bits(folder / "counter", calls, folder, tools=BOTH)


def with_lapack(folder):
    model = exported(lambda x: (jnp.linalg.eigvals(x), jnp.linalg.svd(x)), x := floats(60, 60))
    assert_same_bits(model, [("main", x)], folder, *programs.scipy_as_lapack(folder), tools=BOTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--emulated-python")
    options, os.environ["BEFIT_NO_CACHE"] = parser.parse_args(), "1"
    sources = {name: lambda name=name: workload(name) for name in MODELS} | {"open_encoder": open_encoder}
    checks = {name: lambda at, make=make: assert_same_bits(*make(), at, tools=BOTH) for name, make in sources.items()}
    checks |= {each.__name__: each for each in (stateful, with_lapack, calls_cost_nothing, nothing_leaks)}
    os.environ["PYTHONPATH"] = str(Path(befit.__file__).parents[1])  # for the emulated Python
    emulator = Emulator(options.emulated_python)
    for name in ("mlp_latency", "ode", "lstm", "open_encoder") if options.emulated_python else ():
        checks[f"{name}_on_aarch64"] = lambda at, name=name: on_aarch64(emulator, *sources[name](), at)
    for name in options.names or checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](Path(folder))
        print("ok", name, flush=True)
    emulator.stop()


if __name__ == "__main__":
    main()
