"""Running a function whose sizes depend on data.

The compiler has cut it into *stages*, each a native function with open sizes. The host program calls one, reads the
size that it has found, and calls the next, which allocates for it. Loops and branches that change a size run here too.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from befit.errors import Error
from befit.formats.bef.reader import BefFile
from befit.runtime.sizes import LARGEST_SIZE
from befit.runtime.trees import Array


class _Step(NamedTuple):
    kernel: str
    operands: Sequence[int]
    attributes: list[Any]
    functions: list[str]
    results: int
    location: int


class Stage(NamedTuple):
    """Both take arrays, and give a sequence of them."""

    call: Callable[..., Any]
    in_place: Callable[[Sequence[int], Sequence[Array]], Any]
    """First takes the results to write over the arguments that they are updates of."""
    pairs: Mapping[int, int]
    """The argument for each result that allows this."""


class Stages:
    def __init__(self, host: BefFile, name: str, stage_of: Callable[[str], Stage]) -> None:
        self._host, self._name, self._stage_of = host, name, stage_of
        self._functions = {function.name: function for function in host.functions}
        self.found: dict[str, int] = {}
        """The latest value of each size, for a profile."""
        self._bodies: dict[str, tuple[list[_Step], Sequence[int]]] = {}

    def _body(self, name: str) -> tuple[list[_Step], Sequence[int]]:
        if name not in self._bodies:
            host, body = self._host, self._host.body(self._functions[name])
            steps = [
                _Step(
                    kernel.name,
                    kernel.operands,
                    [host.attribute(offset).value for offset in kernel.attributes],
                    [host.functions[number].name for number in kernel.functions],
                    len(kernel.results),
                    kernel.location,
                )
                for kernel in body.kernels
            ]
            self._bodies[name] = steps, body.results
        return self._bodies[name]

    def updates(self, name: str) -> dict[int, int]:
        """For each result that the last stage can write over an argument, that argument. Nothing fails after that."""
        steps, results = self._body(name)
        count, (*_, last) = len(self._functions[name].argument_types), steps
        if last.kernel != "befit.call":
            return {}
        first = count + sum(step.results for step in steps[:-1])
        pairs = {
            first + result: last.operands[argument]
            for result, argument in self._stage_of(last.attributes[0]).pairs.items()
        }
        return {
            at: pairs[register]
            for at, register in enumerate(results)
            if pairs.get(register, count) < count and results.count(register) == 1 and pairs[register] not in results
        }

    def run(
        self, name: str, arguments: Sequence[Any], sizes: Mapping[str, int], overwritten: Sequence[int] = ()
    ) -> list[Any]:
        """`sizes` follow from the call's shapes. `overwritten` are some of the arguments in `updates`."""
        (steps, results), registers = self._body(name), list(arguments)
        for step in steps:
            operands = [registers[number] for number in step.operands]
            if overwritten and step is steps[-1]:
                stage = self._stage_of(step.attributes[0])
                tied = [result for result, argument in stage.pairs.items() if step.operands[argument] in overwritten]
                registers += stage.in_place(tied, operands)
            else:
                registers += self._step(step, operands, sizes)
        return [registers[number] for number in results]

    def _step(self, step: _Step, operands: list[Any], sizes: Mapping[str, int]) -> Sequence[Any]:
        match step.kernel, step.attributes:
            case "befit.call", [name]:
                return self._stage_of(name).call(*operands)  # type: ignore[no-any-return]
            case "befit.size", [name]:
                return [self._carrier(step, int(operands[0]) if operands else sizes[name])]
            case "befit.size", [axis, _]:
                return [self._carrier(step, operands[0].shape[axis])]
            case "befit.scalar", []:
                return [int(operands[0])]
            case "tfrt.call", []:
                return self.run(step.functions[0], operands, sizes)
            case "tfrt.case", _:
                index, *arguments = operands
                return self.run(step.functions[index if 0 <= index < len(step.functions) else -1], arguments, sizes)
            case "tfrt.while", _:
                goes_on, *state = operands
                while goes_on:
                    *state, goes_on = self.run(step.functions[0], state, sizes)
                return state
        raise Error(f"{self._host.place(step.location)}: a compiled model cannot use the kernel '{step.kernel}' here")

    def _carrier(self, step: _Step, size: int) -> Array:
        """A stage reads every size from a shape. So a size travels as an array of so many rows, with no elements."""
        if not 0 <= size <= LARGEST_SIZE:
            raise Error(f"{self._name}: the size that the data gives at {self._host.place(step.location)} is {size:,}")
        self.found[step.attributes[-1]] = size
        return np.empty((size, 0), np.int8)
