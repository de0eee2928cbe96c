"""Dropping the arguments of blocks, and the state and results of structured control flow, that carry nothing.

A column goes if it is always one value that the receiver can reach by itself, if it always agrees with another, or
if it feeds nothing but columns like itself. The first and the last are found optimistically, so that two buffers
which a loop swaps are seen to have the same root.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence

from befit.dialects import registry
from befit.ir import Operation, Trait, Value
from befit.ir.core import substitute
from befit.passes.iree.junctions import Junction, local_junctions
from befit.passes.iree.program import Program, hoist


def simplify_block_arguments(module: Operation) -> None:
    for body in Program(module).bodies:
        _unify_constants(body)
        while True:
            junctions = local_junctions(body)
            substitute(_uniform_values(junctions))
            substitute(_duplicates(junctions))
            if not _drop_dead_columns(body, junctions):
                break


def _unify_constants(body: Operation) -> None:
    """Equal constants become one value at the head of the function, in reach of every receiver."""
    hoist(body, [op for op in body.walk() if op.name == "arith.constant"], lambda op: op.attributes["value"])


def _incoming(junction: Junction) -> dict[Value, Sequence[Value]]:
    """For each received value, what may arrive there."""
    rows = [sender.values for sender in junction.senders]
    received = (pair for receiver in junction.receivers for pair in enumerate(receiver.values))
    return {value: tuple(row[column] for row in rows) for column, value in received}


def _uniform_values(junctions: Sequence[Junction]) -> dict[Value, Value]:
    incoming: dict[Value, Sequence[Value]] = {}
    scopes: dict[Value, Operation | None] = {}
    dependents: dict[Value, list[Value]] = defaultdict(list)
    for junction in junctions:
        for value, sources in _incoming(junction).items():
            incoming[value], scopes[value] = sources, junction.scope
            for source in sources:
                dependents[source].append(value)

    # A value is absent until something is seen to arrive, and stands for itself once it is known to vary.
    origins: dict[Value, Value] = {}
    pending = deque(incoming)
    while pending:
        value = pending.popleft()
        if origins.get(value) is value:
            continue
        seen = {origins.get(source) if source in incoming else source for source in incoming[value]}
        candidates = [origin for origin in seen if origin is not None and origin is not value]
        if candidates:
            is_uniform = len(candidates) == 1 and _is_in_reach(candidates[0], value, scopes[value])
            if origins.get(value) is not (origin := candidates[0] if is_uniform else value):
                origins[value] = origin
                pending += dependents[value]
    return {value: origin for value, origin in origins.items() if origin is not value}


def _is_in_reach(origin: Value, receiver: Value, scope: Operation | None) -> bool:
    """A value that comes in by every edge dominates the block. One from inside an op's regions stays there."""
    if scope is None:
        return origin.block is not receiver.block
    op = origin.producer or (origin.block and origin.block.parent_op)
    while op and op is not scope:
        op = op.parent_op
    return op is None


def _duplicates(junctions: Sequence[Junction]) -> dict[Value, Value]:
    duplicates = {}
    for junction in junctions:
        firsts: dict[Hashable, Value] = {}
        for value, sources in _incoming(junction).items():
            if sources and (first := firsts.setdefault((value.owner, sources), value)) is not value:
                duplicates[value] = first
    return duplicates


def _drop_dead_columns(body: Operation, junctions: Sequence[Junction]) -> bool:
    needed = _needed_values(body, junctions)
    dropped = False
    for junction in junctions:
        columns = list(zip(*(receiver.values for receiver in junction.receivers)))
        kept = [column for column, values in enumerate(columns) if not needed.isdisjoint(values)]
        if len(kept) < len(columns):
            junction.keep(kept)
            dropped = True
    for op in body.walk():
        if _is_computation(op) and needed.isdisjoint(op.results):
            op.erase()
    return dropped


def _needed_values(body: Operation, junctions: Sequence[Junction]) -> set[Value]:
    """Those that reach an op with an effect, a decision, or an op that we do not know."""
    incoming = {value: sources for junction in junctions for value, sources in _incoming(junction).items()}
    passed: dict[Operation, list[Value]] = defaultdict(list)
    for sender in (sender for junction in junctions for sender in junction.senders):
        passed[sender.op] += sender.values
    pending: list[Value] = []
    for op in body.walk():
        if op in passed:
            unpassed = Counter(op.operands)
            unpassed.subtract(passed[op])
            pending += +unpassed
        elif not _is_computation(op):
            pending += op.operands
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            if value in incoming:
                pending += incoming[value]
            elif value.producer and _is_computation(value.producer):
                pending += value.producer.operands
    return needed


def _is_computation(op: Operation) -> bool:
    return bool(op.results) and not op.regions and registry().has(op, Trait.PURE)
