"""Programs made of other people's libraries: solvers, samplers, filters and a training step.

python benchmarks/race.py --models benchmarks/library_models.py --engines befit,xla
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Equinox reports errors through a host callback, which no export can hold. It reads this when it is imported.
os.environ["EQX_ON_ERROR"] = "nan"


def in_float64():
    """Turns float64 on, as the users of solvers and samplers do, and gives a seeded generator."""
    jax.config.update("jax_enable_x64", True)
    return np.random.default_rng(0)


def flax_step():
    """One AdamW step, with clipping and a schedule, of a two-layer Flax language model."""
    import flax.linen as nn
    import optax

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(200, 64)(tokens) + self.param("positions", nn.initializers.normal(), (32, 64))
            for _ in range(2):
                attention = nn.MultiHeadDotProductAttention(num_heads=4, use_bias=False)
                x += attention(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
                x += nn.Dense(64)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(x))))
            return nn.Dense(200)(nn.LayerNorm()(x))

    model, tokens = Transformer(), np.random.default_rng(0).integers(200, size=(8, 33), dtype=np.int32)
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.cosine_decay_schedule(1e-3, 100)))

    def loss(weights, tokens):
        logits = model.apply(weights, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    weights = jax.jit(model.init)(jax.random.key(0), tokens[:, :-1])
    state, tree = jax.tree.flatten(optimiser.init(weights))
    # Part of the way through training. Adam's very first step is the gradient's sign, which rounding may flip.
    state = [np.full_like(leaf, 1e-6 if leaf.ndim else 10) for leaf in state]

    def step(weights, state, tokens):
        value, gradients = jax.value_and_grad(loss)(weights, tokens)
        updates, state = optimiser.update(gradients, tree.unflatten(state), weights)
        return optax.apply_updates(weights, updates), jax.tree.leaves(state), value

    return step, jax.tree.map(np.asarray, (weights, state, tokens))


def diffrax_explicit():
    """Predators and prey by Tsit5 with adaptive steps, saved at 100 times."""
    in_float64()
    import diffrax

    def field(t, y, rates):
        return jnp.stack([rates[0] * y[0] - rates[1] * y[0] * y[1], rates[2] * y[0] * y[1] - rates[3] * y[1]])

    def solve(y0, rates):
        options = {"saveat": diffrax.SaveAt(ts=np.linspace(0, 50, 100)), "args": rates}
        controller = diffrax.PIDController(rtol=1e-8, atol=1e-8)
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 50, 0.1, y0, stepsize_controller=controller, **options).ys

    return solve, (np.array([10.0, 5.0]), np.array([1.1, 0.4, 0.1, 0.4]))


def diffrax_implicit():
    """Robertson's stiff reactions by Kvaerno5: Newton iterations and an LU factorisation within each step."""
    in_float64()
    import diffrax

    def field(t, y, rates):
        slow, fast, back = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    def solve(y0, rates):
        options = {"saveat": diffrax.SaveAt(ts=np.logspace(-4, 2, 7)), "args": rates}
        controller = diffrax.PIDController(rtol=1e-8, atol=1e-8)
        term, solver = diffrax.ODETerm(field), diffrax.Kvaerno5()
        return diffrax.diffeqsolve(term, solver, 0, 100, 2e-4, y0, stepsize_controller=controller, **options).ys

    return solve, (np.array([1.0, 0.0, 0.0]), np.array([0.04, 3e7, 1e4]))


def blackjax_nuts():
    """100 NUTS draws from the posterior of a logistic regression with 200 points and 10 features."""
    rng = in_float64()
    import blackjax

    def sample(seed, x, y):
        def log_density(w):
            logits = x @ w
            return jnp.sum(y * logits - jnp.logaddexp(0, logits)) - w @ w / 2

        nuts = blackjax.nuts(log_density, step_size=0.08, inverse_mass_matrix=jnp.ones(10))

        def draw(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        return lax.scan(draw, nuts.init(jnp.zeros(10)), jax.random.split(jax.random.key(seed), 100))[1]

    x = rng.standard_normal((200, 10))
    return sample, (np.uint32(1), x, (x @ rng.standard_normal(10) + rng.logistic(size=200) > 0).astype(float))


def numpyro_nuts():
    """A short NUTS chain for the eight schools, with its adaptation of step size and masses."""
    in_float64()
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def schools(effects, errors):
        mean, spread = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("spread", dist.HalfCauchy(5))
        with numpyro.plate("school", 8):
            offsets = numpyro.sample("offsets", dist.Normal())
            numpyro.sample("effects", dist.Normal(mean + spread * offsets, errors), obs=effects)

    def sample(seed, effects, errors):
        chain = MCMC(NUTS(schools), num_warmup=20, num_samples=30, progress_bar=False)
        chain.run(jax.random.key(seed), effects, errors)
        return chain.get_samples()

    # Rubin, "Estimation in parallel randomized experiments" (1981)
    effects, errors = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    return sample, (np.uint32(1), effects, errors)


def kalman():
    """1,000 steps of a filter with 6 states and 3 observations, and the likelihood of the data."""
    rng = in_float64()

    def run(a, q, h, r, observations):
        def step(belief, y):
            mean, covariance = a @ belief[0], a @ belief[1] @ a.T + q
            innovation, s = y - h @ mean, h @ covariance @ h.T + r
            factor = jnp.linalg.cholesky(s)
            gain = jax.scipy.linalg.cho_solve((factor, True), h @ covariance).T
            whitened = jax.scipy.linalg.solve_triangular(factor, innovation, lower=True)
            mean, covariance = mean + gain @ innovation, covariance - gain @ s @ gain.T
            return (mean, (covariance + covariance.T) / 2), (
                mean,
                -whitened @ whitened / 2 - jnp.log(factor.diagonal()).sum(),
            )

        means, terms = lax.scan(step, (jnp.zeros(6), jnp.eye(6)), observations)[1]
        return means, terms.sum()

    motion = np.eye(6) + 0.1 * np.eye(6, k=3)
    return run, (motion, 0.01 * np.eye(6), np.eye(3, 6), 0.5 * np.eye(3), rng.standard_normal((1000, 3)).cumsum(0))


def scipy_minimize():
    """BFGS, with its line search, on Rosenbrock's function of 12 variables."""
    in_float64()
    from jax.scipy.optimize import minimize

    def rosenbrock(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return lambda start: minimize(rosenbrock, start, method="BFGS").x, (np.linspace(0.2, 0.8, 12),)


def scipy_special():
    """Special functions of 2,000 points. Several are loops that run until a series has converged."""
    rng = in_float64()
    from jax.scipy import special

    def evaluate(a, p):
        of_positives = special.gammaln, special.digamma, special.i0e, special.i1e, special.erfc, special.log_ndtr
        of_fractions = special.ndtri, special.erfinv, special.logit, special.spence
        return (
            *(function(a) for function in of_positives),
            *(function(p) for function in of_fractions),
            special.gammainc(a, 5 * p),
            special.betainc(a, a[::-1], p),
            special.zeta(a + 1, p + 1),
        )

    return evaluate, (rng.uniform(0.1, 8, 2000), rng.uniform(0.01, 0.99, 2000))


MODELS = {
    model.__name__: model
    for model in (
        flax_step,
        diffrax_explicit,
        diffrax_implicit,
        blackjax_nuts,
        numpyro_nuts,
        kalman,
        scipy_minimize,
        scipy_special,
    )
}
