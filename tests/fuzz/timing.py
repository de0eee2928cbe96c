"""Times large random programs in befit and in XLA, and reports those on which befit is over twice as slow.

    python -m tests.fuzz.timing FIRST_SEED COUNT

Only programs on which XLA takes over a millisecond count. Each time is the best of a few calls. Under
`taskset` with one core it is CPU time, so that the machine need not be quiet.
"""

import argparse
import os
import signal
import statistics
import sys
import time
import timeit
from concurrent.futures.process import BrokenProcessPool

os.environ["BEFIT_FUZZ_LARGE"] = os.environ["BEFIT_NO_CACHE"] = "1"

import jax

import befit
from tests.fuzz.differential import CPU_SECONDS, new_pool, with_its_constants
from tests.fuzz.programs import program

LEAST_SECONDS, MOST_OVER_XLA = 1e-3, 2


def seconds_of(call):
    timer = timeit.Timer(call, timer=time.process_time if len(os.sched_getaffinity(0)) == 1 else time.perf_counter)
    return min(timer.repeat(4 if timer.timeit(1) < 0.02 else 1, number=1))


def times(seed):
    """XLA's and befit's, or None if the program is too quick to count."""
    signal.alarm(CPU_SECONDS)  # a timer on CPU time would make Linux count that time in whole ticks of 4 ms
    with jax.enable_x64():
        function, arguments = program(seed)
        lowered = with_its_constants(jax.jit(lambda *xs: function(*xs)[0], keep_unused=True).trace(*arguments))
        compiled, held = lowered.compile(), jax.device_put(arguments)
        if (theirs := seconds_of(lambda: compiled(*held).block_until_ready())) < LEAST_SECONDS:
            return None
        ours = befit.compile(lowered.as_text().encode())
        time.sleep(0.01)  # let XLA's threads stop spinning
        return theirs, seconds_of(lambda: ours(*arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--all", action="store_true", help="print every program's times")
    options, pool, ratios = parser.parse_args(), new_pool(), []
    seed = options.first_seed - 1
    while len(ratios) < options.count:
        try:
            found = pool.submit(times, seed := seed + 1).result()
        except BrokenProcessPool:
            print(f"seed {seed}: a compiler crashed or did not finish", flush=True)
            found, pool = None, new_pool()
        except befit.Error as error:
            sys.exit(f"seed {seed}: {error}")
        if found:
            ratios.append(found[1] / found[0])
            if options.all or ratios[-1] > MOST_OVER_XLA:
                print(f"seed {seed}: XLA {found[0] * 1e3:.2f} ms, befit {ratios[-1]:.2f} times that", flush=True)
    slow, lead = sum(ratio > MOST_OVER_XLA for ratio in ratios), 1 / statistics.geometric_mean(ratios)
    print(f"{slow} of {len(ratios)} are too slow. The lead's geometric mean is {lead:.2f}")
    return bool(slow)


if __name__ == "__main__":
    sys.exit(main())
