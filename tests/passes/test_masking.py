"""A choice between an array and its updated self must not copy the array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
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
