"""From a new process to the encoder's first result: time and peak memory, beside ONNX Runtime.

    python benchmarks/startup.py

ONNX Runtime gets the published graph of the same shape, as in `race.py`. Files are in the page cache, Python's
bytecode is cached, and each figure is the best of five processes.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from models import MODELS
from race import ORT_TWINS

import befit

BEFIT = """
import befit, pickle
befit.load(model)(*pickle.load(open(model + ".arguments", "rb")))
"""
ORT = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
session.run(None, {spec.name: numpy.ones(SHAPE, numpy.int64) for spec in session.get_inputs()})
"""
PEAK = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'


def first_result(script, model, folder):
    """Seconds and MiB."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    command, runs = [sys.executable, "-c", f"model = {str(model)!r}{script}{PEAK}"], []
    for _ in range(6):
        start = time.perf_counter()
        peak = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        runs.append((time.perf_counter() - start, int(peak) / 1024))
    return np.min(runs[1:], axis=0)


def main(folder):
    function, args = MODELS["encoder"]()
    befit.compile(jax.export.export(jax.jit(function))(*args)).save(folder / "encoder.bef")
    (folder / "encoder.bef.arguments").write_bytes(pickle.dumps(jax.tree.map(np.asarray, args)))
    repository, file, shape = ORT_TWINS["encoder"]
    ours = first_result(BEFIT, folder / "encoder.bef", folder)
    theirs = first_result(ORT.replace("SHAPE", str(shape)), hf_hub_download(repository, file), folder)
    for name, (seconds, peak) in {"befit": ours, "ort": theirs}.items():
        print(f"{name:6} {seconds:.3f} s  {peak:.0f} MiB")
    print("lead   {:.2f}x in time, {:.2f}x in memory".format(*theirs / ours))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
