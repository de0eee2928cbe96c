"""BEF through the command line and `befit.load`."""

import pickle

import numpy as np
import pytest

import befit
from befit.cli import main
from befit.formats.bef.reader import BefFile
from tests.formats.bef.programs import to_bef

DIVIDE = """func.func @divide(%x: i32, %y: i32) -> (i32, i32) {
  %quotient, %rest = tfrt.div.i32 %x, %y
  tfrt.return %quotient, %rest : i32, i32
}
func.func @main() -> !tfrt.chain {
  %start = tfrt.new.chain
  %x = tfrt.constant.i32 42
  %done = tfrt.print.i32 %x, %start
  tfrt.return %done : !tfrt.chain
}"""
MODEL = """func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = stablehlo.tanh %x : tensor<64xf32>
  return %y : tensor<64xf32>
}"""


def command(*arguments):
    """Gives 0, or the message of a refusal."""
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    return exit.value.code or 0


@pytest.mark.parametrize("flags", [[], ["--strip"]])
def test_convert_and_run(tmp_path, capsys, flags):
    source, compiled, again = (tmp_path / name for name in ("a.mlir", "a.bef", "b.mlir"))
    source.write_text(DIVIDE)
    assert command("convert", source, "-o", compiled, *flags) == 0
    assert command("convert", compiled, "-o", again) == 0
    assert ("stripped" in capsys.readouterr().err) == bool(flags)
    assert "tfrt.constant.i32 42" in again.read_text()
    assert command("run", compiled) == 0
    assert "int32 = 42\n" in capsys.readouterr().out
    np.save(tmp_path / "x.npy", 7)
    np.save(tmp_path / "zero.npy", 0)
    refusal = command("run", compiled, "-f", "divide", "-i", tmp_path / "x.npy", "-i", tmp_path / "zero.npy")
    assert "a.mlir:2:22: 'tfrt.div.i32' failed: Divide by zero" in refusal


def test_load_gives_functions_of_python_numbers(tmp_path):
    (tmp_path / "a.bef").write_bytes(to_bef(DIVIDE))
    program = befit.load(tmp_path / "a.bef")
    assert program["divide"](7, 2) == (3, 1)
    assert program["divide"].start(9, 2).result(30) == (4, 1)
    assert pickle.loads(pickle.dumps(program))["divide"](7, 7) == (1, 0)


def test_a_compiled_model_disassembles_to_its_host_program_and_converts_back(tmp_path, capsys):
    source, model, host, again = (tmp_path / name for name in ("m.mlir", "m.bef", "host.mlir", "host.bef"))
    source.write_text(MODEL)
    befit.compile(source).save(model)
    assert command("convert", model, "-o", host) == 0
    assert "left out" in capsys.readouterr().err
    assert all(part in host.read_text() for part in ("befit.launch", "tfrt.compiled", "stablehlo.tanh"))
    assert command("convert", host, "-o", again) == 0
    original, converted = (BefFile(path.read_bytes()) for path in (model, again))
    assert converted.kernel_names == original.kernel_names
    assert converted.sections[1] == original.sections[1]
    with pytest.raises(befit.Error, match="compiled model"):
        befit.load(again)
