"""JAX's custom calls on sparse matrices."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from befit.ir.dtypes import Array
from befit.reference.numbers import widen


def _compressed_rows_product(entries: Array, starts: Array, columns: Array, dense: Array) -> Array:
    rows = [widen(entries[start:end]) @ widen(dense[columns[start:end]]) for start, end in pairwise(starts)]
    return np.array(rows).astype(dense.dtype).reshape(len(rows), *dense.shape[1:])


def _tridiagonal_solve(lower: Array, middle: Array, upper: Array, right: Array) -> Array:
    """A singular matrix is moved by a rounding error. Only the direction of its huge solution means anything."""
    size = right.shape[-2]
    matrices = sum(widen(x)[..., None] * np.eye(size, k=k) for k, x in enumerate((lower, middle, upper), -1))
    nudges = np.finfo(right.dtype).eps * np.abs(matrices).max((-2, -1), initial=np.finfo(right.dtype).tiny)
    matrices += np.where(np.linalg.slogdet(matrices).sign == 0, nudges, 0)[..., None, None] * np.eye(size)
    return np.linalg.solve(matrices, widen(right)).astype(right.dtype)


CALLS: dict[str, Callable[..., Array]] = {
    "cpu_csr_sparse_dense_ffi": _compressed_rows_product,
    "tridiagonal_solve_perturbed_ffi": _tridiagonal_solve,
}
