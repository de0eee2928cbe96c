"""The dispatch graph of a function after the stream phase: which step uses what which other wrote.

By then tensors are ranges of bytes, so an edge runs from the last writer of a range to its readers. A loop is
followed through its first iteration, and an index that is known only at run time is taken as zero.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from befit.dialects import stream
from befit.dialects.stream import RESOURCE, Access, Range
from befit.ir import Block, Operation, SymbolRefAttr, Value
from befit.passes.iree.indices import known
from befit.runtime.convention import Buffer
from befit.sizes import typical

_LOOPS, _BRANCHES = ("scf.while", "scf.for"), ("scf.if", "scf.index_switch")
_MOVES = {"stream.copy": "copy", "stream.fill": "fill"}
_MOST_SOURCES = 16
"""A value in registers may stem from every step before it. Only the latest are kept."""


@dataclass(frozen=True)
class Step:
    kind: str
    """One of dispatch, copy, fill, call, loop and branch."""
    name: str
    """Of the kernel, of the function that is called, or of one arm of a branch."""
    depth: int
    """The loops and branches around it."""
    after: list[int]
    """The positions of the steps whose results it reads."""
    bytes_written: int
    weight_bytes: int


class _Written(NamedTuple):
    start: int
    stop: int
    steps: frozenset[int]


def steps_of(function: Operation) -> list[Step]:
    tracer = _Tracer(function.body.arguments[: Buffer.ARENA])
    tracer.follow(function.body, 0)
    return tracer.steps


def _has_steps(op: Operation) -> bool:
    return any(inner.name in ("stream.dispatch", "stream.ensemble", "func.call", *_MOVES) for inner in op.walk())


class _Tracer:
    def __init__(self, constants: Sequence[Value]) -> None:
        self.steps: list[Step] = []
        self._constants = constants
        self._memory: dict[Value, list[_Written]] = defaultdict(list)
        self._sources: dict[Value, frozenset[int]] = {}
        self._same: dict[Value, Value] = {}
        self._offsets: dict[Value, int] = {}

    def follow(self, block: Block, depth: int) -> None:
        for op in block:
            if op.name in _LOOPS:
                self._loop(op, depth)
            elif op.name in _BRANCHES:
                self._branch(op, depth)
            elif op.name in stream.COMMANDS:
                self._command(op, depth)
            else:
                sources = self._sources_of(op.operands)
                if op.name == "func.call":
                    sources = self._add("call", op.get("callee", SymbolRefAttr).root, depth, sources, ())
                elif op.name == "arith.addi":
                    self._offsets[op.result] = sum(map(self._offset, op.operands))
                self._sources.update(dict.fromkeys(op.results, sources))

    def _branch(self, op: Operation, depth: int) -> None:
        """Each arm starts from the same memory, and what follows may read what any of them wrote."""
        arms = [block for region in op.regions for block in region.blocks]
        before, after = self._memory, defaultdict[Value, list[_Written]](list)
        for number, arm in enumerate(arms, 1):
            if any(map(_has_steps, arm)):
                self._add("branch", f"{number} of {len(op.regions)}", depth, frozenset(), ())
            self._memory = before.copy()
            self.follow(arm, depth + 1)
            self._pass(arm.terminator.operands, op.results)
            for resource, written in self._memory.items():
                after[resource] = list(dict.fromkeys(after[resource] + written))
        self._memory = after

    def _loop(self, op: Operation, depth: int) -> None:
        if _has_steps(op):
            self._add("loop", "", depth, frozenset(), ())
        carried: Sequence[Value] = op.operands
        for block in (block for region in op.regions for block in region.blocks):
            self._pass(carried, block.arguments)
            self.follow(block, depth + 1)
            carried = block.terminator.operands
        self._pass(carried, op.results)

    def _pass(self, values: Sequence[Value], to: Sequence[Value]) -> None:
        """Bounds, conditions and counters come first, so the lists are matched from their ends."""
        for value, target in zip(reversed(values), reversed(to)):
            if value.type == target.type:
                self._same[target] = self._same.get(value, value)

    def _command(self, op: Operation, depth: int) -> None:
        ranges, sources = stream.ranges_of(op), self._sources_of(stream.values_of(op))
        for range in ranges:
            if range.access is not Access.WRITE:
                sources |= self._writers(range)
        if op.name == "stream.dispatch":
            sources = self._add("dispatch", op.get("kernel", SymbolRefAttr).nested[-1], depth, sources, ranges)
        elif op.name == "stream.ensemble":
            sources = self._add("call", op.get("callee", SymbolRefAttr).root, depth, sources, ranges)
        elif op.name in _MOVES:
            sources = self._add(_MOVES[op.name], "", depth, sources, ranges)
        self._sources.update(dict.fromkeys(op.results, sources))
        for range in ranges:
            if range.access is not Access.READ:
                self._write(range, sources)

    def _add(self, kind: str, name: str, depth: int, after: frozenset[int], ranges: Sequence[Range]) -> frozenset[int]:
        written = sum(range.length for range in ranges if range.access is not Access.READ)
        weights = sum(range.length for range in ranges if self._place(range)[0] in self._constants)
        self.steps.append(Step(kind, name, depth, sorted(after), typical(written), typical(weights)))
        return frozenset({len(self.steps) - 1})

    def _sources_of(self, values: Iterable[Value]) -> frozenset[int]:
        origins = (self._same.get(value, value) for value in values if value.type != RESOURCE)
        return frozenset(sorted({step for value in origins for step in self._sources.get(value, ())})[-_MOST_SOURCES:])

    def _offset(self, value: Value) -> int:
        value = self._same.get(value, value)
        return self._offsets.get(value, 0) if (number := known(value)) is None else typical(number)

    def _place(self, range: Range) -> tuple[Value, int, int]:
        start = self._offset(range.offset)
        return self._same.get(range.resource, range.resource), start, start + typical(range.length)

    def _writers(self, range: Range) -> set[int]:
        resource, start, stop = self._place(range)
        return {step for old in self._memory[resource] if old.start < stop and start < old.stop for step in old.steps}

    def _write(self, range: Range, steps: frozenset[int]) -> None:
        resource, start, stop = self._place(range)
        remains = [_Written(start, stop, steps)]
        for old in self._memory[resource]:
            parts = old._replace(stop=min(old.stop, start)), old._replace(start=max(old.start, stop))
            remains += [part for part in parts if part.start < part.stop]
        self._memory[resource] = remains
