"""How a build for a GPU works with the runtime.

Its entries are native code for the host, as in any build, but every address in `buffers` is one on the device. So they
only work out addresses and run loops and branches, and ask the runtime for all else through `Context.CALL_HOST`. Its
`buffers` are then a `Request` and that request's words.

A kernel's one parameter is an array of words: the address of the flag that cancels it, the open sizes, and its buffers.
"""

import enum

from befit.runtime.convention import Context

FEATURE = "cuda"
"""Among the features of a build's key, it says that the build needs a GPU."""
OLDEST = 7, 5
"""The compute capability that the PTX is for. The driver compiles it for any later one."""

CONTROL = len(Context)
"""One more field of the context: the device's address of the flag that cancels kernels. `SLOTS_BYTES` follow the
flag from `SLOTS` on, through which tensors in registers pass to kernels and back."""
SLOTS, SLOTS_BYTES = 256, 1 << 18


class Request(enum.IntEnum):
    LAUNCH = 0
    """The kernel's number, the threads that it can use, and the address of its parameter."""
    COPY = 1
    """Within the device. This and the next two take a target, a source and the bytes."""
    READ = 2
    WRITE = 3


def kernel_name(number: int) -> str:
    return f"launch{number}"
