"""Running a sync function: in program order, up to the first failure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from befit.formats.bef.reader import Body
from befit.runtime.execution import Execution
from befit.runtime.executor.steps import Step
from befit.runtime.routines import CANCELLED, Failure, Pending, Routine, suspendable


class Sync:
    def __init__(self, body: Body, steps: Sequence[Step]) -> None:
        self._body = body
        self._steps = steps

    def call(self, execution: Execution, arguments: list[Any]) -> Routine:
        return suspendable(self._run(execution, arguments), len(self._body.results))

    def _run(self, execution: Execution, arguments: list[Any]) -> Routine:
        registers = []
        for argument in arguments:
            registers.append((yield argument) if type(argument) is Pending else argument)
        for kernel, step in zip(self._body.kernels, self._steps):
            outcome = step.perform(execution, [registers[register] for register in kernel.operands])
            for value in outcome if isinstance(outcome, list) else (yield outcome):
                registers.append((yield value) if type(value) is Pending else value)
                if type(registers[-1]) is Failure:
                    return [registers[-1]] * len(self._body.results)
        return [CANCELLED if execution.is_cancelled else registers[register] for register in self._body.results]
