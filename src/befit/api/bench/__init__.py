"""Timing a function, as a whole and dispatch by dispatch."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

_FEWEST_SAMPLES = 5
_SAMPLE_SECONDS = 50e-6
"""Quicker calls are timed in batches, or the clock would be much of what is measured."""


@dataclass(frozen=True)
class Timing:
    """In seconds a call."""

    calls: int
    first: float
    """It checks the weights, touches their pages, and compiles a shape that the file lacks."""
    median: float
    best: float
    worst: float


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    first = _time_each(call, 1)
    batch = max(1, int(_SAMPLE_SECONDS / _time_each(call, 1)))
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < end:
        samples.append(_time_each(call, batch))
    return Timing(len(samples) * batch, first, statistics.median(samples), min(samples), max(samples))


def _time_each(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        call()
    return (time.perf_counter() - start) / count
