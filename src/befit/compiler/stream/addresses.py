"""Rewriting a function as planned: every buffer becomes a subview of a parameter, and no allocation is left.

Swaps and views change which memory a buffer names, so addresses are values like any other, and loops and branches
carry the ones that they change.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from befit.compiler.stream.arena import Request, pack, peak
from befit.compiler.stream.buffers import Function
from befit.compiler.stream.constants import aligned
from befit.compiler.stream.liveness import Command
from befit.compiler.stream.report import Plan, plan_of, record_plan
from befit.compiler.stream.storage import Assignment, Elision, Storage
from befit.dialects import stream
from befit.dialects.stream import RESOURCE, Access, Range
from befit.ir import UNIT, Block, Builder, Operation, SymbolRefAttr, Value
from befit.runtime.convention import Buffer
from befit.sizes import typical

_Addresses = ChainMap[Storage, Value]


def assign_addresses(assignment: Assignment, callees: Mapping[str, Function]) -> None:
    function, lifetimes = assignment.function, _lifetimes(assignment)
    requests = {
        storage: Request(aligned(storage.size), *life) for storage, life in lifetimes.items() if storage.is_movable
    }
    packing = pack(list(requests.values()))
    function.arena_size = packing.size
    places = zip(packing.offsets, requests.values())
    buffers = [(typical(at), typical(size), first // 2, last // 2) for at, (size, first, last) in places]
    plan = Plan(typical(packing.size), peak(requests.values()), *_bytes_copied(assignment, callees), buffers)
    record_plan(function.op, plan)

    _Rewriter(assignment, dict(zip(requests, packing.offsets)), lifetimes).rewrite(function.op.body, ChainMap())
    for output, source in function.in_place.items():
        ends = (function.inputs[source], Access.READ), (function.outputs[output], Access.WRITE)
        zero = function.indices.constant(0)
        assert zero.producer
        ranges = [Range(buffer, zero, function.sizes[buffer], access) for buffer, access in ends]
        stream.command(Builder.behind(zero.producer), "stream.copy", ranges, unless_same=UNIT)
    for buffer in function.sizes:
        if buffer.producer and buffer.producer.name == "stream.resource.alloc":
            buffer.producer.erase()


def _lifetimes(assignment: Assignment) -> dict[Storage, tuple[int, int]]:
    """From first to last use, rounded out to whole commands. Buffers that swap addresses share one lifetime."""
    lifetimes: dict[Storage, tuple[int, int]] = {}
    for storage in assignment.storages():
        if storage not in lifetimes:
            ring = storage.ring or [storage]
            first, last = min(member.live.starts[0] for member in ring), max(member.live.ends[-1] for member in ring)
            lifetimes |= dict.fromkeys(ring, (first & ~1, last | 1))
    return lifetimes


def _bytes_copied(assignment: Assignment, callees: Mapping[str, Function]) -> tuple[int, int]:
    function = assignment.function
    copied = {False: sum(typical(function.sizes[function.outputs[at]]) for at in function.in_place), True: 0}
    for copy in assignment.copies():
        copied[copy.loop_depth > 0] += typical(copy.ranges[0].length)
    for command in assignment.timeline.commands.values():
        if command.op.name in ("stream.invoke", "stream.ensemble"):
            plan = plan_of(callees[command.op.get("callee", SymbolRefAttr).root].op)
            copied[command.loop_depth > 0] += plan.bytes_copied
            copied[True] += plan.bytes_copied_in_loops
    return copied[False], copied[True]


class _Rewriter:
    def __init__(
        self, assignment: Assignment, offsets: Mapping[Storage, int], lifetimes: Mapping[Storage, tuple[int, int]]
    ) -> None:
        self.assignment, self.timeline, self.offsets = assignment, assignment.timeline, offsets
        self.indices, self.parameters = assignment.function.indices, assignment.function.op.body.arguments
        self.carried: dict[Operation, dict[Storage, None]] = {}
        """For each loop and branch, the storage that changes address inside and matters outside."""
        for copy, elision in assignment.elided.items():
            source, target = assignment.ends_of(copy)
            for storage in {Elision.SWAP: (source, target), Elision.VIEW: (target,)}.get(elision, ()):
                self._carry(storage, copy.op, *lifetimes[storage])

    def _carry(self, storage: Storage, op: Operation, first: int, last: int) -> None:
        while (parent := op.parent_op) and (extent := self.timeline.extents.get(parent)):
            if extent.first < first and last < extent.last:
                return
            self.carried.setdefault(parent, {})[storage] = None
            op = parent

    def rewrite(self, block: Block, addresses: _Addresses) -> None:
        for op in block:
            if op in self.timeline.commands:
                self._command(self.timeline.commands[op], addresses)
            elif op in self.timeline.extents:
                self._regions(op, addresses)

    def _command(self, command: Command, addresses: _Addresses) -> None:
        op, builder = command.op, Builder.ahead_of(command.op)
        elision = self.assignment.elided.get(command)
        if elision is Elision.NOTHING or op.name == "stream.discard":
            op.erase()
            return
        storages = [self.assignment.storage[range.resource] for range in command.ranges]
        if elision is Elision.VIEW:
            source, (_, offset, length, _) = self._address(storages[0], builder, addresses), command.ranges[0]
            addresses[storages[1]] = self.indices.subview(builder, source, offset, length)
            op.erase()
            return
        resources = [self._address(storage, builder, addresses) for storage in storages]
        if elision is Elision.SWAP:
            addresses.update(zip(storages, reversed(resources)))
            op.erase()
        elif op.name == "stream.invoke":
            operands = [*self.parameters[: Buffer.ARENA], *resources, *stream.values_of(op)]
            types = [result.type for result in op.results]
            op.replace(builder.create("func.call", operands, types, {"callee": op.attributes["callee"]}).results)
        else:
            operands = list(op.operands)
            operands[: 2 * len(resources) : 2] = resources
            op.set_operands([*operands, *(self.parameters[: Buffer.ARENA] if op.name == "stream.ensemble" else ())])

    def _regions(self, op: Operation, addresses: _Addresses) -> None:
        builder, carried = Builder.ahead_of(op), list(self.carried.get(op, ()))
        is_loop = op.name == "scf.while"
        initial = [self._address(storage, builder, addresses) for storage in carried] if is_loop else []
        for region in op.regions:
            block, inner = region.blocks[0], addresses.new_child()
            if is_loop:
                inner.update((storage, block.add_argument(RESOURCE)) for storage in carried)
            self.rewrite(block, inner)
            end = block.terminator
            final = [self._address(storage, Builder.ahead_of(end), inner) for storage in carried]
            end.set_operands([*end.operands, *final])
        results = [Value(RESOURCE, op, 0) for _ in carried]
        op.set_operands([*op.operands, *initial])
        op.set_results([*op.results, *results])
        addresses.update(zip(carried, results))

    def _address(self, storage: Storage, builder: Builder, addresses: _Addresses) -> Value:
        parts = []
        while storage.within:
            parts.append((storage.within[1], storage.size))
            storage = storage.within[0]
        address = addresses.get(storage) or storage.home
        if address is None:
            # A view that has not been set yet is never read, so any address will do for it.
            offset, size = (0, 0) if storage.viewed else (self.offsets[storage], storage.size)
            address = addresses[storage] = self.indices.subview(builder, self.parameters[Buffer.ARENA], offset, size)
        for start, size in reversed(parts):
            address = self.indices.subview(builder, address, start, size)
        return address
