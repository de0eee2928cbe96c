"""The formulas for chlo's functions and for complex numbers, against NumPy's and SciPy's own."""

import ml_dtypes
import numpy as np
import pytest

from tests.conformance.engines import expanded, interpreted
from tests.conformance.programs import assert_same, built

RANDOM = np.random.default_rng(0)
SIZES = np.concatenate([10 ** RANDOM.uniform(-30, 30, 300), RANDOM.uniform(0, 1, 300), RANDOM.uniform(0, 40, 300)])
EDGES = [0, 1, 2, 1 - 2.0**-24, 1 - 2.0**-53, 89, 710, 1e300, np.inf, np.nan]
REALS = np.concatenate([SIZES, -SIZES, EDGES, np.negative(EDGES)])

ELEMENTARY = ["chlo.acos", "chlo.acosh", "chlo.asin", "chlo.asinh", "chlo.atan", "chlo.atanh", "chlo.cosh", "chlo.sinh"]
ON_COMPLEX = [
    "abs", "cbrt", "cosine", "exponential", "exponential_minus_one", "log", "log_plus_one", "logistic", "rsqrt", "sign",
    "sine", "sqrt", "tan", "tanh", "chlo.conj", "chlo.square", "chlo.tan",
]  # fmt: skip


def both(name, *arguments):
    module = built(lambda hlo, *values: hlo.apply(name, *values), *arguments)
    return expanded(module, arguments)[0], interpreted(module, arguments)[0]


def assert_within(ulps, actual, expected, floor=0):
    """`floor` bounds the error near a function's zeros, where a relative bound means nothing."""
    eps = float(np.finfo(actual.dtype).eps)
    np.testing.assert_allclose(actual, expected, rtol=ulps * eps, atol=max(ulps * eps * floor, 1e-300))


