"""Narrowing the signatures of the functions whose every call is in sight.

An argument or a result goes if nothing uses it, if it always equals another, or if it is always the same constant,
which the receiver then makes for itself. So does a result that only hands an argument back, and at last a function
that has nothing left to do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from befit.dialects import registry
from befit.ir import Builder, Operation, Trait, Value
from befit.ir.core import substitute
from befit.passes.iree.junctions import RETURNS, Signature, signature_of
from befit.passes.iree.program import Program


def optimize_signatures(module: Operation) -> None:
    program = Program(module)
    called = [name for name in program.functions if program.is_internal(name) and program.uses[name].calls]
    # The bodies that see a function's signature: its own and its callers'.
    bodies = {name: {program.functions[name], *map(program.body_of, program.uses[name].calls)} for name in called}
    watchers: dict[Operation, list[str]] = defaultdict(list)
    for name in called:
        for body in bodies[name]:
            watchers[body].append(name)

    pending, order = called, {name: number for number, name in enumerate(called)}
    while pending:
        changed: set[Operation] = set()
        for name in pending:
            arguments, results = signature_of(program.functions[name], program.uses[name].calls)
            _forward_arguments(program.functions[name], results)
            if _narrow(results) | _narrow(arguments):
                changed |= bodies[name]
        pending = sorted({name for body in changed for name in watchers[body]}, key=order.__getitem__)

    for name in called:
        if _does_nothing(program.functions[name]):
            for op in (*program.uses[name].calls, program.functions[name]):
                op.erase()


def _does_nothing(function: Operation) -> bool:
    first = function.body.first
    return first is not None and first.name in RETURNS and not first.operands


def _forward_arguments(function: Operation, results: Signature) -> None:
    for column, values in enumerate(zip(*(sender.values for sender in results.senders))):
        if len(set(values)) == 1 and values[0].owner is function.body:
            for call in results.calls:
                call.results[column].replace_uses(call.operands[values[0].index])


def _narrow(junction: Signature) -> bool:
    """Tells whether any column was dropped."""
    sent = list(zip(*(sender.values for sender in junction.senders)))
    received = list(zip(*(receiver.values for receiver in junction.receivers)))
    firsts: dict[Sequence[Value], Sequence[Value]] = {}
    replacements: dict[Value, Value] = {}
    for sources, values in zip(sent, received):
        keys, constant = set(map(_constant_key, sources)), sources[0].producer
        if constant and len(keys) == 1 and None not in keys:
            replacements |= {value: _remake(constant, value) for value in values if value.users}
        elif (first := firsts.setdefault(sources, values)) is not values:
            replacements.update(zip(values, first))
    substitute(replacements)
    kept = [column for column, values in enumerate(received) if any(value.users for value in values)]
    if len(kept) < len(received):
        junction.keep(kept)
    return len(kept) < len(received)


def _constant_key(value: Value) -> Hashable:
    """What makes this value the same wherever it is computed, or None."""
    op = value.producer
    if op and (
        registry().has(op, Trait.CONSTANT) or (op.name == "util.global.load" and "is_immutable" in op.attributes)
    ):
        return op.name, value.type, frozenset(op.attributes.items())
    return None


def _remake(constant: Operation, received: Value) -> Value:
    owner = received.owner
    builder = Builder.behind(owner) if isinstance(owner, Operation) else Builder(owner, owner.first)
    return builder.insert(constant.clone()).result
