"""Sizes that need a build for each value: specialising, building ahead, and the caches."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit import limits
from befit.compiler import builds
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from tests.models import assert_layer, exported, floats, layer, layer_weights, run_python, saved, symbolic


def by_batch(function, shape):
    """The sides of a matrix that is factorised need numbers."""
    return exported(lambda x: function(x) * jnp.linalg.cholesky(jnp.eye(x.shape[0]))[0, 0], symbolic(shape))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(
        by_batch(lambda x: jnp.tanh(x @ layer_weights()), "b, 48"), tmp_path_factory.mktemp("shapes") / "open.bef"
    )


@pytest.fixture
def compiled(monkeypatch):
    """The shapes of the first argument for which the compiler has run since."""
    shapes, rebuild = [], builds.rebuild
    monkeypatch.setattr(builds, "rebuild", lambda file, scope: shapes.append(scope.shapes[0]) or rebuild(file, scope))
    return shapes


def check(program, rows):
    assert_layer(program(floats(rows, 48)), floats(rows, 48))


def test_each_shape_is_compiled_once_for_all_threads_and_later_loads(path, compiled):
    program = befit.load(path)
    assert str(program.functions["main"]) == "(float32[b, 48]) -> float32[b, 40]"
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda rows: check(program, rows), [1, 1, 1, 7, 7, 1] * 50))
    check(befit.load(path), 7)
    assert sorted(compiled) == [(1, 48), (7, 48)]


def test_processes_that_start_together_fill_one_cache(path, compiled, cache_folder):
    script = """
        import befit, numpy as np, sys
        program = befit.load(sys.argv[1])
        print([program(np.ones((rows, 48))).tolist() for rows in (1, 2, 3)])
    """
    with ThreadPoolExecutor(3) as starters:
        printed = set(starters.map(lambda _: run_python(script, path), range(3)))
    program = befit.load(path)
    for rows in 1, 2, 3:
        check(program, rows)
    assert printed == {str([program(np.ones((rows, 48))).tolist() for rows in (1, 2, 3)])}
    assert not compiled and len(list(cache_folder.glob("*.bef"))) == 3


def test_all_shapes_share_the_weights_of_the_file(path, cache_folder):
    check(befit.load(path), 33)
    (entry,) = cache_folder.glob("*.bef")
    sample = layer_weights()[7, :8].tobytes()
    assert (path.read_bytes().count(sample), entry.read_bytes().count(sample)) == (1, 0)


def test_all_shapes_share_weights_that_the_compiler_has_derived(cache_folder):
    weights = floats(200, 200)
    program = befit.compile(by_batch(lambda x: x @ (jnp.asarray(weights) * 2 + 1), "b, 200"))
    for rows in 1, 40:
        x = floats(rows, 200)
        np.testing.assert_allclose(program(x), x @ (weights * 2 + 1), atol=1e-3)
    assert [entry.stat().st_size < weights.nbytes for entry in cache_folder.glob("*.bef")] == [True, True]


def test_other_weights_never_meet_the_same_cached_code():
    for scale in 1, 2:
        table = floats(500) * scale
        program = befit.compile(by_batch(lambda x, table=table: x + jnp.asarray(table)[3], "n"))
        assert program([0.0]) == table[3]


def test_both_caches_are_bounded(path, compiled, cache_folder, monkeypatch):
    program = befit.load(path)
    check(program, 1)
    monkeypatch.setattr(limits, "SHAPES_IN_MEMORY", 2)
    monkeypatch.setattr(limits, "CACHE_BYTES", 1)
    for rows in 2, 1, 3, 1, 2:
        check(program, rows)
    assert [rows for rows, _ in compiled] == [1, 2, 3, 2] and not os.listdir(cache_folder)


def test_a_damaged_cache_entry_is_replaced(path, compiled, cache_folder):
    check(befit.load(path), 2)
    (entry,) = cache_folder.glob("*.bef")
    entry.write_bytes(entry.read_bytes().replace(b"ELF", b"FLE"))
    for _ in range(2):
        check(befit.load(path), 2)
    assert len(compiled) == 2


def test_a_home_that_cannot_be_written_costs_only_the_cache(path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(path / "below a file"))
    check(befit.load(path), 2)


@pytest.mark.parametrize("shapes", [{"b": 5}, [{"b": 5}, {"b": 5}], "b=5", ["5x48"], (5, 48), [(5, 48)], [[(5, 48)]]])
def test_shapes_that_are_built_ahead_need_no_compiler(shapes, tmp_path, compiled):
    path = saved(by_batch(lambda x: jnp.tanh(x @ layer_weights()), "b, 48"), tmp_path / "ahead.bef", shapes=shapes)
    check(befit.load(path), 5)
    assert not compiled and len(ModelFile(Storage.open(path)).builds) == 1


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"n": 5}, r"fit none.*\n.*float32\[b, 48\]"), ("5x47", "fit none"), ("b=-1", "neither"), ("five", "neither")],
)
def test_shapes_that_do_not_fit_are_refused(shapes, message):
    with pytest.raises(befit.Error, match=message):
        befit.compile(layer("b"), shapes=shapes)


def test_sizes_must_agree_with_one_another_and_with_the_constraints():
    a, b = jax.export.symbolic_shape("a, 2*a", constraints=["a >= 20"])
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((a, a), (b,))]
    program = befit.compile(exported(lambda x, *, y: x.sum(0) + y[::2], specs[0], y=specs[1]), shapes="a=21")
    assert program(np.ones((21, 21)), y=np.ones(42)).tolist() == [22] * 21
    for square, length, message in ((21, 22), 42, "a is 21"), ((21, 21), 40, r"2\*a"), ((3, 3), 6, "a >= 20"):
        with pytest.raises(befit.Error, match=message):
            program(np.ones(square), y=np.ones(length))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        ("stablehlo.custom_call @mine(%x) : (tensor<?xf32>) -> tensor<?xf32>", "mine"),
        ('"stablehlo.get_dimension_size"(%x) {dimension = 0} : (tensor<?xf32>) -> tensor<i32>\n'
         '"stablehlo.custom_call"() {call_target_name = "other", has_side_effect = true} : () -> ()\n'
         "%z = stablehlo.abs %x : tensor<?xf32>", "other"),
    ],
)  # fmt: skip
def test_an_unsupported_op_is_refused_before_any_call(operation, message):
    text = f"func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {{ %y = {operation}\n return %x : tensor<?xf32> }}"
    with pytest.raises(befit.Error, match=message):
        befit.compile(text.encode())
