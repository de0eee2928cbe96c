"""`befit.jit` stands wherever `jax.jit` does."""

import collections
import dataclasses
import functools
import gc
import inspect
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable

import befit
from befit.api.jax import modules, private, routing
from befit.compiler import builds
from tests.models import floats, run_python

pytestmark = pytest.mark.filterwarnings("error:befit leaves")


@functools.partial(jax.tree_util.register_dataclass, data_fields=["values"], meta_fields=["label"])
@dataclasses.dataclass
class Labelled:
    values: jax.Array
    label: str


def energy(x):
    return lax.fori_loop(0, 3, lambda _, y: jnp.sin(y) * x, x).sum()


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for mine, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert isinstance(mine, jax.Array) and jax.typeof(mine) == jax.typeof(other)
        np.testing.assert_allclose(np.asarray(mine, complex), np.asarray(other, complex), rtol=1e-5, atol=1e-6)


def test_it_takes_and_gives_the_users_classes_and_traces_again_only_for_what_is_new(compiled):
    pair = collections.namedtuple("pair", "first second")

    @befit.jit(static_argnames="power")
    def raised(given: Labelled, power=2):
        """Its own words."""
        return pair(Labelled(given.values**power, given.label.upper()), {1: None})

    x = floats(40)
    for values, label, power in (x, "a", 2), (-x, "a", 2), (x[:3], "a", 2), (x, "b", 2), (x, "a", 3), (2, "a", 2):
        expected = pair(Labelled(jnp.asarray(values) ** power, label.upper()), {1: None})
        assert_same(raised(Labelled(values, label), power=power), expected)
    assert len(compiled) == 5
    assert (raised.__name__, raised.__doc__) == ("raised", "Its own words.")
    assert list(inspect.signature(raised).parameters) == ["given", "power"]


TRANSFORMATIONS = {
    "jit": lambda f: jax.jit(lambda x: f(x) + f(x[1:])),
    "itself": lambda f: befit.jit(lambda x: f(x) * 2),
    "vmap": lambda f: lambda x: jax.vmap(f)(jnp.stack([x, -x])),
    "grad": jax.grad,
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x,)),
    "scan": lambda f: lambda x: lax.scan(lambda total, row: (total + f(row), total), 0.0, jnp.stack([x, -x])),
    "third order": lambda f: jax.jacfwd(jax.jacrev(jax.grad(f))),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_what_jax_makes_of_the_function_runs_on_befit(name, compiled, monkeypatch):
    x, transform, loops_for_xla = jnp.asarray(floats(3)), TRANSFORMATIONS[name], []
    expected, stock = transform(jax.jit(energy))(x), jax._src.compiler.backend_compile_and_load
    compiled.clear()

    def watched(backend, module, *rest):
        loops_for_xla.extend([module] * ("stablehlo.while" in str(module)))
        return stock(backend, module, *rest)

    monkeypatch.setattr(jax._src.compiler, "backend_compile_and_load", watched)
    assert_same(transform(befit.jit(energy))(x), expected)
    assert compiled and not loops_for_xla


def test_it_leaves_other_functions_to_xla(compiled):
    befit.jit(energy)(floats(3))
    jax.jit(energy)(floats(3))
    assert compiled == ["energy.befit"]


def test_it_decorates_a_method_and_takes_any_callable():
    class Scaler:
        @befit.jit(static_argnums=0)
        def scale(self, x):
            return x * 3

        def __call__(self, x):
            return x * 4

    assert (Scaler().scale(2), befit.jit(Scaler())(2), befit.jit(functools.partial(jnp.add, 3))(2)) == (6, 8, 5)


def test_a_donated_argument_is_used_up():
    swap = befit.jit(lambda x, y: (y[::-1] + x, x[::-1] - y), donate_argnums=(0, 1))
    x, y = floats(500), floats(500, seed=1)
    given = jnp.array(x), jnp.array(y)
    assert_same(swap(*given), (jnp.asarray(y[::-1] + x), jnp.asarray(x[::-1] - y)))
    assert all(each.is_deleted() for each in given)


