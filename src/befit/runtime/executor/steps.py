"""A kernel that is ready to run, and the rule for which ready kernel runs next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from befit.formats.bef.reader import Kernel
from befit.runtime.execution import Execution
from befit.runtime.kernels.site import Control, Implementation, Site
from befit.runtime.kernels.typed import as_results
from befit.runtime.routines import CANCELLED, Failure, Routine


class Step(NamedTuple):
    site: Site
    implementation: Implementation

    def perform(self, execution: Execution, operands: list[Any]) -> list[Any] | Routine:
        """The results, or a routine that gives them. After a failed operand or a cancellation, nothing is called.

        A kernel without results that fails gives its `Failure` all the same, which only a sync function looks at.
        """
        site, implementation = self
        if execution.is_troubled:
            failures = [operand for operand in operands if type(operand) is Failure]
            if failures or execution.is_cancelled:
                return [failures[-1] if failures else CANCELLED] * len(site.result_types)
        try:
            if isinstance(implementation, Control):
                return implementation.start(execution, operands)
            return as_results(implementation(*operands), len(site.result_types))
        except Exception as error:
            return [execution.fail(site.origin, error)] * (len(site.result_types) or 1)


def route(
    kernels: Sequence[Kernel], ready: list[int], stream: int, stack: list[int], defer: Callable[[int, list[int]], None]
) -> int:
    """Push the newly ready kernels of this stream on its stack, and defer those of each other stream together.

    A stream with nothing left to do becomes the stream of the first ready kernel. Gives the stream that goes on.
    """
    others: list[int] = []
    for index in ready:
        (stack if kernels[index].stream == stream else others).append(index)
    if not others:
        return stream
    if not stack:
        return route(kernels, others, kernels[others[0]].stream, stack, defer)
    others.sort(key=lambda index: kernels[index].stream)
    for other, group in itertools.groupby(others, lambda index: kernels[index].stream):
        defer(other, list(group))
    return stream
