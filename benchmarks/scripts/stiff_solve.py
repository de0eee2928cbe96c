"""Recovers the rates of Robertson's stiff reactions from their course, by gradients through Diffrax's Kvaerno5."""

import diffrax
import jax
import jax.numpy as jnp
import optax

jax.config.update("jax_enable_x64", True)

times = jnp.logspace(-4, 2, 20)
scales = jnp.array([1, 3e4, 1])


def reactions(t, y, rates):
    slow, fast, back = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
    return jnp.stack([back - slow, slow - fast - back, fast])


@jax.jit
def solve(log_rates):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(reactions),
        diffrax.Kvaerno5(),
        t0=0,
        t1=times[-1],
        dt0=2e-4,
        y0=jnp.array([1.0, 0.0, 0.0]),
        args=jnp.exp(log_rates),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
    )


@jax.jit
def improve(log_rates, state, observed):
    loss, gradient = jax.value_and_grad(lambda x: jnp.mean(((solve(x).ys - observed) * scales) ** 2))(log_rates)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(log_rates, updates), state, loss


truth = jnp.log(jnp.array([0.04, 3e7, 1e4]))
solution = solve(truth)
print(f"solved in {solution.stats['num_steps']} steps: {solution.result == diffrax.RESULTS.successful}")

optimizer = optax.adam(0.03)
log_rates = truth + jnp.array([0.5, -0.5, 0.5])
state = optimizer.init(log_rates)
for step in range(1, 201):
    log_rates, state, loss = improve(log_rates, state, solution.ys)
    if step % 50 == 0:
        print(f"step {step}: loss {loss:.2e}, rates {jnp.exp(log_rates)}")
assert jnp.allclose(log_rates, truth, atol=0.02)
