"""The small tensors of solvers and samplers stay in registers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after
from tests.models import exported, floats

PLACES = np.array([3, 0, 3, 9, 1, 3])  # with repeats, and one out of range

IN_REGISTERS = {
    "diagonal": lambda x: x.diagonal(),
    "rows": lambda x: x.at[PLACES].get(mode="fill"),
    "columns": lambda x: x[:, np.array([2, 3, 0])],
    "assignment": lambda x: x.at[np.array([4, 0]), np.array([1, 2])].set(x[1, :2]),
    "sums that meet": lambda x: x.at[PLACES].add(x[::-1] * 2),
    "maxima": lambda x: x.at[:, np.array([1, 1, 0])].max(x[:, 1:]),
    "nothing in range": lambda x: x.at[np.array([7, 8])].set(x[:2]),
    "running sum": lambda x: jnp.cumsum(x, 0),
    "running product": lambda x: lax.cumprod(x, 1, reverse=True),
    "running maximum": lambda x: lax.cummax(x.ravel()),
    "known truth": lambda x: jnp.stack([(x[0] > 0) & True, (x[1] > 0) & False, True | (x[2] > 0), False | (x[3] > 0)]),
}


def dispatches(export):
    return sum(op.name == "flow.dispatch" for op in module_after("tensor", export, Options()).walk())


@pytest.mark.parametrize("name", IN_REGISTERS)
def test_it_is_exact_and_needs_no_kernel(name):
    x = np.round(4 * floats(6, 4))  # whole numbers, so that the order of a sum cannot matter
    x[5, 0] = np.nan
    function = IN_REGISTERS[name]
    export = exported(function, x)
    np.testing.assert_array_equal(befit.compile(export)(x), jax.jit(function)(x), strict=True)
    assert not dispatches(export)


def test_updates_of_one_element_keep_their_order():
    export = exported(lambda x, updates: x.at[np.array([1, 1, 1])].add(updates), floats(2), floats(3))
    result = befit.compile(export)(np.float32([-0.0, 0]), np.float32([1e8, -1e8, 1]))
    assert result.tobytes() == np.float32([-0.0, 1]).tobytes()


def test_many_updates_of_one_element_are_left_to_a_kernel():
    export = exported(lambda x: x.at[np.zeros(8, int)].add(x), floats(8))
    assert befit.compile(export)(np.ones(8))[0] == 9
    assert dispatches(export) == 1


def test_more_scalars_are_stacked_than_one_basic_block_takes():
    scalars = floats(700)
    stack = befit.compile(exported(lambda *xs: jnp.stack(xs), *scalars))
    np.testing.assert_array_equal(stack(*scalars), scalars)
