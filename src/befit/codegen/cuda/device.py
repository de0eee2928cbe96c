"""The code on the GPU: a `ptx_kernel` for each dispatch, ensemble and fill that the host starts.

Kernels and the functions of members are written as for a CPU. Only `parallel_for` differs: every thread runs the whole
kernel, and takes the units that are its own. So the context has the thread's number in the place of that function.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from befit.codegen import kernels
from befit.codegen.cuda import libm
from befit.codegen.driver import Driver, Linkage, emit_entry, emit_function
from befit.codegen.ensembles import emit_task, units_of
from befit.codegen.kernels.frame import own_units
from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.target import Target
from befit.dialects import flow
from befit.ir import Operation
from befit.ir.symbols import Symbols, is_public
from befit.kernels.library import library_op_of
from befit.kernels.stages import stages_of
from befit.runtime.convention import Context
from befit.runtime.cuda.convention import kernel_name

_MOST_WORDS = 512
"""A kernel's parameters have 4 KB."""
_IN_PASSES = ("stablehlo.fft", "stablehlo.scatter", "stablehlo.select_and_scatter")
"""These work outside their one `parallel_for` too, or have several. So they get one thread."""
_TURNS_TO_A_POLL = 256


class Kernel(NamedTuple):
    number: int
    threads: int
    """As many as it can use."""


class _MemberDriver(Driver):
    def __init__(self, code: Function, target: Target, linkage: Linkage, timers: None) -> None:
        super().__init__(code, target, linkage, timers)
        self._turns = code.variable(code.constant("i32", 0))

    def leave_if_cancelled(self) -> None:
        """The flag is hundreds of cycles away."""
        self._turns.set(turns := self._turns.get() + 1)
        with self.code.when((turns & _TURNS_TO_A_POLL - 1).compare("eq", 0), rarely=True):
            super().leave_if_cancelled()

    def copy(self, source: Register, target: Register, length: int) -> None:
        """LLVM would copy single bytes, not knowing better. It drops the test where it does know."""
        code = self.code
        bits = source.cast("ptrtoint", "i64") | target.cast("ptrtoint", "i64") | length
        for scalar, size, is_due in ("i32", 4, (bits & 3).compare("eq", 0)), ("i8", 1, (bits & 3).compare("ne", 0)):
            with code.when(is_due), code.loop(0, length, size) as offset:
                target.offset(offset).store(source.offset(offset).load(scalar))


class DeviceCode:
    def __init__(self, target: Target, symbols: Symbols, sizes: Sequence[str]) -> None:
        self._target, self._unit, self._linkage = target, Unit(sizes, is_aligned=True), Linkage(symbols)
        self._launches: dict[Hashable, Kernel] = {}
        self._forks: dict[Operation, list[int]] = {}

    def dispatch(self, kernel: Operation) -> Kernel:
        """Takes the operands and the results."""
        if kernel not in self._launches:
            symbol, forks = self._linkage.kernel(kernel, 0), self._emit_kernel(kernel)
            is_shared = len(forks) == 1 and bool(stages_of(kernel) or library_op_of(kernel).name not in _IN_PASSES)
            count = len(kernel.body.arguments) + len(flow.tied_operands(kernel))
            with self._launch(kernel, kernel, count, forks[0] if is_shared else 1) as (context, pointers):
                context.code.call(symbol, [context, *pointers], "void")
        return self._launches[kernel]

    def ensemble(self, op: Operation, count: int) -> Kernel:
        """Takes what the tile's entry does, for the first member."""
        entry = self._linkage.entry(self._linkage.symbols.callee(op))
        with self._launch(op, op, count, units_of(op)) as (context, pointers):
            code, closure = context.code, context.code.words([*pointers, context])
            with own_units(context, units_of(op)) as unit:
                code.call(emit_task(self._unit, f"{code.name}.task", op, entry), [closure, unit, unit + 1], "void")
        return self._launches[op]

    def fill(self, op: Operation, length: int, pattern: bytes) -> Kernel:
        """Takes the target."""
        if (key := (length, pattern)) not in self._launches:
            with (
                self._launch(key, op, 1, length // len(pattern)) as (context, (target,)),
                own_units(context, length // len(pattern)) as unit,
            ):
                target.offset(unit * len(pattern)).store(context.code.constants("i8", list(pattern)))
        return self._launches[key]

    @contextmanager
    def _launch(
        self, key: Hashable, op: Operation, count: int, threads: int
    ) -> Iterator[tuple[Register, list[Register]]]:
        """Gives the context and the buffers."""
        sizes, number = len(self._unit.sizes), len(self._launches)
        if (total := 1 + sizes + count) > _MOST_WORDS:
            raise op.error(f"has {count} arrays, and a kernel on a GPU takes at most {_MOST_WORDS - 1 - sizes}")
        self._launches[key], type = Kernel(number, threads), f"[{total} x i64]"
        code = Function(self._unit, kernel_name(number), [type], "void", "define ptx_kernel {} nounwind #0")
        self._unit.functions[code.name] = code
        with code.at_start():  # open sizes are read from the context there
            words = [code.value(f"extractvalue {type} {code.arguments[0].name}, {at}", "i64") for at in range(total)]
            code.context = context = code.stack_bytes(8 * len(Context), 8)
            table = code.words(words[1 : 1 + sizes])
            thread, block, width, blocks = (
                code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", [], "i32").resize("i64", signed=False)
                for name in ("tid", "ctaid", "ntid", "nctaid")
            )
            fields = {
                Context.PARALLEL_FOR: block * width + thread,
                Context.CANCELLED: words[0].cast("inttoptr", "ptr"),
                Context.THREADS: blocks * width,
                Context.SIZES: table,
            }
            for field, value in fields.items():
                context.offset(field, "ptr").store(value)
        yield context, [word.cast("inttoptr", "ptr") for word in words[1 + sizes :]]
        code.finish()

    def _emit_kernel(self, kernel: Operation) -> list[int]:
        if kernel not in self._forks:
            symbol = self._linkage.kernels[kernel]
            self._forks[kernel] = kernels.emit_kernel(self._unit, self._unit, self._target, kernel, symbol, False)
        return self._forks[kernel]

    def text(self) -> str:
        """With all that the launches call."""
        for function in self._linkage.mentioned():
            emit_function(self._unit, self._target, function, self._linkage, _MemberDriver)
            if is_public(function):
                emit_entry(self._unit, function, self._linkage, exported=False)
        for kernel in self._linkage.kernels:
            self._emit_kernel(kernel)
        libm.define_called(self._unit)
        # A member's state stays in registers only if its functions become one. Cold ones stay apart.
        return self._unit.text().replace(" noinline #0", " #0")
