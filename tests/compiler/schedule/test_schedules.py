"""Schedules are data: they print, they read back, an edit is obeyed, and one that cannot run is refused."""

import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit.compiler.builds import Options, module_after, text_after
from befit.compiler.phases import Phase
from befit.compiler.pipeline import generate
from tests.conformance.programs import assert_same
from tests.models import exported, floats, symbolic

pytestmark = pytest.mark.filterwarnings("ignore:the edits")


def attention(x):
    return jax.nn.softmax(x @ x.swapaxes(1, 2) / 8) @ x


MODELS = {
    "map": (lambda x: jnp.tanh(x.T) + 1, (70, 210)),
    "sum": (lambda x: (x * x).sum(1), (300, 200)),
    "product": (lambda x: jnp.tanh(x @ floats(300, 100, seed=1) / 16), (50, 300)),
    "row": (lambda x: x @ floats(99, 24, seed=1), (99,)),
    "attention": (attention, (3, 101, 32)),
    "sort": (jnp.sort, (3, 40_000)),
}


def printed(name):
    function, shape = MODELS[name]
    return text_after(Phase.SCHEDULE, exported(function, floats(*shape)), Options())


def edited(text, **fields):
    """With these fields of the first schedule that has them."""
    for field, value in fields.items():
        text, count = re.subn(rf"(#flow\.\w+<[^}}]*?\b{field} = )\w+", rf"\g<1>{value}", text, count=1)
        assert count, field
    return text


def assert_right(name, text):
    function, shape = MODELS[name]
    assert_same([befit.compile(text.encode())(floats(*shape))], [np.asarray(function(floats(*shape)))], 1e-5)


@pytest.fixture
def llvm_texts(monkeypatch):
    texts, compile_objects = [], generate.__globals__["compile_objects"]

    def noting(units, target):
        units = list(units)
        texts.extend(text for text, _ in units)
        return compile_objects(units, target)

    monkeypatch.setitem(generate.__globals__, "compile_objects", noting)
    return texts


def test_an_edited_tile_is_the_one_that_runs(llvm_texts):
    assert_right("product", edited(printed("product"), rows=5, columns=20, lanes=4, block_panels=1))
    assert set(re.findall(r"define void @microkernel_f32_f32_f32_(\d+(?:_\d+){5})", "".join(llvm_texts))) == {
        "5_4_4_4_4_4"
    }


def test_edited_lanes_and_grain_are_obeyed(llvm_texts):
    function, x = (lambda x: x * x), floats(100_000)
    text = text_after(Phase.SCHEDULE, exported(function, x), Options())
    befit.compile(text.encode())
    assert ".share" in "".join(llvm_texts)
    llvm_texts.clear()
    np.testing.assert_array_equal(befit.compile(edited(text, lanes=2, grain=0).encode())(x), x * x)
    assert re.findall(r"fmul (<\d+ x float>)", "".join(llvm_texts)) == ["<2 x float>"]
    assert ".share" not in "".join(llvm_texts)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("map", {"size": 69}, "the loops must be"),
        ("map", {"lanes": 0}, "1 <= lanes <= size"),
        ("product", {"rows": 99}, "a tile is at most"),
        ("product", {"block_tiles": 0}, "at least 1"),
        ("product", {"size": 301}, "the loops must be"),
        ("row", {"chains": 9}, "1 to 8 chains"),
        ("attention", {"rows": 102}, "1 <= rows <= size"),
        ("attention", {"size": 100}, "must divide"),
        ("sort", {"tasks": 64}, "the last result must hold"),
        ("sort", {"scratch": 64}, "scratch"),
        ("map", {"dim": "wide"}, r"\d+:\d+: expected"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused(name, fields, message):
    with pytest.raises(befit.Error, match=message):
        befit.compile(edited(printed(name), **fields).encode())


@pytest.mark.parametrize("name", MODELS)
def test_any_edit_is_refused_or_right(name):
    text, rng, accepted = printed(name), random.Random(name), 0
    schedules = re.finditer(r"#flow\.\w+<.*?>(?=}|, tied)", text)
    numbers = [(x.start() + n.start(), x.start() + n.end()) for x in schedules for n in re.finditer(r"\d+", x[0])]
    for _ in range(16):
        start, end = rng.choice(numbers)
        old = int(text[start:end])
        try:
            assert_right(name, f"{text[:start]}{rng.choice([0, 1, 2, 3, old - 1, old + 1, 2 * old])}{text[end:]}")
            accepted += 1
        except befit.Error as error:
            assert "schedule" in str(error)
    assert accepted


@pytest.mark.parametrize("shape", ["200, 64", "n, 64", "3, 200, 64", "b, n, 64"])
def test_a_transposed_right_operand_is_staged_in_square_tiles(shape):
    model = exported(lambda x: x @ x.swapaxes(-1, -2), symbolic(shape))
    assert "staging = [8, 8]" in text_after(Phase.SCHEDULE, model, Options(["x86-64-v3"]))


@pytest.mark.parametrize("length", [491, 509, 523])
def test_attention_gets_the_same_kernels_at_any_length(length):
    def kernels(length):
        module = module_after("schedule", exported(attention, floats(6, length, 64)), Options())
        found = [op for op in module.walk() if op.name == "func.func" and "cycles" in op.attributes]
        (tiling,) = (kernel.attributes["schedule"] for kernel in found if "schedule" in kernel.attributes)
        return [[op.name for op in kernel.body if op.name.startswith("flow.")] for kernel in found], tiling.rows

    (stages, rows), (round_stages, round_rows) = kernels(length), kernels(512)
    assert stages == round_stages
    assert 0.5 < rows / round_rows < 2
