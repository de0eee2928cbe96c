"""Compiled code as XLA calls it. This needs no JAX: `api/jax` brings the two together."""

import ctypes
import os
import signal
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from befit.files import Chunk
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import Build
from befit.formats.model.storage import address_of
from befit.runtime import lapack
from befit.runtime.convention import Buffer
from befit.runtime.entry import Code, Nodes, bytes_of
from befit.runtime.linker import Library
from befit.runtime.model import thread_count
from befit.runtime.plan import plan_of
from befit.runtime.signature import Signature
from befit.runtime.support import process_support, python_api
from befit.runtime.xla.callbacks import Callbacks
from befit.runtime.xla.structures import Linked, Process, Ticket

_SUPPORT = ("befit_run", "befit_parallel_for", "befit_malloc", "befit_free")
_POINTER = ctypes.c_void_p


class Handler:
    """The process's one copy of `codegen/support/xla.py`, which lasts until the process ends."""

    def __init__(self, code: Chunk, support: Sequence[Chunk]) -> None:
        self._library = Library([code], {name: process_support(support).library.address(name) for name in _SUPPORT})
        self.address = self._library.address("befit_xla_handler")
        self.identity = int.from_bytes(os.urandom(7))
        self.threads = thread_count(None)
        self.tickets: list[Ticket] = []
        self._take_over = self._take_over_interrupts
        self._process = Process.from_address(self._library.address("befit_xla_process"))
        self._process.identity, self._process.main_thread = self.identity, threading.main_thread().ident
        self._process.take_over_interrupts = id(self._take_over)
        python_api("Py_IncRef", None, ctypes.py_object)(self)

    def _take_over_interrupts(self, *_: int) -> None:
        """Put our handler of SIGINT in the place of Python's, whose work it does too.

        It also ends running loops, but only if Ctrl-C means `KeyboardInterrupt`: a program that has a handler of its
        own may want the call's results.
        """
        ours = self._library.address("befit_xla_on_interrupt")
        current = python_api("PyOS_getsig", _POINTER, ctypes.c_int)(signal.SIGINT)
        if current == ours or _is_part_of_python(current):
            self._process.interrupts_cancel = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            python_api("PyOS_setsig", _POINTER, ctypes.c_int, _POINTER)(signal.SIGINT, ours)
            current = ours
        self._process.known_handler = current


def _is_part_of_python(function: int | None) -> bool:
    """Another library may have a handler of its own, which must stay."""

    def home_of(address: Any) -> int | None:
        info = (_POINTER * 4)()  # a `Dl_info`, whose second field is where the file is loaded
        return info[1] if ctypes.CDLL(None).dladdr(ctypes.cast(address, _POINTER), info) else None

    return home_of(function) == home_of(ctypes.pythonapi.PyOS_getsig)


class XlaProgram:
    """The function "main" of a build that holds its own weights. XLA may call it for as long as this object lives."""

    def __init__(self, handler: Handler, build: Build, name: str, callbacks: Sequence[Callable[..., Any]]) -> None:
        library, signature = Library(build.objects), Signature("main", build.signatures["main"])
        code = Code(build, library, lapack.table() if library.defines(lapack.MARKER) else 0, build.constants[0])
        plan = plan_of(BefFile(build.host[0], name), signature, {})
        leaves = [*signature.arguments.values(), *signature.results.values()]
        nodes, served = Nodes(plan, leaves), Callbacks(callbacks)
        slots = (ctypes.c_int64 * len(leaves))(*(nodes.slots[leaf] for leaf in leaves))
        sizes = (ctypes.c_int64 * len(signature.results))(*map(bytes_of, signature.results.values()))
        linked = Linked(
            entry=code.address(plan.waves[0][0].entry) if plan.is_one_launch else None,
            waves=None if plan.is_one_launch else nodes.waves(code),
            constants=address_of(build.constants[0]),
            lapack=code.lapack,
            threads=handler.threads,
            has_loops=plan.has_loops,
            arena_size=plan.arena_size,
            slot_count=len(Buffer) + len(nodes.slots),
            slots=ctypes.addressof(slots),
            result_bytes=ctypes.addressof(sizes),
            callbacks=id(served),
        )
        self._kept = code, nodes, served, slots, sizes, linked
        ties = [each["tied_operands"] for each in build.statistics.values() if "tied_operands" in each]
        self.tied_arguments: list[int] = ties[0] if ties else [-1] * len(signature.results)
        """For each result, the argument that must lie there when the call starts, or -1."""
        self.ticket = Ticket(program=ctypes.addressof(linked))
        self.attributes = {"process": handler.identity, "ticket": ctypes.addressof(self.ticket)}
        """Those of the custom call."""
        handler.tickets.append(self.ticket)
        weakref.finalize(self, setattr, self.ticket, "program", None).atexit = False
