import numpy as np
import pytest

from befit.ir import I32, IntegerAttr, TensorType
from befit.kernels.comparators import keys_of
from tests.codegen.arithmetic.lanes import assert_identical
from tests.codegen.library.kernels import both, kernel_of, run


def values(rng, shape, dtype):
    """With many ties, and with the extremes of the type."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        pool = np.frombuffer(rng.bytes(90 * dtype.itemsize), dtype)
    elif dtype.name in ("bool", "int4"):
        pool = np.arange(-8, 8).astype(dtype)
    else:
        pool = np.array([*rng.normal(size=90), 0, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    return rng.choice(pool, shape)


def positions(shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def canonical(hlo, x):
    """As JAX sorts floats: the zeros are equal, and every NaN comes last."""
    return hlo.select(hlo.compare("NE", x, x), np.nan, hlo.select(hlo.compare("EQ", x, 0), 0, x))


def by_jax(hlo, a, b, *_):
    return hlo.compare("LT", canonical(hlo, a), canonical(hlo, b), total_order=True)


def by_two_keys(hlo, a, b, c, d, *_):
    return hlo.or_(hlo.compare("GT", a, b), hlo.and_(hlo.compare("EQ", a, b), hlo.compare("GT", d, c)))


def by_difference(hlo, a, b, *_):
    return hlo.compare("LT", hlo.subtract(a, b), 0)


@pytest.mark.parametrize("length", [1, 37, 700])
@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "int32", "uint32", "uint64", "bfloat16", "f4", "f8"])
def test_sorts_stably_by_a_key(dtype, length):
    x = values(np.random.default_rng(0), (3, length), dtype)
    is_float = "f" in dtype
    comparator = by_jax if is_float else lambda hlo, a, b, *_: hlo.compare("LT", a, b)
    ordered, order = run(lambda hlo, *xs: hlo.sort(xs, 1, comparator), x, positions(x.shape))
    expected = np.argsort(x.astype(float) if is_float else x, axis=1, kind="stable")
    np.testing.assert_array_equal(order % length, expected)
    assert_identical(ordered, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("shape", [(2, 1, 16), (1, 9, 35), (3, 128, 17)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64", "bfloat16", "f4", "f8"])
def test_short_columns_sort_stably_in_lanes(dtype, shape):
    x = values(np.random.default_rng(0), shape, dtype)
    comparator = by_jax if "f" in dtype else lambda hlo, a, b, *_: hlo.compare("LT", a, b)
    ordered, order = run(lambda hlo, *xs: hlo.sort(xs, 1, comparator), x, positions(shape))
    expected = np.argsort(x.astype(float) if "f" in dtype else x, axis=1, kind="stable")
    np.testing.assert_array_equal(order, np.take_along_axis(positions(shape), expected, 1))
    assert_identical(ordered, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize(("comparator", "key_count"), [(by_two_keys, 2), (by_difference, 0)])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 21, 3), 1), ((300, 40), 0), ((30, 41), 0), ((20_000,), -1), ((1,), 0)]
)
def test_other_comparators_and_axes(shape, axis, comparator, key_count):
    def build(hlo, *xs):
        hlo.sort(xs, axis, comparator)

    rng = np.random.default_rng(0)
    a, b = rng.integers(-5, 5, shape), rng.choice([-0.0, 0.0, 1, -2], shape)
    assert len(keys_of(kernel_of(build, a, b).body.first.body) or []) == key_count
    expected = np.lexsort([b, -a] if key_count else [a], axis)
    assert_identical(run(build, a, b, positions(shape))[2], np.take_along_axis(positions(shape), expected, axis))


@pytest.mark.parametrize("direction", ["NE", "LE"])
def test_an_inconsistent_comparator_loses_no_element(direction):
    x = values(np.random.default_rng(0), 333, "f4")
    _, order = run(
        lambda hlo, *xs: hlo.sort(xs, 0, lambda hlo, a, b, *_: hlo.compare(direction, a, b)), x, positions(333)
    )
    assert sorted(order) == list(range(333))


@pytest.mark.parametrize("dtype", ["f4", "int64", "uint8"])
@pytest.mark.parametrize(("length", "count"), [(8, 2), (5, 5), (1003, 1), (1003, 40), (1003, 500), (5000, 300)])
def test_top_k(length, count, dtype):
    def build(hlo, x):
        types = [TensorType((3, count), element) for element in (x.element, I32)]
        hlo.create("chlo.top_k", [x], types, {"k": IntegerAttr(count)})

    for pair in both(build, values(np.random.default_rng(0), (3, length), dtype)):
        assert_identical(*pair)
