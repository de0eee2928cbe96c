"""One build of a graph serves all sizes. The cases are in `fixtures/tensorflow/open_cases.py`."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest

import befit
from befit.compiler.abi import exported_functions
from befit.dialects.iree_input import EXPORTED_NAMES
from befit.importers import import_model
from befit.ir import StringAttr
from tests.importers.tensorflow.test_rules import assert_results

SOURCE = ast.parse((Path(__file__).parents[2] / "fixtures/tensorflow/open_cases.py").read_text())
CASES = [node.name for node in SOURCE.body if getattr(node, "decorator_list", None)]


def alone(saved_models, case, **options):
    module = import_model(saved_models / "open")
    for name, function in exported_functions(module).items():
        if name != case:
            function.attributes.pop(EXPORTED_NAMES, None)
            function.attributes["sym_visibility"] = StringAttr("private")
    return befit.compile(module, **options)


@pytest.mark.parametrize("case", CASES)
def test_one_build_agrees_with_tensorflow_at_all_sizes(saved_models, tmp_path, case):
    alone(saved_models, case).save(tmp_path / "model.bef")
    function = befit.load(tmp_path / "model.bef", compile=False)[case]
    with np.load(saved_models / "open/io.npz") as file:
        for number in itertools.count():
            arguments, results = (
                {key.rpartition("/")[2]: file[key] for key in file if key.startswith(f"{case}/{number}/{part}/")}
                for part in ("args", "results")
            )
            if not results:
                break
            assert_results(function(*arguments.values()), results)
    assert number


def test_an_assertion_about_shapes_is_checked_at_each_size(saved_models):
    with pytest.raises(befit.Error, match="an assertion of the model fails"):
        alone(saved_models, "asserted")["asserted"](np.ones(5, np.float32))
