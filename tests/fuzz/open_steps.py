"""Steps for programs with open sizes. Each draws its choices from a tensor's rank and fixed sizes alone, and gives a
function of the tensors, so that the same program can be run again at any sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def weights(chance, *shape):
    scale = np.sqrt(np.prod(shape[:-1]))
    return np.float32(np.random.default_rng(chance.getrandbits(32)).standard_normal(shape) / scale)


def whole(x):
    """Whole numbers with many ties, from the places alone, so that every order and index is exact."""
    places = sum(lax.broadcasted_iota("int32", x.shape, axis) * (3 + 4 * axis) for axis in range(x.ndim))
    return places * places % 23


def width(chance):
    return chance.choice([1, 2, 3, 5, 8, 16, 24, 33, 64, 100])


def function(chance, x):
    f = chance.choice(
        [jnp.tanh, jnp.sin, jax.nn.gelu, jax.nn.relu, jax.nn.sigmoid, lambda x: x * 0.5 + 1, jnp.negative]
    )
    return lambda x, y: f(x)


def combine(chance, x):
    f = chance.choice([jnp.add, jnp.subtract, lambda a, b: a * jnp.tanh(b), jnp.maximum])
    return lambda x, y: f(x, y)


def with_size(chance, x):
    axis, kind = chance.randrange(x.ndim), chance.choice(["bfloat16", "int8", "float64", "complex64", "int32"])
    return chance.choice(
        [
            lambda x, y: x + 1 / jnp.float32(x.shape[axis] + 1),
            lambda x, y: jnp.where(lax.broadcasted_iota("int32", x.shape, axis) < x.shape[axis] // 2, x, 0.25),
            lambda x, y: x + (whole(x).astype(kind) * 2).real.astype("float32") / 46,
            lambda x, y: x + jnp.tril(jnp.ones_like(x)),
        ]
    )


def transpose(chance, x):
    order = chance.sample(range(x.ndim), x.ndim)
    return lambda x, y: x.transpose(order)


def reshape(chance, x):
    axis, factor = chance.randrange(x.ndim), chance.choice([2, 3, 4, 8])

    def split(x, y):
        rows = lax.slice_in_dim(x, 0, x.shape[axis] // factor * factor, axis=axis)
        return rows.reshape(*x.shape[:axis], x.shape[axis] // factor, factor, *x.shape[axis + 1 :])

    def merge(x, y):
        return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])

    return chance.choice([split, merge, merge, lambda x, y: x.reshape(x.shape[::-1]), lambda x, y: x.ravel()])


def broadcast(chance, x):
    axis, count = chance.randrange(x.ndim), chance.choice([2, 3])
    return chance.choice(
        [
            lambda x, y: (
                jnp.expand_dims(x, axis)
                + jnp.linspace(0, 1, count, dtype="float32").reshape(-1, *[1] * (x.ndim - axis))
            ),
            lambda x, y: x[..., None] * y.mean(tuple(range(1, y.ndim))),
            lambda x, y: jnp.repeat(x, count, axis),
            lambda x, y: jnp.concatenate([x] * count, axis),
        ]
    )


def cut(chance, x):
    axis, step = chance.randrange(x.ndim), chance.choice([1, 1, 1, 2, 3, -1])
    start, stop = chance.choice([None, None, 1, 2, -1, -3]), chance.choice([None, None, -1, -2, 4])
    before = (slice(None),) * axis
    return chance.choice(
        [
            lambda x, y: x[(*before, slice(start, stop, step))],
            lambda x, y: x[(*before, slice(x.shape[axis] // 2, None))],
            lambda x, y: x[(*before, -1)],
            lambda x, y: jnp.roll(x, start or 1, axis),
            lambda x, y: lax.dynamic_slice_in_dim(x, jnp.int32(y.size % 5), (x.shape[axis] + 1) // 2, axis),
        ]
    )


def join(chance, x):
    axis, low, high = chance.randrange(x.ndim), chance.randint(-1, 4), chance.randint(0, 4)
    gap, others = chance.choice([0, 0, 0, 1]), [(chance.randint(0, 1), chance.randint(0, 1), 0) for _ in x.shape]

    def pad(x, y, amounts):
        return lax.pad(x, np.float32(0.5), [*others[:axis], amounts, *others[axis + 1 :]])

    def stencil(x, y):
        padded = jnp.pad(x, 1)
        rest = [slice(1, -1)] * x.ndim
        shifts = [(*rest[:at], side, *rest[at + 1 :]) for at in range(x.ndim) for side in (slice(2, None), slice(-2))]
        return sum(padded[shift] for shift in shifts) / len(shifts)

    return chance.choice(
        [
            lambda x, y: pad(x, y, (low, high, gap)),
            lambda x, y: pad(x, y, (y.shape[0], -x.shape[axis] % 4, 0)),
            lambda x, y: jnp.concatenate([x, y], axis),
            lambda x, y: jnp.concatenate([jnp.sin(x), x.sum(axis, keepdims=True) / (x.shape[axis] + 1), x], axis),
            stencil,
        ]
    )


def reduction(chance, x):
    axes, keeps = tuple(chance.sample(range(x.ndim), chance.randint(1, x.ndim))), chance.random() < 0.5

    def count(x):
        return jnp.float32(np.prod([x.shape[axis] for axis in axes]) + 1)

    return chance.choice(
        [
            lambda x, y: x.sum(axes, keepdims=keeps) / count(x),
            lambda x, y: (x * x).sum(axes, keepdims=keeps) / count(x),
            lambda x, y: x.max(axes, keepdims=keeps, initial=-3),
            lambda x, y: x - x.sum(axes, keepdims=True) / count(x),
            lambda x, y: whole(x).argmax(axes[0]) / count(x),
            lambda x, y: (whole(x) > 20).any(axes, keepdims=keeps).astype("float32"),
            lambda x, y: jnp.cumsum(x, axes[0]) / count(x),
            lambda x, y: lax.cummax(x, axes[0], reverse=keeps),
        ]
    )


def normalisation(chance, x):
    axis = chance.choice([-1, -1, chance.randrange(x.ndim)])
    return chance.choice([lambda x, y: jax.nn.softmax(x, axis), lambda x, y: jax.nn.standardize(x, axis, epsilon=0.5)])


def product(chance, x):
    axis, other = chance.choice([x.ndim - 1, chance.randrange(x.ndim)]), chance.randrange(4)
    w = weights(chance, x.shape[axis], width(chance)) if isinstance(x.shape[axis], int) else None

    def attention(x, y):
        scores = jnp.einsum("...qd,...kd->...qk", x, jnp.cos(x)) / (x.shape[-1] + 1)
        return jax.nn.softmax(scores) @ x

    def dense(x, y):
        return jnp.tensordot(x, w, (axis, 0))

    def contracted(x, y):
        return jnp.tensordot(x, y, (axis, other % y.ndim)) / (x.shape[axis] + 1)

    def gram(x, y):
        return jnp.tensordot(x, x, [list(range(x.ndim - 1))] * 2) / (x.size // x.shape[-1] + 1)

    return chance.choice([dense, dense, dense, attention, attention, contracted, contracted, gram])


def convolution(chance, x):
    rank, first = x.ndim - 2, chance.random() < 0.3
    inputs, is_plain = x.shape[1 if first else -1], chance.random() < 0.4
    taps = [3 if is_plain else chance.choice([1, 2, 3, 5]) for _ in range(rank)]
    groups = inputs if chance.random() < 0.2 else 1
    w = weights(chance, *taps, inputs // groups, groups * chance.choice([1, 2]) if groups > 1 else width(chance))
    strides, spread, dilation = ([1 if is_plain else chance.choice([1, 1, 2]) for _ in taps] for _ in range(3))
    padding = chance.choice(["SAME", "VALID", [(chance.randint(0, 2), chance.randint(0, 2)) for _ in taps]])
    space, spread = "HWD"[:rank], None if isinstance(padding, str) else spread
    layout = f"NC{space}" if first else f"N{space}C"
    numbers = layout, f"{space}IO", layout
    return lambda x, y: lax.conv_general_dilated(x, w, strides, padding, spread, dilation, numbers, groups)


def pool(chance, x):
    window = [chance.choice([1, 1, 2, 3, 5]) for _ in x.shape]
    strides, padding = [chance.choice([1, 2]) if n > 1 else 1 for n in window], chance.choice(["SAME", "VALID"])

    def greatest(x):
        return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)

    return chance.choice(
        [
            lambda x, y: greatest(x),
            lambda x, y: lax.reduce_window(x, 0.0, lax.add, window, strides, padding) / np.prod(window, dtype="f4"),
            lambda x, y: x + jax.grad(lambda x: greatest(x).sum())(whole(x).astype("float32")) / 8,
        ]
    )


def indexing(chance, x):
    axis, count = chance.randrange(x.ndim), chance.choice([1, 3, None])
    before = (slice(None),) * axis

    def places(x, y):
        return jnp.arange(count or y.shape[0], dtype="int32") * 5 % (x.shape[axis] + 2)

    return chance.choice(
        [
            lambda x, y: jnp.take(x, places(x, y), axis, mode="clip"),
            lambda x, y: jnp.take_along_axis(x, whole(x), axis, mode="clip"),
            lambda x, y: x.at[(*before, places(x, y))].add(jnp.take(x, places(x, y), axis, mode="clip") / 64),
            lambda x, y: x.at[(*before, jnp.int32(y.shape[0] // 2))].set(0.5),
            lambda x, y: x.at[(*before, slice(1, None))].multiply(0.5),
            lambda x, y: lax.dynamic_update_slice_in_dim(x, lax.slice_in_dim(x, 0, 1, axis=axis) * 2, y.size % 7, axis),
            lambda x, y: jax.ops.segment_sum(x, jnp.arange(x.shape[0]) // 3, y.shape[0]),
        ]
    )


def ordering(chance, x):
    axis = chance.randrange(x.ndim)
    return chance.choice(
        [
            lambda x, y: jnp.sort(x, axis),
            lambda x, y: jnp.take_along_axis(x, jnp.argsort(whole(x), axis), axis),
            lambda x, y: lax.top_k(x, jax.core.min_dim(x.shape[-1], axis + 1))[0],
            lambda x, y: lax.top_k(jnp.concatenate([x] * 3, -1), 3)[0],
        ]
    )


def library(chance, x):
    seed = chance.randrange(100)

    def solve(x, y):
        matrices = x[..., :3, None] * x[..., None, :3] / (1 + (x * x).sum(-1))[..., None, None] + 2 * jnp.eye(
            3, dtype="f4"
        )
        return jnp.linalg.solve(matrices, jnp.linalg.cholesky(matrices)) + jnp.linalg.eigvalsh(matrices)[..., None]

    return chance.choice(
        [
            solve,
            lambda x, y: jnp.fft.rfft(x, 12).real / 4,
            lambda x, y: x + jax.random.uniform(jax.random.key(seed), x.shape, "float32"),
        ]
    )


PLAIN = [function, combine, with_size, transpose, reshape, broadcast, cut, join, reduction, normalisation]
PLAIN += [product, product, convolution, convolution, pool, indexing]
