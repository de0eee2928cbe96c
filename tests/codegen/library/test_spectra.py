import numpy as np
import pytest

from befit.dialects.schedules import SCHEDULE
from tests.codegen.library.kernels import kernel_of, normal, run, run_kernel
from tests.codegen.library.test_linear_algebra import STATUS, adjoint, call


def awkward(m, n, dtype, symmetric):
    """Ordinary matrices, ones with repeated and zero values, graded ones, and each at the ends of the range."""
    rng, k, info = np.random.default_rng(m * n), min(m, n), np.finfo(dtype)
    left, right = (np.linalg.qr(rng.normal(size=(size, k)))[0] for size in (m, n))
    spectra = [np.ones(k), np.arange(k) // 2 - 1.0, np.eye(k)[0], 100.0 ** -np.arange(k), 1 + info.eps * np.arange(k)]
    plain = [left * values @ (left if symmetric else right).T for values in spectra]
    flat = rng.normal(size=(m, n)) * (np.arange(m) > 0)[:, None]
    plain += [np.zeros((m, n)), np.ones((m, n)), np.eye(m, n)[::-1], flat, *rng.normal(size=(4, m, n))]
    plain = np.array([(x + x.T) / 2 if symmetric else x for x in plain])
    return np.concatenate(
        [plain * scale for scale in (1, float(info.max) / 4 / m / n, float(info.tiny) * 1024)]
    ).astype(dtype)


def assert_small(error, size, roundings, dtype):
    """For each matrix by itself."""
    worst = abs(error).reshape(len(error), -1).max(1)
    np.testing.assert_array_less(worst / np.where(size, size, 1), roundings * np.finfo(dtype).eps)


def own(build, a):
    kernel = kernel_of(build, a)
    assert not kernel.body.first.attributes[SCHEDULE].calls_lapack
    return kernel


def eigh(n, mode="V", uplo="L"):
    return call("syevd", [(n, n), (n, "real"), STATUS], mode=mode, uplo=uplo)


def svd(m, n, mode):
    k = min(m, n)
    return call(
        "gesdd", [(m, n), (k, "real"), (m, k if mode == "S" else m), (k if mode == "S" else n, n), STATUS], mode=mode
    )


@pytest.mark.parametrize(
    ("n", "dtype", "uplo"),
    [(1, "f4", "L"), (2, "f8", "U"), (3, "f4", "L"), (4, "f8", "L"), (6, "f8", "U"), (9, "f4", "L")],
)
def test_eigh(n, dtype, uplo):
    a = awkward(n, n, dtype, symmetric=True)
    masked = np.where(np.tri(n, dtype=bool) if uplo == "L" else np.tri(n, dtype=bool).T, a, np.nan)
    vectors, values, status = run_kernel(own(eigh(n, "V", uplo), a), [masked])
    expected = np.linalg.eigvalsh(a.astype(float))
    size, vectors = abs(expected).max(1), vectors.astype(float)
    assert not status.any()
    assert_small(values - expected, size, 4 + n, dtype)
    assert_small(a @ vectors - vectors * values[:, None], size, 4 + n, dtype)
    assert_small(adjoint(vectors) @ vectors - np.eye(n), 1, 4 + n, dtype)
    np.testing.assert_array_equal(run(eigh(n, "N", uplo), masked)[1], values)


@pytest.mark.parametrize(
    ("m", "n", "dtype", "mode"),
    [
        (1, 1, "f8", "A"),
        (3, 3, "f4", "A"),
        (1, 4, "f4", "A"),
        (2, 3, "f8", "S"),
        (7, 4, "f8", "A"),
        (8, 30, "f4", "S"),
        (6, 6, "f8", "S"),
    ],
)
def test_svd(m, n, dtype, mode):
    a, k = awkward(m, n, dtype, symmetric=False), min(m, n)
    _, values, u, vt, status = run_kernel(own(svd(m, n, mode), a), [a])
    expected, u, vt = np.linalg.svd(a.astype(float), compute_uv=False), u.astype(float), vt.astype(float)
    assert not status.any() and (np.diff(values) <= 0).all()
    assert_small(values - expected, expected[:, 0], 6 + k, dtype)
    assert_small(u[..., :k] * values[:, None] @ vt[:, :k] - a, expected[:, 0], 6 + k, dtype)
    for side in (u, adjoint(vt)):
        assert_small(adjoint(side) @ side - np.eye(side.shape[-1]), 1, 6 + k, dtype)
    np.testing.assert_array_equal(run(svd(m, n, "N"), a)[1], values)


@pytest.mark.parametrize(("build", "failure"), [(eigh(3), 1), (svd(3, 3, "S"), -4)])
def test_a_matrix_owes_nothing_to_its_neighbours(build, failure):
    a = normal(np.random.default_rng(0), (21, 3, 3), "f4")
    a[1, 2, 0], a[5, 1, 1], a[20, 2, 1] = np.nan, np.inf, -np.inf
    *together, status = run(build, a)
    np.testing.assert_array_equal(status, failure * np.isin(range(21), [1, 5, 20]))
    for alone, among in zip(run_kernel(own(build, a[4:5]), [a[4:5]]), together):
        np.testing.assert_array_equal(alone[0], among[4])


def test_small_values_beside_large_ones_keep_their_digits():
    a = np.float32([[[1e15, 0, 0], [0, 2e-10, 1e-10], [0, 1e-10, 2e-10]]])
    np.testing.assert_allclose(run(eigh(3), a)[1][0], [1e-10, 3e-10, 1e15], rtol=1e-6)
    np.testing.assert_allclose(run(svd(3, 3, "N"), a * np.eye(3, dtype="f4"))[1][0], [1e15, 2e-10, 2e-10], rtol=1e-6)
