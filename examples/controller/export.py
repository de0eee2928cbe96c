"""A model-predictive controller that swings a pendulum up, written in JAX.

python examples/controller/export.py controller.bef
"""

import sys

import jax
import jax.numpy as jnp

import befit

PERIOD, HORIZON, MOST_TORQUE = 0.01, 30, 7.0


def advance(state, torque, seconds):
    """The angle is 0 where the pendulum stands upright."""
    speed = state["speed"] + seconds * (9.81 * jnp.sin(state["angle"]) + torque)
    return {"angle": state["angle"] + seconds * speed, "speed": speed}


def cost(plan, state):
    def step(state, wish):
        state = advance(state, MOST_TORQUE * jnp.tanh(wish), 5 * PERIOD)
        return state, 1 - jnp.cos(state["angle"]) + 0.04 * state["speed"] ** 2 + 0.001 * wish**2

    return jax.lax.scan(step, state, plan)[1].sum()


def control(given):
    """Improves the last period's plan, and gives its first torque."""

    def improve(turn, plan):
        slope = jax.grad(cost)(plan, given["state"])
        return plan - 0.1 * 0.9**turn * slope / (1 + jnp.linalg.norm(slope))

    plan = jax.lax.fori_loop(0, 50, improve, given["plan"])
    return {"plan": plan, "torque": MOST_TORQUE * jnp.tanh(plan[0])}


if __name__ == "__main__":
    example = {"plan": jnp.zeros(HORIZON), "state": {"angle": 0.0, "speed": 0.0}}
    befit.jit(control).program(example).save(sys.argv[1])
