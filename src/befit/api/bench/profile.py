"""The time of each dispatch, from a build that reads the clock around it."""

import copy
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from befit.api.bench.scaling import CORES, seconds_saved, tasks_on_offer
from befit.api.cache import file_of
from befit.api.inspection.work import work_of, work_of_ensemble
from befit.codegen.timers import MOST_EVENTS, Timers
from befit.compiler.builds import rebuild
from befit.dialects import func
from befit.formats.model.layout import Build, Scope
from befit.formats.model.reader import ModelFile
from befit.ir import Operation
from befit.runtime.binding import bind
from befit.runtime.entry import StagedEntry
from befit.runtime.function import Function
from befit.runtime.model import Model
from befit.runtime.signature import Signature
from befit.sizes import Facts

_FEWEST_CALLS, _MOST_CALLS = 5, 1000


@dataclass(frozen=True)
class Dispatch:
    kernel: str
    source: str
    ops: list[str]
    results: list[str]
    runs: int
    """In one call."""
    tasks: int
    """The most threads that one run can keep busy."""
    seconds: float
    """Of all those runs together: the median over the calls."""
    gflops: float
    gigabytes_per_second: float


class Profile:
    def __init__(
        self, file: ModelFile, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], threads: int, seconds: float
    ) -> None:
        self._name, self._timers, self._budget = name, Timers(), seconds
        signature = Signature(name, file.description.signatures[name])
        shapes = signature.key(bind(signature, *args, **kwargs))
        models = self._timed_models(file, Scope(name, shapes), 1, threads)
        alone, shared = (functools.partial(Function(each, name), *args, **kwargs) for each in models)
        bounds = [
            [took / (took - seconds_saved(self._forks, cores)) for cores in CORES] for took in self._repeat(alone)
        ]
        self.speedup_bounds = dict(zip(CORES, np.median(bounds, axis=0).tolist()))
        """For some numbers of cores, the most that they could gain over one."""
        sites, calls, spent = len(self._timers.sites), [], []
        for took in self._repeat(shared):
            calls.append(took)
            spent.append(np.bincount(self._events[:, 0], self._events[:, 2] - self._events[:, 1], sites) / 1e9)
        self.seconds = float(np.median(calls))
        """Of a call, the reading of clocks included."""
        self.seconds_outside = float(np.median(calls - np.sum(spent, axis=1)))
        self.is_complete = max(len(self._events), len(self._forks)) < MOST_EVENTS
        runs, medians = np.bincount(self._events[:, 0], minlength=sites), np.median(spent, axis=0)
        tasks = np.ones(sites, np.int64)
        np.maximum.at(tasks, self._forks[:, 0], tasks_on_offer(self._forks[:, 2], self._forks[:, 3]))
        entry = models[-1].entry(name, shapes)
        with Facts(
            entry.sizes.values(shapes) | (entry.stages.found if isinstance(entry, StagedEntry) else {})
        ).in_force():
            self._by_site = {
                site: _dispatch(self._timers.sites[site], int(runs[site]), int(tasks[site]), float(medians[site]))
                for site in dict.fromkeys(self._events[:, 0].tolist())
            }

    def _timed_models(self, file: ModelFile, scope: Scope, *thread_counts: int) -> list[Model]:
        @functools.cache
        def timed_build(file: ModelFile, scope: Scope, cause: str) -> Build:
            return file_of(rebuild(file, scope, self._timers), file.name).builds[0]

        file.check()
        unbuilt = copy.copy(file)
        unbuilt.builds = []
        if any(build.scope == scope for build in file.builds):  # which a call prefers to the general one
            unbuilt.description = file.description._replace(specialised={})
        return [Model(unbuilt, timed_build, threads, verify=True) for threads in thread_counts]

    def _repeat(self, call: Callable[[], object]) -> Iterator[float]:
        """Gives the seconds of each call but a first, while that call's events are at hand."""
        self._record(call)
        end = time.perf_counter() + self._budget
        for number in range(_MOST_CALLS):
            if number < _FEWEST_CALLS or time.perf_counter() < end:
                yield self._record(call)

    def _record(self, call: Callable[[], object]) -> float:
        self._start = time.monotonic_ns()
        call()
        self._end = time.monotonic_ns()
        self._events, self._forks = self._timers.dispatches.take(), self._timers.forks.take()
        return (self._end - self._start) / 1e9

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


def _dispatch(site: tuple[Operation, Operation], runs: int, tasks: int, seconds: float) -> Dispatch:
    op, kernel = site
    work = work_of_ensemble(op) if op.name == "stream.ensemble" else work_of(kernel)
    rate = runs / max(seconds, 1e-9) / 1e9
    name, source = func.name_of(kernel), str(op.location)
    rates = work.flops * rate, work.bytes_moved * rate
    return Dispatch(name, source, work.ops, work.results, runs, tasks, seconds, *rates)
