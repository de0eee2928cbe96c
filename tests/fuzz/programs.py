"""Random JAX programs: a few steps, some of which run other steps in a loop, a branch, a gradient or a `vmap`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.fuzz import indexing, steps
from tests.fuzz.writer import (
    FLOATS,
    IS_LARGE,
    MOST_ELEMENTS,
    OTHERS,
    Tensor,
    Writer,
    is_integer,
    is_wide_float,
    random_array,
    random_shape,
    require,
    scaled,
)

KEEPING_THE_SHAPE = [steps.function, steps.arithmetic, steps.choice, steps.iota, steps.normalisation, steps.ordering]
KEEPING_THE_SHAPE += [steps.window, steps.scatter, steps.transpose, steps.join, indexing.update]
DIFFERENTIABLE = [*KEEPING_THE_SHAPE, steps.reshape, steps.broadcast, steps.cut, steps.pad, steps.gather, steps.pool]
DIFFERENTIABLE += [steps.reduction, steps.product, steps.product, steps.convolution, steps.convolution]
DIFFERENTIABLE += [indexing.read, indexing.overhanging_windows, indexing.masked_update]


def nested(w, t, x, count=3):
    """A few steps that keep the shape and the dtype, for the body of a loop or a branch."""
    inner = w.inside([*w.tensors, Tensor(x, is_integer(t))])
    inner.run(count, KEEPING_THE_SHAPE)
    return next(u.x for u in reversed(inner.tensors) if (u.x.shape, u.x.dtype) == (x.shape, x.dtype))


def control(w, t):
    require(is_wide_float(t) or is_integer(t))
    match w.one_of("loop", "branch", "scan"):
        case "loop":
            first, second = lax.fori_loop(0, w.start(2), lambda _, s: (s[1], nested(w, t, s[0])), (t.x, t.x + 1))
            result = w.one_of(first, second, first - second)
        case "branch":
            result = lax.switch(w.start(2), [lambda x: nested(w, t, x), lambda x: x, lambda x: nested(w, t, x, 1)], t.x)
        case _:
            require(t.x.ndim and t.x.shape[0] <= 8)
            result = w.one_of(
                *lax.scan(lambda state, x: (nested(w, t, x, 2) - state // 2 * is_integer(t), state), t.x[0], t.x)
            )
    return Tensor(result, is_integer(t))


def derivative(w, t):
    require(is_wide_float(t) and t.x.size)

    def drawn(x):
        inner = w.inside([Tensor(x, t.exact)], is_differentiated=True)
        inner.run(w.integer(1, 3), [*DIFFERENTIABLE, mapped])
        require(is_wide_float(inner.tensors[-1]))
        return inner.tensors[-1].x

    if w.rng.random() < 0.2:
        return Tensor(jax.jvp(drawn, [t.x], [jnp.asarray(w.fresh(t.x.shape, t.x.dtype))])[1], False)
    result, pull_back = jax.vjp(drawn, t.x)
    return Tensor(scaled(pull_back(w.fresh(result.shape, result.dtype))[0], max(1, result.size // t.x.size)), False)


def pool_gradient(w, t):
    require(is_wide_float(t) and t.exact and w.depth == 0)
    result, pull_back = jax.vjp(lambda x: steps.pool(w, Tensor(x, True)).x, t.x)
    return Tensor(pull_back(w.fresh(result.shape, result.dtype))[0], False)


def mapped(w, t):
    """Each member draws its indices and its loops' lengths from its own part of the noise."""
    axis, exactness = w.axis(t), []
    shifts = jnp.arange(t.x.shape[axis], dtype="int32")

    def member(x, shift):
        inner = w.inside([Tensor(x, t.exact)])
        inner.shift = w.one_of(0, shift)
        inner.run(w.integer(1, 3), DIFFERENTIABLE if w.is_differentiated else [*DIFFERENTIABLE, *TRANSFORMING])
        require(inner.tensors[-1].x.size * len(shifts) <= MOST_ELEMENTS and inner.largest * len(shifts) <= 10**6)
        exactness.append(inner.tensors[-1].exact)
        return inner.tensors[-1].x

    return Tensor(jax.vmap(member, (axis, 0), w.one_of(0, -1))(t.x, shifts), exactness[0])


TRANSFORMING = [control, control, derivative, derivative, mapped, mapped]
STEPS = [*DIFFERENTIABLE, *TRANSFORMING, steps.arithmetic, steps.conversion, indexing.read, indexing.update]
STEPS += [steps.extreme, steps.extreme, steps.small_float_sum, steps.small_float_sum, steps.chain, pool_gradient]
STEPS += [steps.quantised_product, steps.heads_of_one_projection]
STEPS += [steps.sparse_product, steps.nearest, steps.spectrum, steps.linear_algebra]


def input_shape(rng):
    while math.prod(shape := random_shape(rng)) < IS_LARGE * MOST_ELEMENTS // 12:
        pass
    return shape


def program(seed):
    """A function and its arguments."""
    rng = np.random.default_rng(seed)
    inputs = [random_array(rng, input_shape(rng), rng.choice(FLOATS * 3 + OTHERS)) for _ in range(2)]

    def generated(noise, *xs):
        writer = Writer(np.random.default_rng([seed, 1]), [Tensor(x, True) for x in xs], noise)
        writer.run(writer.integer(2, 6), STEPS)
        return [writer.tensors[-1].x, writer.one_of(*writer.tensors).x]

    return generated, (random_array(rng, (MOST_ELEMENTS,), "float32"), *inputs)
