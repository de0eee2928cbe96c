"""An update must cost its own size, and a read of a few elements only those."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from tests.models import exported, floats

WINDOWS = lax.ScatterDimensionNumbers((1,), (), (0,))
UPDATES = {
    "set": lambda x, at: x.at[at].set(7),
    "add twice": lambda x, at: x.at[jnp.stack([at, at, at + 3])].add(2),
    "slice": lambda x, at: lax.dynamic_update_slice(x, jnp.arange(5.0, dtype=x.dtype), [at]),
    "windows": lambda x, at: lax.scatter_add(x, jnp.stack([at, at + 1])[:, None], jnp.ones((2, 3), x.dtype), WINDOWS),
}


def choices_of_whole_arrays(function, x, *others):
    """Also holds the results to XLA's."""
    source = exported(function, x, *others)
    np.testing.assert_array_equal(befit.compile(source)(x, *others), jax.jit(function)(x, *others))
    module = befit.run_passes(befit.read(source.mlir_module().encode()), "inline,canonicalize")
    return sum(op.name == "stablehlo.select" and op.result.shape == x.shape for op in module.walk())


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_a_mapped_loop_updates_in_place(update, rows):
    def fill(x, start):
        return lax.while_loop(lambda s: s[1] < 72, lambda s: (update(*s), s[1] + 1), (x, start))[0]

    assert not choices_of_whole_arrays(jax.vmap(fill), floats(rows, 67), np.int32([-3, 60, 99][:rows]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("taken", [[0, 0, 0, 0], [1, 1, 1, 1], [1, 0, 0, 1]])
def test_a_mapped_branch_masks_each_of_its_updates(taken, dtype):
    def branch(x, at, is_taken):
        return lax.cond(is_taken, lambda: x, lambda: UPDATES["slice"](UPDATES["add twice"](x, at), at))

    x, places = floats(4, 127), np.array([0, 126, 127, -1]).astype(dtype)
    x[:, ::5] = np.nan
    assert not choices_of_whole_arrays(jax.vmap(branch), x, places, np.array(taken, bool))


def test_rows_that_share_an_index_are_masked():
    function = jax.vmap(lambda x, at, is_taken: jnp.where(is_taken, UPDATES["slice"](x, at), x), (1, None, 0), 1)
    assert not choices_of_whole_arrays(function, floats(40, 3), np.int32(38), np.array([True, False, True]))


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_a_mask_along_the_indexed_dimension_stays(update):
    function = jax.vmap(lambda x, at, mask: jnp.where(mask, update(x, at), x), (0, 0, None))
    assert choices_of_whole_arrays(function, floats(2, 67), np.int32([4, 9]), np.arange(67) % 2 == 0) == 1


def large_ops(function, x, *others):
    """Those that compute all of an array as large as `x`. Also holds the results to XLA's."""
    source = exported(function, x, *others)
    np.testing.assert_allclose(befit.compile(source)(x, *others), jax.jit(function)(x, *others), 1e-5, 1e-6)
    ops = module_after("simplify", source, Options()).walk()
    return [op.name for op in ops if op.name in ELEMENTWISE and op.result.tensor.size >= x.size]


SPARSE = UPDATES | {
    "pad": lambda x, at: jnp.pad(jnp.stack([at, -at]).astype(x.dtype), (3, len(x) - 5)),
    "two": lambda x, at: UPDATES["slice"](x, at) + UPDATES["add twice"](x, at),
    "scaled": lambda x, at: 3 * UPDATES["slice"](x, at),
}
del SPARSE["set"]


@pytest.mark.parametrize("at", [0, 97, -1, 500])
@pytest.mark.parametrize("update", SPARSE.values(), ids=SPARSE)
def test_adding_what_is_mostly_zero_touches_only_the_rest(update, at):
    x = floats(100)
    x[::7] = np.inf
    combine = jnp.subtract if at % 2 else jnp.add
    assert not large_ops(lambda x, at: combine(x, update(jnp.zeros_like(x), at)), x, np.int32(at))


READS = {
    "gather": lambda y, at: y.at[jnp.stack([at, at + 900, 3])].get(mode="clip"),
    "window": lambda y, at: lax.dynamic_slice(y, [at], [5]),
    "two reads": lambda y, at: y[at] + y[3:40:9],
}


@pytest.mark.parametrize("at", [0, 199, -5000])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_only_what_is_read_is_computed(read, at):
    assert not large_ops(lambda x, at: read(jnp.exp(jnp.sin(x) * 2 + x), at), floats(200), np.int32(at))


def test_what_is_read_whole_is_computed_once():
    assert (
        large_ops(lambda x, at: (y := jnp.exp(x))[at] + y, floats(200), np.int32(3)).count("stablehlo.exponential") == 1
    )
