"""Random networks with their channels first, as PyTorch writes them. They reach the rules that move transpositions.

Each layer takes a source of chance and an image, whose batch, height and width may be open.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.models import floats


def weights(chance, *shape):
    return floats(*shape, seed=chance.randrange(1000))


def divisor(chance, size):
    return chance.choice([n for n in range(1, size + 1) if size % n == 0])


def convolution(chance, x):
    taps, inputs, outputs = chance.choice([1, 1, 3]), x.shape[1], chance.choice([1, 2, 3, 8, 12, 16, 36, 64])
    return lax.conv(x, weights(chance, outputs, inputs, taps, taps) / (taps * inputs**0.5), (1, 1), "SAME")


def depthwise(chance, x):
    taps, dilation, channels = chance.choice([3, 5, 7]), chance.choice([1, 1, 2]), x.shape[1]
    kernel = weights(chance, channels, 1, taps, taps) / taps
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (dilation,) * 2, feature_group_count=channels)


def activation(chance, x):
    slopes = weights(chance, x.shape[1], 1, 1)
    return chance.choice([jnp.tanh(x), jnp.where(x > 0, x, slopes * x), x + slopes])


def group_norm(chance, x):
    groups = x.reshape(x.shape[0], divisor(chance, x.shape[1]), -1)
    scaled = jax.nn.standardize(groups, epsilon=0.5) * weights(chance, groups.shape[1], 1)
    return chance.choice([scaled, groups - groups.max(-1, keepdims=True)]).reshape(x.shape)


def layer_norm(chance, x):
    return jax.nn.standardize(x, 1, epsilon=0.5)


def channel_shuffle(chance, x):
    return x.reshape(x.shape[0], divisor(chance, x.shape[1]), -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)


def pixel_shuffle(chance, x):
    batch, channels, height, width = x.shape
    down, across = (2 - channels // step % 2 for step in (1, 2 - channels % 2))
    parts = x.reshape(batch, -1, down, across, height, width)
    return parts.transpose(0, 1, 4, 2, 5, 3).reshape(batch, -1, height * down, width * across)


def branches(chance, x):
    half = x.shape[1] // 2
    return jnp.concatenate([x[:, :half], convolution(chance, x[:, half:])], 1)


def resize(chance, x):
    axis = chance.randrange(4)
    places = np.array([chance.randrange(-1, 12) for _ in range(chance.choice([1, 2, 9]))])
    return jnp.take(x, places, axis, mode="clip")


def pool(chance, x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 1, 1), "SAME") / 3


def tokens(chance, x):
    rows = x.reshape(*x.shape[:2], -1).swapaxes(1, 2)
    return jnp.tanh(rows + rows.mean(chance.choice([1, 2]), keepdims=True)).swapaxes(1, 2).reshape(x.shape)


LAYERS = [convolution, convolution, depthwise, activation, group_norm, layer_norm, channel_shuffle, pixel_shuffle]
LAYERS += [branches, resize, pool, tokens]


def network(seed):
    """The function, and its argument. The same seed gives the same network at any batch, height and width."""

    def function(x):
        chance = random.Random(seed)
        for layer in (convolution, *chance.choices(LAYERS, k=5), convolution):
            x = layer(chance, x)
        return x

    chance = random.Random(-seed)
    shape = [chance.choice(sizes) for sizes in ((1, 1, 2, 3), (1, 3, 16), (1, 2, 7, 14), (1, 5, 7, 16))]
    return function, floats(*shape, seed=seed)
