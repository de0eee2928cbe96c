"""A function of one build, linked and ready to call through the native entry."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from befit.errors import Error
from befit.files import Chunk
from befit.formats.model.layout import Build, Shapes
from befit.formats.model.storage import address_of
from befit.runtime.convention import Buffer
from befit.runtime.linker import Library
from befit.runtime.plan import Plan
from befit.runtime.sizes import LARGEST_SIZE, OpenSizes, Steps, size_of
from befit.runtime.stages import Stage, Stages
from befit.runtime.structures import Action, Frame, Kind, Launch, Node, Number, Place, Step, Wave
from befit.runtime.support import SpareArena, process_support
from befit.runtime.trees import Array, Constant, Container, Leaf, Tree, assembled, named_result_class
from befit.sizes import is_open

_RECYCLED_BYTES = 32 << 10
_NUMBERS = {"float32": Number.FLOAT32, "float64": Number.FLOAT64, "int32": Number.INT32, "int64": Number.INT64}


class Environment(NamedTuple):
    """What all of a program's entries share."""

    weights: memoryview
    threads: int
    guard: Callable[[], bool]
    arena: SpareArena


class Code(NamedTuple):
    build: Build
    library: Library
    lapack: int
    constants: Chunk

    def address(self, entry: str) -> int:
        return self.library.address(self.build.symbols[entry])


class Declined(Exception):
    pass


def decline(*args: Any, **kwargs: Any) -> NoReturn:
    raise Declined


