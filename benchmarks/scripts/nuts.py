"""Fits a hierarchical regression with NumPyro's NUTS: four chains, each with its progress bar, and a summary."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

rng = np.random.default_rng(0)
groups = rng.integers(20, size=600)
weeks = rng.uniform(0, 10, size=600)
readings = rng.normal(5, 1, 20)[groups] + rng.normal(-0.5, 0.2, 20)[groups] * weeks + rng.normal(0, 0.5, 600)


def model(groups, weeks, readings=None):
    mean_level = numpyro.sample("mean_level", dist.Normal(0, 10))
    level_spread = numpyro.sample("level_spread", dist.HalfNormal(2))
    mean_slope = numpyro.sample("mean_slope", dist.Normal(0, 2))
    slope_spread = numpyro.sample("slope_spread", dist.HalfNormal(1))
    with numpyro.plate("groups", 20):
        level = mean_level + level_spread * numpyro.sample("level", dist.Normal())
        slope = mean_slope + slope_spread * numpyro.sample("slope", dist.Normal())
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("readings", len(weeks)):
        numpyro.sample("reading", dist.Normal(level[groups] + slope[groups] * weeks, noise), obs=readings)


mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=2000, num_chains=4, chain_method="sequential")
mcmc.run(jax.random.key(0), groups, weeks, readings)
mcmc.print_summary()
assert abs(mcmc.get_samples()["noise"].mean() - 0.5) < 0.05
