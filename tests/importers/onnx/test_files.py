"""Reading ONNX files: their interface, their external data, and what is refused."""

import contextlib
import logging
import random

import numpy as np
import onnx
import pytest

import befit
from tests.importers.onnx.models import model_of
from tests.models import befit_command, floats, run_python, saved

W = floats(40, 30)


def layer():
    return model_of("g (float[n, 40] x, float s) => (float[n, 30] y) { p = MatMul (x, w) y = Mul (p, s) }", w=W)


@pytest.fixture
def split(tmp_path):
    """A model with its weights in a file beside it."""
    (tmp_path / "model").mkdir()
    onnx.save(layer(), path := tmp_path / "model/m.onnx", save_as_external_data=True, location="w.data")
    return path


def test_inputs_go_by_position_or_by_name_and_outputs_by_name(tmp_path):
    onnx.save(layer(), tmp_path / "m.ONNX")
    for source in layer(), layer().SerializeToString(), tmp_path / "m.ONNX":
        program, x = befit.compile(source), floats(3, 40)
        assert str(program.functions["main"]) == "(x: float32[n, 40], s: float32[]) -> {'y': float32[n, 30]}"
        for results in program(x, 2), program(s=2, x=x):
            np.testing.assert_allclose(results["y"], x @ W * 2, atol=1e-4)
    assert "agrees with the reference" in befit_command("check", tmp_path / "m.ONNX")[1]


def test_a_saved_file_compiles_again_without_the_onnx_package(tmp_path):
    script = """
        import sys, warnings; sys.modules["onnx"] = None
        import befit, numpy as np
        warnings.simplefilter("ignore")
        print(befit.load(sys.argv[1])(np.ones((2, 40)), 1)["y"].shape)
        try: befit.compile(sys.argv[2])
        except befit.Error as error: print(error)
    """
    onnx.save(layer(), tmp_path / "m.onnx")
    printed = run_python(script, saved(layer(), tmp_path / "m.bef", cpu="neoverse-n1"), tmp_path / "m.onnx")
    assert printed.startswith("(2, 30)") and "install befit[onnx]" in printed


def test_external_data_is_read_also_through_the_links_of_a_cache(split, tmp_path):
    for name in "m.onnx", "w.data":
        (tmp_path / f"linked/{name}").parent.mkdir(exist_ok=True)
        (tmp_path / f"linked/{name}").symlink_to(split.with_name(name))
    for path in split, tmp_path / "linked/m.onnx":
        np.testing.assert_allclose(befit.compile(path)(np.eye(40), 1)["y"], W)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), r"cannot read .*w\.data"),
        (lambda data: data.write_bytes(data.read_bytes()[:-4]), r"w\.data is too short"),
        (lambda data: data.symlink_to(data.rename(data.parent.with_name("elsewhere"))), "outside the model's folder"),
    ],
)
def test_bad_external_data_is_named(split, damage, message):
    damage(split.with_name("w.data"))
    with pytest.raises(befit.Error, match=message):
        befit.compile(split)


def test_external_data_must_lie_in_the_models_folder(split):
    model = onnx.load(split, load_external_data=False)
    with pytest.raises(befit.Error, match="give the model by its path"):
        befit.compile(model)
    for location in "../w.data", str(split.with_name("w.data").rename(split.parent.with_name("w.data"))):
        model.graph.initializer[0].external_data[0].value = location
        split.write_bytes(model.SerializeToString())
        with pytest.raises(befit.Error, match="outside the model's folder"):
            befit.compile(split)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "g (float[2] x) => (float[2] y) { [one] a = local.Odd (x) [two] b = local.Odd (a) y = Relu <leak=1> (b) }",
            r"(?s)Relu with leak x1, at y.*local\.Odd x2, at one, two",
        ),
        ("g (string[2] words) => (string[2] y) { y = Identity (words) }", "'words' has elements of the type string"),
        ("g (map(int64, float) table) => (float y) { y = Identity (table) }", "'table' is of the type map"),
        ("g (float[2] x) => (float[2] y) { y = Add (x, ghost) }", "y: uses 'ghost'"),
        ("g (float[2] x, float[3] z) => (float[2] y) { [sum] y = Add (x, z) }", "sum: "),
    ],
)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(befit.Error, match=message):
        befit.compile(model_of(text))


def test_a_newer_opset_is_named():
    with pytest.raises(befit.Error, match="the opset 99"):
        befit.compile(model_of("g (float x) => (float y) { y = Relu (x) }", opset=99))