def test_a_donated_array_is_updated_where_it_lies():
    write = befit.jit(lambda table, index: (table[index].sum(), table.at[index].add(1)), donate_argnums=0)
    table = jnp.zeros((1000, 64))
    address = table.unsafe_buffer_pointer()
    assert write.lower(table, 0).compile().memory_analysis().temp_size_in_bytes < 1000
    for step in range(3):
        before, table = write(table, 7)
        assert before == 64 * step
    assert table.unsafe_buffer_pointer() == address and table.sum() == table[7].sum() == 64 * 3


@pytest.mark.parametrize("seed", range(20))
def test_donation_changes_no_result(seed):
    steps = [
        lambda x, y, i: x.at[i].set(y[i + 1]),
        lambda x, y, i: lax.dynamic_update_slice(x, y[:2, :3], (i, i)),
        lambda x, y, i: lax.fori_loop(0, i, lambda j, x: x.at[j + 1].add(x[j] + y[j]), x),
        lambda x, y, i: lax.fori_loop(0, i, lambda _, x: x[::-1] + y, x),
        lambda x, y, i: lax.cond(i > 1, lambda: x.at[0].add(1), lambda: y),
        lambda x, y, i: x.reshape(-1).at[i].add(1).reshape(x.shape),
        lambda x, y, i: x + y,
        lambda x, y, i: y,
    ]
    rng = np.random.default_rng(seed)
    plan, order = rng.integers([len(steps), 3, 3], size=(rng.integers(1, 5), 3)), rng.integers(3, size=4)

    def function(*given):
        *arrays, index = given
        for step, target, other in plan:
            arrays[target] = steps[step](arrays[target], arrays[other], index)
        return *(arrays[at] for at in order[:3]), arrays[order[3]].ravel()

    jitted, arrays = befit.jit(function, donate_argnums=(0, 2)), rng.integers(9, size=(3, 6, 20), dtype=np.int32)
    for index in 1, 3:
        given = list(map(jnp.array, arrays))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some donated buffers")
            assert_same(jitted(*given, index), jax.jit(function)(*arrays, index))
        np.testing.assert_array_equal(given[1], arrays[1])


@pytest.mark.parametrize(
    "dtype", ["bool", "int2", "int4", "uint4", "int8", "float4_e2m1fn", "float8_e5m2", "bfloat16", "complex64"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 9)])
def test_arrays_of_every_kind_cross_over(dtype, shape):
    x = (floats(*shape) * 3).astype(np.int8).astype(jnp.dtype(dtype))
    turned, widened = befit.jit(lambda x: (x.T, x.astype(jnp.complex64)))(x)
    assert turned.dtype == x.dtype and np.array_equal(turned, x.T) and np.array_equal(widened, x.astype(np.complex64))


def test_nothing_many_arrays_unused_arguments_keys_and_references():
    assert befit.jit(lambda: None)() is None
    many = [np.full(2, index, np.float32) for index in range(150)]
    np.testing.assert_array_equal(befit.jit(lambda xs: xs[::-1])(many), many[::-1])
    assert befit.jit(lambda _, y: y + 1, keep_unused=True)(floats(99), 1) == 2
    assert (befit.jit(jax.random.split)(jax.random.key(1)) == jax.random.split(jax.random.key(1))).all()
    total = jax.new_ref(jnp.ones(50))
    befit.jit(lambda: total.__setitem__(3, 7.0))()
    assert total[...].sum() == 56


def test_loops_that_run_side_by_side_and_lapack(compiled):
    def function(x, steps):
        first = lax.fori_loop(0, steps, lambda _, y: jnp.sin(y), x[0])
        return first, lax.fori_loop(0, steps, lambda _, y: jnp.cos(y), x[1]), jnp.linalg.eigvalsh(x @ x.T)

    x = floats(3, 9)
    assert_same(befit.jit(function)(x, 50), jax.jit(function)(x, 50))


def test_exact_reaches_the_compiler(monkeypatch):
    seen, build = [], builds.build_alone
    monkeypatch.setattr(builds, "build_alone", lambda *given: seen.append(given[1]) or build(*given))
    for jitted in befit.jit(energy), befit.jit(energy, exact=True), jax.jit(befit.jit(exact=True)(energy)):
        jitted(floats(3))
    assert seen == [False, True, True]


