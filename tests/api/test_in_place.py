"""State that is updated where it lies."""

import mmap
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from tests.importers.onnx.models import model_of
from tests.models import befit_command, exported, floats, run_python, saved, symbolic

PAGE_OF_FLOATS = mmap.PAGESIZE // 4
INDEX = np.int32(0)

LOG = b"""
util.global private mutable @rows = dense<0.0> : tensor<1000x2xf32>
func.func @put_(%i: tensor<i32> {tf_saved_model.index_path = [0]},
    %x: tensor<1x2xf32> {tf_saved_model.index_path = [1]}, %old: tensor<1000x2xf32> {befit.variable = @rows})
    -> (tensor<1000x2xf32> {befit.variable = @rows})
    attributes {tf_saved_model.exported_names = ["put"]} {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %new = stablehlo.dynamic_update_slice %old, %x, %i, %zero
    : (tensor<1000x2xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<1000x2xf32>
  return %new : tensor<1000x2xf32>
}
func.func @get_(%now: tensor<1000x2xf32> {befit.variable = @rows})
    -> (tensor<1000x2xf32> {tf_saved_model.index_path = []}) attributes {tf_saved_model.exported_names = ["get"]} {
  return %now : tensor<1000x2xf32>
}
"""


def write_row(cache, row, at):
    return lax.dynamic_update_slice(cache, row[None], (at, 0))


UPDATES = {
    "a slice": write_row,
    "a scatter": lambda cache, row, at: cache.at[at].set(row),
    "a sum": lambda cache, row, at: cache.at[at].add(row),
    "two rows": lambda cache, row, at: write_row(write_row(cache, row, at), row + 1, at + 1),
    "a short loop": lambda cache, row, at: lax.fori_loop(0, 20, lambda i, x: write_row(x, row * i, at + i % 2), cache),
    "a branch": lambda cache, row, at: lax.cond(at > 1, write_row, lambda cache, *_: cache, cache, row, at),
}


@pytest.mark.parametrize("rows", ["6", "n"])
@pytest.mark.parametrize("name", UPDATES)
def test_into_writes_only_the_rows_that_change(name, rows, tmp_path):
    """The others lie in pages that fault at a write."""
    row = floats(PAGE_OF_FLOATS, seed=1)
    path = saved(exported(UPDATES[name], symbolic(f"{rows}, {row.size}"), row, INDEX), tmp_path / "model.bef")
    np.save(tmp_path / "row.npy", row)
    script = """
        import befit, ctypes, mmap, numpy as np, sys
        row = np.load(sys.argv[2])
        cache = np.frombuffer(mmap.mmap(-1, 6 * mmap.PAGESIZE), np.float32).reshape(6, -1)
        cache[:] = np.arange(6)[:, None]
        for part in cache[:2], cache[4:]:
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(part.ctypes.data), part.nbytes, mmap.PROT_READ)
        befit.load(sys.argv[1], compile=False).default.into(cache, cache, row, 2)
        np.save(sys.argv[2], cache)
    """
    run_python(script, path, tmp_path / "row.npy")
    before = jnp.broadcast_to(jnp.arange(6.0)[:, None], (6, row.size))
    np.testing.assert_array_equal(np.load(tmp_path / "row.npy"), UPDATES[name](before, row, 2))
    assert "results can be written over args[0]" in befit_command("inspect", path)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x.at[1].set(y[0]), y.at[2].set(x[1])),
        lambda x, y: (y.at[0].add(1), x.at[0].add(2)),
        lambda x, y: (x.at[1].set(5), x[::-1] + y),
        lambda x, y: (x.at[1:].set(x[:-1]), x),
        lambda x, y: (x @ y[:3], y * 2),
    ],
)
@pytest.mark.parametrize("rows", ["5", "n + 3"])
def test_sharing_memory_never_changes_a_result(function, rows):
    compiled = befit.compile(exported(function, *[symbolic(f"{rows}, 3")] * 2)).default
    for order in (0, 1), (1, 0):
        for is_one_array in False, True:
            arrays = [floats(5, 3), floats(5, 3, seed=1)]
            given = [arrays[0]] * 2 if is_one_array else arrays
            expected = [np.array(x) for x in function(*map(jnp.array, given))]
            results = compiled.into(tuple(arrays[at] for at in order), *given)
            np.testing.assert_allclose(results, expected, atol=1e-6)


def test_a_check_that_fails_leaves_the_array_as_it_was(tmp_path):
    text = """g (float[9, 40] cache, int64[1, 1] at, int64[1] id) => (float[9, 40] new) {
      row = Gather (table, id)
      new = ScatterND (cache, at, row) }"""
    path = saved(model_of(text, table=(table := floats(3, 40))), tmp_path / "model.bef")
    assert "results['new'] can be written over args[0]" in befit_command("inspect", path)[1]
    function, cache = befit.load(path).default, np.zeros((9, 40), np.float32)
    for at, id in (9, 0), (0, 3):
        with pytest.raises(befit.Error, match="out of range"):
            function.into({"new": cache}, cache, [[at]], [id])
    assert not cache.any()
    function.into({"new": cache}, cache, [[4]], [2])
    np.testing.assert_array_equal(cache, np.eye(9)[4, :, None] * table[2])


def test_a_view_with_the_same_bytes_in_another_order_is_not_the_argument():
    function = befit.compile(exported(write_row, floats(4, 4), floats(4), INDEX)).default
    cache, row = floats(4, 4), floats(4, seed=1)
    for view in np.transpose, np.flip:
        expected = write_row(jnp.array(view(cache)), row, 1)
        np.testing.assert_array_equal(function.into(cache, view(cache), row, 1), expected)


def test_a_variable_is_updated_where_it_lies_unless_someone_has_seen_it(tmp_path):
    program = befit.compile(LOG)

    def values():
        return program["put"]._model.variables._values["rows"]

    program["put"](1, [[1, 2]])
    address, seen = values().ctypes.data, program["get"]()
    program["put"](2, [[3, 4]])
    assert values().ctypes.data == address and seen[:3].tolist() == [[0, 0], [1, 2], [0, 0]]
    copy = pickle.loads(pickle.dumps(program))
    program.save(tmp_path / "model.bef")
    program["put"](1, [[5, 6]])
    assert program["get"]()[:3].tolist() == [[0, 0], [5, 6], [3, 4]]
    for other in copy, befit.load(tmp_path / "model.bef"):
        other["put"](0, [[7, 8]])
        assert other["get"]()[:3].tolist() == [[7, 8], [1, 2], [3, 4]]
    assert "variable rows can be written over variable rows" in befit_command("inspect", tmp_path / "model.bef")[1]


def test_a_donated_argument_is_updated_where_it_lies():
    step, cache = befit.jit(write_row, donate_argnums=0), jnp.zeros((500, 8)) + 1
    address = cache.unsafe_buffer_pointer()
    cache = jax.block_until_ready(step(cache, jnp.zeros(8), 3))
    assert cache.unsafe_buffer_pointer() == address and cache.sum() == 499 * 8
