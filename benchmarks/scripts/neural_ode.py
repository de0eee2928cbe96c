"""Learns the field of a damped pendulum from its trajectories, with Equinox, Diffrax and Optax."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax


class NeuralODE(eqx.Module):
    network: eqx.nn.MLP

    def __init__(self, key):
        self.network = eqx.nn.MLP(2, 2, width_size=64, depth=2, activation=jax.nn.softplus, key=key)

    def __call__(self, times, start):
        return solve(lambda t, y, args: self.network(y), times, start)


def solve(field, times, start):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=times[0],
        t1=times[-1],
        dt0=times[1] - times[0],
        y0=start,
        stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-6),
        saveat=diffrax.SaveAt(ts=times),
    )
    return solution.ys


def pendulum(t, y, args):
    angle, speed = y
    return jnp.stack([speed, -jnp.sin(angle) - 0.2 * speed])


@eqx.filter_value_and_grad
def loss_and_gradient(model, times, paths):
    predicted = jax.vmap(model, in_axes=(None, 0))(times, paths[:, 0])
    return jnp.mean((predicted - paths) ** 2)


@eqx.filter_jit
def train(model, state, times, paths):
    loss, gradient = loss_and_gradient(model, times, paths)
    updates, state = optimizer.update(gradient, state)
    return loss, eqx.apply_updates(model, updates), state


data_key, model_key = jax.random.split(jax.random.key(0))
times = jnp.linspace(0, 5, 50)
starts = jax.random.uniform(data_key, (256, 2), minval=-1, maxval=1)
data = jax.vmap(lambda start: solve(pendulum, times, start))(starts)

model, optimizer = NeuralODE(model_key), optax.adabelief(3e-3)
state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))
rng = np.random.default_rng(0)
for step in range(1, 1001):
    loss, model, state = train(model, state, times, data[rng.choice(len(data), 32, replace=False)])
    if step % 200 == 0:
        print(f"step {step}: loss {loss:.5f}")
assert loss < 0.005
