"""Every lowering rule, held to TensorFlow's own results. The cases are in `fixtures/tensorflow/op_cases.py`."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

import befit
from befit import reference
from befit.compiler.abi import exported_functions
from befit.dialects import func, registry
from befit.importers import import_model
from befit.importers.lowering import lower_graphs
from befit.importers.tensorflow.rules import RULES
from befit.ir import Module
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify

SOURCE = ast.parse((Path(__file__).parents[2] / "fixtures/tensorflow/op_cases.py").read_text())
CASES = [node.name for node in SOURCE.body if getattr(node, "decorator_list", None)]


@pytest.fixture(scope="module")
def lowered(saved_models):
    lower_graphs(module := import_model(saved_models / "ops"))
    verify(module, registry())
    return module


@pytest.fixture(scope="module")
def stored(saved_models):
    with np.load(saved_models / "ops/io.npz") as file:
        arrays = dict(file)
    return lambda prefix: {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def assert_results(actual, expected):
    assert actual.keys() == expected.keys() != set()
    for key, array in expected.items():
        if array.dtype.kind in "fc":
            np.testing.assert_allclose(actual[key], array, rtol=1e-5, atol=1e-5, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(actual[key], array, err_msg=key, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_on_the_reference_interpreter(lowered, stored, case):
    function = exported_functions(lowered)[case]
    variables = [marks["befit.variable"] for marks in func.argument_attributes(function) if "befit.variable" in marks]
    state = [symbols_of(lowered)[variable.root].attributes["initial_value"].array for variable in variables]
    flat = reference.run(lowered, func.name_of(function), [*stored(f"{case}/args/").values(), *state])
    (_, *entries) = json.loads(function.string("befit.structure"))["r"][0]
    assert_results({key: flat[index] for key, (_, index) in entries}, stored(f"{case}/results/"))


@pytest.mark.parametrize("case", CASES)
def test_natively(lowered, stored, case):
    alone = Module()
    for op in lowered.body:
        if op.name == "util.global" or op is exported_functions(lowered)[case]:
            alone.body.append(op.clone())
    assert_results(befit.compile(alone)(*stored(f"{case}/args/").values()), stored(f"{case}/results/"))


def test_every_rule_is_used_by_a_model_that_is_run(saved_models):
    models = (import_model(saved_models / name) for name in ("ops", "open", "calls", "jax2tf", "tf_keras"))
    assert set(RULES) - {op.name.removeprefix("tf.") for model in models for op in model.walk()} == set()
