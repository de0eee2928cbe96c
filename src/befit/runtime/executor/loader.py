"""Loading: binds every kernel of a file to its implementation, and chooses how each function runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from befit.errors import Error
from befit.formats.bef.layout import FunctionKind
from befit.formats.bef.reader import NO_LOCATION, BefFile, Body, Function, Kernel
from befit.runtime.execution import Execution
from befit.runtime.executor.calls import HostFunction
from befit.runtime.executor.dataflow import Dataflow
from befit.runtime.executor.steps import Step
from befit.runtime.executor.straight import Straight
from befit.runtime.executor.sync import Sync
from befit.runtime.kernels.registry import BUILT_IN, KernelRegistry
from befit.runtime.kernels.site import UNKNOWN_TYPE, Control, Site
from befit.runtime.routines import Routine


class Executable:
    """A BEF file that is ready to run. Whatever can be wrong with a file is found here, and not during a call."""

    def __init__(self, file: BefFile, kernels: KernelRegistry | None = None, threads: int = 1) -> None:
        kernels = KernelRegistry() if kernels is None else kernels
        loaded = [_Loaded(function, _body(file, function)) for function in file.functions]
        _require_kernels(file, loaded, kernels)
        shared: dict[Any, Any] = {}
        for each in loaded:
            types = _register_types(file, each)
            for kernel in each.body.kernels:
                file.location(kernel.location)  # a damaged one must not wait for an error to need it
                operands, results = (
                    tuple([types[one] for one in group]) for group in (kernel.operands, kernel.results)
                )
                site = Site(file, kernel, operands, results, tuple(loaded[one] for one in kernel.functions), shared)
                each.steps.append(Step(site, kernels[kernel.name](site)))
        _mark_late_functions(loaded, threads)
        self.functions = {each.function.name: HostFunction(each, threads) for each in loaded if each.function.name}


class _Loaded:
    def __init__(self, function: Function, body: Body) -> None:
        self.function = function
        self.body = body
        self.steps: list[Step] = []
        self.is_late = False

    @cached_property
    def call(self) -> Callable[[Execution, list[Any]], Routine]:
        if self.function.kind == FunctionKind.SYNC:
            return Sync(self.body, self.steps).call
        if self.is_late:
            return Dataflow(self.body, self.steps).call
        return Straight(self.body, self.steps, len(self.function.argument_types)).call


def _body(file: BefFile, function: Function) -> Body:
    """A native function gets a body of one kernel, which has the function's name."""
    if function.kind != FunctionKind.NATIVE:
        return file.body(function)
    count = len(function.argument_types)
    results = tuple(range(count, count + len(function.result_types)))
    kernel = Kernel(function.name, tuple(range(count)), results, (), (), 0, NO_LOCATION)
    return Body([kernel], results, count + len(results), [[0]] * count + [[]] * len(results), 0, NO_LOCATION)


def _register_types(file: BefFile, loaded: _Loaded) -> tuple[str, ...]:
    function = loaded.function
    if function.kind == FunctionKind.NATIVE:
        return function.argument_types + function.result_types
    unknown = (UNKNOWN_TYPE,) * (loaded.body.register_count - len(function.argument_types))
    return file.register_types.get(function.number, function.argument_types + unknown)


def _require_kernels(file: BefFile, loaded: list[_Loaded], kernels: KernelRegistry) -> None:
    unknown = [kernel for each in loaded for kernel in each.body.kernels if kernel.name not in kernels]
    if unknown:
        first, *others = dict.fromkeys(f"'{kernel.name}'" for kernel in unknown)
        rest = f" (nor are {', '.join(others[:8])}{', ...' * (len(others) > 8)})" if others else ""
        raise Error(f"{file.place(unknown[0].location)}: unknown kernel {first}: it is not registered{rest}")


def _mark_late_functions(loaded: list[_Loaded], threads: int) -> None:
    """A function can be late if a kernel of it can, if it is worth several threads, or if one that it calls can."""
    callers: list[list[int]] = [[] for _ in loaded]
    for each in loaded:
        for callee in (callee for kernel in each.body.kernels for callee in kernel.functions):
            callers[callee].append(each.function.number)

    def with_callers(functions: Iterable[_Loaded]) -> set[int]:
        pending = [each.function.number for each in functions]
        found = set(pending)
        while pending:
            new = set(callers[pending.pop()]) - found
            found |= new
            pending += new
        return found

    # Built-in kernels hold the interpreter's lock, so only streams that reach other kernels gain from a thread.
    custom = with_callers(each for each in loaded if any(one.name not in BUILT_IN for one in each.body.kernels))

    def is_late(each: _Loaded) -> bool:
        busy = {
            one.stream for one in each.body.kernels if one.name not in BUILT_IN or custom.intersection(one.functions)
        }
        controls = (step.implementation for step in each.steps if isinstance(step.implementation, Control))
        return (threads > 1 and len(busy) > 1) or any(control.is_late for control in controls)

    for number in with_callers(filter(is_late, loaded)):
        loaded[number].is_late = True
