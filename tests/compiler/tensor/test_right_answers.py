"""Everyday JAX code whose answer is easy to get wrong in silence. Each is tried in registers and in memory."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import befit
from befit.codegen.target import Target
from befit.importers import import_model
from befit.ir import UNKNOWN

f32, bf16 = np.float32, ml_dtypes.bfloat16


def compiled(function, *arguments, **options):
    return befit.compile(jax.export.export(jax.jit(function))(*arguments), **options)(*arguments)


@pytest.mark.parametrize("shape", [(), (5,), (7, 33)])
def test_an_update_of_the_whole_array(shape):
    x, y = np.random.default_rng(0).standard_normal((2, *shape), f32)
    wholes = [..., (), *([slice(None), slice(0, shape[0])] if shape else [])]

    def updates(x, y):
        return [getattr(x.at[at], how)(y) for at in wholes for how in ("add", "set", "multiply", "max")]

    np.testing.assert_array_equal(compiled(updates, x, y), [x + y, y, x * y, np.maximum(x, y)] * len(wholes))


def test_many_updates_with_empty_index_vectors():
    numbers = lax.ScatterDimensionNumbers((1,), (), ())
    x, y = np.ones(50, f32), np.arange(120, dtype=f32).reshape(3, 40)
    result = compiled(lambda x, y: lax.scatter_add(x, np.zeros((3, 0), "i4"), y, numbers), x, y)
    np.testing.assert_array_equal(result, x + np.pad(y.sum(0), (0, 10)))


def test_the_text_of_a_slice_of_a_scalar():
    text = jax.jit(lambda x: lax.dynamic_slice(x, [], [])).lower(f32(2)).as_text()
    assert "dynamic_slice" in text
    assert befit.compile(text.encode())(f32(2)) == 2


def test_detrend():
    x = np.arange(40, dtype=f32) * 3 + 1
    np.testing.assert_allclose(compiled(jax.scipy.signal.detrend, x), 0, atol=1e-4)


@pytest.mark.parametrize("index_type", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("size", [6, 200, "n"])
def test_a_window_that_overhangs_is_dropped_whole(size, index_type):
    def scatter(x, starts):
        return lax.scatter_add(x, starts, jnp.ones((4, 3)), lax.ScatterDimensionNumbers((1,), (), (0,)))

    x, starts = np.zeros(6 if size == "n" else size, f32), np.array([[4], [-1], [1], [3]]).astype(index_type)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(str(size), constraints=["n >= 3"]), f32)
    program = befit.compile(jax.export.export(jax.jit(scatter))(shape, starts))
    np.testing.assert_array_equal(program(x, starts), scatter(x, starts))
    assert program(x, starts)[0] == 0


def test_stablehlo_text_from_jax_means_what_jax_says():
    def gradient(x, starts):
        numbers = lax.GatherDimensionNumbers((1,), (), (0,))
        return jax.grad(lambda x: lax.gather(x, starts, numbers, (3,), mode="fill", fill_value=0).sum())(x)

    x, starts = np.ones(5, f32), np.array([[3], [0]], "i4")
    program = befit.compile(jax.jit(gradient, keep_unused=True).lower(x, starts).as_text().encode())
    assert program(x, starts).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("shape", [(32,), (33,), (5, 33), (64, 512)])
@pytest.mark.parametrize("value", [1e10, -1e30])
def test_a_value_that_is_computed_twice_rounds_alike(shape, value):
    result = compiled(lambda x: jax.nn.softmax(x * 0.3), np.full(shape, value, f32))
    np.testing.assert_allclose(result, 1 / shape[-1], rtol=1e-6)


@pytest.mark.parametrize("size", [3, 100])
def test_two_products_cancel(size):
    x, y = np.random.default_rng(0).standard_normal((2, size), f32)
    assert not compiled(lambda x, y: x * y - y * x, x, y).any()
    assert not compiled(lambda x, y: (lax.complex(x, y) * lax.complex(x, -y)).imag, x, y).any()


@pytest.mark.skipif(not Target.host().has_fma, reason="needs a CPU with FMA")
@pytest.mark.parametrize("size", [1, 100])
def test_only_a_product_with_one_use_is_fused_and_not_if_exact(size):
    def sums(x, y):
        return x * x - 1, 1 - x * (x + 0), y * y - 1, y * y

    x, fused, rounded = np.full(size, 1 + 2.0**-12, f32), 2.0**-11 + 2.0**-24, 2.0**-11
    assert [each[0] for each in compiled(sums, x, x)[:3]] == [fused, -fused, rounded]
    assert [each[0] for each in compiled(sums, x, x, exact=True)[:3]] == [rounded, -rounded, rounded]


def pool_gradient(x):
    """The first element wins every window, so all of `x` adds up there."""
    peak = jnp.zeros(len(x), x.dtype).at[0].set(1)
    pool = lambda y: lax.reduce_window(y, -np.inf, lax.max, [len(x)], [1], [(len(x) - 1, 0)])  # noqa: E731
    return jax.vjp(pool, peak)[1](x)[0][0]


def bias_gradient(x):
    rows = jnp.tile(x, (8, 1)).T
    return jax.vjp(lambda bias: rows + bias, x[:8])[1](rows)[0][0]


SUMS = {
    "reduce": lambda x: lax.reduce(x, x.dtype.type(0), lax.add, [0]),
    "gradient of a broadcast": bias_gradient,
    "two at once": lambda x: lax.reduce((x, x), (x.dtype.type(0),) * 2, lambda a, b: tuple(map(lax.add, a, b)), [0])[1],
    "pool": lambda x: lax.reduce_window(jnp.tile(x, 2), x.dtype.type(0), lax.add, [len(x)], [1], "VALID")[1],
    "running": lambda x: lax.cumsum(x)[-1],
    "scatter": lambda x: jnp.zeros(3, x.dtype).at[x.astype(int)].add(x)[1],
    "scatter, subtracting": lambda x: -jnp.zeros(3, x.dtype).at[x.astype(int)].subtract(x)[1],
    "gradient of a pool": pool_gradient,
    "dot": lambda x: x @ x,
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize(("dtype", "count"), [(bf16, 258), (np.float16, 2052), (ml_dtypes.float8_e5m2, 24)])
def test_small_floats_are_summed_in_float32(name, dtype, count):
    total = compiled(SUMS[name], np.ones(count, dtype))
    assert (total.dtype, float(total)) == (dtype, count)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("ka,kb->ab", (2_000_000, 4)),
        ("ak,bk->ab", (20, 200_000)),
        ("kab,kab->a", (60_000, 9, 2)),
        ("k,k", (10**6,)),
    ],
)
def test_a_deep_product_loses_no_more_than_numpy(formula, shape):
    x = np.full(shape, 0.7, f32)
    result = compiled(lambda x: jnp.einsum(formula, x, x), x)
    np.testing.assert_allclose(result, np.einsum(formula, *[x.astype(float)] * 2, optimize=True), rtol=5e-5)


def test_exact_does_not_depend_on_locations():
    x = np.linspace(-9, 9, 999, dtype=f32)
    lowered = jax.jit(lambda x: jax.nn.gelu(x, approximate=False))
    module = import_model(jax.export.export(lowered)(x))
    located = befit.compile(module, exact=True)(x)
    for op in module.walk():
        op.location = UNKNOWN
    bare = befit.compile(module, exact=True)(x)
    np.testing.assert_array_equal(located, bare)


@pytest.mark.parametrize("dtype", ["float8_e3m4", "float8_e4m3", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_reduce_precision_of_every_small_float_is_jaxs(dtype):
    x = np.arange(256, dtype=np.uint8).view(dtype) if dtype != "float16" else np.arange(2**16, dtype="u2").view(dtype)

    def reduced(x):
        return [lax.reduce_precision(x, exponent, 1).astype(f32) for exponent in (2, 3, 4, 5, 8)]

    np.testing.assert_array_equal(compiled(reduced, x), reduced(x))
    assert compiled(lambda x: lax.reduce_precision(x, 4, 2), np.array(0.09375, dtype)) == np.array(0.09375, dtype)


def repeated(step, times):
    def chain(x):
        for _ in range(times):
            x = step(x)
        return x

    return chain


CHAINS = {
    "arithmetic": (repeated(lambda x: x * 0.5 + 1, 600), (100,)),
    "sum of rows": (sum, (400, 50)),
    "shuffles": (repeated(lambda x: x.T.reshape(8, 12) + 1, 40), (8, 12)),
    "reshapes": (repeated(lambda x: (x.reshape(12, 8) + 1).reshape(8, 12) / 2, 200), (8, 12)),
    "pads": (repeated(lambda x: lax.pad(x, 1.0, [(1, -1, 0), (-1, 1, 0), (1, -1, 0)]) + 1, 40), (5, 6, 7)),
    "rolls": (repeated(lambda x: jnp.roll(x, (1, 2), (0, 1)) + 1, 30), (8, 12)),
    "lookups": (repeated(lambda x: x[np.array([3, 1, 0, 2, 7, 5, 6, 4])].reshape(12, 8).T, 30), (8, 12)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_long_chain_compiles(name):
    function, shape = CHAINS[name]
    x = np.arange(np.prod(shape), dtype=f32).reshape(shape)
    np.testing.assert_allclose(compiled(function, x), function(x), rtol=1e-6)


def test_a_convolution_of_padding_alone_is_zero_whatever_the_weights():
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1,), [(2, 1)])

    arguments = np.zeros((1, 1, 0), f32), np.full((1, 1, 2), np.nan, f32)
    np.testing.assert_array_equal(compiled(convolve, *arguments), convolve(*arguments))
