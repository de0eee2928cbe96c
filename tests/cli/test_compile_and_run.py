import io
import os
import pty
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import befit
from befit.cli import COMMANDS
from befit.compiler.phases import Phase
from befit.dialects import registry
from befit.formats.text import parse, print_module
from befit.ir.verifier import verify
from tests.models import COUNTER, assert_layer, befit_command, exported, floats, layer, saved

X = floats(4, 48)
SUM = """
func.func @sum(%a: i32, %b: i32) -> i32 {
  %c = tfrt.add.i32 %a, %b
  tfrt.return %c : i32
}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(layer(), tmp_path_factory.mktemp("cli") / "layer.bef")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layer.jaxexport").write_bytes(layer())
    np.save("x.npy", X)
    return tmp_path


EXPORTS = "collatz convnet_gradient half linalg nested ordering random scan_gradient symbolic three_platforms"
ALL_29 = [f"{release}/{name}" for release in ("0.4.38", "0.10.2", "0.12.1") for name in EXPORTS.split()]
ALL_29.remove("0.4.38/random")  # that release could not serialise a key


@pytest.mark.parametrize("name", ALL_29)
def test_exports_give_their_stored_results(corpora, name):
    stem = corpora / "jax_exports" / name
    assert befit_command("compile", f"{stem}.jaxexport", "-o", "m.bef") == (0, "", "")
    assert befit_command("run", "m.bef", "-i", f"{stem}.npz", "-o", "out.npz") == (0, "", "")
    with np.load(f"{stem}.npz") as stored, np.load("out.npz") as results:
        assert set(results) == {key for key in stored if key.startswith("results/")}
        for key in results:
            np.testing.assert_allclose(results[key], stored[key], rtol=1e-5, atol=1e-7, strict=True)


def test_keys_follow_the_nesting_and_narrow_floats_are_widened(folder):
    def function(inputs, *, scale):
        return {"y": [None, (inputs["x"][0] * scale).astype("bfloat16")]}

    (folder / "m").write_bytes(exported(function, {"x": [X[0]]}, scale=np.float32(1)).serialize())
    np.savez("in.npz", **{"args/0/x/0": np.arange(48), "args/scale": 2.0})
    assert befit_command("run", "m", "-i", "in.npz", "-o", "out.npz")[0] == 0
    with np.load("out.npz") as results:
        np.testing.assert_array_equal(results["results/y/1"], np.arange(48, dtype=np.float32) * 2, strict=True)


def test_pipes(folder):
    def piped(data, *arguments):
        return subprocess.run([sys.executable, "-m", "befit", *arguments], input=data, capture_output=True, check=True)

    compiled = piped(layer(), "compile", "-", "-o", "-")
    assert compiled.stderr == b""
    assert_layer(
        np.load(io.BytesIO(piped(compiled.stdout, "run", "-", "-i", "x.npy", "-o", "-").stdout))["results/"], X
    )


def test_progress_shows_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "befit", "compile", "layer.jaxexport", "-o", "m.bef"]
    subprocess.run(command, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"compiling layer.jaxexport" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_run_says_what_a_function_takes_or_makes_it_up(model, folder):
    status, _, message = befit_command("run", model)
    assert status == 1 and "args/0  float32[4, 48]" in message and "--random" in message
    assert befit_command("run", model, "--random")[1].startswith("results/  float32[4, 40]\n[[")
    (folder / "open").write_bytes(layer("b"))
    assert befit_command("run", "open", "--random")[1].startswith("results/  float32[16, 40]")
    assert befit_command("run", "open", "--random", "--shapes", "b=3")[1].startswith("results/  float32[3, 40]")


def test_a_function_is_chosen_by_name(folder):
    (folder / "counter.mlir").write_bytes(COUNTER)
    assert befit_command("run", "counter.mlir", "-f", "read") == (0, "results/  int32[2]\n[10 20]\n", "")
    assert "Its functions: add, read" in befit_command("run", "counter.mlir")[2]


def test_a_plain_bef_program_runs(folder):
    befit.write(parse(SUM), "sum.bef")
    np.save("a.npy", np.int32(40))
    np.savez("both.npz", **{"args/0": 40, "args/1": 2})
    assert befit_command("run", "sum.bef", "-i", "a.npy", "-i", "a.npy")[1].split()[-1] == "80"
    assert befit_command("run", "sum.bef", "-i", "both.npz")[1].split()[-1] == "42"
    assert befit.load("sum.bef")(1, 2) == 3


@pytest.mark.parametrize("phase", list(map(str, Phase)))
@pytest.mark.parametrize("rows", ["4", "b"])
def test_each_phase_prints_text_that_reads_back(folder, phase, rows):
    (folder / "m").write_bytes(layer(rows))
    status, text, _ = befit_command("compile", "m", "--stop-after", phase)
    marks = {"import": "index_path", "abi": "iree.abi", "simplify": "befit.entry", "stream": "stream.launch"}
    assert status == 0 and (marks | {"host": "befit.launch"}).get(phase, "flow.dispatch") in text
    module = parse(text)
    verify(module, registry())
    assert print_module(module) == text


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "bad"),
        (b"module {}", "no public function"),
        (b"func.func @f(%x: tensor<f32>) -> tensor<f32> {\n%y = stablehlo.custom_call @mine(%x) : (tensor<f32>) -> "
         b"tensor<f32>\nreturn %y : tensor<f32> }", "bad:2:"),
    ],
)  # fmt: skip
def test_a_failed_compile_says_why_and_leaves_the_output_alone(folder, contents, message):
    if contents is not None:
        (folder / "bad").write_bytes(contents)
    (folder / "m.bef").write_bytes(b"precious")
    status, _, error = befit_command("compile", "bad", "-o", "m.bef")
    assert status == 1 and error.startswith("error: ") and message in error
    assert (folder / "m.bef").read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("compile layer.jaxexport", 2, "-o model.bef"),
        ("compile layer.jaxexport --stop-after lunch", 2, "lunch"),
        ("compile layer.jaxexport -o m.MLIR", 2, "--stop-after"),
        ("compile layer.jaxexport --stop-after abi -o m.bef", 2, "this writes text"),
        ("run MODEL --shapes b=2", 2, "--random"),
        ("compile layer.jaxexport -o layer.jaxexport", 1, "would be lost"),
        ("compile layer.jaxexport -o m.bef --cpu hazwell", 1, "unknown CPU 'hazwell'; try haswell"),
        ("compile layer.jaxexport -o m.bef --shapes b=2", 1, "fit none"),
        ("compile layer.jaxexport -o nowhere/m.bef", 1, "cannot write nowhere/m.bef"),
        ("run MODEL -i x.npy -i x.npy", 1, "got 2 .npy files, but main takes"),
        ("run MODEL -i misnamed.npz", 1, "lack args/0 and have the unknown x"),
        ("run MODEL -i layer.jaxexport", 1, "neither an .npy nor an .npz"),
        ("run MODEL -i cut.npz", 1, "cannot read the arrays of cut.npz"),
        ("run MODEL -i objects.npy", 1, "cannot read the arrays of objects.npy"),
        ("run MODEL -i missing.npy", 1, "cannot read missing.npy"),
        ("run MODEL -i x.npy --random", 2, "give none"),
        ("run missing.bef", 1, "cannot read missing.bef"),
        ("dance", 2, "No such command"),
    ],
)
def test_refusals_and_usage_errors(model, folder, arguments, status, message):
    np.savez("misnamed.npz", x=X)
    np.save("objects.npy", np.array([{}]))
    (folder / "cut.npz").write_bytes((folder / "misnamed.npz").read_bytes()[:100])
    found, _, error = befit_command(*(model if word == "MODEL" else word for word in arguments.split()))
    assert found == status and message in error


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_a_whole_summary_and_examples(command):
    assert not re.search(rf"^  {command} .*\.\.\.$", befit_command("-h")[1], re.MULTILINE)
    assert f"\n  befit {command} " in befit_command(command, "-h")[1]


def test_the_shell_completes_commands_and_options(monkeypatch):
    monkeypatch.setenv("_BEFIT_COMPLETE", "complete_bash")
    for typed, completed in ("befit insp", "inspect"), ("befit compile --sto", "--stop-after"):
        monkeypatch.setenv("COMP_WORDS", typed)
        monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
        assert befit_command()[1].split() == [completed]


def test_ctrl_c_ends_a_command_in_silence():
    # A job in the background inherits a SIGINT that is ignored.
    script = "from signal import *; signal(SIGINT, default_int_handler); import befit.cli; befit.cli.main(['run', '-'])"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(bytes(4 << 20))  # more than a pipe holds, so the command has begun
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1].strip(), process.returncode) == (b"", 130)


def test_version():
    assert befit_command("--version") == (0, f"befit {befit.__version__}\n", "")
