"""A simulation loop: the outer planets, stepped in float64. JAX is needed only to export the step.

One call runs a whole loop of steps in native code. `into` then writes the new state over the old.
"""

import jax
import jax.numpy as jnp
import numpy as np

import befit

jax.config.update("jax_enable_x64", True)

# The Sun and four giant planets on circular orbits, in astronomical units, years and solar masses.
G = 4 * np.pi**2
MASSES = np.array([1, 9.5e-4, 2.9e-4, 4.4e-5, 5.2e-5])
RADII = np.array([5.2, 9.6, 19.2, 30.1])


def potential_energy(position):
    first, second = np.triu_indices(len(MASSES), 1)
    return -G * jnp.sum(MASSES[first] * MASSES[second] / jnp.linalg.norm(position[first] - position[second], axis=1))


def advance(state, *, years, dt):
    def leapfrog(_, carried):
        position, velocity = carried
        position += dt / 2 * velocity
        velocity -= dt * jax.grad(potential_energy)(position) / MASSES[:, None]
        return position + dt / 2 * velocity, velocity

    steps = jnp.round(years / dt).astype(int)
    position, velocity = jax.lax.fori_loop(0, steps, leapfrog, (state["position"], state["velocity"]))
    energy = jnp.sum(MASSES[:, None] * velocity**2) / 2 + potential_energy(position)
    return {"position": position, "velocity": velocity, "energy": energy}


def initial_state():
    position, velocity = np.zeros((2, len(MASSES), 3))
    position[1:, 0], velocity[1:, 1] = RADII, np.sqrt(G / RADII)
    velocity[0] = -MASSES @ velocity
    return {"position": position, "velocity": velocity, "energy": np.zeros(())}


if __name__ == "__main__":
    state = initial_state()
    program = befit.compile(jax.export.export(jax.jit(advance))(state, years=1.0, dt=0.01))
    start = program(state, years=0.0, dt=0.01)["energy"]
    for century in range(1, 6):
        program["main"].into(state, state, years=100.0, dt=0.01)
        distance = np.linalg.norm(state["position"][1] - state["position"][0])
        print(f"year {100 * century}: Jupiter at {distance:.4f} au, energy drift {state['energy'] / start - 1:+.1e}")
