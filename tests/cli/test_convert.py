"""`befit convert`."""

import io

import pytest

from befit.cli import main

PROGRAM = """module {
  func.func @f(%arg0: tensor<f32>) -> tensor<f32> {
    %0 = stablehlo.tan %arg0 : tensor<f32>
    return %0 : tensor<f32>
  }
}
"""


def convert(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["convert", *map(str, arguments)])
    return exit.value.code


def test_text_goes_through_an_artifact_and_back(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PROGRAM.encode())))
    assert convert("-", "-o", tmp_path / "f.mlirbc", "--target", "1.4.0") == 0
    assert b"tan_v1" in (tmp_path / "f.mlirbc").read_bytes()
    assert convert(tmp_path / "f.mlirbc") == 0
    assert capsys.readouterr().out.strip() == PROGRAM.strip()
    assert convert(tmp_path / "f.mlirbc", "--generic", "--locations") == 0
    printed = capsys.readouterr().out
    assert '"stablehlo.tan"' in printed and ":3:10" in printed


def test_bytecode_can_go_to_standard_output(tmp_path, capsysbinary):
    (tmp_path / "f.mlir").write_text(PROGRAM)
    assert convert(tmp_path / "f.mlir", "--bytecode-version", 4) == 0
    assert capsysbinary.readouterr().out.startswith(b"ML\xefR\x09")


def test_a_refusal_names_the_op_and_writes_nothing(tmp_path):
    (tmp_path / "f.mlir").write_text(PROGRAM)
    assert "'stablehlo.tan' cannot be written for StableHLO 1.3.0" in convert(
        tmp_path / "f.mlir", "-o", tmp_path / "f.mlirbc", "--target", "1.3.0"
    )
    assert not (tmp_path / "f.mlirbc").exists()
