"""Files that earlier releases saved. If one of these tests fails, mend befit, never the file."""

from pathlib import Path

import numpy as np
import pytest

import befit
from tests.models import befit_command

FIXTURES = Path(__file__).parents[2] / "fixtures"
VERSION_1 = FIXTURES / "format_1"
NAMES = {1: ["stateful", "jax", "tensorflow"], 2: ["general", "specialising", "growing", "tensorflow"]}


@pytest.mark.parametrize("name", [f"format_{version}/{name}" for version, names in NAMES.items() for name in names])
def test_a_file_gives_its_stored_results(name, tmp_path):
    model, arrays, out = FIXTURES / f"{name}.bef", FIXTURES / f"{name}.npz", tmp_path / "out.npz"
    assert befit_command("run", model, "-i", arrays, "-o", out)[0] == 0
    with np.load(arrays) as stored, np.load(out) as results:
        assert set(results) == {key for key in stored if key.startswith("results/")}
        for key in results:
            np.testing.assert_allclose(results[key], stored[key], atol=1e-5, strict=True)
    assert befit_command("inspect", model)[0] == 0


@pytest.mark.filterwarnings("ignore::befit.RecompileWarning")
def test_its_variables_go_on_and_are_saved_again(tmp_path):
    program = befit.load(VERSION_1 / "stateful.bef")
    assert program["calls"]() == 3
    assert program(np.ones((2, 12))).shape == (2, 40)  # the shape that it has built ahead
    program.save(tmp_path / "again.bef")
    assert befit.load(tmp_path / "again.bef")["calls"]() == 4


def test_its_signature_and_constraints_hold():
    program = befit.load(VERSION_1 / "jax.bef")
    assert str(program.functions["main"]).startswith("({'x': float32[n, 12]}, *, scale: float32[])")
    with pytest.raises(befit.Error, match="n <= 9"):
        program({"x": np.ones((10, 12))}, scale=1)
