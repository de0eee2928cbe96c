"""A SavedModel is called as the restored object is. The models are in `fixtures/tensorflow/object_cases.py`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import befit
from befit.importers import import_model
from tests.models import befit_command, run_python

X = np.float32([1, 2])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def calls(saved_models):
    return befit.compile(saved_models / "calls")


def test_methods_overloads_submodules_and_signatures_are_exported(calls):
    assert set(calls.functions) == {
        "__call__", "doubled", "doubled:1", "doubled:2", "encoder.rows", "lookup", "placed", "nests", "serving_default",
        "signatures.lookup",
    }  # fmt: skip


def test_containers_come_back_as_they_were_returned(calls):
    point, nothing, table = result = calls["nests"]((X, [X, None, ()]), {"a": {}, "b": X}, scale=X)
    assert (type(result), type(point).__name__, point._fields, point.x, nothing) == (
        list,
        "Point",
        ("y", "x"),
        None,
        (),
    )
    np.testing.assert_equal((point.y, table), (X * X, {"sum": 2 * X}))


def test_the_plain_name_goes_to_the_trace_with_default_arguments(calls):
    for result in calls["doubled"](X), calls["doubled"](x=X, negate=False), -calls["doubled:2"](X, True):
        assert_close(result, 2 * X)
    with pytest.raises(befit.Error, match="False"):
        calls["doubled"](X, negate=True)


def test_a_signature_takes_its_only_argument_either_way(calls):
    rows = np.float32([[1, 2, 3, 4]])
    for result in calls["serving_default"](x=rows), calls["serving_default"](rows):
        np.testing.assert_equal(result, {"output_0": rows.reshape(2, 2)})


def test_the_model_itself_is_callable_at_any_rank(calls):
    assert [calls(x) for x in (np.float32(1), np.ones((2, 3), np.float32))] == [19901, 19906]


def test_shapes_that_the_graph_cannot_take_are_an_error(calls):
    with pytest.raises(befit.Error, match="Reshape"):
        calls["encoder.rows"](np.ones((1, 3), np.float32))
    with pytest.raises(befit.Error, match="assertion"):
        calls["lookup"](np.zeros(4, np.int32))


def test_an_index_out_of_range_gives_nan(calls):
    np.testing.assert_equal(calls["lookup"]([199, 200, -1]), [199, np.nan, np.nan])


def test_a_list_grows_to_hold_the_indices_of_a_scatter(calls):
    np.testing.assert_equal(calls["placed"]([1, 0], X), X[::-1])
    np.testing.assert_equal(calls["placed"]([0, 2], X), [X[0], 0, X[1]])


@pytest.mark.parametrize("name", ["sharded", "jax2tf", "tf_keras"])
def test_agrees_with_tensorflow(saved_models, name):
    with np.load(saved_models / name / "io.npz") as io:
        assert_close(befit.compile(saved_models / name / "saved_model.pb")(io["x"]), io["y"])


def test_a_dynamic_model_runs_from_its_file_alone(saved_models, tmp_path):
    shutil.copytree(saved_models / "tf_keras", tmp_path / "model")
    assert befit_command("compile", tmp_path / "model", "-o", tmp_path / "model.bef")[0] == 0
    shutil.rmtree(tmp_path / "model")
    script = """
        import sys, befit, numpy as np
        io = np.load(sys.argv[2])
        result = befit.load(sys.argv[1])(io["x"][:1], training=False)
        print(np.allclose(result, io["y"][:1], atol=1e-5), "tensorflow" in sys.modules)"""
    assert run_python(script, tmp_path / "model.bef", saved_models / "tf_keras/io.npz") == "True False"


def test_only_assigned_variables_are_state(saved_models):
    for name, state in ("counter", ["count"]), ("tf_keras", []):
        module = import_model(saved_models / name)
        assert [op.string("sym_name") for op in module.body if op.name == "util.global"] == state


def test_state_lives_on_for_each_program_and_under_threads(saved_models, tmp_path):
    program = befit.compile(saved_models / "counter")
    assert (program["advance"](), program["add"]([3, 5]), program["get"]()) == (12, None, 20)
    program.save(tmp_path / "counter.bef")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: int(program["advance"]()), range(400))) == list(range(22, 822, 2))
    assert befit.load(tmp_path / "counter.bef")["get"]() == 20


@pytest.mark.parametrize("name", ["mlp", "cnn", "lstm", "attention"])
def test_keras_corpus(corpora, name):
    program = befit.compile(corpora / "savedmodels" / name)
    with np.load(corpora / "savedmodels" / name / "io.npz") as io:
        x, expected = io["args/0"], io["results/"]
    assert_close(program(x), expected)
    rows = [0, len(x) - 1, 0, 0, 0, 0, 0]
    assert len(rows) != len(x)
    assert_close(program["serving_default"](x[rows])["output_0"], expected[rows])


def test_nested_corpus(corpora):
    io = dict(np.load(corpora / "savedmodels/nested/io.npz"))
    batch = {"x": io["args/0/x"], "extra": [io["args/0/extra/0"], {"bias": io["args/0/extra/1/bias"]}]}
    pair = io["args/1/0"], io["args/1/1"]
    result = befit.compile(corpora / "savedmodels/nested")(batch, pair, shift=io["args/shift"], scale=io["args/scale"])
    first, rest = result["stats"]
    assert (type(result["stats"]), type(rest)) == (tuple, list)
    found = {"y": result["y"], "count": result["count"], "stats/0": first, "stats/1/0": rest[0], "stats/1/1": rest[1]}
    for path, array in found.items():
        assert_close(array, io[f"results/{path}"])


def test_counter_corpus(corpora):
    program = befit.compile(corpora / "savedmodels/counter")
    for function, file in ("add", "io"), ("add", "io_2"), ("get", "io_3"), ("reset", None), ("add", "io_4"):
        io = dict(np.load(corpora / f"savedmodels/counter/{file}.npz")) if file else {}
        result = program[function](*(array for key, array in io.items() if key.startswith("args/")))
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        for actual, key in zip(results, sorted(key for key in io if key.startswith("results/")), strict=True):
            assert_close(actual, io[key])
