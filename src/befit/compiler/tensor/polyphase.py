"""The polyphase form of a transposed convolution, which never meets the zeros that its input is spread out with.

Along one axis, results a period apart meet the input with the same taps. So each such *phase* is a plain convolution.
Neighbouring phases that read the same input make a *run*: one convolution, with the phases as further output channels.
"""

import itertools
import math
from typing import NamedTuple

from befit.dialects.stablehlo.windows import Window
from befit.sizes import ceil_div, is_open, typical

_FULL_VECTOR = 16


class Run(NamedTuple):
    phases: int
    taps: int
    """Of each phase. With none, its results are zero."""
    first_input: int
    first_tap: int
    """Of the last phase."""
    phase_step: int
    """How much later the taps are of each phase before it."""


class Axis(NamedTuple):
    runs: list[Run]
    length: int
    """Results in each phase."""
    skipped: int
    """The phases begin so many results early, if that makes longer runs."""
    tap_step: int
    stride: int
    dilation: int

    def span(self, run: Run) -> int:
        """How many elements of the input a run reads."""
        return (self.length - 1) * self.stride + (run.taps - 1) * self.dilation + 1


def split_axis(window: Window, axis: int, results: int, outputs: int) -> Axis:
    """`outputs` counts a group's channels. With few, long runs are worth some results that are thrown away."""
    spread, stride, dilation = window.base_dilations[axis], window.strides[axis], window.window_dilations[axis]
    size, (low, _) = window.dimensions[axis], window.padding[axis]
    period, tap_step = spread // math.gcd(spread, stride), spread // math.gcd(spread, dilation)
    first_taps = {tap * dilation % spread: tap for tap in range(min(tap_step, size))}

    def reads(result: int) -> tuple[int, int, int]:
        if (tap := first_taps.get((low - result * stride) % spread)) is None:
            return 0, 0, 0
        return len(range(tap, size, tap_step)), (result * stride + tap * dilation - low) // spread, tap

    def split(skipped: int) -> Axis:
        phases = map(reads, range(-skipped, period - skipped if is_open(results) else min(period - skipped, results)))
        groups = (list(group) for _, group in itertools.groupby(phases, lambda phase: phase[:2]))
        runs = [Run(len(group), *group[-1], max(stride // dilation, 1)) for group in groups]
        count = ceil_div(results + skipped, period)
        return Axis(runs, count, skipped, tap_step, stride * period // spread, dilation * tap_step // spread)

    def work(split: Axis) -> int:
        return typical(split.length) * sum(
            run.taps * max(run.phases * typical(outputs), _FULL_VECTOR) for run in split.runs
        )

    return min(split(0), split((-1 - low) % period), key=work)
