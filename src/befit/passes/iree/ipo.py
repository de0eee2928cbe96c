"""Narrowing the signatures of the functions whose every call is in sight.

An argument or a result goes if nothing uses it, if it always equals another, or if it is always the same constant,
which the receiver then makes for itself. So does a result that only hands an argument back, and at last a function
that has nothing left to do.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from befit.dialects import registry
from befit.ir import Builder, Operation, Trait, Value
from befit.passes.iree.junctions import RETURNS, Signature, signature_of, substitute
from befit.passes.iree.program import Program


def optimize_signatures(module: Operation) -> None:
    program = Program(module)
    names = {function: name for name, function in program.functions.items()}
    pending = dict.fromkeys(program.functions)
    callees: dict[Operation, list[str]] = {}
    for name in pending:
        for call in program.uses[name].calls:
            callees.setdefault(program.body_of(call), []).append(name)

    while pending:
        name, _ = pending.popitem()
        function, calls = program.functions[name], program.uses[name].calls
        if not (program.is_internal(name) and calls):
            continue
        arguments, results = signature_of(function, calls)
        _forward_arguments(function, results)
        if _narrow(results) | _narrow(arguments):
            callers = [program.body_of(call) for call in calls]
            neighbours = (other for op in (function, *callers) for other in callees.get(op, ()))
            pending |= dict.fromkeys([name, *neighbours, *(names[op] for op in callers if op in names)])

    for name, function in program.functions.items():
        if program.is_internal(name) and program.uses[name].calls and _does_nothing(function):
            for op in (*program.uses[name].calls, function):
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
