"""The `tfrt.*` kernels that call functions: calls, branches and loops.

Each checks at load that its callees' signatures fit, so nothing is checked while a program runs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from befit.errors import Error
from befit.runtime.execution import Execution
from befit.runtime.kernels.site import CHAIN, Callee, Control, Implementation, Site
from befit.runtime.routines import CANCELLED, Failure, Pending, Routine, resolve_all, suspendable

_ITERATIONS_AHEAD = 32
"""How far a counted loop runs ahead of late results before it waits for them."""


def binders() -> Iterator[tuple[str, Callable[[Site], Implementation]]]:
    yield "tfrt.call", _call
    yield "tfrt.if", _if
    yield "tfrt.cond", _if
    yield "tfrt.case", _case
    yield "tfrt.while", _while
    yield "tfrt.repeat.i32", _repeat
    yield "tfrt.once", _once
    yield "tfrt.parallel_for.i32", _parallel_for
    yield "tfrt.parallel_call.i32", _parallel_for


def _callees(site: Site, count: int, arguments: Sequence[str], results: Sequence[str]) -> Sequence[Callee]:
    site.expect_count("function", site.callees, count)
    for callee in site.callees:
        site.expect_types("callee argument", callee.function.argument_types, arguments)
        site.expect_types("callee result", callee.function.result_types, results)
    return site.callees


def _operands_after(site: Site, *leading: str) -> Sequence[str]:
    site.expect_types("operand", site.operand_types[: len(leading)], leading)
    return site.operand_types[len(leading) :]


def _call(site: Site) -> Control:
    (callee,) = _callees(site, 1, site.operand_types, site.result_types)
    return Control(lambda execution, operands: callee.call(execution, operands))


def _if(site: Site) -> Control:
    then, otherwise = _callees(site, 2, _operands_after(site, "i1"), site.result_types)
    return Control(lambda execution, operands: (then if operands[0] else otherwise).call(execution, operands[1:]))


def _case(site: Site) -> Control:
    branches = _callees(site, len(site.callees) or 1, _operands_after(site, "i32"), site.result_types)

    def start(execution: Execution, operands: list[Any]) -> Routine:
        index = operands[0] if 0 <= operands[0] < len(branches) else -1  # the last branch is the default
        return branches[index].call(execution, operands[1:])

    return Control(start)


def _loop(site: Site, first: str, *extra_results: str) -> Callee:
    carried = _operands_after(site, first)
    site.expect_types("result", site.result_types, carried)
    return _callees(site, 1, carried, (*carried, *extra_results))[0]


def _while(site: Site) -> Control:
    body = _loop(site, "i1", "i1")

    def iterate(execution: Execution, operands: list[Any]) -> Routine:
        condition, *values = operands
        while condition:
            *values, condition = yield from body.call(execution, values)
            if type(condition) is Pending:
                condition = yield condition
            if execution.is_troubled and (execution.is_cancelled or type(condition) is Failure):
                return [condition if type(condition) is Failure else CANCELLED] * len(values)
        return values

    return Control(lambda execution, operands: suspendable(iterate(execution, operands), len(operands) - 1))


def _repeat(site: Site) -> Control:
    body = _loop(site, "i32")

    def iterate(execution: Execution, counter: range, values: list[Any]) -> Routine:
        for iteration in counter:
            if execution.is_cancelled:
                return [CANCELLED] * len(values)
            if iteration % _ITERATIONS_AHEAD == 0:
                for index in range(len(values)):
                    if type(values[index]) is Pending:
                        values[index] = yield values[index]
            values = yield from body.call(execution, values)
        return values

    def start(execution: Execution, operands: list[Any]) -> Routine:
        return suspendable(iterate(execution, range(operands[0]), operands[1:]), len(operands) - 1)

    return Control(start)


def _parallel_for(site: Site) -> Control:
    site.expect_types("result", site.result_types, [CHAIN])
    returns_chain = bool(site.callees and site.callees[0].function.result_types)
    arguments = ("i32", "i32", *_operands_after(site, "i32", "i32", "i32"))
    (body,) = _callees(site, 1, arguments, [CHAIN] * returns_chain)

    def run_blocks(execution: Execution, starts: range, end: int, rest: list[Any]) -> Routine:
        """Hand the upper half of the blocks to the work queue until one block is left, and run that."""
        outcomes = []
        while len(starts) > 1 and not execution.is_cancelled:
            starts, upper = starts[: len(starts) // 2], starts[len(starts) // 2 :]
            outcomes.append(_in_background(execution, suspendable(run_blocks(execution, upper, end, rest), 1)))
        for start in starts[:1]:
            outcomes += yield body.call(execution, [start, min(start + starts.step, end), *rest])
        failure = None
        for outcome in outcomes:  # from the last block to the first, whose failure counts
            value = (yield outcome) if type(outcome) is Pending else outcome
            failure = value if type(value) is Failure else failure
        return [CANCELLED if execution.is_cancelled else failure]

    def start(execution: Execution, operands: list[Any]) -> Routine:
        first, end, block_size, *rest = operands
        if block_size <= 0:
            raise Error(f"the block size is {block_size}, but must be positive")
        return suspendable(run_blocks(execution, range(first, end, block_size), end, rest), 1)

    return Control(start, is_late=True)


def _in_background(execution: Execution, routine: Routine) -> Pending:
    def task() -> Routine:
        yield resolve_all([result], (yield routine))

    result = Pending()
    execution.enqueue(task())
    return result


def _once(site: Site) -> Control:
    (callee,) = _callees(site, 1, site.operand_types, site.result_types)
    once = site.shared.setdefault((_Once, callee), _Once(callee))
    return Control(once.start, is_late=True)


class _Once:
    """A function's results for the life of a loaded program. A failure is not kept: a later call tries again."""

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self._result_count = len(callee.function.result_types)
        self._lock = threading.Lock()
        self._results: list[Any] | None = None
        self._attempts: dict[Execution, list[Pending]] = {}
        """The executions that want the results, in the order they came. Only the first may call the function."""
        self._turns: dict[Execution, Future[None]] = {}

    def start(self, execution: Execution, operands: list[Any]) -> Routine:
        with self._lock:
            if (known := self._results if self._results is not None else self._attempts.get(execution)) is not None:
                return list(known)
            promised = self._attempts[execution] = [Pending() for _ in range(self._result_count)]
            turn = Future[None]() if len(self._attempts) > 1 else None
            if turn:
                self._turns[execution] = turn
        execution.cleanups.append(lambda: self._leave(execution))
        yield resolve_all(promised, (yield suspendable(self._attempt(execution, operands, turn), self._result_count)))
        return list(promised)

    def _attempt(self, execution: Execution, operands: list[Any], turn: Future[None] | None) -> Routine:
        if turn:
            yield execution.outcome_of(turn)
        if execution.is_cancelled:
            return [CANCELLED] * self._result_count
        results = self._results
        if results is None:
            results = []
            for value in (yield self._callee.call(execution, operands)):
                results.append((yield value) if type(value) is Pending else value)
            if execution.is_cancelled or any(type(value) is Failure for value in results):
                return results
            self._results = results
        self._leave(execution)
        return list(results)

    def _leave(self, execution: Execution) -> None:
        with self._lock:
            self._attempts.pop(execution, None)
            self._turns.pop(execution, None)
            first = next(iter(self._attempts), execution)
            turn = self._turns.pop(first, None)
        if turn and turn.set_running_or_notify_cancel():
            turn.set_result(None)
