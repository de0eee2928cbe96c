"""Running a function whose order is known ahead: a list of kernels, with no counters and no queue."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from befit.formats.bef.reader import Body
from befit.runtime.execution import Execution
from befit.runtime.executor.steps import Step, route
from befit.runtime.kernels.site import Control
from befit.runtime.routines import Routine


class _Placed(NamedTuple):
    """A step whose registers have become slots. A result takes over the slot of an operand that it outlives."""

    step: Step
    operands: tuple[int, ...]
    results: tuple[int, ...]


_Instruction = tuple[Any, Any, Any, int, tuple[int, ...], _Placed]
"""The function, two operand slots and the result's slot; the slots to empty afterwards; the whole step.

The first four serve the usual kernel, a plain function of up to two operands with one result. What is absent is None.
"""


class Straight:
    def __init__(self, body: Body, steps: Sequence[Step], argument_count: int) -> None:
        self._instructions: list[_Instruction] = []
        order = _dataflow_order(body, argument_count)
        last_uses = {register: index for index in order for register in body.kernels[index].operands}
        last_uses |= dict.fromkeys(body.results, len(steps))
        slots = {register: register for register in range(argument_count)}
        slot_count = argument_count
        free: list[int] = []
        for index in order:
            kernel = body.kernels[index]
            dying = [slots[register] for register in dict.fromkeys(kernel.operands) if last_uses[register] == index]
            for register in kernel.results:
                if not dying and not free:
                    free.append(slot_count)
                    slot_count += 1
                slots[register] = dying.pop(0) if dying else free.pop()
            dying += [slots[register] for register in kernel.results if register not in last_uses]
            free += dying
            operands, results = (tuple([slots[each] for each in group]) for group in (kernel.operands, kernel.results))
            self._instructions.append(self._encode(_Placed(steps[index], operands, results), tuple(dying)))
        self._spare_slots = [None] * (slot_count - argument_count)
        self._results = [slots[register] for register in body.results]

    @staticmethod
    def _encode(placed: _Placed, dying: tuple[int, ...]) -> _Instruction:
        function = placed.step.implementation
        if isinstance(function, Control) or len(placed.operands) > 2 or len(placed.results) != 1:
            return None, None, None, 0, dying, placed
        first, second, *_ = *placed.operands, None, None
        return function, first, second, placed.results[0], dying, placed

    def call(self, execution: Execution, arguments: list[Any]) -> Routine:
        slots = arguments + self._spare_slots
        for function, first, second, result, dying, placed in self._instructions:
            if function is not None and not execution.is_troubled:
                try:
                    if second is not None:
                        slots[result] = function(slots[first], slots[second])
                    elif first is not None:
                        slots[result] = function(slots[first])
                    else:
                        slots[result] = function()
                except Exception as error:
                    slots[result] = execution.fail(placed.step.site.origin, error)
            else:
                outcome = placed.step.perform(execution, list(map(slots.__getitem__, placed.operands)))
                values = outcome if isinstance(outcome, list) else (yield outcome)
                for slot in reversed(placed.results):
                    slots[slot] = values.pop()
            if dying:
                for slot in dying:
                    slots[slot] = None
        return list(map(slots.__getitem__, self._results))


def _dataflow_order(body: Body, argument_count: int) -> Sequence[int]:
    """The order in which one thread would run the kernels by dataflow, if every result came at once."""
    kernels, order = body.kernels, []
    missing = [len(kernel.operands) for kernel in kernels]

    def released_by(registers: Sequence[int]) -> list[int]:
        ready = []
        for user in (user for register in registers for user in body.users[register]):
            missing[user] -= 1
            if not missing[user]:
                ready.append(user)
        return ready

    sources = [index for index, count in enumerate(missing) if not count]
    tasks = deque([(body.stream, sources + released_by(range(argument_count)))])
    while tasks:
        stream, ready = tasks.popleft()
        stack: list[int] = []
        while True:
            stream = route(kernels, ready, stream, stack, lambda *task: tasks.append(task))
            if not stack:
                break
            order.append(stack.pop())
            ready = released_by(kernels[order[-1]].results)
    return order
