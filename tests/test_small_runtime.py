"""befit beside NumPy and ml_dtypes, with no other package in sight."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import befit
from tests.models import ANY_RANK, floats, layer, saved


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.delenv("BEFIT_NO_CACHE", raising=False)
    (site := tmp_path / "site").mkdir()
    for package in befit, np, ml_dtypes:
        folder = Path(package.__file__).parent
        for each in folder.parent.glob(f"{folder.name}*"):
            (site / each.name).symlink_to(each)

    def run(*arguments):
        command, settings = [sys.executable, "-S", *arguments], os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_it_calls_files_and_cached_shapes_and_names_what_a_compile_needs(small, tmp_path):
    saved(layer("n", 128, 64), tmp_path / "layer.bef", weights="bfloat16")
    befit.load(saved(ANY_RANK, tmp_path / "ranks.bef"))(floats(2, 3))
    script = """if True:
        import befit, numpy as np
        print(befit.load("layer.bef")(np.ones((5, 128))).shape, befit.load("ranks.bef")(np.ones((2, 3))).sum())
        for work in lambda: befit.load("ranks.bef")(np.ones(7)), lambda: befit.compile("model.onnx"):
            try:
                work()
            except befit.Error as error:
                print(error)"""
    first, *errors = small("-c", script).splitlines()
    assert first == "(5, 64) -6.0" and len(errors) == 2
    assert all("only its runtime is installed: pip install 'llvmlite" in error for error in errors)


def test_the_command_says_what_it_lacks(small):
    assert small("-m", "befit", "run", "model.bef").startswith("error: only befit's runtime is installed")
