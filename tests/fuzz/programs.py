"""Random JAX programs. A seed fixes the ops, shapes, dtypes and inputs.

Two correct compilers may round differently, so a value is marked `exact` only while no rounding has touched it. Ops
that jump (comparisons, argmax, conversions to integers) take exact values alone, and the rest keep magnitudes near 1.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 16, 17, 24, 31, 32, 33, 40, 48, 64, 100, 128, 257, 600]
FLOATS = ["float32"] * 6 + ["float64"] * 2
OTHERS = ["int32", "int32", "int64", "uint8", "int8", "int16", "uint32", "bool", "bfloat16", "float16", "complex64"]
MOST_ELEMENTS = 150_000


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

    def __init__(self, rng, tensors, noise):
        self.rng, self.tensors, self.noise = rng, tensors, noise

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
        return (
            values.astype(dtype) if jnp.issubdtype(dtype, jnp.inexact) else (values * 32).astype("int32").astype(dtype)
        )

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
        while count:
            t = self.tensors[-1] if self.rng.random() < 0.7 else self.one_of(*self.tensors)
            try:
                result = self.one_of(*steps)(self, t)
                require(0 < result.x.size <= MOST_ELEMENTS)
            except Unfit:
                continue
            self.tensors.append(result)
            count -= 1


def is_wide_float(t):
    return t.x.dtype in (jnp.float32, jnp.float64)


def is_integer(t):
    return jnp.issubdtype(t.x.dtype, jnp.integer)


def is_ordered(t):
    return t.x.dtype.kind != "c"


def is_arithmetic(t):
    return is_wide_float(t) or is_integer(t) or not is_ordered(t)


def scaled(x, terms):
    return x if jnp.issubdtype(x.dtype, jnp.integer) else x * (1 / math.sqrt(terms))


def function(w, t):
    require(is_wide_float(t))
    smooth = [jnp.tanh, jnp.sin, jnp.cos, jax.nn.sigmoid, jax.nn.gelu, jax.nn.softplus, lax.erf, jnp.arctan, jnp.abs]
    smooth += [lambda x: jnp.exp(-x * x), lambda x: jnp.log1p(x * x), lambda x: lax.rsqrt(1 + x * x), jax.nn.relu]
    return Tensor(w.one_of(*smooth)(t.x), False)


def arithmetic(w, t):
    require(is_arithmetic(t))
    other, ops = w.partner(t), [jnp.add, jnp.subtract]
    if is_integer(t):
        ops += [jnp.multiply, jnp.bitwise_xor, jnp.bitwise_and, jnp.floor_divide, jnp.remainder, jnp.right_shift]
    else:
        ops += [lambda a, b: a * (b / (1 + jnp.abs(b)))]
    return Tensor(w.one_of(*ops)(t.x, other.x), is_integer(t))


def choice(w, t):
    other = w.partner(t)
    require(is_ordered(t))
    if t.exact and other.exact and w.rng.random() < 0.6:
        return Tensor(
            jnp.where(w.one_of(jnp.less, jnp.greater_equal, jnp.equal)(t.x, other.x), t.x, w.partner(t).x),
            is_integer(t),
        )
    return Tensor(w.one_of(jnp.maximum, jnp.minimum)(t.x, other.x), t.exact and other.exact)


def conversion(w, t):
    dtype = jnp.dtype(w.one_of(*FLOATS, *OTHERS))
    require(is_ordered(t) and (t.exact or (dtype == jnp.float32 and is_wide_float(t))))
    if jnp.issubdtype(dtype, jnp.inexact):
        return Tensor(((t.x % 4) if is_integer(t) else t.x).astype(dtype), t.exact and dtype.itemsize >= 4)
    return Tensor(t.x.astype(dtype), True)


def iota(w, t):
    require(is_wide_float(t) or is_integer(t))
    places = lax.broadcasted_iota("int32", t.x.shape, w.axis(t))
    return Tensor(jnp.where(places % 3 < lax.broadcasted_iota("int32", t.x.shape, w.axis(t)) % 4, t.x, 1), t.exact)


def reshape(w, t):
    rest, shape = t.x.size, []
    for _ in range(w.integer(0, 3)):
        shape.append(w.one_of(*(size for size in range(1, min(rest, 130) + 1) if rest % size == 0)))
        rest //= shape[-1]
    return Tensor(t.x.reshape(w.rng.permutation([*shape, rest]).tolist()), t.exact)


def transpose(w, t):
    return Tensor(t.x.transpose(w.rng.permutation(t.x.ndim).tolist()), t.exact)


def broadcast(w, t):
    require(t.x.ndim < 4)
    at = w.integer(0, t.x.ndim)
    shape = (*t.x.shape[:at], w.one_of(2, 3, 8, 19), *t.x.shape[at:])
    return Tensor(jnp.broadcast_to(jnp.expand_dims(t.x, at), shape), t.exact)


def cut(w, t):
    def piece(size):
        start = w.integer(0, size // 2)
        return w.one_of(
            slice(None), slice(start, w.integer(start + 1, size), w.one_of(1, 1, 2, 3)), slice(None, None, -1)
        )

    return Tensor(t.x[tuple(map(piece, t.x.shape))], t.exact)


def join(w, t):
    axis = w.axis(t)
    shapes = [(*t.x.shape[:axis], w.one_of(1, 2, 8, 11), *t.x.shape[axis + 1 :]) for _ in range(w.one_of(1, 1, 2, 10))]
    joined = jnp.concatenate([w.fresh(shapes[0], t.x.dtype), t.x, *(w.fresh(s, t.x.dtype) for s in shapes[1:])], axis)
    return Tensor(w.one_of(joined, jnp.roll(t.x, w.integer(-3, 3), axis), jnp.stack([t.x, t.x[::-1]], -1)), t.exact)


def pad(w, t):
    amounts = [
        w.one_of((0, 0, 0), (w.integer(-(n > 2), 3), w.integer(-(n > 2), 9), w.one_of(0, 0, 1, 2))) for n in t.x.shape
    ]
    return Tensor(lax.pad(t.x, jnp.asarray(w.fresh((), t.x.dtype)), amounts), t.exact)


def window(w, t):
    sizes = [w.one_of(size, w.integer(1, size), 1) for size in t.x.shape]
    starts = [w.one_of(w.start(size), np.int32(w.integer(0, size))) for size in t.x.shape]
    part = lax.dynamic_slice(t.x, starts, sizes)
    update = w.one_of(w.fresh(sizes, t.x.dtype), jnp.flip(part))
    return Tensor(w.one_of(part, lax.dynamic_update_slice(t.x, update, w.one_of(starts, starts[::-1]))), t.exact)


def gather(w, t):
    axis = w.axis(t)
    if w.rng.random() < 0.5:
        places = w.fresh(random_shape(w.rng, w.integer(0, 1)), "int32")
        return Tensor(jnp.take(t.x, places % (t.x.shape[axis] + 2) - 1, axis, mode="clip"), t.exact)
    places = w.fresh((*t.x.shape[:axis], w.one_of(1, 5), *t.x.shape[axis + 1 :]), "int32")
    return Tensor(jnp.take_along_axis(t.x, places % t.x.shape[axis], axis), t.exact)


def scatter(w, t):
    require(is_wide_float(t) or is_integer(t))
    axis, count = w.axis(t), w.one_of((), (1,), (7,))
    at = t.x.at[(*[slice(None)] * axis, w.fresh(count, "int32") % (t.x.shape[axis] + 2))]
    updates = w.fresh((*t.x.shape[:axis], *count, *t.x.shape[axis + 1 :]), t.x.dtype)
    return Tensor(w.one_of(at.add, at.max, at.set if count != (7,) else at.min)(updates), is_integer(t))


def reduction(w, t):
    axes = sorted({w.axis(t) for _ in range(w.integer(1, 3))})
    keep = w.one_of(False, True)
    if is_arithmetic(t) and w.rng.random() < 0.5:
        total = t.x.sum(axes, t.x.dtype, keepdims=keep)
        return Tensor(scaled(total, math.prod(t.x.shape[axis] for axis in axes) ** 2), is_integer(t))
    require(is_ordered(t))
    if t.exact and w.rng.random() < 0.5:
        return Tensor(w.one_of(jnp.argmax, jnp.argmin)(t.x, axes[0]), True)
    return Tensor(w.one_of(jnp.max, jnp.min)(t.x, axes, keepdims=keep), t.exact)


def normalisation(w, t):
    require(is_wide_float(t))
    axis = w.one_of(-1, w.axis(t))
    centred = (t.x - t.x.mean(axis, keepdims=True)) * lax.rsqrt(t.x.var(axis, keepdims=True) + 0.5)
    return Tensor(w.one_of(centred, jax.nn.softmax(t.x, axis), jax.nn.log_softmax(t.x, axis)), False)


def ordering(w, t):
    require(is_wide_float(t) or is_integer(t))
    axis = w.axis(t)
    if w.rng.random() < 0.5:
        return Tensor(scaled(jnp.cumsum(t.x, axis, t.x.dtype), t.x.shape[axis] ** 2), is_integer(t))
    return Tensor(jnp.sort(t.x, axis), t.exact)


def pool(w, t):
    require(is_wide_float(t))
    sizes, strides = ([min(w.one_of(1, 1, 2, 3), size) for size in t.x.shape] for _ in range(2))
    initial, op = w.one_of((-np.inf, lax.max), (0.0, lax.add))
    return Tensor(
        scaled(lax.reduce_window(t.x, initial, op, sizes, strides, w.one_of("SAME", "VALID")), math.prod(sizes)), False
    )


def product(w, t):
    require(is_arithmetic(t) and t.x.ndim <= 5)
    own = "abcde"[: t.x.ndim]
    roles = {label: w.one_of("free", "free", "sum", "sum", "batch") for label in own}
    size = dict(zip(own, t.x.shape)) | dict(zip("xy", random_shape(w.rng, w.one_of(0, 1, 1, 1, 2))))
    other = w.rng.permutation([label for label in size if roles.get(label) != "free"]).tolist()
    result = [label for label in size if roles.get(label) != "sum"]
    result = w.one_of(result, w.rng.permutation(result).tolist())
    require(math.prod(size[label] for label in result) <= MOST_ELEMENTS)
    weights = w.fresh([size[label] for label in other], t.x.dtype)
    operands = w.one_of([t.x, list(own), weights, other], [weights, other, t.x, list(own)])
    formula = f"{''.join(operands[1])},{''.join(operands[3])}->{''.join(result)}"
    terms = math.prod(size[label] for label in own if roles[label] == "sum")
    return Tensor(scaled(jnp.einsum(formula, operands[0], operands[2]), terms), is_integer(t))


def convolution(w, t):
    require(is_wide_float(t) and t.x.ndim in (3, 4))
    space, is_plain = "HW"[: t.x.ndim - 2], w.rng.random() < 0.4
    layout = w.one_of(f"N{space}C", f"NC{space}")
    channels = t.x.shape[layout.index("C")]
    groups = w.one_of(1, 1, channels, 2 if channels % 2 == 0 else 1)
    taps, strides, spread, dilation = (
        [w.one_of(*c) for _ in space] for c in [(1, 2, 3, 5), (1, 1, 2), (1, 1, 1, 2), (1, 1, 2)]
    )
    if is_plain:
        groups, taps, strides, spread, dilation = 1, [3] * len(space), [1] * len(space), None, None
    kernel = w.fresh((*taps, channels // groups, groups * w.one_of(1, 2, 8, 19, 32)), t.x.dtype)
    padding = [(w.integer(0, 2), w.integer(0, 2)) for _ in space]
    require(t.x.size * kernel.shape[-1] <= 4 * MOST_ELEMENTS * channels)
    sums = lax.conv_general_dilated(
        t.x, kernel, strides, padding, spread, dilation, (layout, f"{space}IO", layout), groups
    )
    return Tensor(scaled(sums, math.prod(kernel.shape[:-1])), False)


def nested(w, t, x, steps=3):
    """A few steps that keep the shape and the dtype, for the body of a loop or a branch."""
    inner = Writer(w.rng, [*w.tensors, Tensor(x, is_integer(t))], w.noise)
    inner.run(steps, [function, arithmetic, choice, iota, normalisation, ordering, window, scatter, transpose, join])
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


def gradient(w, t):
    require(is_wide_float(t))
    step = w.one_of(convolution, product, pool, normalisation, gather, pad, cut, window)
    require(t.exact or step is not pool)
    result, pull_back = jax.vjp(lambda x: step(w, Tensor(x, False)).x, t.x)
    require(result.size)
    return Tensor(scaled(pull_back(w.fresh(result.shape, result.dtype))[0], max(1, result.size // t.x.size)), False)


STEPS = [function, arithmetic, arithmetic, choice, conversion, iota, reshape, transpose, broadcast, cut, join, pad]
STEPS += [window, gather, scatter, reduction, normalisation, ordering, pool, product, product, convolution, convolution]
STEPS += [control, gradient]


def program(seed):
    """A function and its arguments."""
    rng = np.random.default_rng(seed)
    inputs = [random_array(rng, random_shape(rng), rng.choice(FLOATS * 3 + OTHERS)) for _ in range(2)]

    def generated(noise, *xs):
        writer = Writer(np.random.default_rng([seed, 1]), [Tensor(x, True) for x in xs], noise)
        writer.run(writer.integer(2, 9), STEPS)
        return [writer.tensors[-1].x, writer.one_of(*writer.tensors).x]

    return generated, (random_array(rng, (MOST_ELEMENTS,), "float32"), *inputs)
