"""A function at fixed shapes, linked and ready to call through the native entry."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from befit.errors import Error
from befit.formats.model.layout import Build
from befit.formats.model.storage import address_of
from befit.runtime.binding import bind
from befit.runtime.convention import Buffer
from befit.runtime.linker import Library
from befit.runtime.plan import Plan
from befit.runtime.structures import Frame, Kind, Launch, Node, Number, Place, Wave
from befit.runtime.support import SpareArena, process_support
from befit.runtime.trees import Constant, Container, Leaf, Tree, named_result_class

_RECYCLED_BYTES = 32 << 10
_NUMBERS = {"float32": Number.FLOAT32, "float64": Number.FLOAT64, "int32": Number.INT32, "int64": Number.INT64}
_LARGEST_SIZE = 1 << 62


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

    def address(self, entry: str) -> int:
        return self.library.address(self.build.symbols[entry])


class Declined(Exception):
    pass


def decline(*args: Any, **kwargs: Any) -> NoReturn:
    raise Declined


class Entry:
    """Each way to call is a builtin of its own, made when it is first needed."""

    def __init__(self, plan: Plan, code: Code, environment: Environment) -> None:
        self.plan, self._code, self._environment = plan, code, environment
        self._inputs = [*plan.signature.arguments.values(), *plan.reads.values()]
        self._results, self._writes = list(plan.signature.results.values()), list(plan.writes.values())

    @functools.cached_property
    def nested(self) -> Callable[..., Any]:
        """Takes and gives what the user does. Only for a function that has no variables."""
        return self._nested_builtin(functools.partial(bind, self.plan.signature))

    @functools.cached_property
    def exact(self) -> Callable[..., Any]:
        """As `nested`, but raises `Declined` for arguments that it cannot take as they are."""
        return self._nested_builtin(decline)

    @functools.cached_property
    def flat(self) -> Callable[..., Any]:
        """Takes the bound arguments and the variables that are read. Gives the result and those that are written."""
        result = Container.sequence([self.plan.signature.result, *self._writes])
        return self._flat_builtin(self._inputs, self._results + self._writes, result)

    @functools.cached_property
    def into(self) -> Callable[..., Any]:
        """As `flat`, but takes the arrays for the result too, and gives None in its place."""
        result = Container.sequence([Constant(), *self._writes])
        return self._flat_builtin(self._inputs + self._results, self._writes, result)

    def _nested_builtin(self, binder: Callable[..., Any]) -> Callable[..., Any]:
        signature = self.plan.signature
        parameters = Container(Kind.DICT, signature.keywords, signature.parameters.children)
        return self._builtin(parameters, signature.positional, binder, self._inputs, self._results, signature.result)

    def _flat_builtin(self, inputs: list[Leaf], outputs: list[Leaf], result: Tree) -> Callable[..., Any]:
        return self._builtin(Container.sequence(inputs), len(inputs), _as_tuple, inputs, outputs, result)

    def _builtin(
        self,
        parameters: Container,
        positional: int,
        binder: Callable[..., Any],
        inputs: Sequence[Leaf],
        outputs: Sequence[Leaf],
        result: Tree,
    ) -> Callable[..., Any]:
        plan, code, environment = self.plan, self._code, self._environment
        nodes = Nodes(plan, [*inputs, *outputs])
        needed = plan.arena_size + sum(map(bytes_of, outputs))
        out_of_memory = f"{plan.signature.name}: cannot allocate the {needed:,} bytes that a call needs"
        if needed > _LARGEST_SIZE:
            raise Error(out_of_memory)
        frame = Frame(
            entry=code.address(plan.waves[0][0].entry) if plan.is_one_launch else None,
            waves=None if plan.is_one_launch else nodes.waves(code),
            weights=address_of(environment.weights),
            derived_constants=address_of(code.build.constants[0]),
            lapack=code.lapack,
            threads=environment.threads,
            interruptible=plan.has_loops,
            arena_size=plan.arena_size,
            spare_arena=ctypes.addressof(environment.arena.cell),
            slots=len(Buffer) + len(nodes.slots),
            parameters=nodes.of([parameters]),
            positional=positional,
            leaves=nodes.of([Container.sequence(list(inputs))]),
            outputs=nodes.of([Container.sequence(list(outputs))]),
            result=nodes.of([result]),
            binder=id(binder),
            guard=id(environment.guard),
            out_of_memory=id(out_of_memory),
        )
        return process_support(code.build.support).builtin(frame, (nodes, code, environment, binder, out_of_memory))


def _as_tuple(*arrays: Any) -> tuple[Any, ...]:
    return arrays


def bytes_of(leaf: Leaf) -> int:
    return math.prod(leaf.shape) * leaf.dtype.itemsize


class Nodes:
    """Lays trees and launches out for the native entry, and keeps alive all that they point to."""

    def __init__(self, plan: Plan, leaves: Sequence[Leaf]) -> None:
        self.slots, self._waves = dict(plan.slots), plan.waves
        for leaf in leaves:  # an argument that no launch uses is still checked
            self.slots.setdefault(leaf, len(Buffer) + len(self.slots))
        self._kept: list[object] = []

    def of(self, trees: Sequence[Tree]) -> int:
        """The address of an array with a node for each tree."""
        return self._array(Node, [self._node(tree) for tree in trees])

    def waves(self, code: Code) -> int:
        def record(entry: str, places: Sequence[Place]) -> Launch:
            return Launch(code.address(entry), len(places), self._array(Place, places))

        waves = [[record(launch.entry, launch.places) for launch in wave] for wave in [*self._waves, []]]
        return self._array(Wave, [Wave(len(wave), self._array(Launch, wave)) for wave in waves])

    def _node(self, tree: Tree) -> Node:
        if isinstance(tree, Constant):
            return Node(Kind.CONSTANT, object=self._object(tree.value))
        if isinstance(tree, Container):
            node = Node(tree.kind, len(tree.children), self.of(tree.children), keys=self._object(tree.keys))
            if tree.kind == Kind.NAMED_TUPLE:
                node.object = self._object(named_result_class(tree.name, tree.keys))
            return node
        node = Node(Kind.ARRAY, len(tree.shape), self._array(ctypes.c_int64, tree.shape), self._object(tree.dtype))
        node.slot, node.recycled = self.slots[tree], bytes_of(tree) >= _RECYCLED_BYTES
        if not tree.shape and issubclass(tree.dtype.type, np.number | np.bool_):
            node.scalar_type, node.number = self._object(tree.dtype.type), _NUMBERS.get(tree.dtype.name, Number.NONE)
        return node

    def _object(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def _array(self, element: Any, items: Sequence[Any]) -> int:
        array = (element * len(items))(*items)
        self._kept.append(array)
        return ctypes.addressof(array)
