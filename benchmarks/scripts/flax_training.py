"""Trains a small convolutional network with Flax and Optax to tell ten noisy patterns apart."""

import jax
import numpy as np
import optax
from flax import linen as nn
from flax.training.train_state import TrainState


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        for features in 32, 64:
            x = nn.relu(nn.Conv(features, (3, 3))(x))
            x = nn.avg_pool(x, (2, 2), strides=(2, 2))
        x = nn.relu(nn.Dense(256)(x.reshape(len(x), -1)))
        return nn.Dense(10)(x)


@jax.jit
def train(state, images, labels):
    def loss_of(parameters):
        logits = state.apply_fn({"params": parameters}, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradient = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradient), loss


@jax.jit
def accuracy(state, images, labels):
    return (state.apply_fn({"params": state.params}, images).argmax(axis=1) == labels).mean()


rng = np.random.default_rng(0)
patterns = rng.standard_normal((10, 7, 7, 1), np.float32).repeat(4, axis=1).repeat(4, axis=2)


def batch(size):
    labels = rng.integers(10, size=size)
    return 0.2 * patterns[labels] + rng.standard_normal((size, 28, 28, 1), np.float32), labels


network = Network()
parameters = network.init(jax.random.key(0), batch(1)[0])["params"]
state = TrainState.create(apply_fn=network.apply, params=parameters, tx=optax.sgd(0.01, momentum=0.9))
test = batch(256)
for step in range(1, 301):
    state, loss = train(state, *batch(32))
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}, test accuracy {accuracy(state, *test):.3f}")
assert accuracy(state, *test) > 0.9
