"""The plain C calling convention between the runtime and generated code.

    int32_t entry(Context *context, void **buffers);
    void parallel_for(Context *context, Task *task, void *closure, int64_t count, int64_t grain);
    typedef void Task(void *closure, int64_t begin, int64_t end);

`buffers` holds the `Buffer` slots, then the arguments, then the results. All are dense and row-major, and none is
assumed to be aligned but the first three, which are aligned to `ALIGNMENT`. Arguments are never written to, and
results overlap nothing, except that a result which is tied to a donated argument starts out as that argument.

`parallel_for` calls `task` on disjoint ranges that cover range(count), and returns when all have run. `grain`, at least
1, is the fewest units that are worth a task, and no range but the whole is shorter. Where the ranges are cut differs
from run to run, so no result may depend on it. One thread gets the whole range in one call. A task may call
`parallel_for` itself.

An entry is called through `befit_run` (`codegen/support/gate.py`), which gives it its stack and floating-point mode.
"""

import enum

ABI = 7
"""Changes whenever code from an older befit would not fit this runtime; such a file is then compiled again."""

ALIGNMENT = 64

TASK_STACK_BYTES = 1 << 19
"""About the most stack that a kernel takes for scratch memory, unless a person has scheduled it."""

SCRATCH_ON_STACK_BYTES = 3 << 17
"""So much of a library kernel's scratch memory lies on the stack, and the rest in its workspace."""

STACK_BYTES = 4 << 20
"""The stack that compiled code may count on, in any thread, with all that it calls."""


class Buffer(enum.IntEnum):
    WEIGHTS = 0
    DERIVED_CONSTANTS = 1
    ARENA = 2


class Context(enum.IntEnum):
    """The pointer-sized fields of the context, by position."""

    PARALLEL_FOR = 0
    CANCELLED = 1
    """Points to a 32-bit flag that loops poll."""
    LAPACK = 2
    """Points to a table of function pointers, or is null."""
    THREADS = 3
    """How many threads `parallel_for` may use, the caller included. Results must not depend on it."""
    CALL_HOST = 4
    """`int32_t call_host(Context *, const char *site, void **buffers)`, which gives a `Status`; or null.

    `site` describes a callback in JSON, and `buffers` holds its operands and then its results.
    """
    MESSAGE = 5
    """Is set to a string that says why, by whoever gives `Status.FAILED`."""
    SIZES = 6
    """Points to the value of each open size, as an `int64_t`, in the order that the build lists them."""


class Status(enum.IntEnum):
    DONE = 0
    CANCELLED = 1
    OUT_OF_MEMORY = 2
    """The gate found no memory for a stack, and ran nothing."""
    FAILED = 3
    """A check of the program has failed, or a callback has raised an exception."""
