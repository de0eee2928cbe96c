"""Loops under `vmap`, run a tile of members at a time."""

import json
import operator
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after
from tests.fuzz.ensembles import any_tiles
from tests.models import befit_command, exported, floats, saved


def settle(x, steps):
    return lax.fori_loop(0, steps, lambda _, x: jnp.tanh(x + x[::-1] * x.sum()), x * 0.5).max()


def members(count, size=3):
    return floats(count, size), np.arange(count, dtype=np.int32) % 7


def tiles_of(function, *arguments):
    ops = module_after("tensor", exported(function, *arguments), Options()).walk()
    return [(op.integer("members"), op.integer("tile")) for op in ops if op.name == "flow.ensemble"]


def assert_agrees(function, *arguments):
    results = befit.compile(exported(function, *arguments))(*arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), results, jax.jit(function)(*arguments))


def report_of(function, arguments, path):
    file = saved(exported(function, *arguments), path / "m.bef")
    return json.loads(befit_command("inspect", file, "--json")[1])["builds"][0]["functions"][0]


@pytest.mark.parametrize("count", [2, 17, 64, 257])
@pytest.mark.parametrize("choice", [0, 1, -1], ids=["one member", "two", "in lanes"])
def test_any_tile_serves_any_number_of_members(count, choice):
    with any_tiles(operator.itemgetter(choice)):
        assert tiles_of(jax.vmap(settle), *members(count))[-1][0] == count
        assert_agrees(jax.vmap(settle), *members(count))


def test_a_large_ensemble_is_cut_and_a_small_one_is_left():
    assert tiles_of(jax.vmap(settle), *members(1000))
    assert not tiles_of(jax.vmap(settle), *members(2))


@pytest.mark.parametrize("size", [3, 300, 40_000])
def test_results_do_not_depend_on_the_threads(size, tmp_path):
    arguments = members(1003 if size < 1000 else 37, size)
    file = saved(exported(jax.vmap(settle), *arguments), tmp_path / "m.bef")
    assert len({befit.load(file, threads=threads)(*arguments).tobytes() for threads in (1, 2, 7, 64)}) == 1


@pytest.mark.parametrize("size", [3, 300])
def test_the_arena_does_not_grow_with_the_members(size, tmp_path):
    few, many = (report_of(jax.vmap(settle), members(count, size), tmp_path) for count in (1000, 50_000))
    assert few["arena_size"] == many["arena_size"]
    assert [each["members"] for each in many["ensembles"]] == [50_000]


def test_members_that_meet_stay_together_and_inspect_says_where(tmp_path):
    def flock(x):
        return lax.fori_loop(0, 50, lambda _, x: jnp.tanh(x - x.mean()), x)

    assert not tiles_of(flock, floats(5000))
    assert_agrees(flock, floats(5000))
    (obstacle,) = report_of(flock, [floats(5000)], tmp_path)["obstacles"]
    assert obstacle["reason"].startswith("its 5000 members meet in 'reduce' at ")
    assert all("test_ensembles.py" in obstacle[field] for field in ("source", "reason"))
    assert "runs whole: its 5000 members meet" in befit_command("inspect", tmp_path / "m.bef")[1]


def test_a_member_that_goes_on_when_it_is_done_must_wait_for_the_others():
    def unmasked(x, steps):
        return lax.while_loop(
            lambda s: (s[0] < steps).any(), lambda s: (s[0] + 1, jnp.cos(s[1] + s[0])), (steps * 0, x)
        )[1]

    arguments = floats(4000), np.arange(4000, dtype=np.int32) // 1000
    with any_tiles(operator.itemgetter(-1)):
        assert not tiles_of(unmasked, *arguments)
    assert_agrees(unmasked, *arguments)


def test_a_flag_that_only_falls_is_shared_among_the_tiles():
    def solve(x, fresh_steps):
        def step(state):
            count, is_fresh, x = state
            return count + 1, is_fresh & (count < fresh_steps), jnp.cos(x + is_fresh) + is_fresh.any()

        return lax.while_loop(lambda state: state[0] < 9, step, (0, fresh_steps >= 0, x))[2]

    arguments = floats(4000), np.arange(4000, dtype=np.int32) // 3999 * 7
    with any_tiles(operator.itemgetter(-1)):
        assert len(tiles_of(solve, *arguments)) == 2  # one run scouts
        assert_agrees(solve, *arguments)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_member_that_is_done_may_write_back_what_it_read(lag):
    """As Equinox fills its buffers, in a loop inside the solver's."""

    def note(log, at, is_active):
        return log.at[at].set(jnp.where(is_active, at * 1.0, log[at - lag]))

    def solve(log, steps):
        def step(state):
            count, log = state
            log = lax.fori_loop(0, 9, lambda at, log: jax.vmap(note)(log, count + at, count < steps), log)
            return jnp.where(count < steps, count + 1, count), log

        return lax.while_loop(lambda state: (state[0] < steps).any(), step, (steps * 0, log))[1]

    arguments = floats(70, 12, 2), np.arange(70, dtype=np.int32) // 10
    with any_tiles(operator.itemgetter(-1)):
        ops = module_after("tensor", exported(solve, *arguments), Options()).walk()
        outer = [op.integer("members") for op in ops if op.name == "flow.ensemble" and op.parent_op.name == "func.func"]
        assert (70 in outer) == (lag == 0)
        assert_agrees(solve, *arguments)


