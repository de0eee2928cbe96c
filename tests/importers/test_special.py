"""Special functions over their whole range. SciPy is the judge, so these need no PyTorch."""

import functools

import numpy as np
import pytest
from scipy import special as judge

import befit
from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import terms
from befit.importers.graphs.shared import special
from befit.ir import F64, Module, TensorType

POSITIVE = np.concatenate([[0, 2, 4, 20, 25, np.nan], np.geomspace(1e-200, 1, 50), np.linspace(0.01, 60, 500), [600]])
BOTH = np.concatenate([POSITIVE, -POSITIVE])


def computed(function, *arguments):
    module, main = Module(), func.create("main", [TensorType(x.shape, F64) for x in arguments])
    hlo = Hlo(module.body.append(main).body)
    func.return_(hlo, [function(*terms(hlo, main.body.arguments)).value])
    func.retype(main)
    return befit.compile(module)(*arguments)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (special.bessel_i, "i{}"),
        (special.scaled_bessel_i, "i{}e"),
        (special.bessel_k, "k{}"),
        (special.scaled_bessel_k, "k{}e"),
        (special.bessel_j, "j{}"),
        (special.bessel_y, "y{}"),
    ],
)
def test_bessel_functions(function, name, order):
    near_zeros = 4e-15 if name[0] in "jy" else 0
    wanted = getattr(judge, name.format(order))(BOTH)
    np.testing.assert_allclose(computed(functools.partial(function, order), BOTH), wanted, 1e-14, near_zeros)


def test_the_scaled_error_function():
    x = np.concatenate([BOTH, [1e9, 1e300, np.inf, -np.inf]])
    np.testing.assert_allclose(computed(special.erfcx, x), judge.erfcx(x), 2e-13)


def test_the_quantiles_of_the_normal_distribution():
    p = np.concatenate([np.geomspace(1e-300, 0.5, 900), 1 - np.geomspace(1e-16, 0.5, 200), [0, 1, -1, 2, np.nan]])
    np.testing.assert_allclose(computed(special.normal_quantile, p), judge.ndtri(p), 1e-13)


@pytest.mark.parametrize(("is_upper", "exact"), [(False, judge.gammainc), (True, judge.gammaincc)])
def test_the_incomplete_gamma_function(is_upper, exact):
    function = functools.partial(special.incomplete_gamma, is_upper)
    numbers = np.concatenate([[0, 1, 2, -1, np.inf, np.nan], np.geomspace(0.01, 500, 60)])
    a, x = np.meshgrid(numbers, numbers)
    np.testing.assert_allclose(computed(function, a, x), exact(a, x), 2e-12, 1e-300)
    a, deviations = np.meshgrid(np.geomspace(1e3, 1e15, 25), np.linspace(-4, 4, 17))
    x = a + deviations * a**0.5
    np.testing.assert_allclose(computed(function, a, x), exact(a, x), atol=3e-8)
