"""Costly functions of a byte become lookups."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit.compiler.builds import Options, module_after
from tests.models import exported, symbolic


def costly(levels):
    x = (levels.astype("float32") - 3) * 0.03
    return x * jnp.tanh(jnp.log1p(jnp.exp(x)))


def every_byte(count, dtype):
    return (np.arange(count) * 37).astype(dtype)


def lookups(function, *arguments, exact=False):
    module = module_after("tensor", exported(function, *arguments), Options(exact=exact))
    return sum(op.name == "flow.lookup" for op in module.walk())


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("result", ["float32", "bfloat16", "int8", "int32", "bool"])
def test_one_build_looks_up_every_byte_at_any_length(dtype, result, tmp_path):
    def function(levels):
        return (jnp.rint(costly(levels) * 8) / 2).astype(result)

    assert lookups(function, every_byte(300, dtype)) == 1
    befit.compile(exported(function, symbolic("n", dtype))).save(tmp_path / "f.bef")
    program = befit.load(tmp_path / "f.bef", compile=False)
    for count in 1, 7, 256, 1031:
        np.testing.assert_array_equal(program(every_byte(count, dtype)), function(every_byte(count, dtype)))


def test_a_table_keeps_infinities_and_nan():
    def function(levels):
        return jnp.log(costly(levels)) + jnp.exp(levels.astype("float32"))

    levels = every_byte(256, "int8")
    assert lookups(function, levels) == 1
    np.testing.assert_allclose(befit.compile(exported(function, levels))(levels), function(levels), 1e-5)


def test_a_value_in_the_middle_that_is_wanted_too_gets_its_own_table():
    def function(levels):
        return (middle := costly(levels)), jnp.sin(middle)

    levels = every_byte(500, "uint8")
    assert lookups(function, levels) == 2
    np.testing.assert_allclose(befit.compile(exported(function, levels))(levels), function(levels), 1e-5, 1e-6)


def test_a_table_ends_where_another_tensor_joins():
    def function(a, b):
        return jnp.tanh(costly(a) + b.astype("float32") / 100)

    a, b = every_byte(500, "uint8"), every_byte(500, "uint8")[::-1].copy()
    assert lookups(function, a, b) == 1
    np.testing.assert_allclose(befit.compile(exported(function, a, b))(a, b), jax.jit(function)(a, b), 1e-5, 1e-6)


def test_what_is_cheap_or_small_or_exact_is_computed():
    levels = every_byte(500, "uint8")
    assert lookups(lambda x: x.astype("float32") / 255, levels) == 0
    assert lookups(costly, levels[:5]) == lookups(costly, levels[:0]) == 0
    assert lookups(costly, levels, exact=True) == 0
