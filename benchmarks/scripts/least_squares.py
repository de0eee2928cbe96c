"""Fits two peaks to a noisy spectrum with Optimistix's Levenberg-Marquardt, and bootstraps the errors."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx

jax.config.update("jax_enable_x64", True)


def spectrum(parameters, x):
    heights, centres, widths = parameters["heights"], parameters["centres"], parameters["widths"]
    return parameters["floor"] + jnp.sum(heights * jnp.exp(-(((x[:, None] - centres) / widths) ** 2)), axis=1)


def residuals(parameters, data):
    x, y = data
    return spectrum(parameters, x) - y


def peaks(floor, heights, centres, widths):
    named = {"floor": floor, "heights": heights, "centres": centres, "widths": widths}
    return {name: np.array(value, float) for name, value in named.items()}


rng = np.random.default_rng(0)
x = np.linspace(0, 10, 200)
y = np.asarray(spectrum(peaks(0.5, [3, 2], [4, 6], [0.7, 1.1]), x)) + rng.normal(0, 0.1, len(x))

solver = optx.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
guess = jax.tree.map(jnp.asarray, peaks(0, [1, 1], [3.5, 6.5], [1, 1]))
fit = optx.least_squares(residuals, solver, guess, args=(x, y))
print(f"converged in {fit.stats['num_steps']} steps: {fit.result == optx.RESULTS.successful}")

samples = []
for _ in range(2000):
    chosen = rng.integers(len(x), size=len(x))
    samples.append(optx.least_squares(residuals, solver, guess, args=(x[chosen], y[chosen])).value)
for name, value in fit.value.items():
    print(f"{name}: {np.round(value, 3)} +- {np.std([sample[name] for sample in samples], axis=0).round(3)}")
assert np.allclose(fit.value["centres"], [4, 6], atol=0.05)