class Entry:
    """Each way to call is a builtin of its own, made when it is first needed."""

    is_native = True

    def __init__(self, plan: Plan, code: Code, environment: Environment) -> None:
        self.plan, self._code, self._environment = plan, code, environment
        signature = plan.signature
        self.inputs = [*signature.arguments.values(), *plan.reads.values()]
        self.outputs = [*signature.results.values(), *plan.writes.values()]
        shapes = [leaf.dims or () for leaf in signature.arguments.values()]
        self.sizes = OpenSizes(signature, shapes, code.build.conditions.get(signature.name, ()))
        self._flat: dict[tuple[tuple[int, ...], bool], Callable[..., Any]] = {}

    @functools.cached_property
    def updates(self) -> dict[int, int]:
        """For each of the `outputs` that may be written over one of the `inputs`, that input."""
        return self.plan.updates(self._code.build, self.inputs, self.outputs)

    @property
    def is_direct(self) -> bool:
        """Whether the native entry can take a user's call by itself."""
        return self.is_native and self.plan.is_plain

    def require_room(self, shapes: Shapes) -> None:
        self.sizes.require_room(shapes, [self.plan.arena_size, *map(bytes_of, self.outputs)])

    def nested(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """Takes and gives what the user does. Only for a function that has no variables and no stages.

        Arguments that it cannot take as they are go to `otherwise`.
        """
        signature = self.plan.signature
        parameters = Container(Kind.DICT, signature.keywords, signature.parameters.children)
        return self._builtin(parameters, signature.positional, otherwise, (), signature.result, self.plan.has_loops)

    @functools.cached_property
    def exact(self) -> Callable[..., Any]:
        return self.nested(decline)

    def flat(self, given: tuple[int, ...] = (), in_place: bool = False) -> Callable[..., Any]:
        """Takes the `inputs`, and then arrays for the `outputs` with these numbers. Gives the result, and then the
        variables that are written.

        `in_place` says that some of those arrays may be inputs too, as `updates` allows. Nothing stops such a call.
        """
        if (given, in_place) not in self._flat:
            self._flat[given, in_place] = self._new_flat(given, in_place)
        return self._flat[given, in_place]

    def _new_flat(self, given: tuple[int, ...], in_place: bool) -> Callable[..., Any]:
        outputs = [self.outputs[number] for number in given]
        parameters = Container.sequence([*self.inputs, *outputs])
        result = Container.sequence([self.plan.signature.result, *self.plan.writes.values()])
        is_interruptible = self.plan.has_loops and not in_place
        return self._builtin(parameters, len(parameters.children), self._refuse, outputs, result, is_interruptible)

    def _refuse(self, *arrays: Array) -> NoReturn:
        shapes = tuple(array.shape for array in arrays[: len(self.plan.signature.arguments)])
        self.require_room(shapes)
        problem = self.sizes.objection(shapes) or f"its sizes, with the shapes {shapes}, are too large for any address"
        raise Error(f"{self.plan.signature.name}: {problem}")

    def _builtin(
        self,
        parameters: Container,
        positional: int,
        otherwise: Callable[..., Any],
        given: Sequence[Leaf],
        result: Tree,
        is_interruptible: bool,
    ) -> Callable[..., Any]:
        plan, code, environment = self.plan, self._code, self._environment
        nodes = Nodes(plan, [*self.inputs, *self.outputs], code.build.sizes)
        allocated = set(self.outputs).difference(given)
        nodes.measure(self.sizes, list(plan.signature.arguments.values()), given)
        outputs = [leaf for leaf in self.outputs if leaf in allocated]
        needed = plan.arena_size + sum(map(bytes_of, outputs))
        amount = "memory" if is_open(needed) else f"{needed:,} bytes"
        out_of_memory = f"{plan.signature.name}: cannot allocate the {amount} that a call needs"
        if not is_open(needed) and needed > LARGEST_SIZE:
            raise Error(out_of_memory)
        frame = Frame(
            entry=code.address(plan.waves[0][0].entry) if plan.is_one_launch else None,
            waves=None if plan.is_one_launch else nodes.waves(code),
            weights=address_of(environment.weights),
            derived_constants=address_of(code.constants),
            lapack=code.lapack,
            threads=environment.threads,
            interruptible=is_interruptible,
            arena_size=nodes.steps.of(plan.arena_size),
            spare_arena=ctypes.addressof(environment.arena.cell),
            slots=len(Buffer) + len(nodes.slots),
            parameters=nodes.of([parameters]),
            positional=positional,
            outputs=nodes.of([Container.sequence(outputs)]),
            result=nodes.of([result]),
            otherwise=id(otherwise),
            guard=id(environment.guard),
            out_of_memory=id(out_of_memory),
        )
        steps = nodes.steps.steps
        frame.steps, frame.step_count, frame.cells = nodes.array(Step, steps), len(steps), nodes.steps.count + 1
        return process_support(code.build.support).builtin(frame, (nodes, code, environment, otherwise, out_of_memory))

    @functools.cached_property
    def stage(self) -> Stage:
        def results(given: Sequence[int], arrays: Sequence[Array]) -> Any:
            call = self.flat(tuple(given), in_place=bool(given))
            return call(*arrays, *(arrays[self.updates[number]] for number in given))[0] or ()

        return Stage(lambda *arrays: results((), arrays), results, self.updates)


class StagedEntry(Entry):
    """A function whose sizes depend on data."""

    def __init__(self, plan: Plan, code: Code, environment: Environment, stages: Stages) -> None:
        super().__init__(plan, code, environment)
        self.stages = stages

    @functools.cached_property
    def updates(self) -> dict[int, int]:
        arguments, results = self.plan.staged_leaves(self.inputs, self.outputs)
        pairs = self.stages.updates(self.plan.stages)
        return {results[result]: arguments[argument] for result, argument in pairs.items()}

    def require_room(self, shapes: Shapes) -> None:
        self.sizes.require_room(shapes, [])

    def _new_flat(self, given: tuple[int, ...], in_place: bool) -> Callable[..., Any]:
        plan, count = self.plan, len(self.plan.signature.arguments)
        arguments, results = plan.staged_leaves(self.inputs, self.outputs)

        def call(*arrays: Array) -> Any:
            targets = dict(zip(given, arrays[len(self.inputs) :]))
            same = [
                self.updates[at] for at, x in targets.items() if at in self.updates and x is arrays[self.updates[at]]
            ]
            sizes = self.sizes.values(tuple(array.shape for array in arrays[:count]))
            values = self.stages.run(
                plan.stages, [arrays[at] for at in arguments], sizes, list(map(arguments.index, same))
            )
            outputs: dict[int, Array] = {}
            for at, value in zip(results, values):
                if at in targets and targets[at].shape != value.shape:
                    raise Error(
                        f"{plan.signature.name}: out has the shape {targets[at].shape} for a result of {value.shape}"
                    )
                is_shared = any(value is other for other in (*arrays, *outputs.values()))
                outputs[at] = value.copy() if is_shared and value is not targets.get(at) else value
            for at, target in targets.items():
                if target is not outputs[at]:
                    target[...] = outputs[at]
            by_leaf = {self.outputs[at]: targets.get(at, value) for at, value in outputs.items()}
            return [assembled(tree, by_leaf) for tree in (plan.signature.result, *plan.writes.values())]

        return call


def bytes_of(leaf: Leaf) -> int:
    return math.prod(map(size_of, leaf.dims or ())) * leaf.dtype.itemsize


class Nodes:
    """Lays trees and launches out for the native entry, and keeps alive all that they point to."""

    def __init__(self, plan: Plan, leaves: Sequence[Leaf], sizes: Sequence[str] = ()) -> None:
        self.slots, self._waves, self.steps = dict(plan.slots), plan.waves, Steps(sizes)
        for leaf in leaves:  # an argument that no launch uses is still checked
            self.slots.setdefault(leaf, len(Buffer) + len(self.slots))
        self._kept: list[object] = []
        self._given: dict[Leaf, list[int]] = {}

    def measure(self, sizes: OpenSizes, arguments: Sequence[Leaf], outputs: Sequence[Leaf]) -> None:
        """The arguments give the open sizes. The outputs that the caller gives must agree with them."""
        steps = self.steps
        cells = iter(sizes.emit(steps))
        self._given = {leaf: [next(cells) for _ in leaf.dims or ()] for leaf in arguments}
        for leaf in outputs:
            self._given[leaf] = [steps.new_cell() if isinstance(size, str) else size for size in leaf.dims or ()]
            for cell, size in zip(self._given[leaf], leaf.dims or ()):
                if isinstance(size, str):
                    steps.add(Action.REQUIRE_EQUAL, cell, steps.of(size_of(size)))

    def of(self, trees: Sequence[Tree]) -> int:
        """The address of an array with a node for each tree."""
        return self.array(Node, [self._node(tree) for tree in trees])

    def waves(self, code: Code) -> int:
        def record(entry: str, places: Sequence[tuple[int, int]]) -> Launch:
            records = [Place(slot, self.steps.of(offset)) for slot, offset in places]
            return Launch(code.address(entry), len(places), self.array(Place, records))

        waves = [[record(launch.entry, launch.places) for launch in wave] for wave in [*self._waves, []]]
        return self.array(Wave, [Wave(len(wave), self.array(Launch, wave)) for wave in waves])

    def _node(self, tree: Tree) -> Node:
        if isinstance(tree, Constant):
            return Node(Kind.CONSTANT, object=self._object(tree.value))
        if isinstance(tree, Container):
            node = Node(tree.kind, len(tree.children), self.of(tree.children), keys=self._object(tree.keys))
            if tree.kind == Kind.NAMED_TUPLE:
                node.object = self._object(named_result_class(tree.name, tree.keys))
            return node
        shape = self._given[tree] if tree in self._given else [self.steps.of(size_of(x)) for x in tree.dims or ()]
        node = Node(Kind.ARRAY, len(shape), self.array(ctypes.c_int64, shape), self._object(tree.dtype))
        node.slot = self.slots[tree]
        if tree not in self._given:
            node.recycled = self.steps.of(bytes_of(tree) // _RECYCLED_BYTES)
        if not shape and issubclass(tree.dtype.type, np.number | np.bool_):
            node.scalar_type, node.number = self._object(tree.dtype.type), _NUMBERS.get(tree.dtype.name, Number.NONE)
        return node

    def _object(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def array(self, element: Any, items: Sequence[Any]) -> int:
        array = (element * len(items))(*items)
        self._kept.append(array)
        return ctypes.addressof(array)