@pytest.mark.parametrize(
    ("function", "options", "argument"),
    [
        (3, {}, 1),
        (lambda x: x, {"static_argnums": 0}, []),
        (lambda x: x, {"static_argnums": 4}, 1),
        (lambda x: x, {"static_argnames": "y"}, 1),
        (lambda x: x, {"unheard_of": 1}, 1),
        (lambda x: x, {}, "text"),
        (lambda x: 1 if x else 2, {}, 1),
    ],
)
def test_what_jax_refuses_is_refused_with_its_error(function, options, argument):
    errors = []
    for jit in jax.jit, befit.jit:
        with pytest.raises((TypeError, ValueError)) as caught:
            jit(function, **options)(argument)
        errors.append((caught.type, str(caught.value)[:25]))
    assert errors[0] == errors[1]


def test_a_custom_call_that_befit_does_not_know_is_left_to_xla_with_a_warning(users_kernel, compiled):
    with pytest.warns(UserWarning, match=r"befit leaves '.*' to XLA: .*test_jit.py:\d+.*'seven'"):
        assert befit.jit(lambda x: x + users_kernel())(2.0) == 9
    assert not compiled


def test_an_op_from_a_later_stablehlo_is_named_in_one_line(monkeypatch):
    as_artifact = modules.as_artifact
    monkeypatch.setattr(modules, "as_artifact", lambda module, _: as_artifact(module, "0.15.0"))
    twice = jax.lax.composite(lambda x: 2 * x, "test.twice")
    with pytest.warns(
        UserWarning, match=r"to XLA: \S+test_jit.py:\d+.*composite.* is newer than StableHLO 0.15.0.*reads$"
    ):
        assert befit.jit(lambda x: twice(x) + 1)(2.0) == 5


def test_a_fault_of_the_compiler_does_not_stop_the_program(monkeypatch):
    monkeypatch.setattr(builds, "build_alone", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="befit's compiler has failed: ZeroDivisionError"):
        assert befit.jit(lambda x: x + 1)(1) == 2


def test_calls_may_overlap():
    jitted, rows = befit.jit(lambda x: jnp.tanh(x @ x.T).sum(0)), floats(8, 64, 64)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(jitted, list(rows) * 20))
    np.testing.assert_array_equal(results, [jitted(row) for row in rows] * 20)


def test_code_lives_while_a_call_waits_for_its_arguments_and_no_longer(monkeypatch):
    programs, link = weakref.WeakSet(), routing.XlaProgram
    monkeypatch.setattr(routing, "XlaProgram", lambda *given: (made := link(*given), programs.add(made))[0])
    slow = jax.jit(lambda m: lax.fori_loop(0, 150, lambda _, m: m @ m / 256, m))
    function = befit.jit(lambda m: m.sum()).lower(jnp.ones((256, 256))).compile()
    assert len(programs) == 1
    result = function(slow(jnp.ones((256, 256))))
    del function
    jax.clear_caches()
    gc.collect()
    assert result == 256 * 256
    del result
    for _ in range(100):  # XLA lets go of it on another thread, and JAX then at its next call
        jnp.ones(2).block_until_ready()
        if not programs:
            break
    assert not programs


def test_an_executable_that_was_carried_to_another_process_is_an_error(tmp_path):
    executable = befit.jit(energy).lower(floats(3)).compile()
    (tmp_path / "saved").write_bytes(pickle.dumps(serialize_executable.serialize(executable)))
    script = """
        import befit, jax, numpy as np, pickle, sys
        from jax.experimental.serialize_executable import deserialize_and_load
        befit.jit(lambda x: x + 1)(1)
        try:
            deserialize_and_load(*pickle.load(open(sys.argv[1], "rb")))(np.ones(3, np.float32)).block_until_ready()
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            print(error)
    """
    assert "compiled by befit in another process" in run_python(script, tmp_path / "saved")


@pytest.mark.parametrize("release", [(private.OLDEST[0], private.OLDEST[1] - 1, 9), (1, 0, 0)])
def test_a_release_of_jax_that_is_not_tested_is_refused(release, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", release)
    for start in befit.enable, lambda: befit.jit(energy):
        with pytest.raises(befit.Error, match=r"work with JAX 0\.\d+ to 0\.\d+, but this is JAX"):
            start()
