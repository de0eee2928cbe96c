"""What this process may use of its machine: which instructions, and how many CPUs."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from befit.runtime.features import detect


def architecture() -> str:
    return os.uname().machine


@functools.cache
def features() -> frozenset[str]:
    return detect(architecture())


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that the process may run on, or fewer if a control group gives it less time than that."""
    return max(1, math.ceil(min([len(os.sched_getaffinity(0)), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.strip().split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1, version 2
        group, top = Path(path.lstrip("/")), root / "sys/fs/cgroup"
        # A hierarchy of version 1 may be listed as `cpuacct,cpu` and mounted as `cpu,cpuacct`.
        mounts = [mount for mount in top.glob("*cpu*") if "cpu" in mount.name.split(",")] if controllers else [top]
        for folder in (mount / level for mount in mounts for level in (group, *group.parents)):
            words = [word for name in names for text in _lines(folder / name) for word in text.split()]
            if len(words) == 2 and words[0].isdigit():
                yield int(words[0]) / int(words[1])


def _lines(path: Path) -> Iterator[str]:
    try:
        with open(path) as file:
            yield from file
    except OSError:
        return
