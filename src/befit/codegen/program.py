"""From a module at the end of the stream phase to object code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from befit.codegen import kernels
from befit.codegen.driver import Linkage, emit_entry, emit_function
from befit.codegen.llvm import Unit
from befit.codegen.objects import Effort
from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.codegen.workers import compile_objects
from befit.dialects import flow, func, stream
from befit.dialects.schedules import INLINE
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation
from befit.ir.symbols import Symbols, is_public

_KERNEL_UNITS = 8
"""Enough to keep a few cores busy. The number is fixed, so that a model gives the same bytes on every machine."""

_KERNELS_TO_A_UNIT = 3

_PRODUCTS = {"flow.product", "flow.winograd_input", "flow.winograd_output"}
_PLAIN = {f"stablehlo.{name}" for name in ("add", "clamp", "compare", "maximum", "minimum", "multiply", "select")}
_PLAIN |= {"stablehlo.subtract", "flow.multiply_add"}

_INLINED_DISPATCHES = 256
"""LLVM's time grows with the square of the number of loops that are inlined into one function."""

_CHARGE_OUTSIDE_LOOPS = 8
"""A dispatch that runs only once gains little from inlining, so it counts as this many."""


@dataclass(frozen=True)
class NativeCode:
    objects: list[bytes]
    symbols: dict[str, str]
    """The symbol of each entry, by the entry's name."""
    ptx: bytes = b""


def generate(module: Operation, target: Target, timers: Timers | None = None, sizes: Sequence[str] = ()) -> NativeCode:
    main, linkage, entries = Unit(sizes), Linkage(Symbols(module), timers), dict[str, str]()
    for function in func.functions(module):
        if stream.PLAN in function.attributes:
            emit_function(main, target, function, linkage)
            symbol = emit_entry(main, function, linkage) if is_public(function) else ""
            entries |= {func.name_of(function): symbol} if flow.ENTRY in function.attributes else {}
    return NativeCode(compile_objects(_units(main, target, linkage), target), entries)


def _units(main: Unit, target: Target, linkage: Linkage) -> Iterator[tuple[str, Effort]]:
    """Texts that can be compiled independently, each as soon as it is written.

    The first holds the control flow, with the kernels that are to be inlined into it. The last holds the
    microkernels, which the products of all the others share.
    """
    inlined, microkernels = _inlined_kernels(linkage), Unit()
    groups = [([kernel for kernel in linkage.kernels if kernel in inlined], Effort.FULL)]
    for effort in Effort.FULL, Effort.BRIEF:
        large = [kernel for kernel in linkage.kernels if kernel not in inlined and _effort(kernel, linkage) is effort]
        count = min(len(large[::_KERNELS_TO_A_UNIT]), _KERNEL_UNITS)
        groups += [(large[n::count], effort) for n in range(count)]
    for number, (group, effort) in enumerate(groups):
        unit = Unit(main.sizes) if number else main
        for kernel in group:
            kernels.emit_kernel(unit, microkernels, target, kernel, linkage.kernels[kernel], unit is not main)
        yield unit.text(), effort
    if microkernels.functions:
        yield microkernels.text(), Effort.BRIEF


def _effort(kernel: Operation, linkage: Linkage) -> Effort:
    """Small products in loops, and the many constants of a function such as `exp`, gain from LLVM's hoisting."""
    names = {op.name for op in kernel.body}
    is_plain = names & _PRODUCTS and names & ELEMENTWISE <= _PLAIN
    return Effort.BRIEF if is_plain and not any(linkage.loop_depths[kernel]) else Effort.FULL


def _inlined_kernels(linkage: Linkage) -> set[Operation]:
    """The tiny ones, as far as the budget goes. Those in the deepest loops come first."""
    inlined, budget = set(), _INLINED_DISPATCHES
    for kernel, depths in sorted(linkage.loop_depths.items(), key=lambda item: -max(item[1])):
        charge = sum(1 if depth else _CHARGE_OUTSIDE_LOOPS for depth in depths)
        if charge <= budget and INLINE in kernel.attributes:
            inlined.add(kernel)
            budget -= charge
    return inlined
