"""`befit.read` and `befit.write`."""

import numpy as np
import pytest

import befit
from befit.ir import UNKNOWN, DenseElementsAttr, Module
from tests.support.mlir import spelled

PROGRAM = b"""func.func @f(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.tanh %x : tensor<f32>
  return %y : tensor<f32>
}"""


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("a.mlir", {"locations": True}, b""),
        ("a.MLIR", {"locations": True, "generic": True}, b""),
        ("a.MlirBC", {}, b"ML\xefR\x0d"),
        ("a.bc", {"bytecode_version": 0}, b"ML\xefR\x01"),
        ("a.vhlo", {"target": "0.14.0"}, b"ML\xefR\x09StableHLO_v0.14.0"),
    ],
)
def test_a_file_is_written_by_its_name_and_read_by_its_content(tmp_path, name, options, start):
    module = befit.read(PROGRAM)
    befit.write(module, tmp_path / name, **options)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert spelled(befit.read((tmp_path / name).rename(tmp_path / "misnamed.bef"))) == spelled(module)


def test_bef_passes_both_ways(tmp_path):
    module = befit.read(b"func.func @f() -> i32 {\n %x = tfrt.constant.i32 7\n tfrt.return %x : i32\n}")
    befit.write(module, tmp_path / "a.bef")
    assert (tmp_path / "a.bef").read_bytes()[:2] == b"\x0b\xef"
    assert spelled(befit.read(tmp_path / "a.bef"), False) == spelled(module, False)


def test_strip_drops_locations_from_the_file_only(tmp_path):
    module = befit.read(PROGRAM)
    befit.write(module, tmp_path / "a.mlirbc", strip=True)
    assert {op.location for op in befit.read(tmp_path / "a.mlirbc").walk()} == {UNKNOWN}
    assert module.body.first.location is not UNKNOWN


def test_a_large_tensor_stays_mapped_and_its_file_can_be_written_over(tmp_path):
    weights, path = np.arange(1 << 16, dtype=np.float32), tmp_path / "a.mlirbc"
    befit.write(Module({"t.weights": DenseElementsAttr.of(weights)}), path)
    module = befit.read(path)
    assert type(module.attributes["t.weights"].data.obj).__name__ == "mmap"
    befit.write(module, path, bytecode_version=3)
    assert np.array_equal(befit.read(path).attributes["t.weights"].array, weights)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.txt", {}, "end it in .mlir, .mlirbc or .bef"),
        ("a.mlir", {"target": "1.0.0"}, "means bytecode"),
        ("a.mlirbc", {"bytecode_version": 7}, "from 0 to 6"),
        ("a.mlirbc", {"bytecode_version": 1, "target": "1.0.0"}, "not both"),
    ],
)
def test_a_refused_write_leaves_the_old_file(tmp_path, name, options, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(befit.Error, match=message):
        befit.write(befit.read(PROGRAM), tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\x89PNG\0", "not MLIR text or bytecode"),
        (PROGRAM.replace(b"-> tensor<f32>", b""), "return"),
    ],
)
def test_a_refused_read(data, message):
    with pytest.raises(befit.Error, match=message):
        befit.read(data)
