"""What the tests of the GPU's code run on: the stand-in, or with `BEFIT_TEST_GPU=1` NVIDIA's driver and a device."""

import collections
import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import befit
from befit.codegen import cuda
from befit.compiler.tensor import gpu, gpu_library
from befit.runtime.cuda.driver import Device
from tests.cuda.stand_in import StandIn

IS_REAL = bool(os.environ.get("BEFIT_TEST_GPU"))


class Watched:
    """The real driver, whose calls are counted as the stand-in counts its own."""

    def __init__(self):
        self.calls, self.texts = collections.Counter(), {}

    def install(self):
        call = Device._call

        def counted(device, name, *arguments):
            self.calls[name] += 1
            return call(device, name, *arguments)

        Device._call = counted


@functools.cache
def installed():
    """For the rest of the process. `texts` holds the LLVM IR of each piece of PTX."""
    driver, compile_ptx = Watched() if IS_REAL else StandIn(), cuda.compile_ptx

    def noted(text, target):
        driver.texts[ptx := compile_ptx(text, target)] = text
        return ptx

    cuda.compile_ptx = noted
    driver.install()
    return driver


@contextlib.contextmanager
def short_runs():
    """Even the fuzzer's small sorts, scatters, reductions and cumulative sums are then spread over threads."""
    with (
        mock.patch.multiple(gpu, _RUN=2, _OPEN_RUN=2),
        mock.patch.multiple(gpu_library, _SHORT=1, _LEAST_UPDATES=1, _LEAST_COPIES=2, _MOST_COPIES=5),
    ):
        yield


def assemble(ptx, architectures=("sm_75", "sm_90")):
    """Gives what `ptxas` says of each kernel's registers."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.ptx").write_bytes(ptx)
        for architecture in architectures:
            command = ["ptxas", "--warning-as-error", "-v", f"-arch={architecture}", "code.ptx", "-o", "code.cubin"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-2000:]
    return done.stderr


def assembled_for_the_gpu(source, **options):
    driver = installed()
    driver.texts.clear()
    program = befit.compile(source, device="cuda", **options)
    for ptx in driver.texts if shutil.which("ptxas") and not IS_REAL else ():
        assemble(ptx)
    return program
