"""JAX's loops and the smaller ones of benchmarks/models.py, through the whole compiler."""

import runpy
from functools import partial
from unittest import mock

import numpy as np
import pytest

import befit
from befit.compiler import pipeline
from befit.compiler.stream.report import plan_of
from befit.dialects import flow, func

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

ROW = 64 * 4


def compile_and_plan(function, arguments, optimize=True):
    plans = []

    def lower(lower_to_stream, module, weights, machine):
        lower_to_stream(module, weights, optimize, machine)
        plans.extend(plan_of(each) for each in func.functions(module) if flow.ENTRY in each.attributes)

    with mock.patch.object(pipeline, "lower_to_stream", partial(lower, pipeline.lower_to_stream)):
        return befit.compile(jax.export.export(jax.jit(function))(*arguments)), plans[0]


@pytest.mark.parametrize("name", ["mlp_latency", "lstm", "stencil"])
def test_the_optimisations_change_no_bit(pytestconfig, name):
    function, arguments = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/models.py"))["MODELS"][name]()
    (plain, _), (program, plan) = (compile_and_plan(function, arguments, optimize) for optimize in (False, True))
    jax.tree.map(np.testing.assert_array_equal, program(*arguments), plain(*arguments))
    assert plan.arena_size <= 1.1 * plan.lower_bound


def set_row(x):
    return lax.fori_loop(0, 50, lambda i, x: x.at[i].set(x[i + 1] * 2), x)


def add_to_rows(x):
    return lax.fori_loop(0, 50, lambda i, x: x.at[jnp.array([i, i + 7])].add(x[99]), x)


def set_column(x):
    return lax.fori_loop(0, 50, lambda i, x: lax.dynamic_update_slice(x, x[:, :1] + i, (0, i + 1)), x)


def exchange_rows(x):
    return lax.fori_loop(0, 50, lambda i, x: x.at[i].set(x[99 - i]).at[99 - i].set(x[i]), x)


def sometimes_set_row(x):
    return lax.fori_loop(0, 50, lambda i, x: lax.cond(x[i, 0] > 0, lambda: x.at[i].set(1.0), lambda: x), x)


def set_through_a_reshape(x):
    return lax.fori_loop(0, 50, lambda i, x: x.reshape(200, 32).at[i].set(x[99, :32]).reshape(100, 64), x)


def set_elements_in_nested_loops(x):
    return lax.fori_loop(1, 50, lambda i, x: lax.fori_loop(0, i, lambda j, x: x.at[i, j].add(x[j, i]), x), x)


def leapfrog(x):
    return lax.fori_loop(0, 9, lambda _, s: (s[1], 0.5 * (jnp.roll(s[1], 1, 0) + s[0])), (x, x))


def gradient_of_a_scan(x):
    return jax.grad(lambda x: lax.scan(lambda h, row: (jnp.tanh(h * row + 1),) * 2, x[0], x)[1].sum())(x)


@pytest.mark.parametrize(
    "function",
    [
        set_row,
        add_to_rows,
        set_column,
        exchange_rows,
        sometimes_set_row,
        set_through_a_reshape,
        set_elements_in_nested_loops,
        leapfrog,
        gradient_of_a_scan,
    ],
)
def test_a_loop_copies_rows_at_most_and_never_its_state(function):
    x = np.random.default_rng(0).normal(size=(100, 64)).astype(np.float32)
    program, plan = compile_and_plan(function, [x])
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), program(x), jax.jit(function)(x))
    assert plan.bytes_copied_in_loops <= 4 * ROW


def test_an_arena_that_cannot_be_had_is_an_error_with_its_size():
    def huge(x):
        return jnp.sort(jnp.broadcast_to(x, (2**20, 2**20, 64)), axis=2)[0, 0]

    x = np.zeros(64, np.float32)
    program, _ = compile_and_plan(huge, [x])
    with pytest.raises(befit.Error, match=r"cannot allocate the [\d,]{19} bytes"):
        program(x)


def test_an_entry_finds_hundreds_of_buffers_in_loops_and_branches():
    def step(arrays):
        doubled = jax.lax.fori_loop(0, 3, lambda _, xs: [x + y for x, y in zip(xs, arrays[-3:])], arrays[-3:])
        chosen = jax.lax.cond(arrays[1][0] > 0, lambda: arrays[-4] * 2, lambda: arrays[-4])
        return [x - 1 for x in arrays], doubled, chosen, arrays[100], arrays[101]

    arrays = [np.arange(1, [2, 8, 41][number % 3], dtype=np.int32) + number for number in range(150)]
    got = befit.compile(jax.export.export(jax.jit(step))(arrays))(arrays)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(jax.jit(step)(arrays)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
