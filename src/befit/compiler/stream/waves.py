"""Cutting an entry into parts, so that long loops which do not need each other can run side by side.

A *wave* is a set of parts that run at the same time. Each such loop is a part of its own. All other work goes into
parts that are alone in their waves, before, between and after the loops, where its kernels have all the threads.
The last part gives all the results.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from befit.compiler.abi.wrappers import wrappers_of
from befit.compiler.costs import Costs
from befit.compiler.costs.loops import LoopCosts
from befit.compiler.outlining import Outline
from befit.dialects import flow, func, stream, tfrt
from befit.ir import UNIT, Block, Builder, IntegerAttr, Operation, Value
from befit.ir.symbols import Symbols, claim_name, symbols_of
from befit.machine import Machine
from befit.passes.simplify.matching import typical_bytes

_WORTH_A_STREAM = 50_000
"""In cycles: about what it takes to wake a thread."""
_MOST_SPEEDUP = 2
"""Kernels may get no second thread while loops run side by side. A loop that threads speed up more is left to them."""

_CONTROL = frozenset({"stablehlo.while", "stablehlo.case", "func.call"})
_FREE = frozenset({"stablehlo.constant", "flow.size", "flow.tensor.empty", "flow.tensor.slice"})
"""Each part that needs one of these makes its own, since passing it on would be a copy."""

_Part = list[Operation]


def split_into_waves(module: Operation, machine: Machine) -> None:
    """Expects scheduled kernels. Where it pays, a wrapper calls several entries in place of one."""
    symbols, taken = Symbols(module), set(symbols_of(module))
    costs, unsplit = LoopCosts(symbols), set[Operation]()
    for wrapper in wrappers_of(module):
        if (call := next((op for op in wrapper.body if op.name == "func.call"), None)) is None:
            continue  # it runs stages
        entry = symbols.callee(call)
        levels = _independent_loops(entry.body, costs)
        if groups := [group for level in levels if (group := _paying(level, costs, machine))]:
            wrapper.attributes[tfrt.COST_THRESHOLD] = IntegerAttr(_WORTH_A_STREAM)
            _call_parts(call, entry, _waves(entry.body, groups), costs, taken)
            unsplit.add(entry)
    for entry in unsplit:
        del entry.attributes[flow.ENTRY]


def _is_free(value: Value) -> bool:
    return value.producer is not None and value.producer.name in _FREE


def _independent_loops(body: Block, costs: LoopCosts) -> Iterator[list[Operation]]:
    """The long, serial ops, by how many others lie on the longest path to them. None needs one of its own level."""
    estimates = {op: costs.of(op) for op in body if op.name in _CONTROL}
    loops = {op for op, cost in estimates.items() if _WORTH_A_STREAM <= cost.serial <= _MOST_SPEEDUP * cost.threaded}
    depths: dict[Operation | Block, int] = {body: 0}
    levels: dict[int, list[Operation]] = defaultdict(list)
    for op in body if len(loops) > 1 else ():
        depths[op] = max((depths[value.owner] for value in op.inputs()), default=0) + (op in loops)
        if op in loops:
            levels[depths[op]].append(op)
    return (levels[depth] for depth in sorted(levels))


def _paying(loops: list[Operation], costs: LoopCosts, machine: Machine) -> list[Operation]:
    """Side by side, loops take as long as the longest on one thread, and their state may be copied in and out."""
    estimates = {loop: costs.of(loop) for loop in loops}
    ranked = sorted(loops, key=lambda loop: estimates[loop].serial)
    copies = {loop: Costs(machine).copy(sum(map(typical_bytes, _copied(loop)))) for loop in loops}
    saved = accumulate(estimates[loop].threaded - copies[loop] for loop in ranked)
    gains = [total - estimates[longest].serial for total, longest in zip(saved, ranked)]
    return ranked[: gains.index(max(gains)) + 1] if max(gains) >= _WORTH_A_STREAM else []


def _copied(loop: Operation) -> Iterator[Value]:
    """No entry writes to an argument, so one part cannot update in place what another has made."""
    yield from (value for value in loop.operands if value.producer and not _is_free(value))
    yield from (value for value in loop.results if value.users)


def _waves(body: Block, groups: list[list[Operation]]) -> list[list[_Part]]:
    """The groups of loops are the odd waves. Every other op goes into the last even wave that is early enough."""
    numbers = {loop: 2 * index + 1 for index, group in enumerate(groups) for loop in group}
    deadlines: dict[Operation | Block, int] = defaultdict(lambda: 2 * len(groups))
    for op in reversed(body):
        number = numbers.setdefault(op, deadlines[op] & ~1)
        for value in op.inputs():
            deadlines[value.owner] = min(deadlines[value.owner], number)
    members: dict[int, list[Operation]] = defaultdict(list)
    for op in body:
        if op.name not in _FREE:
            members[numbers[op]].append(op)
    return [[[op] for op in ops] if number % 2 else [ops] for number, ops in sorted(members.items())]


def _call_parts(call: Operation, entry: Operation, waves: list[list[_Part]], costs: LoopCosts, taken: set[str]) -> None:
    """The old entry stays whole, since other functions may call it."""
    parts, end = [(number, part) for number, wave in enumerate(waves) for part in wave], entry.body.terminator
    names = [claim_name(f"{func.name_of(entry)}_part{index}", taken) for index in range(len(parts))]
    outlines = [Outline(name, entry.location, _is_free) for name in names]
    for (_, part), outline in zip(parts, outlines):
        for op in (op for op in part if op is not end):
            outline.copy(op)
    for value in end.operands:
        outlines[-1].take(value)
    passed = {value for outline in outlines for value in outline.arguments}
    values: dict[Value, Value] = dict(zip(entry.body.arguments, call.operands))
    for (number, part), outline in zip(parts, outlines):
        results = end.operands if end in part else [value for op in part for value in op.results if value in passed]
        function = Builder.ahead_of(entry).insert(outline.finish(map(outline.take, results)))
        function.attributes[flow.ENTRY] = UNIT
        new = func.call(Builder.ahead_of(call), function, [values[value] for value in outline.arguments])
        new.attributes[stream.WAVE] = IntegerAttr(number)
        new.attributes[tfrt.COST] = IntegerAttr(int(costs.of_all(function.body).serial) + 1)
        values.update(zip(results, new.results))
    call.replace(new.results)
