"""The most that more cores could speed a call up, from its times on one thread and the tasks that it offers.

This is Amdahl's law with whole units of work. Memory bandwidth and the cost of forks can only lower the real figure.
"""

import numpy as np

from befit.ir.dtypes import Array

CORES = 16, 64


def tasks_on_offer(count: Array, grain: Array) -> Array:
    return np.asarray(np.maximum(count // grain, 1))


def seconds_saved(forks: Array, cores: int) -> float:
    """A fork lasts at least as long as its largest share. `forks` has the rows of `Timers.forks`, on one thread."""
    _, nanoseconds, count, grain = forks.T
    largest = np.ceil(count / np.minimum(tasks_on_offer(count, grain), cores))
    return float(np.sum(nanoseconds * (1 - largest / np.maximum(count, 1)))) / 1e9
