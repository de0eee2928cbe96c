"""The time of each dispatch, from a build that reads the clock around it."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from befit.api.cache import file_of
from befit.api.inspection.work import work_of
from befit.codegen.timers import MOST_EVENTS, Timers
from befit.compiler.builds import rebuild
from befit.dialects import func
from befit.formats.model.layout import Build, Scope
from befit.formats.model.reader import ModelFile
from befit.ir import Operation
from befit.runtime.function import Function
from befit.runtime.model import Model

_FEWEST_CALLS, _MOST_CALLS = 5, 1000


@dataclass(frozen=True)
class Dispatch:
    kernel: str
    source: str
    ops: list[str]
    results: list[str]
    runs: int
    """In one call."""
    seconds: float
    """Of all those runs together: the median over the calls."""
    gflops: float
    gigabytes_per_second: float


class Profile:
    def __init__(
        self, file: ModelFile, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], threads: int, seconds: float
    ) -> None:
        self._name, self._timers = name, Timers()
        function = self._timed_function(file, threads)
        function(*args, **kwargs)
        self._timers.take()
        sites = len(self._timers.sites)
        calls: list[float] = []
        spent, end = [], time.perf_counter() + seconds
        while len(calls) < _FEWEST_CALLS or (time.perf_counter() < end and len(calls) < _MOST_CALLS):
            self._start = time.monotonic_ns()
            function(*args, **kwargs)
            self._end, self._events = time.monotonic_ns(), self._timers.take()
            calls.append((self._end - self._start) / 1e9)
            spent.append(np.bincount(self._events[:, 0], self._events[:, 2] - self._events[:, 1], sites) / 1e9)
        self.seconds = float(np.median(calls))
        """Of a call, the reading of clocks included."""
        self.seconds_outside = float(np.median(calls - np.sum(spent, axis=1)))
        self.is_complete = len(self._events) < MOST_EVENTS
        runs, medians = np.bincount(self._events[:, 0], minlength=sites), np.median(spent, axis=0)
        self._by_site = {
            site: _dispatch(self._timers.sites[site], int(runs[site]), float(medians[site]))
            for site in dict.fromkeys(self._events[:, 0].tolist())
        }

    def _timed_function(self, file: ModelFile, threads: int) -> Function:
        def timed_build(file: ModelFile, scope: Scope) -> Build:
            return file_of(rebuild(file, scope, self._timers), file.name).builds[0]

        file.check()
        unbuilt = copy.copy(file)
        unbuilt.builds = []
        return Function(Model(unbuilt, timed_build, threads, verify=True), self._name)

    @property
    def dispatches(self) -> list[Dispatch]:
        """Those that ran, in the order of their first runs."""
        return list(self._by_site.values())

    def trace(self) -> dict[str, Any]:
        """The last call in Chrome's Trace Event Format, whose times are in microseconds."""

        def event(name: str, start: int, end: int, details: dict[str, Any]) -> dict[str, Any]:
            times = {"ts": (start - self._start) / 1e3, "dur": (end - start) / 1e3}
            return {"name": name, "ph": "X", "pid": 1, "tid": 1, **times, "args": details}

        details = {
            site: {"source": each.source, "ops": ", ".join(each.ops), "results": ", ".join(each.results)}
            for site, each in self._by_site.items()
        }
        events = [event(self._name, self._start, self._end, {})]
        for site, start, end in self._events.tolist():
            events.append(event(self._by_site[site].kernel, start, end, details[site]))
        return {"traceEvents": events, "displayTimeUnit": "ns"}


def _dispatch(site: tuple[Operation, Operation], runs: int, seconds: float) -> Dispatch:
    op, kernel = site
    work, rate = work_of(kernel), runs / max(seconds, 1e-9) / 1e9
    name, source = func.name_of(kernel), str(op.location)
    return Dispatch(name, source, work.ops, work.results, runs, seconds, work.flops * rate, work.bytes_moved * rate)
