"""What this process may use of its machine: which instructions, and how many CPUs."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

FEATURES = {
    "x86_64": {
        "sse3": "pni", "ssse3": "ssse3", "sse4.1": "sse4_1", "sse4.2": "sse4_2", "popcnt": "popcnt",
        "avx": "avx", "avx2": "avx2", "fma": "fma", "f16c": "f16c", "bmi": "bmi1", "bmi2": "bmi2", "lzcnt": "abm",
        "avx512f": "avx512f", "avx512bw": "avx512bw", "avx512cd": "avx512cd", "avx512dq": "avx512dq",
        "avx512vl": "avx512vl",
    },
    "aarch64": {"neon": "asimd"},
}  # fmt: skip
"""The only extensions that generated code ever uses: LLVM's name for each, and Linux's."""


def architecture() -> str:
    return os.uname().machine


@functools.cache
def features() -> frozenset[str]:
    flags = next((line.split() for line in _lines("/proc/cpuinfo") if line.startswith(("flags", "Features"))), [])
    return frozenset(name for name, flag in FEATURES.get(architecture(), {}).items() if flag in flags)


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that the process may run on, or fewer if a control group gives it less time than that."""
    return max(1, math.ceil(min([len(os.sched_getaffinity(0)), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.strip().split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1, version 2
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            words = [word for name in names for text in _lines(folder / name) for word in text.split()]
            if len(words) == 2 and words[0].isdigit():
                yield int(words[0]) / int(words[1])


def _lines(path: str | Path) -> Iterator[str]:
    try:
        with open(path) as file:
            yield from file
    except OSError:
        return