def test_a_damaged_file_gives_a_model_or_an_error():
    text = "g (float[n, 4] x) => (float[] y) { a = Softmax <axis = 1> (x) b = Gather <axis = 1> (a, at) y = Gelu (b) }"
    data, rng, refused = model_of(text, at=[0, -1]).SerializeToString(), random.Random(0), 0
    with pytest.raises(befit.Error, match="damaged"):
        befit.compile(data[:-9])
    for _ in range(150):
        damaged, refused = bytearray(data), refused + 1
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        with contextlib.suppress(befit.Error):
            befit.compile(damaged)
            refused -= 1
    assert 0 < refused < 150


def test_an_index_out_of_range_is_an_error_and_the_program_goes_on():
    program = befit.compile(model_of("g (int64[n] ids) => (float[n, 30] y) { [embed] y = Gather (w, ids) }", w=W))
    for ids in [0, 40], [-41]:
        with pytest.raises(befit.Error, match="embed: an index is out of range for the size 40"):
            program(ids)
    np.testing.assert_array_equal(program([39, -40])["y"], W[[39, 0]])


def test_an_input_that_is_an_axis_gets_a_build_for_each_value(tmp_path, caplog):
    model = model_of("g (float[2, n] x, int64[1] axes) => (float[] y) { y = ReduceSum <keepdims = 0> (x, axes) }")
    program, x = befit.compile(model), floats(2, 3)
    with caplog.at_level(logging.INFO, "befit"):
        for axis in 0, -1, 0:
            np.testing.assert_allclose(program(x, [axis])["y"], x.sum(axis), atol=1e-6)
    assert len(caplog.records) == 2
    with pytest.raises(befit.Error, match=r"for each value of args\[1\]"):
        befit.load(saved(model, tmp_path / "m.bef"), compile=False)(x, [0])


def test_random_ops_draw_anew_at_each_call_from_a_seed_that_can_be_set():
    text = """g (float[n] x)
      => (float[n] normal, float[n] even, float[n] tossed, float[n] dropped, int32[1, 9999] picked) {
      normal = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
      even = RandomUniformLike <low = -1.0, high = 3.0> (x)
      tossed = Bernoulli (x)
      dropped = Dropout (x, ratio, yes)
      picked = Multinomial <sample_size = 9999> (odds) }"""
    odds = np.log(np.float32([[1, 3]]))
    program, x = befit.compile(model_of(text, ratio=np.float32(0.2), yes=True, odds=odds)), np.full(40001, 0.3)
    program["seed"](5)
    first, second = program(x), program(x)
    program["seed"](5)
    np.testing.assert_equal(program(x), first)
    assert not any(np.array_equal(first[name], second[name]) for name in first)
    moments = [(each.mean(), each.std()) for each in first.values()]
    wanted = [(3, 2), (1, 4 / 12**0.5), (0.3, 0.21**0.5), (0.3, 0.15), (0.75, 0.1875**0.5)]
    np.testing.assert_allclose(moments, wanted, rtol=0.025)


def test_several_models_in_one_file_share_their_weights_and_variables(tmp_path):
    noise = "g (float[n, 40] x) => (float[] y) { r = RandomUniformLike (x) y = MatMul (r, w) }"
    models = {"plain": layer(), "first": model_of(noise, w=W), "second": model_of(noise, w=W)}
    program, x = befit.load(path := saved(models, tmp_path / "m.bef")), floats(2, 40)
    assert sorted(program) == ["first", "plain", "second", "seed"]
    np.testing.assert_allclose(program["plain"](x, 1)["y"], x @ W, atol=1e-4)
    assert not np.array_equal(program["first"](x)["y"], program["second"](x)["y"])
    assert path.read_bytes().count(W[7, :8].tobytes()) == 1


def test_a_command_takes_inputs_by_their_names(tmp_path):
    text = "g (float[n] x, float[n] y) => (float[n] z) { z = Sub (x, y) }"
    onnx.save(model_of(text), model := tmp_path / "model.onnx")
    np.savez(inputs := tmp_path / "in.npz", y=np.float32([1, 2]), x=np.float32([5, 9]))
    assert befit_command("run", model, "-i", inputs, "-o", tmp_path / "out.npz") == (0, "", "")
    with np.load(tmp_path / "out.npz") as results:
        assert results["results/z"].tolist() == [4, 7]
    np.savez(inputs, **{"x": [1], "args/0": [1], "y": [1]})
    assert "have the unknown x;" in befit_command("run", model, "-i", inputs)[2]
