"""From a jitted function to a `Program`, and back to JAX's classes."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import befit
from befit import reference
from tests.models import floats, symbolic


def test_a_program_takes_the_arguments_that_are_not_static(tmp_path):
    jitted = befit.jit(lambda x, power, *, shift: x**power + shift, static_argnums=1)
    jitted.program(symbolic("n"), 3, shift=1.0).save(tmp_path / "cube.bef")
    np.testing.assert_array_equal(befit.load(tmp_path / "cube.bef")([1, 2], shift=1), [2, 9])


def test_a_call_that_jax_would_not_export_needs_no_waiver():
    def pivots(a):
        return jax.scipy.linalg.qr(a, pivoting=True)[2]

    np.testing.assert_array_equal(befit.jit(pivots).program(floats(6, 3))(floats(6, 3)), pivots(floats(6, 3)))


def test_an_error_check_keeps_its_messages_in_a_loop_and_at_any_size(tmp_path):
    equinox = pytest.importorskip("equinox")

    def function(x, count):
        def step(index, x):
            return equinox.branched_error_if(x + 1, x.max() > 3, index % 2, ['an "even" step, 100 % %s', "ödd"])

        return lax.fori_loop(0, count, step, x)

    befit.jit(function).program(symbolic("n"), 0).save(path := tmp_path / "checked.bef")
    program = befit.load(path)
    for size in 2, 99:
        np.testing.assert_array_equal(program(np.zeros(size), 4), np.full(size, 4))
        for start, message in (0, 'an "even" step, 100 % %s'), (1, "ödd"):
            with pytest.raises(befit.Error, match=f"^{message}$"):
                program(np.full(size, start), 2**31 - 1)


@pytest.mark.parametrize(
    ("messages", "expected"), [(r"[\22one\22]", "^one$"), ("[]", "a check .* has failed"), ("[", "needs a list")]
)
def test_a_failed_check_in_native_code_and_in_the_reference(messages, expected):
    text = f"""func.func @main(%x: tensor<i32>) -> tensor<i32> {{
      %y = stablehlo.custom_call @befit.fail(%x) {{api_version = 4 : i32, backend_config = {{messages = "{messages}"}}}}
        : (tensor<i32>) -> tensor<i32>
      return %y : tensor<i32>
    }}""".encode()
    with pytest.raises(befit.Error, match=expected):
        befit.compile(text)(0)
    with pytest.raises(befit.Error, match=expected):
        reference.run(befit.read(text), "main", [np.int32(0)])


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: jax.debug.print("{}", x), "jax.debug.print"),
        (lambda x: jax.debug.callback(print, x, ordered=True), "jax.debug.callback"),
        (lambda x: jax.pure_callback(floats, x, x), "pure_callback of 'floats'"),
        (lambda x: lax.cond(x > 0, lambda: io_callback(floats, x, x), lambda: x), "io_callback of 'floats'"),
    ],
)
def test_any_other_callback_is_refused_by_name_and_line(function, name):
    with pytest.raises(befit.Error, match=rf"test_saving.py:\d+.*: the {name} calls back into Python"):
        befit.jit(function).program(1.0)


def test_results_come_in_the_users_classes_on_request(tmp_path):
    point = collections.namedtuple("point", "y x")

    def function(x, key):
        ordered = collections.OrderedDict(z=x + 1, a=[None, x + 2])
        return point(ordered, jax.tree_util.Partial(max, x + 3)), {2: jax.random.fold_in(key, 1), 1: x}

    arguments = jnp.float32(1), jax.random.key(0)
    program = befit.jit(function).program(*arguments)
    results, expected = program.default.with_classes(*arguments), function(*arguments)
    assert jax.tree.all(jax.tree.map(lambda x, y: isinstance(x, jax.Array) and x == y, results, expected))
    assert program(*arguments)[0].x == ((4,), {})

    program.save(tmp_path / "saved.bef")
    with pytest.raises(befit.Error, match="only a program that this process has compiled"):
        befit.load(tmp_path / "saved.bef").default.with_classes(*arguments)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_a_tracer_is_sent_to_befit_jit(transform):
    program = befit.jit(jnp.sin).program(1.0)
    with pytest.raises(befit.Error, match=r"the argument args\[0\] is a JAX tracer.* use befit.jit"):
        transform(lambda x: program(x))(jnp.float32(1))
