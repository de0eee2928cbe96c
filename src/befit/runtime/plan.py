"""From a host function to a call plan.

The host program moves arrays between lists, variables and launches of native code, the same way on every call.
So it is run once, on the signature's leaves in place of arrays, and the plan says where each of them went.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from befit.errors import Error
from befit.formats.bef.reader import BefFile, Function, Kernel
from befit.formats.model.layout import Build
from befit.runtime.convention import Buffer
from befit.runtime.signature import Signature
from befit.runtime.sizes import size_of
from befit.runtime.trees import Constant, Container, Leaf, Tree


class Place(NamedTuple):
    """A distance in bytes from one of the call's `buffers`."""

    slot: int
    offset: int = 0


class PlannedLaunch(NamedTuple):
    entry: str
    stream: int
    places: list[Place]
    """Of all its `buffers`."""


@dataclass
class Plan:
    signature: Signature
    waves: list[list[PlannedLaunch]] = field(default_factory=list)
    """The launches of a wave wait for the same chain and are on different streams, so they may run side by side."""
    arena_size: int = 0
    has_loops: bool = False
    slots: dict[Leaf, int] = field(default_factory=dict)
    """The position of each array in the call's `buffers`: first those that are read, then the results."""
    reads: dict[str, Leaf] = field(default_factory=dict)
    writes: dict[str, Leaf] = field(default_factory=dict)
    stages: str = ""
    """Where sizes depend on data: the host function that does the work, in the place of any launch."""
    staged_places: list[Place] = field(default_factory=list)
    """Of its arguments, and then of its results."""

    @property
    def is_one_launch(self) -> bool:
        """Whether one entry point does all, and takes the call's `buffers` as they are."""
        first, *others = (launch for wave in self.waves for launch in wave)
        return not others and all(place.slot == index for index, place in enumerate(first.places))

    @property
    def is_plain(self) -> bool:
        """Whether it has neither variables nor stages."""
        return not (self.reads or self.writes or self.stages)

    def updates(self, build: Build, inputs: Sequence[Leaf], outputs: Sequence[Leaf]) -> dict[int, int]:
        """For each output that may be written over an input, that input."""
        launch, (given, made) = self.waves[-1][-1], (self._numbers(leaves) for leaves in (inputs, outputs))
        ties = build.statistics[launch.entry].get("in_place", ())
        arguments, results = launch.places[len(Buffer) :], launch.places[len(launch.places) - len(ties) :]
        pairs = ((result.slot, arguments[tie].slot) for result, tie in zip(results, ties) if tie >= 0)
        return {made[result]: given[argument] for result, argument in pairs}

    def staged_leaves(self, inputs: Sequence[Leaf], outputs: Sequence[Leaf]) -> tuple[list[int], list[int]]:
        """The input for each argument of `stages`, and the output for each of its results."""
        given, made = (self._numbers(leaves) for leaves in (inputs, outputs))
        slots = [place.slot for place in self.staged_places]
        return [given[slot] for slot in slots if slot in given], [made[slot] for slot in slots if slot in made]

    def _numbers(self, leaves: Sequence[Leaf]) -> dict[int, int]:
        return {self.slots[leaf]: at for at, leaf in enumerate(leaves) if leaf in self.slots}


def plan_of(host: BefFile, signature: Signature, variables: Mapping[str, Leaf]) -> Plan:
    for function in host.functions:
        if function.name == signature.name:
            return _Planner(host, signature, variables).run(function)
    raise Error(f"{host.name} is damaged: its host program lacks '{signature.name}'")


class _Chain:
    pass


class _Planner:
    """A list is a sequence or a mapping by position, and a result of a launch is its place."""

    def __init__(self, host: BefFile, signature: Signature, variables: Mapping[str, Leaf]) -> None:
        self._host, self._variables = host, variables
        self._plan = Plan(signature)
        self._awaited: list[_Chain] | None = None
        self._is_complete = False

    def run(self, function: Function) -> Plan:
        body, signature = self._host.body(function), self._plan.signature
        registers: list[Any] = _crossing(signature.parameters.children)
        for kernel in body.kernels:
            registers += self._step(kernel, [registers[number] for number in kernel.operands])
        results = signature.result.children if isinstance(signature.result, Container) else [signature.result]
        for tree, number in zip(_crossing(results), body.results, strict=True):
            self._place(tree, registers[number])
        return self._plan

    def _step(self, kernel: Kernel, operands: list[Any]) -> list[Any]:
        plan = self._plan
        attributes: list[Any] = [self._host.attribute(offset).value for offset in kernel.attributes]
        match kernel.name, attributes:
            case "befit.list.get", [index]:
                return [operands[0].children[index]]
            case "befit.list.make", [positions]:
                return [dict(zip(positions, operands))]
            case "befit.variable.load", [name]:
                return [plan.reads.setdefault(name, self._new_leaf(name))]
            case "befit.variable.store", [name]:
                plan.writes[name] = self._new_leaf(name)
                self._place(plan.writes[name], operands[0])
                return []
            case "tfrt.merge.chains", []:
                return [_Chain()]
            case "befit.launch", [_, entry, has_loops, [arena, *offsets]] if not self._is_complete:
                results = [Place(Buffer.ARENA, size_of(offset)) for offset in offsets]
                self._launch(
                    kernel, entry.nested[-1], has_loops, size_of(arena), self._places(operands) + results, operands
                )
                return [*results, _Chain()]
            case "befit.launch", [arena_size, entry, has_loops] if not self._is_complete:
                plan.arena_size, self._is_complete, places = size_of(arena_size), True, self._places(operands)
                results = [Place(len(Buffer) + len(plan.slots) + index) for index in range(len(kernel.results))]
                self._launch(kernel, entry.nested[-1], has_loops, 0, places + results, operands)
                return results
            case "befit.call", [name] if not self._is_complete:
                plan.stages, self._is_complete, places = name, True, self._places(operands)
                results = [Place(len(Buffer) + len(plan.slots) + index) for index in range(len(kernel.results))]
                plan.staged_places = places + results
                return results
        raise Error(f"{self._host.place(kernel.location)}: a compiled model cannot use the kernel '{kernel.name}' here")

    def _places(self, operands: list[Any]) -> list[Place]:
        slots = self._plan.slots
        return [
            Place(slots.setdefault(operand, len(Buffer) + len(slots))) if isinstance(operand, Leaf) else operand
            for operand in operands
            if not isinstance(operand, _Chain)
        ]

    def _launch(
        self, kernel: Kernel, entry: str, has_loops: bool, arena: int, places: list[Place], operands: list[Any]
    ) -> None:
        waves, awaited = self._plan.waves, [operand for operand in operands if isinstance(operand, _Chain)]
        if awaited != self._awaited or any(other.stream == kernel.stream for other in waves[-1]):
            waves.append([])
        fixed = [Place(Buffer.WEIGHTS), Place(Buffer.DERIVED_CONSTANTS), Place(Buffer.ARENA, arena)]
        waves[-1].append(PlannedLaunch(entry, kernel.stream, fixed + places))
        self._awaited = awaited
        self._plan.has_loops |= has_loops

    def _new_leaf(self, variable: str) -> Leaf:
        return Leaf(self._variables[variable].dtype, self._variables[variable].dims)

    def _place(self, tree: Tree, value: Any) -> None:
        if isinstance(tree, Leaf):
            self._plan.slots[tree] = value.slot
        elif isinstance(tree, Container):
            for position, item in value.items():
                self._place(tree.children[position], item)


def _crossing(trees: Sequence[Tree]) -> list[Tree]:
    return [tree for tree in trees if not isinstance(tree, Constant)]
