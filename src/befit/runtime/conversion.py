"""Turning what a caller passes for one array into a dense array of the declared dtype."""

import functools
import sys
from typing import Any

import numpy as np

from befit.float_mode import standard_float_mode
from befit.runtime.trees import Array, Leaf


class Mismatch(Exception):
    """A value does not fit. On its way out, each container adds its key to the front of `path`."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[Any] = []


def dense_array(value: Any, leaf: Leaf) -> Array:
    """Copies only what has another dtype, or gaps."""
    try:
        array = _viewed(value, leaf)
        if array.dtype != leaf.dtype:
            array = _converted(array, leaf.dtype)
        return array if array.flags.c_contiguous else array.copy()
    except MemoryError:
        raise Mismatch(f"must be copied to be a dense {leaf}, and there is not enough memory for that") from None


def _viewed(value: Any, leaf: Leaf) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray | np.generic | float | int):
        if type(value).__name__ == "MaskedArray" and np.ma.is_masked(value):
            raise Mismatch("has masked elements: fill them first")
        return np.asarray(value)
    if value is None or isinstance(value, dict | str | bytes):
        raise Mismatch(f"must be {leaf}, got {type(value).__name__}")
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise Mismatch("is a JAX tracer, but a Program takes only arrays: under jit, grad or vmap, use befit.jit")
    if jax and isinstance(value, jax.Array) and not isinstance(value.dtype, np.dtype):
        algorithm = str(jax.random.key_impl(value))
        if leaf.key != algorithm:
            raise Mismatch(f"must be {leaf}, got a random key of {algorithm}")
        value = jax.random.key_data(value)
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach()
        if value.dtype == torch.bfloat16:  # which NumPy takes through neither protocol
            import ml_dtypes

            return np.asarray(_viewed(value.view(torch.int16), leaf).view(ml_dtypes.bfloat16))
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise Mismatch(f"must be {leaf}, got a {type(value).__name__} that is no array: {error}") from None


@functools.cache
def _kind(dtype: np.dtype[Any]) -> str:
    """As `dtype.kind`, but also for the types of ml_dtypes. Empty for what is no number."""
    prefixes = {"bool": "b", "int": "i", "uint": "i", "float": "f", "bfloat": "f", "complex": "c"}
    return next((kind for prefix, kind in prefixes.items() if dtype.name.startswith(prefix)), "")


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """Floats may round, as in JAX. Any other conversion must keep every value."""
    given, wanted = _kind(array.dtype), _kind(dtype)
    if not given:
        raise Mismatch(f"must hold {dtype.name} numbers, got dtype {array.dtype}")
    original, array = array.dtype, _widened(array)
    with np.errstate(all="ignore"), standard_float_mode():
        converted = (array if wanted == "c" else array.real).astype(dtype, order="C")
        if given + wanted in ("ff", "fc", "cc"):
            return converted
        if given + wanted == "cf":
            lost = array.imag != 0
        else:
            kept = _widened(converted).real
            lost = (kept.astype(array.dtype) != array) | ((kept < 0) != (array.real < 0)) | np.isinf(kept)
    if lost.any():
        raise Mismatch(f"must be {dtype}, got {original} with the value {array[lost].flat[0]}, which would be lost")
    return converted


def _widened(array: Array) -> Array:
    """The same values in one of NumPy's own types."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if _kind(array.dtype) == "f" else np.int8)
