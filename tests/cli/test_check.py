import numpy as np
import pytest

from befit.api.check import difference
from befit.cli import main
from befit.reference import interpreter

MODEL = """func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
    : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %sorted = "stablehlo.sort"(%square) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1> }) : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %wave = stablehlo.sine %sorted : tensor<64x64xf32> loc("user.py":9:1)
  return %wave : tensor<64x64xf32>
}"""


def check(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["check", *map(str, arguments)])
    return stopped.value.code


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    return tmp_path / "model.mlir"


def test_a_model_agrees(model, capsys):
    assert check(model) == 0
    assert capsys.readouterr().out.startswith("main agrees with the reference")


def test_the_first_dispatch_that_differs_is_named(model, monkeypatch):
    monkeypatch.setitem(interpreter._RULES, "stablehlo.sine", lambda op, x: np.cos(x))
    _, result, dispatch, _ = check(model).splitlines()
    assert result.startswith("  results/ has, at [")
    assert "sine" in dispatch
    assert "from user.py:9:1" in dispatch


def test_rounding_is_told_from_a_fault(model):
    assert "differs from the reference" in check(model, "--tolerance", "1e-12")


def test_given_inputs_must_fit(model, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    assert "args[0] must have shape (64, 64)" in check(model, "-i", tmp_path / "x.npy")
    assert "Its functions: main" in check(model, "-f", "other")


@pytest.mark.parametrize("name", ["jax_exports/0.10.2/symbolic.jaxexport", "savedmodels/counter"])
def test_symbolic_shapes_and_variables(corpora, name):
    assert check(corpora / name) == 0


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [([np.nan, 1.0], [np.nan, 2], 0.5), ([np.nan], [1.0], np.inf), ([1e300], [np.inf], np.inf), ([1], [2], np.inf)],
)
def test_difference(actual, expected, error):
    assert difference(np.array(actual), np.array(expected), None).error == error


def test_shapes_choose_the_made_up_inputs(tmp_path, monkeypatch):
    path = tmp_path / "open.mlir"
    path.write_text("func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }")
    shapes = []
    monkeypatch.setattr("befit.api.check.difference", lambda x, *rest: shapes.append(x.shape) or difference(x, *rest))
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(path), "--shapes", "?=13"])
    assert shapes == [(13,)]
