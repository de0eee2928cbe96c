"""Running a function in dataflow order: each kernel counts its missing operands, and is ready at zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from befit.formats.bef.reader import Body
from befit.runtime.execution import Execution
from befit.runtime.executor.steps import Step, route
from befit.runtime.routines import Pending, Routine

_UNSET: Any = object()


class Dataflow:
    """What all calls of one function start from."""

    def __init__(self, body: Body, steps: Sequence[Step]) -> None:
        self.body = body
        self.steps = steps
        self.sources = [index for index, kernel in enumerate(body.kernels) if not kernel.operands]
        self.operand_counts = [len(kernel.operands) for kernel in body.kernels]
        self.use_counts = list(map(len, body.users))
        for register in body.results:
            self.use_counts[register] += 1

    def call(self, execution: Execution, arguments: list[Any]) -> Routine:
        """Run the first stream as far as it goes. Results that have not come by then are pending."""
        frame = _Frame(self, execution)
        yield from frame.run(self.body.stream, [], list(self.sources), range(len(arguments)), list(arguments))
        return frame.take_results()


class _Frame:
    """One call. Several threads may run its streams at once."""

    __slots__ = ("execution", "function", "missing", "promised", "registers", "uses")

    def __init__(self, function: Dataflow, execution: Execution) -> None:
        self.function = function
        self.execution = execution
        self.registers: list[Any] = [_UNSET] * function.body.register_count
        self.missing = function.operand_counts.copy()
        self.uses = function.use_counts.copy()
        self.promised: dict[int, Pending] = {}
        """The function's results that the caller already holds, by register."""

    def run(
        self, stream: int, stack: list[int], ready: list[int], outputs: Iterable[int], values: list[Any]
    ) -> Routine:
        """Set the registers `outputs`, then run kernels until the stream has none that is ready."""
        kernels, steps, execution = self.function.body.kernels, self.function.steps, self.execution
        while True:
            yield from self._publish(stream, outputs, values, ready)
            stream = route(kernels, ready, stream, stack, self._defer)
            if not stack:
                return
            index = stack.pop()
            outcome = steps[index].perform(execution, operands := self._take(kernels[index].operands))
            values = outcome if isinstance(outcome, list) else (yield outcome)
            _release(operands)
            outputs, ready = kernels[index].results, []

    def _publish(self, stream: int, outputs: Iterable[int], values: list[Any], ready: list[int]) -> list[Routine]:
        """Move values into registers and note the kernels that this makes ready. Gives the promises to keep."""
        users, missing, kept = self.function.body.users, self.missing, []
        with self.execution.lock:
            for register, value in zip(outputs, values):
                if type(value) is Pending:
                    if value.subscribe(partial(self._resume, stream, register)):
                        continue
                    value = value.value
                if register in self.promised:
                    kept.append(self.promised.pop(register).resolve(value))
                if self.uses[register]:
                    self.registers[register] = value
                for user in users[register]:
                    missing[user] -= 1
                    if not missing[user]:
                        ready.append(user)
        values.clear()
        return kept

    def _resume(self, stream: int, register: int, value: Any) -> Routine:
        return self.run(stream, [], [], [register], [value])

    def _defer(self, stream: int, kernels: list[int]) -> None:
        self.execution.enqueue(self.run(stream, kernels, [], (), []))

    def _take(self, registers: Sequence[int]) -> list[Any]:
        """Read registers, emptying each at its last use so that its value can be freed."""
        values = [self.registers[register] for register in registers]
        with self.execution.lock:
            self._count_uses(registers)
        return values

    def _count_uses(self, registers: Sequence[int]) -> None:
        for register in registers:
            self.uses[register] -= 1
            if not self.uses[register]:
                self.registers[register] = None

    def take_results(self) -> list[Any]:
        registers = self.function.body.results
        with self.execution.lock:
            self.promised = {register: Pending() for register in registers if self.registers[register] is _UNSET}
            results = [self.promised.get(register) or self.registers[register] for register in registers]
            self._count_uses(registers)
        return results


def _release(values: list[Any]) -> None:
    """Drop values from the first to the last, where `clear` would go backwards."""
    values.reverse()
    values.clear()
