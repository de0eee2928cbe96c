"""Resuming a compile from a printed phase."""

import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit.compiler import checkpoints
from befit.compiler.builds import Options, text_after
from befit.compiler.phases import Phase
from tests.models import assert_layer, befit_command, exported, floats, layer

W = np.random.default_rng(1).standard_normal((80, 48), np.float32)
X = floats(8, 48)


def model(given):
    def step(_, x):
        return jnp.tanh(jax.nn.gelu(x @ jnp.asarray(W).T, approximate=False) @ W * 0.01)

    y = jax.lax.fori_loop(0, given["steps"], step, given["x"])
    return {"y": y, "sorted": jnp.sort(y[2:6] + jnp.exp(np.linspace(0, 1, 48, dtype=np.float32)))}


@pytest.fixture(scope="module")
def direct():
    given = {"x": X, "steps": np.int32(3)}
    source = bytes(jax.export.export(jax.jit(model))(given).serialize())
    return source, given, befit.compile(source)(given)


def printed(phase, source=None, **options):
    return text_after(Phase(phase), source or layer(), Options(**options))


@pytest.mark.parametrize("phase", list(map(str, Phase)))
def test_a_resumed_compile_gives_the_same_bits(phase, direct, tmp_path, monkeypatch):
    source, given, expected = direct
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_bytes(source)
    assert befit_command("compile", "m", "--stop-after", phase, "-o", "a.mlir")[0] == 0
    assert befit_command("compile", "a.mlir", "-o", "a.bef") == (0, "", "")
    actual = befit.load("a.bef")(given)
    assert {key: x.tobytes() for key, x in actual.items()} == {key: x.tobytes() for key, x in expected.items()}


@pytest.mark.parametrize("phase", ["abi", "tensor", "host"])
def test_the_file_keeps_the_whole_model_and_its_weights_once(phase, tmp_path):
    befit.compile(layer("b")).save(tmp_path / "direct.bef")
    befit.compile(printed(phase, layer("b")).encode()).save(tmp_path / "general.bef")
    assert abs((tmp_path / "general.bef").stat().st_size - (tmp_path / "direct.bef").stat().st_size) < 2000
    befit.compile(printed(phase, layer("b"), shapes="b=4").encode()).save(tmp_path / "resumed.bef")
    for rows in 4, 7:  # the second is compiled from what the file keeps
        assert_layer(befit.load(tmp_path / "resumed.bef")(floats(rows, 48)), floats(rows, 48))


def test_text_goes_from_phase_to_phase_and_may_be_a_module():
    text = layer()
    for phase in Phase:
        text = ("\ufeff// a note\n" + printed(phase, text)).replace("\n", "\r\n").encode()
    with warnings.catch_warnings(action="error"):
        assert_layer(befit.compile(befit.read(text))(floats(4, 48)), floats(4, 48))


def test_variables_and_tensorflow_graphs_resume(saved_models):
    for phase in "import", "stream":
        program = befit.compile(printed(phase, saved_models / "jax2tf").encode())
        assert program.functions == befit.compile(saved_models / "jax2tf").functions


@pytest.mark.parametrize("phase", ["abi", "simplify", "tensor"])
def test_an_edit_is_obeyed_with_a_warning(phase):
    text = printed(phase, exported(jnp.floor, X)).replace("stablehlo.floor", "stablehlo.ceil")
    with pytest.warns(UserWarning, match="edits reach only this build"):
        np.testing.assert_array_equal(befit.compile(text.encode())(X), np.ceil(X))


def test_another_release_compiles_the_carried_model(monkeypatch):
    text = printed("host")
    monkeypatch.setattr(checkpoints, "own_version", lambda: b"later")
    with pytest.warns(UserWarning, match="another release"):
        assert_layer(befit.compile(text.encode())(floats(4, 48)), floats(4, 48))


@pytest.mark.filterwarnings("ignore:the edits")
@pytest.mark.parametrize(
    ("phase", "old", "new", "message"),
    [
        ("abi", "8x48", "9x48", "a wrapper has been edited"),
        ("abi", r"(?s)\{-#.*", "", "lacks the resources"),
        ("abi", r'program: "....', 'program: "', "damaged"),
        ("simplify", "stablehlo.floor", "stablehlo.real", "stablehlo.real. is not supported"),
        ("tensor", r"@kernels::@\w+", "@kernels::@none", "not defined"),
        ("tensor", "dense<192>", "dense<1500>", "to lie inside the 1536"),
        ("tensor", r"befit.entry", "befit.other", "needs the attribute 'befit.entry'"),
        ("tensor", r"(flow.stage.*\n\s*return) %\d+", r"\1 %0", "results of stages"),
        ("stream", "for 192", "for 1920", "edit an earlier phase"),
        ("host", "stablehlo.floor", "stablehlo.ceil", "edit an earlier phase"),
    ],
)
def test_a_harmful_edit_is_refused(phase, old, new, message):
    text = printed(phase, exported(lambda x: jnp.floor(x[1]), X))
    with pytest.raises(befit.Error, match=message):
        befit.compile(re.sub(old, new, text).encode())


@pytest.mark.parametrize(
    ("phase", "options", "message"),
    [
        ("abi", {"exact": True}, "without --exact"),
        ("abi", {"shapes": {"b": 2}}, "has its shapes already"),
        ("stream", {"cpu": "neoverse-n1"}, "printed for the CPU x86-64"),
    ],
)
def test_options_that_come_too_late(phase, options, message):
    with pytest.raises(befit.Error, match=message):
        befit.compile(printed(phase, cpus=["x86-64"]).encode(), **options)


def test_no_earlier_phase_can_be_printed():
    with pytest.raises(befit.Error, match="later than 'abi'"):
        printed("abi", printed("tensor").encode())
