"""The runtime's native part: thread pool, memory recycler, the gate to compiled code, and the entry from Python.

It is the same for every model, and each file carries a copy, so that loading needs no compiler. A process links the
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


def support_text(architecture: str) -> str:
    unit = Unit()
    pool.define(unit, architecture)
    float_mode.define(unit, architecture)
    for part in (memory, interrupts, sizes, trees, waves, gate, entry):
        part.define(unit)
    return unit.text()


def support_object(architecture: str) -> bytes:
    """Waits for a thread that is already making it."""
    with _BUILDING:
        return _support_object(architecture)


@functools.cache
def _support_object(architecture: str) -> bytes:
    def compiled() -> bytes:
        return compile_object(support_text(architecture), Target.baseline(architecture), Effort.AS_WRITTEN)

    return cached_bytes(f"support for {architecture} by LLVM {llvm_version_info}", compiled)
