"""JAX's custom calls for the CPU that become ordinary ops, against JAX."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from jax.experimental import sparse

import befit
from befit import reference
from befit.importers import import_model


def exported(function, *args):
    targets = set(re.findall(r"custom_call @([\w.]+)", jax.jit(function).lower(*args).as_text()))
    waived = list(map(jax.export.DisabledSafetyCheck.custom_call, targets))
    return jax.export.export(jax.jit(function), disabled_checks=waived)(*args)


def assert_as_jax(function, *args, target, tolerance=1e-5):
    source, wanted = exported(function, *args), jax.jit(function)(*args)
    assert target in source.mlir_module()
    for actual in befit.compile(source)(*args), reference.run(import_model(source), "main", args)[0]:
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)


def normal(shape, dtype=np.float32, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real * 3).astype(dtype)


@pytest.mark.parametrize(("name", "wanted"), [("lgamma", scipy.special.gammaln), ("digamma", scipy.special.digamma)])
def test_gamma_functions(name, wanted):
    x, type = np.float32([0.25, 1, 7.5, -2.5, 0, -0.0, np.inf, np.nan]), "tensor<8xf32>"
    text = f"""func.func @main(%x: {type}) -> {type} {{
      %y = stablehlo.custom_call @cpu_{name}_ffi(%x) {{mhlo.backend_config = {{}}}} : ({type}) -> {type}
      return %y : {type} }}""".encode()
    for actual in befit.compile(text)(x), reference.run(import_model(text), "main", [x])[0]:
        np.testing.assert_allclose(actual, wanted(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("shape", "columns", "padding", "dtype"),
    [((5, 7), (), 0, "f4"), ((40, 33), (3,), 5, "f4"), ((6, 4), (2,), 1, "c8"), ((6, 4), (), 0, "i4")],
)
def test_a_product_with_compressed_rows(shape, columns, padding, dtype):
    matrix = normal(shape, dtype) * (normal(shape, seed=1) > 1)
    matrix[[0, 2, -1]] = 0
    stored, dense = (
        sparse.BCSR.fromdense(matrix, nse=np.count_nonzero(matrix) + padding),
        normal((shape[1], *columns), dtype),
    )
    parts = [np.array(part) for part in (stored.data, stored.indices, stored.indptr)]
    parts[0][len(parts[0]) - padding :] = 9  # belongs to no row
    assert_as_jax(lambda *x: sparse.BCSR(x[:3], shape=shape) @ x[3], *parts, dense, target="cpu_csr_sparse_dense_ffi")


def perturbed_solve(*operands):
    return lax.linalg.tridiagonal_solve(*operands, perturb_singular=True)


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "f4"), ((2, 2), "f4"), ((3, 17, 2), "f4"), ((2, 5, 1), "c8")])
def test_a_perturbed_tridiagonal_solve(shape, dtype):
    diagonals = [normal(shape[:-1], dtype, seed) for seed in (1, 2, 3)]
    assert_as_jax(perturbed_solve, *diagonals, normal(shape, dtype), target="solve_perturbed_ffi", tolerance=1e-4)


def test_a_perturbed_solve_of_a_singular_matrix_is_finite():
    operands = *np.float32([[0, 1, 0], [1, 1, 2], [1, 0, 0]]), np.float32([[1], [2], [3]])
    actual = befit.compile(exported(perturbed_solve, *operands))(*operands)
    np.testing.assert_allclose(actual, perturbed_solve(*operands), rtol=1e-6)


def factorisations(a):
    *batch, rows, columns = a.shape
    right, scipy = jnp.ones((*batch, rows, 2), a.dtype), jax.scipy.linalg
    results = [
        *(lax.linalg.lu(a), jnp.linalg.qr(a), jnp.linalg.qr(a, "complete"), scipy.qr(a, pivoting=True)),
        *(jnp.linalg.svd(a), jnp.linalg.svd(a, compute_uv=False), jnp.linalg.pinv(a)),
        lax.linalg.ormqr(a, jnp.ones((*batch, min(rows, columns)), a.dtype), right),
    ]
    if rows == columns:
        diagonal = jnp.diagonal(a, 0, -2, -1)
        results += [
            *(jnp.linalg.cholesky(a), jnp.linalg.eigh(a), jnp.linalg.eig(a), jnp.linalg.inv(a), jnp.linalg.slogdet(a)),
            *(jnp.linalg.det(a), jnp.linalg.solve(a, right), scipy.solve_triangular(a, right), lax.linalg.schur(a)),
            lax.linalg.tridiagonal_solve(diagonal, diagonal, diagonal, right),
        ]
    return results


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3), (3, 0), (2, 0, 3), (0, 3, 3), (0, 4, 2)])
def test_factorisations_of_nothing(shape, dtype):
    a = np.zeros(shape, dtype)
    actual, wanted = befit.compile(exported(factorisations, a))(a), factorisations(a)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def test_solves_for_no_right_hand_sides():
    def solves(a, b):
        diagonals = [jnp.diagonal(a)] * 3
        return (
            jnp.linalg.solve(a, b),
            jax.scipy.linalg.solve_triangular(a, b),
            lax.linalg.tridiagonal_solve(*diagonals, b),
        )

    a, b = normal((5, 5)), normal((5, 0))
    assert [x.shape for x in befit.compile(exported(solves, a, b))(a, b)] == [(5, 0)] * 3
