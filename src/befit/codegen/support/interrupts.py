"""Ctrl-C during a loop in native code.

Python's own handler only takes a note, which nobody reads until the call returns. So for the length of a call on the
main thread, a handler of ours stands in and sets the flag that loops poll. Afterwards the signal is raised again.
"""

import signal

from befit.codegen.llvm import Function, Unit
from befit.codegen.support.tools import atomic_load, atomic_store, call, is_set, is_zero, leave_if, null, zeros

FLAG = "interrupted"
_SIGACTION_BYTES = 256  # more than any C library's structure, which starts with the handler
_SIG_IGN = 1


def define(unit: Unit) -> None:
    zeros(unit, FLAG, 8)
    zeros(unit, "watching", 8)
    zeros(unit, "our_action", _SIGACTION_BYTES)
    zeros(unit, "their_action", _SIGACTION_BYTES)
    _on_interrupt(unit.function("on_interrupt", ["i32"]))
    _watch(unit.function("watch_interrupts", []))
    _unwatch(unit.function("befit_unwatch_interrupts", [], exported=True))


def _on_interrupt(code: Function) -> None:
    with code.when(code.address_of("their_action").load("i64").compare("ne", _SIG_IGN)):
        atomic_store(code.address_of(FLAG), 1)
    code.finish()


def _watch(code: Function) -> None:
    ours = code.address_of("our_action")
    ours.store(code.address_of("on_interrupt"))
    call(code, "i32", "sigaction", int(signal.SIGINT), ours, code.address_of("their_action"))
    atomic_store(code.address_of("watching"), 1)
    code.finish()


def _unwatch(code: Function) -> None:
    """Also called in the child of a fork, which another thread may have made during the watch."""
    leave_if(is_zero(atomic_load(code.address_of("watching"))))
    atomic_store(code.address_of("watching"), 0)
    call(code, "i32", "sigaction", int(signal.SIGINT), code.address_of("their_action"), null(code))
    with code.when(is_set(atomic_load(code.address_of(FLAG)))):
        atomic_store(code.address_of(FLAG), 0)
        call(code, "i32", "raise", int(signal.SIGINT))
    code.finish()
