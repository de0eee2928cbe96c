"""The stream phase: tensors become ranges of bytes. `docs/memory.md` describes it."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from befit.compiler.costs.loops import LoopCosts
from befit.compiler.stream.addresses import assign_addresses
from befit.compiler.stream.buffers import Function, bufferize
from befit.compiler.stream.constants import Pool, derived_pool, record_pool
from befit.compiler.stream.copies import Ties, elide_copies
from befit.compiler.stream.launches import launch_entries
from befit.compiler.stream.liveness import Timeline
from befit.compiler.stream.placement import place_parts
from befit.compiler.stream.schedule import read_before_updating, reshape_late
from befit.compiler.stream.storage import Assignment
from befit.dialects import flow, func, stream
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import DenseArrayAttr, Operation, SymbolRefAttr, Value
from befit.ir.symbols import Symbols, is_public, symbols_of, unused_name
from befit.machine import Machine
from befit.passes.iree.block_arguments import simplify_block_arguments
from befit.passes.iree.fold_subviews import fold_subviews
from befit.passes.iree.ipo import optimize_signatures
from befit.passes.iree.propagate_subviews import propagate_subviews
from befit.passes.simplify.matching import known_trips
from befit.sizes import is_open

__all__ = ["Pool", "derived_pool", "lower_to_stream"]


_BRIEF_CYCLES = 2e9
_ANY_CPU = Machine("", "", frozenset())


def lower_to_stream(module: Operation, weights: Pool, optimize: bool = True, machine: Machine = _ANY_CPU) -> None:
    """Without `optimize`, every copy is made and subviews stay as they are. The results are the same."""
    plan_memory(module, weights, optimize, machine)
    if optimize:
        simplify_addresses(module)


def simplify_addresses(module: Operation) -> None:
    """Turn every use of a subview into a base and an offset, and pass between blocks and functions only what varies."""
    propagate_subviews(module, fold_yields=True)
    fold_subviews(module)
    simplify_block_arguments(module)
    optimize_signatures(module)
    # Constants that came in from callers, or out of loops, open up more of the same.
    fold_subviews(module)
    simplify_block_arguments(module)


def plan_memory(module: Operation, weights: Pool, optimize: bool, machine: Machine = _ANY_CPU) -> None:
    """Replace each entry, and each function that it calls, by one that works on the buffers it is given."""
    symbols, derived = symbols_of(module), Pool()
    calls = {name: _callees(op) for name, op in symbols.items() if op.name == "func.func"}
    entries = [name for name in calls if flow.ENTRY in symbols[name].attributes]
    # A tile's function is entered as an entry is, with all its arguments and results in memory.
    tiles = {name for caller in calls for name in _callees(symbols[caller], ["flow.ensemble"])}
    parts = {
        op.get("callee", SymbolRefAttr).root
        for each in calls
        for op in symbols[each].body
        if stream.WAVE in op.attributes
    }
    callees: dict[str, Function] = {}
    by_new_name: dict[str, Function] = {}

    def plan(source: Operation, name: str, is_entry: bool) -> Function:
        if optimize:
            read_before_updating(source)
            reshape_late(source.body)
        function = bufferize(source, name, is_entry, callees, weights, derived, machine)
        assignment = Assignment(Timeline(function))
        if optimize:
            reached = [symbols[each] for each in _called_from([name], calls)] if name in entries else []
            updatable = _updatable(source, reached) if name in entries and name not in parts else set()
            elide_copies(assignment, _ties(source, function, updatable) if is_entry else lambda *_: function.tied)
            place_parts(assignment)
        assign_addresses(assignment, by_new_name)
        module.body.insert(function.op, source)
        return function

    for name in _called_from(entries, calls):
        new_name = unused_name(name, symbols.keys() | by_new_name.keys()) if name in entries else name
        callees[name] = by_new_name[new_name] = plan(symbols[name], new_name, is_entry=name in tiles)
    launched = {name: plan(symbols[name], name, is_entry=True) for name in entries}
    for name, function in launched.items():
        function.op.attributes[flow.ENTRY] = symbols[name].attributes[flow.ENTRY]
        for attribute, ties in ("tied_operands", function.tied), (flow.IN_PLACE, function.in_place):
            if ties:
                function.op.attributes[attribute] = DenseArrayAttr.of(
                    ties.get(output, -1) for output in function.outputs
                )
    for name in calls:
        if name in callees or name in launched or not is_public(symbols[name]):
            symbols[name].erase()
        else:
            launch_entries(symbols[name], launched)
    record_pool(module, derived)


def _ties(entry: Operation, function: Function, updatable: set[int]) -> Ties:
    donated, type = set(entry.integers(flow.DONATED, ())), func.type_of(entry)

    def table(given: int, result: int) -> dict[int, int] | None:
        if type.inputs[given] is not type.results[result]:
            return None
        return function.tied if given in donated else function.in_place if given in updatable else None

    return table


def _updatable(entry: Operation, callees: Sequence[Operation]) -> set[int]:
    """A call that stopped halfway would leave an argument half updated. So the entry must have no loop that anyone
    would want to interrupt, and no check that can fail once the argument is in use."""
    assert entry.parent_op
    symbols = Symbols(entry.parent_op)
    trips = [known_trips(op) for each in (entry, *callees) for op in each.walk() if op.name == "stablehlo.while"]
    if None in trips or is_open(*trips) or (trips and LoopCosts(symbols).of_all(entry.body).serial >= _BRIEF_CYCLES):
        return set()

    def is_check(op: Operation) -> bool:
        first = symbols.callee(op, "kernel").body.first if op.name == "flow.dispatch" else None
        return first is not None and is_host_call(first)

    calls_check = any(is_check(op) for each in callees for op in each.walk())
    used, used_early = set[Value](), set[Value]()
    for op in entry.body:
        used.update(x for x in op.inputs() if x.owner is entry.body)
        if any(is_check(inner) or (calls_check and "callee" in inner.attributes) for inner in op.walk()):
            used_early |= used
    return {argument.index for argument in used - used_early}


def _callees(function: Operation, names: Sequence[str] = ("func.call", "flow.ensemble")) -> list[str]:
    return [op.get("callee", SymbolRefAttr).root for op in function.walk() if op.name in names]


def _called_from(entries: list[str], calls: dict[str, list[str]]) -> list[str]:
    """The functions that the entries call, directly or not, with each callee before its callers."""
    reached: dict[str, list[str]] = {}
    pending = [callee for entry in entries for callee in calls[entry]]
    while pending:
        if (name := pending.pop()) not in reached:
            reached[name] = calls[name]
            pending += calls[name]
    return list(TopologicalSorter(reached).static_order())
