"""What a call costs beyond its arithmetic, beside XLA, and what a fork and join of the thread pool costs.

    python benchmarks/calls.py

Each figure is the best of several rounds. Every engine is given NumPy arrays and gives NumPy arrays.
"""

import ctypes
import timeit

import jax
import numpy as np

import befit
from befit.codegen.objects import compile_object
from befit.codegen.support import support_objects
from befit.codegen.target import Target
from befit.runtime import cpu
from befit.runtime.convention import Context
from befit.runtime.linker import Library
from befit.runtime.support import process_support

X = np.ones(4, np.float32)
OPEN = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), X.dtype)
MANY = {f"x{number}": X for number in range(20)}
CALLS = {
    "one array": (lambda x: x + 1, X, X),
    "float64 for float32": (lambda x: x + 1, X, X.astype(float)),
    "an open size": (lambda x: x + 1, OPEN, X),
    "a loop, which Ctrl-C can end": (lambda x: jax.lax.while_loop(lambda x: x[0] < 3, lambda x: x + 1, x), X, X),
    "a dict of 20 arrays": (lambda tree: jax.tree.map(lambda x: x + 1, tree), MANY, MANY),
}

ROUNDS = 1000
FORKS = f"""
declare void @parallel_for(ptr, ptr, ptr, i64, i64)
define internal void @task(ptr %closure, i64 %begin, i64 %stop) nounwind {{
start:
  %units = sub i64 %stop, %begin
  br label %step
step:
  %i = phi i64 [0, %start], [%next, %step]
  %next = add i64 %i, 1
  %each = load volatile i64, ptr %closure
  %steps = mul i64 %each, %units
  %more = icmp ult i64 %next, %steps
  br i1 %more, label %step, label %end
end:
  ret void
}}
define void @forks(ptr %context, ptr %closure, i64 %tasks) nounwind {{
start:
  br label %round
round:
  %i = phi i64 [0, %start], [%next, %round]
  call void @parallel_for(ptr %context, ptr @task, ptr %closure, i64 %tasks, i64 1)
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, {ROUNDS}
  br i1 %more, label %round, label %end
end:
  ret void
}}
"""


def microseconds(action, number):
    action()
    return min(timeit.repeat(action, number=number, repeat=7)) / number * 1e6


def compare(name, function, spec, argument):
    jitted = jax.jit(function)
    program = befit.compile(jax.export.export(jitted)(spec))
    ours = microseconds(lambda: program(argument), 5000)
    held = jax.device_put(argument)
    theirs = microseconds(lambda: jax.tree.map(np.asarray, jitted(held)), 500)
    print(f"{name:30} befit {ours:6.2f} us | xla {theirs:6.1f} us | lead {theirs / ours:.1f}x")


def fork_and_join(threads):
    """The time of a dispatch of one short task for each thread, less that of one such task alone."""
    support = process_support(support_objects(cpu.architecture())).library
    library = Library([compile_object(FORKS, Target.host())], {"parallel_for": support.address("befit_parallel_for")})
    forks = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.address("forks"))
    context, steps = np.zeros(len(Context), np.int64), np.array([4000])
    context[Context.THREADS] = threads
    alone, together = (
        microseconds(lambda tasks=tasks: forks(context.ctypes.data, steps.ctypes.data, tasks), 5) / ROUNDS
        for tasks in (1, threads)
    )
    print(f"fork and join of {threads} threads: {together - alone:.2f} us beyond a task of {alone:.2f} us")


if __name__ == "__main__":
    fork_and_join(cpu.usable_cpus())
    for name, case in CALLS.items():
        compare(name, *case)