def test_a_scan_that_carries_nothing_is_an_ensemble():
    def each(x, steps):
        return lax.map(lambda pair: settle(*pair), (x, steps))

    assert tiles_of(each, *members(500)) == [(500, 1)]
    assert_agrees(each, *members(500))


@pytest.mark.parametrize("in_lanes", [False, True])
def test_an_ensemble_of_ensembles(in_lanes):
    grid, arguments = jax.vmap(jax.vmap(settle, (0, None)), (None, 0)), members(45)
    with any_tiles(operator.itemgetter(-in_lanes)):
        assert tiles_of(grid, *arguments)
        assert_agrees(grid, *arguments)


STEPS = {
    "LU": lambda a, x: jnp.linalg.solve(a[::-1], x),
    "Cholesky": lambda a, x: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a), x),
    "not positive": lambda a, x: jnp.isnan(jnp.linalg.cholesky(a - 1.5 * jnp.eye(3))).sum(0) * x,
    "from the right": lambda a, x: lax.linalg.triangular_solve(a, a, lower=True, transpose_a=True)[1],
    "unit diagonal": lambda a, x: lax.linalg.triangular_solve(a, a, left_side=True, unit_diagonal=True)[0],
    "lookups": lambda a, x: a[x.argmax()] + x[jnp.stack([x.argmin(), 7, -1])],
    "updates": lambda a, x: x.at[jnp.stack([x.argmin(), 7, 1])].add(a[0]).at[x.argmax()].set(0.1),
    "windows": lambda a, x: lax.dynamic_update_slice(x, lax.dynamic_slice(a[0], [x.argmax()], [2]), [x.argmin()]),
    "a sort": lambda a, x: jnp.sort(a @ x),
}


@pytest.mark.parametrize("name", STEPS)
def test_ops_in_lanes(name):
    def member(x):
        return lax.fori_loop(0, 2, lambda _, x: STEPS[name](jnp.outer(x, x) + jnp.eye(3), jnp.tanh(x)), x)

    with any_tiles(operator.itemgetter(-1)):
        assert tiles_of(jax.vmap(member), floats(19, 3))
        assert_agrees(jax.vmap(member), floats(19, 3))


def test_callbacks_keep_their_order():
    def noisy(x):
        return lax.map(lambda x: (jax.debug.callback(seen.append, x[0], ordered=True), settle(x, 99))[1], x)

    seen = []
    befit.jit(noisy)(floats(300, 3)).block_until_ready()
    np.testing.assert_array_equal(seen, floats(300, 3)[:, 0])


def test_ctrl_c_ends_an_ensemble():
    x, steps = members(1000)
    program = befit.compile(exported(jax.vmap(settle), x, steps))
    expected = program(x, steps)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program(x, np.full_like(steps, 2**31 - 1))
    np.testing.assert_array_equal(program(x, steps), expected)


def test_the_tools_show_an_ensemble(tmp_path):
    file = saved(exported(jax.vmap(settle), *members(1000)), tmp_path / "m.bef")
    assert "runs its 1,000 members in tiles of" in befit_command("inspect", file)[1]
    assert "1000 members" in befit_command("bench", file, "--profile", "--seconds", 0)[1]
    assert befit_command("inspect", file, "--html", tmp_path / "m.html")[0] == 0
    (tmp_path / "m").write_bytes(exported(jax.vmap(settle), *members(1000)).serialize())
    assert befit_command("check", tmp_path / "m")[0] == 0


@pytest.mark.parametrize("phase", ["tensor", "schedule", "stream"])
def test_a_compile_resumes_from_a_printed_ensemble(phase, tmp_path):
    arguments = members(1000, 50)
    (tmp_path / "m").write_bytes(exported(jax.vmap(settle), *arguments).serialize())
    assert befit_command("compile", tmp_path / "m", "--stop-after", phase, "-o", tmp_path / "m.mlir")[0] == 0
    np.testing.assert_array_equal(*(befit.compile(tmp_path / name)(*arguments) for name in ("m", "m.mlir")))
