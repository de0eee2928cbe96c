"""The runtime's native part, as two objects.

The *core* has the thread pool, the checks of open sizes and the gate to compiled code. It needs only the C library, and
serves calls from Python, XLA and C alike. The other object is the entry from Python, with its memory recycler.

Both are the same for every model, and each file carries a copy, so that loading needs no compiler. A process links the
first copy that it meets. `runtime/support.py` is the Python side.
"""

import functools
import os
import threading

from llvmlite.binding import llvm_version_info

from befit.cache import cached_bytes
from befit.codegen.llvm import Unit
from befit.codegen.objects import Effort, compile_object
from befit.codegen.support import entry, float_mode, gate, interrupts, memory, pool, sizes, trees, waves
from befit.codegen.target import Target

_BUILDING = threading.Lock()
os.register_at_fork(before=_BUILDING.acquire, after_in_parent=_BUILDING.release, after_in_child=_BUILDING.release)


@functools.cache
def support_texts(architecture: str) -> list[str]:
    core, python = Unit(), Unit()
    pool.define(core, architecture)
    float_mode.define(core, architecture)
    for part in (sizes, waves, gate):
        part.define(core)
    for part in (memory, interrupts, trees, entry):
        part.define(python)
    return [core.text(), python.text()]


def support_objects(architecture: str) -> list[bytes]:
    """The core comes first. Waits for a thread that is already making them."""
    with _BUILDING:
        return [_support_object(architecture, number) for number in range(2)]


@functools.cache
def _support_object(architecture: str, number: int) -> bytes:
    def compiled() -> bytes:
        return compile_object(support_texts(architecture)[number], Target.baseline(architecture), Effort.AS_WRITTEN)

    return cached_bytes(f"support {number} for {architecture} by LLVM {llvm_version_info}", compiled)
