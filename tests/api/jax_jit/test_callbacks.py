"""Host callbacks from native code."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import befit
from tests.models import floats

pytestmark = pytest.mark.filterwarnings("error:befit leaves")
FAILURES = jax.errors.JaxRuntimeError, ValueError
"""JAX raises either, by the way that it has dispatched the call."""


def random_program(rng, note, depth=0):
    """A function of an integer, with effects in loops, conditions, branches and calls."""
    label, kind = rng.random(), rng.choice(["note", "note", "both", "loop", "scan", "while", "switch", "call"])
    if depth == 3 or (kind == "note" and depth):
        return lambda x: (note(label, x), x * 3 % 7)[1]
    first, second = (random_program(rng, note, depth + 1) for _ in range(2))

    def goes_on(state):
        note(label, state[0])
        return state[0] < 2

    return {
        "loop": lambda x: lax.fori_loop(0, x % 3, lambda _, y: first(y), x),
        "scan": lambda x: (lax.scan(lambda y, _: (first(y), second(y)), x, length=2), x)[1],
        "while": lambda x: lax.while_loop(goes_on, lambda state: (state[0] + 1, first(state[1])), (x % 3, x))[1],
        "switch": lambda x: lax.switch(x % 3, [first, second, lambda y: y], x),
        "call": lambda x: (inner := jax.jit(first))(inner(x)),
    }.get(kind, lambda x: second(first(x) + 1))


@pytest.mark.parametrize("seed", range(24))
def test_effects_come_in_the_order_in_which_python_would_have_them(seed):
    notes = []

    def note(label, x):
        jax.debug.callback(lambda x: notes.append((label, int(x))), x, ordered=bool(seed % 2))

    function = random_program(random.Random(seed), note)
    jitted = befit.jit(function)
    for x in np.int32(1), np.int32(5):
        with jax.disable_jit():
            expected = function(x), notes.copy()
        notes.clear()
        result = jitted(x)
        jax.effects_barrier()
        assert (result, notes) == expected
        notes.clear()


def test_an_effect_that_depends_on_nothing_happens_in_every_iteration(capsys):
    def function(count):
        lax.fori_loop(0, count, lambda *_: (jax.debug.print("again"), jax.debug.print("again"))[0], None)

    for count in 0, 3:
        befit.jit(function)(count)
        jax.effects_barrier()
        assert capsys.readouterr().out == "again\n" * 2 * count


def test_a_pure_callback_runs_only_where_its_result_is_needed():
    calls = []

    def function(x, count):
        def double():
            return jax.pure_callback(lambda x: calls.append(1) or x * 2, x, x)

        double()
        return lax.fori_loop(0, count, lambda _, total: total + double(), 0.0)

    assert [befit.jit(function)(1.0, 0), len(calls)] == [0, 0]
    assert befit.jit(function)(1.0, 2) == 4


@pytest.mark.parametrize("dtype", ["bool", "int4", "int32", "bfloat16", "complex64"])
def test_arrays_go_out_and_come_back_and_may_be_kept(dtype):
    kept = []
    given = [jnp.asarray((floats(*shape) * 3).astype(np.int8).astype(jnp.dtype(dtype))) for shape in ((), (0,), (9, 7))]

    def turn(*arrays):
        kept.append(arrays[2])
        return [np.asarray(array)[::-1] if array.ndim else array for array in arrays]

    def function(arrays):
        return lax.fori_loop(0, 3, lambda _, arrays: io_callback(turn, arrays, *arrays, ordered=True), arrays)

    results = befit.jit(function)(given)
    for result, expected in zip([*results, *kept], [*given[:2], given[2][::-1], given[2], given[2][::-1], given[2]]):
        assert result.dtype == expected.dtype and np.array_equal(result, expected)


def test_an_exception_ends_the_call_and_the_function_works_on():
    seen = []

    def check(step):
        seen.append(int(step))
        if step == 2:
            raise LookupError("step two")

    def function(count):
        return lax.fori_loop(0, count, lambda step, x: (io_callback(check, None, step), x + 1)[1], 0)

    jitted = befit.jit(function)
    with pytest.raises(FAILURES, match="LookupError: step two"):
        jitted(2**31 - 1).block_until_ready()
    assert jitted(2) == 2 and seen == [0, 1, 2, 0, 1]
    with pytest.raises(FAILURES, match="Incorrect output shape"):
        befit.jit(lambda x: jax.pure_callback(lambda _: np.ones(2, np.float32), x, x))(1.0).block_until_ready()


def test_a_callback_may_use_jax_and_befit_on_any_thread():
    inner = befit.jit(lambda x: jnp.tanh(x @ x))
    outer = befit.jit(lambda x: jax.pure_callback(lambda x: inner(x) + jnp.ones(()), x, x @ x))
    slow = jax.jit(lambda m: lax.fori_loop(0, 50, lambda _, m: m @ m / 256, m))
    x = jnp.ones((256, 256))
    for argument in lambda: x, lambda: x, lambda: slow(x), lambda: slow(x):  # XLA's own thread waits for the slow one
        np.testing.assert_array_equal(outer(argument()), x * 2)


def test_cached_code_calls_the_functions_of_its_new_owner():
    for offset in 1, 2:
        assert befit.jit(lambda x, offset=offset: jax.pure_callback(lambda x: x + offset, x, x))(1) == 1 + offset


def test_a_solve_that_reaches_max_steps_raises_diffraxs_message(tmp_path):
    diffrax, equinox = pytest.importorskip("diffrax"), pytest.importorskip("equinox")

    def solve(end):
        term = diffrax.ODETerm(lambda t, y, _: -y)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, end, 0.125, jnp.ones(2), max_steps=16)

    short, long, message = jnp.float32(1), jnp.float32(9), "The maximum number of solver steps was reached"
    jitted = befit.jit(solve)
    assert isinstance(jitted(short), diffrax.Solution) and jitted(short).result == diffrax.RESULTS.successful
    with pytest.raises(FAILURES, match=message):
        jax.block_until_ready(jitted(long))
    with befit.enable(), pytest.raises(equinox.EquinoxRuntimeError, match=message):
        solve(long)

    program = jitted.program(short)
    np.testing.assert_allclose(program.default.with_classes(short).ys, np.full((1, 2), 0.875**8), rtol=1e-6)
    program.save(tmp_path / "solve.bef")
    with pytest.raises(befit.Error, match=f"^{message}"):
        befit.load(tmp_path / "solve.bef")(9)
