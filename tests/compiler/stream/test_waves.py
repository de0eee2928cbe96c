"""Independent loops run on separate streams, where that pays."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import befit
from befit.compiler.builds import Options, module_after
from befit.formats.bef.reader import BefFile
from befit.formats.text import parse, print_module
from tests.models import befit_command, exported, floats, saved, symbolic

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

LONG = 6000
FORWARD, BACKWARD, PROJECTION = (floats(64, 64, seed=seed) / 16 for seed in (1, 2, 3))
X = floats(400, 64)


def orbit(x, steps=LONG, rate=0.5):
    """It forgets its start so slowly that a wrong start shows, and so surely that rounding does not build up.

    Its elements meet. Otherwise, with narrow vectors, threads would share it as an ensemble.
    """
    return lax.fori_loop(0, steps, lambda _, x: x + (jnp.sin(jnp.flip(x)) * rate - x) * 1e-4, x)


def bidirectional(x):
    x = jnp.tanh(x @ PROJECTION)

    def direction(weights, reverse):
        return lax.scan(lambda h, row: (jnp.tanh(h @ weights + row),) * 2, jnp.zeros(64), x, reverse=reverse)[1]

    return jnp.concatenate([direction(FORWARD, False), direction(BACKWARD, True)], axis=1)


def waves(program, name="main", shapes=()):
    """How many launches each wave has."""
    return [len(wave) for wave in program._contents.model.entry(name, shapes).plan.waves]


def assert_like_jax(path, function, *arguments):
    alone, *others = (befit.load(path, threads=threads)(*arguments) for threads in (1, 2, 5))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), alone, jax.jit(function)(*arguments))
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, other, alone)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(exported(bidirectional, X), tmp_path_factory.mktemp("waves") / "model.bef")


def test_the_directions_of_a_recurrent_network_have_a_stream_each(model):
    host = BefFile(model.read_bytes())
    (function,) = host.functions
    _, forward, backward, _ = (kernel for kernel in host.body(function).kernels if kernel.name == "befit.launch")
    assert forward.stream != backward.stream and forward.operands == backward.operands
    assert waves(befit.load(model)) == [1, 2, 1]
    assert_like_jax(model, bidirectional, X)


def test_calls_may_overlap_and_may_write_into_given_arrays(model):
    program, inputs = befit.load(model, threads=2), [floats(400, 64, seed=seed) for seed in range(4)]
    expected = [program["main"].into(np.empty((400, 128), np.float32), x) for x in inputs]
    with ThreadPoolExecutor(4) as callers:
        assert all(map(np.array_equal, callers.map(program, inputs * 10), expected * 10))


def matrix_powers(x):
    x = jnp.tile(x[:64], (4, 4)) / 32
    return [lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ x / 4 + x), start) for start in (x, x.T)]


def few_rows_of_much_state(x):
    state = jnp.tile(x, (40, 1))
    return [lax.fori_loop(0, 3000, lambda i, y: y.at[i].set(y[i + 1] * 2), state * scale) for scale in (2, 3)]


def until_small(x):
    return lax.while_loop(lambda x: jnp.abs(x).sum() > 1e-3, lambda x: x * 0.75, x)


def filtered(x):
    covariance = x[:8] @ x[:8].T / 64 + jnp.eye(8)
    return lax.fori_loop(0, 300, lambda _, c: jnp.eye(8) * jnp.linalg.eigh(c)[0].mean() / 2 + covariance, covariance)


def either_orbit(x):
    return lax.cond(x[0] > 0, orbit, partial(orbit, rate=0.2), x)


@jax.jit
def too_large_to_inline(x):
    x = orbit(x)
    for step in range(40):
        x = jnp.tanh(x) + 0.01 * step
    return x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        pytest.param(lambda x: orbit(x[0]), [1], id="one loop"),
        pytest.param(lambda x: orbit(orbit(x[0]) * 2), [1], id="one needs the other"),
        pytest.param(lambda x: (orbit(x[0], 20), orbit(x[1], 20)), [1], id="both are short"),
        pytest.param(lambda x: (orbit(x[0]), orbit(x[1], 20)), [1], id="one is short"),
        pytest.param(matrix_powers, [1], id="their kernels use the threads"),
        pytest.param(few_rows_of_much_state, [1], id="copying their state costs more"),
        pytest.param(lambda x: [orbit(row) for row in x[:5]], [5, 1], id="more loops than threads"),
        pytest.param(lambda x: (until_small(x[0]), until_small(x[1])), [2, 1], id="unknown trip counts"),
        pytest.param(lambda x: [orbit(orbit(x[i : i + 1])) for i in (0, 2)], [2, 2, 1], id="two rounds"),
        pytest.param(lambda x: (either_orbit(x[0]), either_orbit(x[1])), [1, 2, 1], id="branches"),
        pytest.param(lambda x: [too_large_to_inline(row) for row in x[:16]], [16, 1], id="calls"),
        pytest.param(lambda x: (filtered(x), filtered(x[8:])), [1, 2, 1], id="LAPACK"),
        pytest.param(lambda x: (x, *[orbit(x[:1])] * 2, orbit(x[2:3]), x[:0], 7), [2, 1], id="odd results"),
    ],
)
def test_what_is_split(tmp_path, function, expected):
    path = saved(exported(function, X), tmp_path / "model.bef")
    assert waves(befit.load(path)) == expected
    assert_like_jax(path, function, X)


def test_each_specialised_build_is_split_by_its_own_costs():
    program = befit.compile(exported(bidirectional, symbolic("n, 64")), shapes=[{"n": 3}, {"n": 400}])
    for rows, expected in (3, [1]), (400, [1, 2, 1]):
        np.testing.assert_allclose(program(X[:rows]), bidirectional(X[:rows]), atol=1e-5)
        assert waves(program, shapes=((rows, 64),)) == expected


def test_the_phases_read_back():
    for phase in "tensor", "stream", "host":
        text = print_module(module_after(phase, exported(bidirectional, X), Options()))
        assert print_module(parse(text)) == text
    assert text.count("_tfrt_cost") == 4 and "tfrt.cost_threshold" in text


def test_the_commands_take_a_model_that_is_split(model, tmp_path):
    status, text, _ = befit_command("inspect", model, "--json", "--html", tmp_path / "page.html")
    (entry,) = json.loads(text)["builds"][0]["functions"]
    assert (status, len(entry["routines"]), sum(kernel["dispatches"] for kernel in entry["kernels"])) == (0, 4, 4)
    assert 3 * X.nbytes <= entry["lower_bound"] <= entry["arena_size"] < 3.1 * X.nbytes

    status, text, _ = befit_command("bench", model, "--seconds", 0, "--trace", tmp_path / "trace.json")
    assert (status, len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"])) == (0, 3 + 2 * len(X))

    status, text, _ = befit_command("convert", model)
    assert (status, text.count('"befit.launch"')) == (0, 4)

    (tmp_path / "model.jaxexport").write_bytes(exported(bidirectional, X).serialize())
    assert befit_command("check", tmp_path / "model.jaxexport")[0] == 0


def random_graph(seed):
    """Long loops, short loops and plain arithmetic, each on one or two earlier values, in memory or in registers."""

    def function(x):
        chance, values = random.Random(seed), list(x)
        for _ in range(12):
            a, b, rate = chance.choice(values), chance.choice(values), chance.random()
            match chance.choice(["memory", "registers", "captured", "short", "mix"]):
                case "memory":
                    values.append(orbit(a, 2000, rate))
                case "registers":
                    values.append(jnp.tile(orbit(a[:4] + b[4:8], rate=rate), 12))
                case "captured":
                    values.append(lax.fori_loop(0, 3000, lambda _, y, b=b: y + (jnp.tanh(b * y[::-1]) - y) * 1e-4, a))
                case "short":
                    values.append(orbit(a, 3, rate) + b)
                case "mix":
                    values.append(a * rate - b[::-1])
        return values[-3:], chance.choices(values, k=4)

    return function


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_of_loops(tmp_path, seed):
    function, x = random_graph(seed), floats(3, 48, seed=seed)
    path = saved(exported(function, x), tmp_path / "model.bef")
    assert max(waves(befit.load(path))) > 1
    assert_like_jax(path, function, x)
