"""The cost of a kernel in the executor, against a plain Python call, and how emission grows with a program's size.

    python benchmarks/bef.py

Times are the least CPU time of several runs. The exit status is 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable

from befit.formats import text
from befit.formats.bef.emitter import emit
from befit.formats.bef.reader import BefFile
from befit.runtime.executor import Executable
from befit.runtime.kernels.registry import KernelRegistry

CHAIN_LENGTH = 10_000
MOST_CALLS_PER_KERNEL = 4
MOST_GROWTH_FOR_TENFOLD = 12


def least_times(*works: Callable[[], object], runs: int) -> list[float]:
    """The works take turns, so that a change in the machine's speed touches them all."""
    times = [float("inf")] * len(works)
    for _ in range(runs):
        for index, work in enumerate(works):
            start = time.process_time()
            work()
            times[index] = min(times[index], time.process_time() - start)
    return times


def chain(length: int, kernel: str = "tfrt.add.i32") -> str:
    steps = "".join(f'%v{index + 1} = "{kernel}"(%v{index}, %one) : (i32, i32) -> i32\n' for index in range(length))
    return f"func.func @main(%v0: i32) -> i32 {{ %one = tfrt.constant.i32 1\n{steps} tfrt.return %v{length} : i32 }}"


def add(left: int, right: int) -> int:
    return left + right


def plain_calls(function: Callable[[int, int], int] = lambda left, right: left) -> None:
    """The yardstick is a function that does nothing."""
    for _ in range(CHAIN_LENGTH):
        function(0, 1)


def calls_per_kernel(kernel: str) -> float:
    kernels = KernelRegistry()
    kernels.add("user.add", add)
    main = Executable(BefFile(emit(text.parse(chain(CHAIN_LENGTH, kernel)))), kernels).functions["main"]
    assert main(0) == CHAIN_LENGTH
    executor, python = least_times(lambda: main(0), plain_calls, runs=200)
    return executor / python


def emission_growth() -> float:
    small, large = (text.parse(chain(length)) for length in (CHAIN_LENGTH, 10 * CHAIN_LENGTH))
    small_time, large_time = least_times(lambda: emit(small), lambda: emit(large), runs=5)
    return large_time / small_time


def main() -> int:
    rows = [
        ("Python calls per built-in kernel", calls_per_kernel("tfrt.add.i32"), MOST_CALLS_PER_KERNEL),
        ("Python calls per registered kernel", calls_per_kernel("user.add"), MOST_CALLS_PER_KERNEL),
        ("emitting 100,000 ops over 10,000", emission_growth(), MOST_GROWTH_FOR_TENFOLD),
    ]
    for name, ratio, target in rows:
        print(f"{name:36} {ratio:5.2f}  (target {target})")
    return int(any(ratio > target for _, ratio, target in rows))


if __name__ == "__main__":
    sys.exit(main())