def in_type(values, dtype):
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*ELEMENTARY, "chlo.bessel_i1e", "chlo.erf_inv", "chlo.tan", "chlo.square"])
def test_real_function(name, dtype):
    actual, expected = both(name, in_type(REALS, dtype))
    assert_within(2 if dtype is np.float32 else 16 if name == "chlo.bessel_i1e" else 8, actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", ["chlo.digamma", "chlo.lgamma"])
def test_gamma_function(name):
    assert_within(1, *both(name, in_type(REALS, np.float32)))
    assert_within(32, *both(name, REALS), floor=1)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", ["acos", "acosh", "asin", "asinh", "atan", "atanh", "sqrt", "log", "tanh", "tan"])
def test_complex_function_at_the_edges_gives_what_c_gives(name, dtype):
    sizes = [0, 1e-30, 0.5, 1, 2.5, 1e9, 0.9 * float(np.finfo(dtype).max), np.inf]
    parts = [*sizes, *np.negative(np.array(sizes, float)), np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)
    actual = both(f"chlo.{name}" if name[0] == "a" else name, z)[0]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    if name in ("tan", "tanh"):  # C99, which XLA follows, has NaN where later C keeps a zero
        angle, growth = (z.real, z.imag) if name == "tan" else (z.imag, z.real)
        expected[(growth == 0) & ~np.isfinite(angle)] = complex(np.nan, np.nan)
    for got, want in ((actual.real, expected.real), (actual.imag, expected.imag)):
        is_open = np.isnan(z)  # C leaves the sign open there
        np.testing.assert_allclose(*(np.where(is_open, abs(x), x) for x in (got, want)), rtol=1e-6, atol=1e-37)


def test_zeta_and_polygamma():
    x = np.concatenate([RANDOM.uniform(0.01, 50, 200), [0, -3, 1e6]])
    assert_within(16, *both("chlo.zeta", np.resize([0.5, 1, 1.001, 2, 3.5, 30, 200], x.shape), x))
    assert_within(64, *both("chlo.polygamma", np.resize([0.0, 1, 2, 5, 1.5], x.shape), x), floor=1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("name", ["chlo.is_inf", "chlo.is_neg_inf", "chlo.is_pos_inf", "chlo.next_after"])
def test_exact_function(name, dtype):
    grid = np.meshgrid(*[in_type([*EDGES, *np.negative(EDGES)], dtype)] * (2 if name == "chlo.next_after" else 1))
    actual, expected = both(name, *grid)
    assert_same([actual], [expected])


def test_next_after_is_numpys():
    x, y = np.meshgrid(*[in_type([*EDGES, *np.negative(EDGES)], np.float32)] * 2)
    assert_same(both("chlo.next_after", x, y)[:1], [np.nextafter(x, y)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_high_half_of_a_product(dtype):
    limits = np.iinfo(dtype)
    np.testing.assert_array_equal(*both("chlo.mulhi", *RANDOM.integers(limits.min, limits.max, (2, 99), dtype)))


def plane(count, decades):
    parts = RANDOM.choice([-1, 1], (count, 2)) * 10 ** RANDOM.uniform(-decades, decades, (count, 2))
    return parts.view(np.complex128)[:, 0]


ON_THE_AXES = np.array([complex(*z) for a in (0.5, -0.5, 3, -3) for b in (0.0, -0.0) for z in ((a, b), (b, a))])


@pytest.mark.parametrize("name", ELEMENTARY + ON_COMPLEX)
def test_complex_function(name):
    z = np.concatenate([plane(300, 1.5), plane(100, 15), ON_THE_AXES])
    z = z if name in ("abs", "log", "log_plus_one", "sqrt", "tanh") or name.startswith("chlo.a") else z[abs(z) < 80]
    assert_within(8, *both(name, z))
    actual, expected = both(name, z.astype(np.complex64))
    if name != "chlo.square":
        assert_within(2, actual.imag, expected.imag, floor=1e-9)
    assert_within(2, actual, expected)


@pytest.mark.parametrize(
    "name", ["atan2", "divide", "maximum", "minimum", "multiply", "power", "remainder", "subtract"]
)
def test_complex_operator(name):
    assert_within(64, *both(name, plane(200, 0.7), plane(200, 0.7)), floor=1)


@pytest.mark.parametrize("name", ["abs", "exponential", "log", "sqrt", "tanh"])
def test_complex_extremes(name):
    sizes = [0.0, 5e-324, 1, 709.9, 1e308, np.inf]
    z = np.array([complex(a * x, b * y) for x in sizes for y in sizes[:3] for a in (1, -1) for b in (1, -1)])
    actual, expected = both(name, z[abs(z.imag) != 5e-324] if name == "exponential" else z)
    assert_within(4, actual.real, expected.real)
    assert_within(4, actual.imag, expected.imag)


def test_complex_expm1_of_an_angle_that_is_not_finite_is_nan():
    z = np.array([complex(x, y) for x in (-np.inf, 0, 3, np.inf) for y in (np.inf, -np.inf, np.nan)])
    for result in both("exponential_minus_one", z):
        assert np.isnan(result.real).all() and np.isnan(result.imag).all()


@pytest.mark.parametrize(("name", "turn"), [("tanh", 1), ("tan", -1), ("chlo.tan", -1)])
def test_complex_tangent_of_an_angle_that_is_not_finite_is_nan(name, turn):
    z = np.array([complex(*(x, y)[::turn]) for x in (0.0, -0.0, 3, 30) for y in (np.inf, -np.inf, np.nan)])
    for result in both(name, z):
        assert np.isnan(result.real).all() and np.isnan(result.imag).all()


def test_complex_division_does_not_overflow():
    z, w = np.array([1e300 + 1e300j, 1, 1 + 1j]), np.array([1e300 - 1e300j, complex(np.inf, np.inf), 0])
    assert both("divide", z, w)[0].tolist() == [1j, 0, complex(np.inf, np.inf)]


def test_only_a_pole_of_even_order_is_infinite():
    for result in both("chlo.zeta", np.array([2, 3, 2.5, 4, 1]), np.array([0.0, 0, -1, -3, -1])):
        np.testing.assert_array_equal(result, [np.inf, np.nan, np.nan, np.inf, np.inf])
