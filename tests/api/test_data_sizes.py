"""Sizes that depend on data, in StableHLO. TensorFlow's are in `importers/tensorflow/test_open_sizes.py`."""

import numpy as np
import pytest

import befit
from befit.compiler.builds import Options, text_after
from befit.compiler.phases import Phase
from tests.models import befit_command, floats, saved

COUNTED = b"""func.func @main(%n: tensor<1xi32>, %x: tensor<f32>) -> (tensor<?xf32>, tensor<f32>) {
  %steps = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  %wide = stablehlo.dynamic_broadcast_in_dim %x, %n, dims = [] : (tensor<f32>, tensor<1xi32>) -> tensor<?xf32>
  %y = stablehlo.multiply %steps, %wide : tensor<?xf32>
  return %y, %x : tensor<?xf32>, tensor<f32> }"""

DOUBLED = b"""func.func @main(%x: tensor<?xf32>, %times: tensor<i32>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%a = %x, %i = %zero) : tensor<?xf32>, tensor<i32> cond {
    %go = stablehlo.compare LT, %i, %times : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %minus = stablehlo.negate %a : tensor<?xf32>
    %b = stablehlo.concatenate %a, %minus, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %b, %j : tensor<?xf32>, tensor<i32> }
  return %r#0 : tensor<?xf32> }"""

EITHER = b"""func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %first: tensor<i1>) -> tensor<?xf32> {
  %r = "stablehlo.if"(%first) ({ stablehlo.return %x : tensor<?xf32> }, {
    %z = stablehlo.abs %y : tensor<?xf32>
    stablehlo.return %z : tensor<?xf32> }) : (tensor<i1>) -> tensor<?xf32>
  return %r : tensor<?xf32> }"""


def fixed(source, tmp_path):
    return befit.load(saved(source, tmp_path / "model.bef"), compile=False)


def test_a_length_that_the_model_is_given(tmp_path):
    program = fixed(COUNTED, tmp_path)
    for n in 0, 1, 100_000:
        np.testing.assert_equal(program([n], 0.5), (np.arange(n) / 2, 0.5))
    with pytest.raises(befit.Error, match=r"the size that the data gives at .*:2:.* is -3"):
        program([-3], 1)


def test_a_loop_whose_state_grows(tmp_path):
    program = fixed(DOUBLED, tmp_path)
    assert [program([1, 2], times).tolist() for times in (0, 2)] == [[1, 2], [1, 2, -1, -2, -1, -2, 1, 2]]
    assert program(floats(0), 3).shape == (0,)


def test_branches_of_different_sizes_give_arrays_of_their_own(tmp_path):
    program, x = fixed(EITHER, tmp_path), floats(3)
    assert program(x, [-5], False).tolist() == [5]
    assert np.array_equal(result := program(x, [-5], True), x) and not np.shares_memory(result, x)


def test_into_takes_arrays_of_the_size_that_is_found(tmp_path):
    function, out = fixed(DOUBLED, tmp_path).default, np.empty(4, np.float32)
    assert function.into(out, [1, 2], 1) is out and out.tolist() == [1, 2, -1, -2]
    with pytest.raises(befit.Error, match=r"out has the shape \(4,\) for a result of \(8,\)"):
        function.into(out, [1, 2], 2)


def test_the_commands_take_such_a_model(tmp_path):
    path = saved(DOUBLED, tmp_path / "model.bef")
    (tmp_path / "model.mlir").write_bytes(DOUBLED)
    np.savez(inputs := tmp_path / "in.npz", **{"args/0": floats(3), "args/1": np.int32(2)})
    assert "its sizes depend on data" in befit_command("inspect", path)[1]
    assert befit_command("inspect", path, "--html", tmp_path / "page.html")[0] == 0
    assert "agrees with the reference" in befit_command("check", tmp_path / "model.mlir", "-i", inputs)[1]
    assert "float32[12]" in befit_command("run", path, "-i", inputs)[1]
    assert befit_command("bench", path, "-i", inputs, "--profile", "--seconds", 0)[0] == 0


@pytest.mark.parametrize("phase", list(Phase))
def test_its_compile_resumes_from_each_printed_phase(phase, tmp_path):
    for source, arguments in (DOUBLED, ([1], 2)), (COUNTED, ([3], 2)):
        resumed = fixed(text_after(phase, source, Options()).encode(), tmp_path)
        np.testing.assert_equal(resumed(*arguments), befit.compile(source)(*arguments))
