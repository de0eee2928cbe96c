"""What a random program is written with. A seed fixes the ops, shapes, dtypes and inputs.

Two correct compilers may round differently, so a value is marked `exact` only while no rounding has touched it. Ops
that jump (comparisons, argmax, conversions to integers) take exact values alone, and the rest keep magnitudes near 1.
"""

import math
import os
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = [
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    5,
    6,
    7,
    8,
    8,
    9,
    12,
    13,
    16,
    16,
    17,
    24,
    31,
    32,
    32,
    33,
    33,
    40,
    48,
    64,
    97,
    100,
    128,
    257,
]
SIZES = [0, *SIZES, *SIZES, 509, 600, 5003]
FLOATS = ["float32"] * 6 + ["float64"] * 2
OTHERS = ["int32", "int32", "int64", "uint8", "int8", "int16", "uint32", "bool", "bfloat16", "float16", "complex64"]
IS_LARGE = "BEFIT_FUZZ_LARGE" in os.environ  # for timing
MOST_ELEMENTS = 3_000_000 if IS_LARGE else 150_000


@dataclass
class Tensor:
    x: jax.Array
    exact: bool


class Unfit(Exception):
    """The step cannot be applied to the value that it drew."""


def require(condition):
    if not condition:
        raise Unfit


def random_array(rng, shape, dtype):
    dtype = jnp.dtype(dtype)
    if dtype.kind == "c":
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    return np.asarray(rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(-100, 100, shape)).astype(dtype)


def random_shape(rng, rank=None):
    rank = rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4]) if rank is None else rank
    while math.prod(shape := tuple(int(size) for size in rng.choice(SIZES, rank))) > MOST_ELEMENTS // 3:
        pass
    return shape


class Writer:
    """Draws steps while JAX traces. A tensor that a step needs is a constant, or is cut from the argument `noise`."""

    def __init__(self, rng, tensors, noise, is_differentiated=False, depth=0):
        self.rng, self.tensors, self.noise = rng, tensors, noise
        self.is_differentiated, self.depth = is_differentiated, depth
        self.shift, self.largest = 0, 0

    def inside(self, tensors, is_differentiated=False):
        """A writer for the body of a loop or of a transformed function."""
        require(self.depth < 3)
        inner = Writer(self.rng, tensors, self.noise, self.is_differentiated or is_differentiated, self.depth + 1)
        inner.shift = self.shift
        return inner

    def may_bend(self, *tensors):
        """Where a function has a corner, its gradient jumps."""
        return not self.is_differentiated or all(t.exact for t in tensors)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def fresh(self, shape, dtype):
        count = math.prod(shape)
        require(count <= MOST_ELEMENTS)
        if self.rng.random() < 0.5:
            return random_array(self.rng, shape, dtype)
        values = lax.dynamic_slice(self.noise, (self.integer(0, MOST_ELEMENTS - count),), (count,)).reshape(shape)
        if jnp.issubdtype(dtype, jnp.inexact):
            return values.astype(dtype)
        return ((values * 32).astype("int32") + self.shift).astype(dtype)

    def partner(self, t):
        """A tensor that broadcasts against `t`."""
        earlier = [other for other in self.tensors if (other.x.shape, other.x.dtype) == (t.x.shape, t.x.dtype)]
        if earlier and self.rng.random() < 0.5:
            return self.one_of(*earlier)
        return Tensor(jnp.asarray(self.fresh([self.one_of(size, size, 1) for size in t.x.shape], t.x.dtype)), True)

    def axis(self, t):
        require(t.x.ndim)
        return self.integer(0, t.x.ndim - 1)

    def start(self, size):
        """An index that may be out of range."""
        return jnp.asarray(self.fresh((), "int32")) % (size + 4) - 2

    def run(self, count, steps):
        for _ in range(50 * count):
            is_last = self.tensors[-1].x.size and self.rng.random() < 0.7
            t = self.tensors[-1] if is_last else self.one_of(*self.tensors)
            try:
                result = self.one_of(*steps)(self, t)
                require(result.x.size <= MOST_ELEMENTS and result.x.ndim <= 6)
            except Unfit:
                continue
            except (ValueError, TypeError, IndexError, ZeroDivisionError):
                if t.x.size:
                    raise
                continue  # such as the largest of no elements
            self.tensors.append(Tensor(jnp.asarray(result.x), result.exact))
            self.largest = max(self.largest, result.x.size)
            if not (count := count - 1):
                break


def is_wide_float(t):
    return t.x.dtype in (jnp.float32, jnp.float64)


def is_small_float(t):
    return t.x.dtype in (jnp.bfloat16, jnp.float16)


def is_integer(t):
    return jnp.issubdtype(t.x.dtype, jnp.integer)


def is_ordered(t):
    return t.x.dtype.kind != "c"


def is_arithmetic(t):
    return is_wide_float(t) or is_integer(t) or not is_ordered(t)


def scaled(x, terms):
    return x if jnp.issubdtype(x.dtype, jnp.integer) else x * (1 / math.sqrt(terms))
