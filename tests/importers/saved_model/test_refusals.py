import contextlib
import random
import shutil
import warnings
import zipfile

import numpy as np
import pytest

import befit
from befit.importers import import_model
from befit.importers.lowering import lower_graphs
from tests.models import befit_command


@pytest.fixture
def model(saved_models, tmp_path):
    return shutil.copytree(saved_models / "sharded", tmp_path / "model")


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 0x10
    file.write_bytes(data)


def test_unsupported_ops_are_listed_at_once_and_other_functions_compile(saved_models):
    with pytest.warns(UserWarning) as caught:
        program = befit.compile(saved_models / "mixed")
    (report,) = [str(warning.message) for warning in caught]
    for part in (
        "string tensor in its signature",
        "StringLower x2, at once, twice",
        "LookupTableFindV2 x1",
        "RaggedTensor in its signature",
        "cannot compile 'summed': 'Sum' at total needs a number, and not a size that depends on the data",
        "cannot compile 'shrunk': 'ResizeArea' at shrunk/ResizeArea needs a number",
    ):
        assert part in report
    np.testing.assert_equal(program([1, 2]), [2, 3])
    with pytest.raises(befit.Error, match="StringLower"):
        program["text"]


def test_a_model_with_nothing_supported_is_an_error():
    text = b"""func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> attributes {tf.graph} {
      %y = "tf.DecodePng"(%x) : (tensor<?xf32>) -> tensor<?xf32> loc("mask")
      return %y : tensor<?xf32> }"""
    with pytest.raises(befit.Error, match="DecodePng x1, at mask"):
        befit.compile(text)


@pytest.mark.parametrize("damage", ["missing", "flipped", "short"])
@pytest.mark.parametrize("pattern", ["*.index", "*.data-00001-*"])
def test_a_bad_variables_file_is_named(model, pattern, damage):
    (file,) = (model / "variables").glob(pattern)
    if damage == "missing":
        file.unlink()
    elif damage == "flipped":
        flip(file, 20)
    else:
        file.write_bytes(file.read_bytes()[:-9])
    status, _, err = befit_command("compile", model, "-o", model / "out.bef")
    assert status == 1 and str(file) in err and not (model / "out.bef").exists()


def test_other_tensorflow_files_get_the_line_that_exports_them(saved_models, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.KERAS", "w") as archive:
        archive.writestr("config.json", "{}")
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    for path, advice in [
        (tmp_path / "model.KERAS", r"load_model\(.*model.KERAS'\).export"),
        (tmp_path / "model.h5", r"load_model\(.*model.h5'\).export"),
        (saved_models / "version_1", r"TensorFlow 1.*tf.saved_model.load\(.*version_1'\)"),
        (saved_models / "frozen.pb", "TensorFlow 1 graph.*wrap_function"),
        (saved_models / "empty", "no traced function"),
        (saved_models, "no saved_model.pb; did you mean"),
    ]:
        with pytest.raises(befit.Error, match=advice):
            import_model(path)


@pytest.mark.parametrize("name", ["calls", "counter", "jax2tf"])
def test_a_damaged_graph_gives_a_model_or_an_error(saved_models, tmp_path, name):
    file = shutil.copytree(saved_models / name, tmp_path / name) / "saved_model.pb"
    data, refused, rng = file.read_bytes(), 0, random.Random(0)
    for _ in range(60):
        file.write_bytes(data)
        for _ in range(3):
            flip(file, rng.randrange(len(data)))
        refused += 1
        with contextlib.suppress(befit.Error), warnings.catch_warnings(action="ignore"):
            lower_graphs(import_model(file))
            refused -= 1
    assert 0 < refused < 60
