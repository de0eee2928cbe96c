"""Work that a single thread would take long over is spread over many, with the same results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from befit.runtime.cuda import driver
from tests.cuda.drivers import assembled_for_the_gpu
from tests.cuda.test_kernels import collatz

RNG = np.random.default_rng(0)
BOTH = pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])


@pytest.fixture
def check(monkeypatch):
    """Compares with JAX, and gives the most threads of any launch. Sizes over 5 may be open, and then vary."""
    threads, launch = [], driver.Device.launch
    monkeypatch.setattr(driver.Device, "launch", lambda *args: threads.append(args[2]) or launch(*args))
    waived = [jax.export.DisabledSafetyCheck.custom_call("lapack_sormqr_ffi")]

    def check(function, *arguments, is_open=False, tolerance=0):
        (n,) = jax.export.symbolic_shape("n")
        dims = [[n if is_open and size > 5 else size for size in x.shape] for x in arguments]
        types = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(dims, arguments)]
        program = assembled_for_the_gpu(jax.export.export(jax.jit(function), disabled_checks=waived)(*types))
        for most in [1, 2, 9, None] if is_open else [None]:
            given = [x[tuple(slice(most if size > 5 else None) for size in x.shape)] for x in arguments]
            threads.clear()
            for got, want in zip(*map(jax.tree.leaves, (program(*given), jax.jit(function)(*given))), strict=True):
                assert got.dtype == want.dtype
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
        return max(threads)

    return check


def integers(*shape, most=999):
    return RNG.integers(-most, most, shape, np.int32)


@BOTH
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((127,), 0), ((128,), 0), ((100_003,), 0), ((4099, 3), 0), ((5, 4099), 1), ((70, 3, 70), (0, 2))],
)
def test_reductions(shape, axis, is_open, check):
    def summaries(x):
        return x.sum(axis), x.min(axis), (x > 990).any(axis), (x / 8).sum(axis)

    assert check(summaries, x := integers(*shape), is_open=is_open) >= x.size / (1024 if is_open else 128)


@BOTH
@pytest.mark.parametrize(("shape", "axis"), [((129,), 0), ((4096,), 0), ((5003,), 0), ((700, 3), 0), ((2, 1500, 3), 1)])
def test_cumulative_ops(shape, axis, is_open, check):
    def running(x):
        return lax.cumsum(x, axis), lax.cummax(x, axis, reverse=True), lax.cumsum(x / 8, axis, reverse=True)

    assert check(running, x := integers(*shape), is_open=is_open) >= x.size / 512


@BOTH
@pytest.mark.parametrize(("shape", "axis"), [((129,), 0), ((1024,), 0), ((1025,), 0), ((300, 3), 0), ((2, 333, 3), 1)])
def test_sorts_are_stable(shape, axis, is_open, check):
    def ordered(keys, x):
        return jnp.argsort(keys, axis), jnp.sort(x, axis), lax.sort((keys, -x), axis, num_keys=2)

    x = RNG.choice(np.float32([np.nan, -np.inf, np.inf, 0, *range(50)]), shape)
    assert check(ordered, integers(*shape, most=4), x, is_open=is_open) == x.size


@pytest.mark.parametrize("keys", [np.arange(777), -np.arange(777), np.zeros(777)], ids=["up", "down", "equal"])
def test_sorts_of_what_is_in_order(keys, check):
    assert check(jnp.argsort, keys.astype(np.float32)) == keys.size


@pytest.mark.parametrize("direction", ["LT", "LE"])
def test_a_comparator_that_is_no_order_loses_no_element(direction):
    text = f"""func.func @main(%x: tensor<300xf32>) -> tensor<300xf32> {{
      %sorted = "stablehlo.sort"(%x) ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %first = stablehlo.compare {direction}, %a, %b, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %first : tensor<i1>
      }}) {{dimension = 0 : i64}} : (tensor<300xf32>) -> tensor<300xf32>
      return %sorted : tensor<300xf32>
    }}"""
    x = integers(300).astype(np.float32)
    x[::30] = np.nan
    np.testing.assert_array_equal(np.sort(assembled_for_the_gpu(text.encode())(x)), np.sort(x))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_the_greatest_of_many(dtype, check):
    assert check(lambda x: lax.top_k(x, 7), x := integers(2, 3000).astype(dtype)) == x.size


@BOTH
@pytest.mark.parametrize("count", [128, 5003])
def test_scatters_that_add_or_compare(count, is_open, check):
    def binned(at, x):
        start = jnp.arange(40.0).reshape(20, 2)
        return (
            jnp.zeros(7, int).at[at].add(1),
            start.at[at].add(x / 8),
            start.at[at, at % 2].min(x[:, 0] / 2),
            jax.vmap(lambda x: jnp.zeros(50, int).at[at].max(x), 1)(x),
            start.at[at].set(x / 4),
        )

    assert check(binned, integers(count, most=30), integers(count, 2), is_open=is_open) >= count // 32
    assert check(lambda at: jnp.zeros(7, int).at[at].add(1), integers(count), is_open=is_open) >= count // 32


def test_a_scatter_multiplies_in_order(check):
    check(lambda x, at: x.at[at].mul(0.5 + 1.5 * at), np.float32([2.0**100, 0]), np.arange(400, dtype=np.int32) % 2)


def test_an_exact_scatter_adds_in_order():
    at, x = np.zeros(999, np.int32), RNG.standard_normal(999, np.float32)
    source = jax.export.export(jax.jit(lambda at, x: jnp.zeros(3).at[at].add(x)))(at, x)
    assert assembled_for_the_gpu(source, exact=True)(at, x)[0] == np.cumsum(x)[-1]


@pytest.mark.parametrize("times", [jnp.arange, jnp.ones, lambda n: jnp.arange(n).astype(np.float32)])
def test_members_share_what_their_scan_goes_through(times, stand_in):
    def total(start):
        return lax.scan(lambda x, t: (x / 2 + t, None), start, times(5000))[0]

    program = assembled_for_the_gpu(jax.export.export(jax.jit(jax.vmap(total)))(x := np.ones(100, np.float32)))
    stand_in.memory_left = 500_000  # a copy for each would take four times that
    np.testing.assert_allclose(program(x), jax.vmap(total)(x), 1e-6)


def steps(a, b):
    return collatz(jnp.abs(a * 3 + b) + 1)


NESTS = {
    "grid": lambda a, b: jax.vmap(jax.vmap(steps, (None, 0)), (0, None))(a, b),
    "summed": lambda a, b: jax.vmap(lambda a: jax.vmap(steps, (None, 0))(a + b.sum(), b * a % 9).sum() + a)(a),
    "mapped": lambda a, b: lax.map(lambda a: lax.map(lambda b: (steps(a, b), b + jnp.arange(40)), b), a),
}


@BOTH
@pytest.mark.parametrize("name", NESTS)
def test_each_pair_of_nested_members_has_a_thread(name, is_open, check):
    assert check(NESTS[name], integers(37, most=50), integers(5, most=50), is_open=is_open) >= 37 * 5


def test_so_has_each_triple(check):
    def cube(a, b, c):
        return jax.vmap(lambda c: NESTS["grid"](a + c, b))(c)

    assert check(cube, integers(7), integers(5), integers(3)) == 7 * 5 * 3


def test_each_axis_may_have_a_flag_of_its_own(check):
    def run(x, p, q):
        def step(state):
            turn, rows, columns, x = state
            return turn + 1, rows & (turn < p), columns & (turn < q), (x * 3 + rows.any() + 10 * columns.any()) % 1009

        return lax.while_loop(lambda state: state[0] < 9, step, (0, p >= 0, q >= 0, x))[3]

    check(run, integers(7, 5), np.int32([[0, 1, 0, 2, 0, 0, 1]]).T, np.int32([[0, 5, 1, 0, 2]]))


def test_so_has_each_pair_of_diffrax_solves(check, monkeypatch):
    diffrax = pytest.importorskip("diffrax")
    monkeypatch.setattr("equinox._errors.EQX_ON_ERROR", "nan")

    def solve(rate, start):
        term, controller = diffrax.ODETerm(lambda t, y, _: -rate * y), diffrax.PIDController(1e-5, 1e-5)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, start, stepsize_controller=controller).ys

    grid = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))
    assert check(grid, np.linspace(1, 9, 7, dtype="f"), np.linspace(1, 2, 5, dtype="f"), tolerance=1e-5) == 35
    cube = jax.vmap(grid, (0, None))
    assert check(cube, np.linspace(1, 9, 12, dtype="f").reshape(3, 4), np.float32([1, 2]), tolerance=1e-5) == 24


@pytest.mark.skipif(not hasattr(lax.linalg, "ormqr"), reason="needs a newer JAX")
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("shape", [(7, 2), (4, 4), (1, 1), (3, 40, 5)])
def test_a_product_with_q_needs_no_lapack(shape, left, transpose, check, checked_rewrites):
    def product(a, c):
        vectors, scales = jnp.linalg.qr(a, "raw")
        return lax.linalg.ormqr(vectors.mT, scales, c if left else c.mT, left=left, transpose=transpose)

    a, c = (RNG.standard_normal(each, np.float32) for each in (shape, (*shape[:-1], 3)))
    check(product, a, c, tolerance=1e-5)
    assert "gpu.reflect_in_turn" in checked_rewrites.checked
