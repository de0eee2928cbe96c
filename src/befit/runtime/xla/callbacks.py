"""Serving a program's callbacks with Python functions."""

import ctypes
import json
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.runtime.trees import Array


class Callbacks:
    """`functions` are JAX's: each takes arrays, and gives a sequence of arrays of the right types."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self._functions = functions
        self._sites: dict[int, dict[str, Any]] = {}
        self._messages: dict[int, bytes] = {}
        """The last for each context, which points to it."""

    def __call__(self, context: int, site: int, buffers: int) -> bytes | None:
        """Gives the message of a failure."""
        try:
            if site not in self._sites:
                self._sites[site] = json.loads(ctypes.string_at(site))
            self._call(buffers, **self._sites[site])
        except KeyboardInterrupt:
            raise
        except BaseException:
            self._messages[context] = f"a callback has failed: {traceback.format_exc()}".encode(errors="replace")
            return self._messages[context]
        return None

    def _call(self, buffers: int, index: int, has_token: bool, operands: list[Any], results: list[Any]) -> None:
        types = operands + results
        addresses = (ctypes.c_size_t * len(types)).from_address(buffers)
        arrays = [_view(address, *type) for address, type in zip(addresses, types)]
        # The function may keep its arguments, whose memory the program goes on to use for other values.
        values = self._functions[index](*[None] * has_token, *(array.copy() for array in arrays[: len(operands)]))
        for array, value in zip(arrays[len(operands) :], values[has_token:], strict=True):
            array[...] = value


def _view(address: int, dtype_name: str, shape: list[int]) -> Array:
    dtype = np.dtype(dtype_name)
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)) if size else None)
