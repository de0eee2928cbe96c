"""The steps of a random program. Each takes the writer and a tensor, and gives a tensor or raises `Unfit`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.fuzz.writer import (
    FLOATS,
    MOST_ELEMENTS,
    OTHERS,
    Tensor,
    is_arithmetic,
    is_integer,
    is_ordered,
    is_wide_float,
    random_shape,
    require,
    scaled,
)


def function(w, t):
    if t.x.dtype in (np.int8, np.uint8) and not w.is_differentiated:
        t = Tensor(jnp.tanh((t.x.astype("float32") - 20) / 64), False)  # long enough to become a table
    require(is_wide_float(t))
    smooth = [
        jnp.tanh,
        jnp.sin,
        jnp.cos,
        jax.nn.sigmoid,
        jax.nn.gelu,
        jax.nn.softplus,
        lax.erf,
        jnp.arctan,
        lambda x: x**2 / (1 + x**2),
    ]
    smooth += [lambda x: jnp.exp(-x * x), lambda x: jnp.log1p(x * x), lambda x: lax.rsqrt(1 + x * x)]
    smooth += [jnp.abs, jax.nn.relu] * w.may_bend(t)
    return Tensor(w.one_of(*smooth)(t.x), False)


def arithmetic(w, t):
    require(is_arithmetic(t))
    other, ops = w.partner(t), [jnp.add, jnp.subtract]
    if is_integer(t):
        ops += [jnp.multiply, jnp.bitwise_xor, jnp.bitwise_and, jnp.floor_divide, jnp.remainder, jnp.right_shift]
    else:
        ops += [lambda a, b: a * (b / (1 + (b * b.conj()).real))]
    return Tensor(w.one_of(*ops)(t.x, other.x), is_integer(t))


def choice(w, t):
    other = w.partner(t)
    require(is_ordered(t) and w.may_bend(t, other))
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
    others = [at.max, at.set if count != (7,) else at.min]
    return Tensor(w.one_of(at.add, *others * (not w.is_differentiated))(updates), is_integer(t))


def reduction(w, t):
    axes = sorted({w.axis(t) for _ in range(w.integer(1, 3))})
    keep = w.one_of(False, True)
    if is_arithmetic(t) and w.rng.random() < 0.5:
        total = t.x.sum(axes, t.x.dtype, keepdims=keep)
        return Tensor(scaled(total, math.prod(t.x.shape[axis] for axis in axes) ** 2), is_integer(t))
    require(is_ordered(t) and w.may_bend(t))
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
    require(w.may_bend(t))
    return Tensor(jnp.sort(t.x, axis), t.exact)


def sparse_product(w, t):
    require(is_wide_float(t) or is_integer(t))
    count, rows = w.one_of(40, 1500), t.x.shape[0] if t.x.ndim else 0
    require(rows and count * t.x.size <= rows * MOST_ELEMENTS)
    places, weights = w.fresh((2, count), "int32") % (rows + 1), w.fresh((count, *[1] * (t.x.ndim - 1)), t.x.dtype)
    sums = jax.ops.segment_sum(weights * t.x[places[0] % rows], w.one_of(jnp.sort, jnp.flip)(places[1]), rows)
    return Tensor(scaled(sums, (count / rows + 1) ** 2), is_integer(t))


def nearest(w, t):
    require(is_wide_float(t) and w.may_bend(t))
    axis, select = w.axis(t), w.one_of(lax.approx_max_k, lax.approx_min_k)
    return Tensor(select(t.x, min(w.one_of(1, 5), t.x.shape[axis]), axis)[0], t.exact)


def spectrum(w, t):
    require(is_wide_float(t) and t.x.size)
    axes = sorted({w.axis(t), w.axis(t)})
    y, size = jnp.fft.rfftn(t.x, axes=axes), math.prod(t.x.shape[axis] for axis in axes)
    back = jnp.fft.irfftn(y * 1j, [t.x.shape[axis] for axis in axes], axes)
    return Tensor(w.one_of(back, (y.real + y.imag) / size, jnp.fft.fftn(t.x, axes=axes).imag / size), False)


def linear_algebra(w, t):
    """On well-conditioned matrices, and with results that no choice of signs changes."""
    require(is_wide_float(t) and t.x.ndim >= 2 and t.x.shape[-2] <= 100 and not w.is_differentiated)
    x = jnp.tanh(t.x) / math.sqrt(math.prod(t.x.shape[-2:]))
    require(t.x.size * t.x.shape[-2] <= MOST_ELEMENTS * t.x.shape[-1])
    a = x @ x.mT + jnp.eye(x.shape[-2], dtype=x.dtype)

    def root():
        values, vectors = jnp.linalg.eigh(a)
        return vectors * jnp.sqrt(values)[..., None, :] @ vectors.mT

    solves = lambda: jnp.linalg.solve(jnp.flip(a, -1), x), lambda: jnp.linalg.cholesky(a)
    return Tensor(w.one_of(*solves, root, lambda: jnp.linalg.svd(x, compute_uv=False))(), False)


def pool(w, t):
    require(is_wide_float(t))
    sizes, strides = ([min(w.one_of(1, 1, 2, 3), size) for size in t.x.shape] for _ in range(2))
    initial, op = w.one_of((0.0, lax.add), *[(-np.inf, lax.max)] * (not w.is_differentiated))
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


def nibbles(stored):
    """From [panel, word, column in the panel, byte] to [term, column]."""
    words = lax.bitcast_convert_type(stored, "int32")
    levels = words[:, :, None] >> 4 * jnp.arange(8, dtype="int32")[:, None] & 15
    return levels.reshape(len(words), -1, words.shape[-1]).swapaxes(0, 1).reshape(8 * words.shape[1], -1)


def quantised_product(w, t):
    """Of bytes, with or without zero points, summed in 32 bits. Or by weights of four bits, which lie in panels."""
    require(is_integer(t) and t.x.ndim and 0 < t.x.size <= MOST_ELEMENTS // 40 * t.x.shape[-1])
    if t.x.shape[-1] % 8 == 0 and w.one_of(True, False):
        stored = jnp.asarray(w.fresh((w.one_of(1, 2), t.x.shape[-1] // 8, w.one_of(3, 8, 16), 4), "uint8"))
        return Tensor(t.x.astype("int32") @ nibbles(stored), True)
    weights = jnp.asarray(w.fresh((t.x.shape[-1], w.one_of(8, 17, 40)), "int8")) // w.one_of(1, 2)
    operands = [x.astype(w.one_of("int8", "uint8")).astype("int32") - w.one_of(0, 0, 77) for x in (t.x, weights)]
    return Tensor(operands[0] @ operands[1], True)


def heads_of_one_projection(w, t):
    """Attention's scores, where queries and keys are slices of one tensor."""
    require(is_wide_float(t) and t.x.ndim in (2, 3) and 0 < t.x.size // max(t.x.shape[-1], 1) <= 40)
    heads, width = w.one_of(2, 4), w.one_of(4, 8)
    both = scaled(t.x @ w.fresh((t.x.shape[-1], 3 * heads * width), t.x.dtype), t.x.shape[-1])
    q, k = (x.reshape(len(x), -1, width).swapaxes(0, 1) for x in jnp.split(both, 3, -1)[:2])
    return Tensor(scaled(q @ k.swapaxes(1, 2), width), False)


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


def extreme(w, t):
    """Huge and tiny values, which a function of a kind that people write brings back to near 1."""
    require(is_wide_float(t) and t.exact and not w.is_differentiated)
    scale, axis = w.one_of(1e10, 1e30, 1e-30, -1e18), w.one_of(-1, w.axis(t))
    is_masked = w.fresh([w.one_of(size, 1) for size in t.x.shape], "float32") > 0
    x = w.one_of(jnp.clip(t.x, -9, 9) * scale, jnp.where(is_masked, w.one_of(-1e30, -1e10, -np.inf), t.x))
    y = lax.optimization_barrier(x) * w.one_of(0.3, 0.125, 1.7)  # or XLA would multiply the constants first
    tamed = [
        lambda: jax.nn.softmax(y, axis),
        lambda: jnp.exp(jax.nn.log_softmax(y, axis)),
        lambda: jnp.sign(y - y.max(axis, keepdims=True)),
        lambda: y / jnp.abs(y).max(axis, keepdims=True),
        lambda: w.one_of(jnp.tanh, jax.nn.sigmoid, jnp.arctan, lax.erf)(y),
        lambda: jnp.log1p(jnp.abs(y)) / 50,
    ]
    return Tensor(jnp.nan_to_num(w.one_of(*tamed)(), nan=-2, posinf=2, neginf=-3), False)


def small_float_sum(w, t):
    """Terms of one sign, so that a total which is kept too narrow soon stops growing.

    They are quarters, so that a short sum is exact: XLA, the judge, rounds that after each term.
    """
    require(t.exact and is_wide_float(t) and not w.is_differentiated)
    x, axis = (jnp.floor(jnp.abs(t.x) % 2 * 4) / 4).astype(w.one_of(jnp.bfloat16, jnp.float16)), w.axis(t)
    sums = [
        lambda: lax.reduce(x, x.dtype.type(0), lax.add, [axis]),
        lambda: jax.vjp(lambda bias: x + bias, jnp.take(x, np.array([0]), axis))[1](x)[0],
        lambda: jnp.tensordot(x, jnp.ones(x.shape[axis], x.dtype), (axis, 0)),
    ]
    require(x.shape[axis] < 30_000)
    return Tensor(w.one_of(*sums)(), False)


def chain(w, t):
    """Far more ops in a row than one kernel takes."""
    require(w.depth == 0 and is_wide_float(t) and t.x.size <= 4096 and w.rng.random() < 0.3)
    x, other = t.x, w.partner(t).x
    links = [lambda x: x * 0.5 + other / 4, lambda x: 1 - x * 0.75, lambda x: x.T.reshape(x.shape), jnp.flip]
    links += [lambda x: jnp.roll(x, 1), lambda x: jnp.maximum(x, -1)]
    links = [w.one_of(*links) for _ in range(3)]
    for _ in range(w.one_of(20, 70, 200)):
        x = w.one_of(*links)(x)
    return Tensor(x, False)
