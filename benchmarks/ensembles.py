"""One small program, run for many members at once with `jax.vmap`: solvers, samplers, simulations and filters.

Each entry of MEMBERS returns (function of one member, a function that makes the arguments of n members).
MODELS holds them at the sizes that suit a CPU, for `race.py --models ensembles.py`; LARGE has a GPU's, for `gpu.py`.
Needs diffrax and numpyro.
"""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

os.environ["EQX_ON_ERROR"] = "nan"


def lorenz():
    """Adaptive Tsit5 on the Lorenz system, each member with its own rho, in float32."""
    import diffrax

    def field(t, y, rho):
        return jnp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])

    def solve(rho):
        controller, y0 = diffrax.PIDController(rtol=1e-6, atol=1e-6), jnp.array([1, 0, 0], jnp.float32)
        times = np.float32(0), np.float32(1), np.float32(1e-3)
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), *times, y0, rho, stepsize_controller=controller).ys[0]

    return solve, lambda n: (np.linspace(0, 21, n, dtype=np.float32),)


def robertson():
    """Stiff reactions by Kvaerno5, in float64: Newton iterations and a small LU factorisation within each step."""
    jax.config.update("jax_enable_x64", True)
    import diffrax

    def field(t, y, k):
        slow, fast, back = k * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    def solve(k):
        controller, y0 = diffrax.PIDController(rtol=1e-6, atol=1e-8), jnp.array([1.0, 0, 0])
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(term, diffrax.Kvaerno5(), 0, 100, 2e-4, y0, k, stepsize_controller=controller).ys[0]

    return solve, lambda n: (np.geomspace(0.01, 1, n),)


def chains():
    """Twenty NUTS draws for the eight schools, in float64. Trees differ in depth from chain to chain."""
    jax.config.update("jax_enable_x64", True)
    from numpyro.infer.hmc import hmc

    # Rubin, "Estimation in parallel randomized experiments" (1981)
    effects, errors = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def energy(z):
        mean, spread, offsets = z[0], jnp.exp(z[1]), z[2:]
        misfit = (effects - mean - spread * offsets) / errors
        return (mean**2 / 25 + offsets @ offsets + misfit @ misfit) / 2 + jnp.log1p(spread**2 / 25) - z[1]

    def sample(seed):
        start, step = hmc(energy, algo="NUTS")
        fixed = {"step_size": 0.3, "adapt_step_size": False, "adapt_mass_matrix": False}
        state = start(jnp.zeros(10), 0, rng_key=jax.random.PRNGKey(seed), **fixed)
        return lax.fori_loop(0, 20, lambda _, state: step(state), state).z

    return sample, lambda n: (np.arange(n, dtype=np.uint32),)


def option():
    """One path of the Heston model over 252 days, and what an Asian call pays on it."""

    def path(seed):
        key, day = jax.random.key(seed), np.float32(1 / 252)

        def step(t, state):
            price, variance, total = state
            a, b = jax.random.normal(jax.random.fold_in(key, t), (2,), jnp.float32)
            root = jnp.sqrt(variance * day)
            price *= jnp.exp((0.02 - variance / 2) * day + root * a)
            variance = jnp.abs(variance + 2 * (0.04 - variance) * day + 0.3 * root * (-0.7 * a + 0.714 * b))
            return price, variance, total + price

        return lax.fori_loop(0, 252, step, (np.float32(100), np.float32(0.04), np.float32(0)))[2] / 252 - 90

    return lambda seed: jnp.maximum(path(seed), 0), lambda n: (np.arange(n, dtype=np.uint32),)


def rollout():
    """500 steps of a damped pendulum under a policy with 16 hidden units. Each member has its own start."""
    rng = np.random.default_rng(0)
    w1, w2 = (0.2 * rng.standard_normal(shape).astype(np.float32) for shape in [(3, 16), (16,)])

    def episode(start):
        def step(_, state):
            angle, speed, cost = state
            torque = jnp.tanh(jnp.stack([jnp.cos(angle), jnp.sin(angle), speed]) @ w1) @ w2
            speed += 0.02 * (torque - 9.8 * jnp.sin(angle) - 0.5 * speed)
            return angle + 0.02 * speed, speed, cost + angle**2 + 0.1 * torque**2

        return lax.fori_loop(0, 500, step, (start[0], start[1], np.float32(0)))[2]

    return episode, lambda n: (rng.uniform(-1, 1, (n, 2)).astype(np.float32),)


def tracks():
    """200 steps of an extended Kalman filter with 4 states that sees range and bearing, and the data's likelihood."""
    motion, rng = (np.eye(4) + 0.1 * np.eye(4, k=2)).astype(np.float32), np.random.default_rng(0)
    noise, drift = 0.1 * np.eye(2, dtype=np.float32), 0.01 * np.eye(4, dtype=np.float32)

    def seen(x):
        return jnp.stack([jnp.hypot(x[0], x[1]), jnp.arctan2(x[1], x[0])])

    def likelihood(observations):
        def step(belief, y):
            mean, covariance = motion @ belief[0], motion @ belief[1] @ motion.T + drift
            h, innovation = jax.jacfwd(seen)(mean), y - seen(mean)
            s = h @ covariance @ h.T + noise
            factor = jnp.linalg.cholesky(s)
            gain = jax.scipy.linalg.cho_solve((factor, True), h @ covariance).T
            whitened = jax.scipy.linalg.solve_triangular(factor, innovation, lower=True)
            term = -whitened @ whitened / 2 - jnp.log(factor.diagonal()).sum()
            covariance -= gain @ s @ gain.T
            return (mean + gain @ innovation, (covariance + covariance.T) / 2), term

        return lax.scan(step, (np.float32([3, 4, 0, 0]), np.eye(4, dtype=np.float32)), observations)[1].sum()

    return likelihood, lambda n: ((0.1 * rng.standard_normal((n, 200, 2)) + [5, 0.9]).astype(np.float32),)


MEMBERS = {f.__name__: f for f in (lorenz, robertson, chains, option, rollout, tracks)}
SMALL = {"lorenz": 4096, "robertson": 256, "chains": 256, "option": 8192, "rollout": 2048, "tracks": 1024}


def ensemble(name, members):
    function, arguments = MEMBERS[name]()
    return jax.vmap(function), arguments(members)


MODELS = {name: partial(ensemble, name, members) for name, members in SMALL.items()}
LARGE = {name: partial(ensemble, name, 32 * members) for name, members in SMALL.items()}
