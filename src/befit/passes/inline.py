"""Replaces calls by the bodies of the functions that they call.

Every call is decided before anything is copied, so recursion and explosive growth are found at once. Bodies are then
copied top down, into the functions that stay, so the work is proportional to the result.
"""

from collections.abc import Callable, Iterator

from befit import dialects, limits
from befit.dialects import func
from befit.ir import Block, Builder, CallSiteLocation, Operation, Registry, SymbolRefAttr, Trait, Value
from befit.ir.symbols import Symbols
from befit.passes.references import may_hide_references, references_of

Decision = Callable[[Operation, Operation], bool]
"""Gets a call and its callee, both as they were before any inlining."""

_Calls = dict[Operation, dict[Operation, Operation]]
"""For each op of a module's body: the calls inside it that are to be inlined, each with its callee."""


def unless_marked(call: Operation, callee: Operation) -> bool:
    return "no_inline" not in call.attributes and "no_inline" not in callee.attributes


def inline(
    module: Operation,
    registry: Registry | None = None,
    should_inline: Decision | None = None,
    keep_recursion: bool = False,
) -> int:
    """Returns the number of calls inlined. A private function goes once all its uses were inlined.

    A copied op's location is a call site whose callee is its own. A call that closes a cycle is refused, or with
    `keep_recursion` left as it is. A callee of several blocks is inlined only directly into another function.
    """
    registry = registry or dialects.registry()
    mentions = [(op, reference) for op in module.walk() for reference in references_of(op)]
    count = 0
    for table in [op for op in module.walk() if op is module or registry.has(op, Trait.SYMBOL_TABLE)]:
        calls = _choose(table, registry, should_inline or unless_marked)
        if not any(calls.values()):
            continue
        sizes = _measure(calls, keep_recursion)
        callees = {call: callee for chosen in calls.values() for call, callee in chosen.items()}
        spent = set() if may_hide_references(module) else _unreferenced(callees, mentions)
        if sum(size for op, size in sizes.items() if op not in spent and calls[op]) > limits.INLINED_OPS:
            raise table.error(f"would have more than {limits.INLINED_OPS} operations after inlining")
        for op, chosen in calls.items():
            pending = [] if op in spent else list(chosen)
            while pending:
                pending += _expand(pending.pop(), callees)
                count += 1
        for function in spent:
            function.erase()
    return count


def _choose(table: Operation, registry: Registry, should_inline: Decision) -> _Calls:
    symbols = Symbols(table)
    calls: _Calls = {op: {} for op in table.body if not registry.has(op, Trait.SYMBOL_TABLE)}
    for op, chosen in calls.items():
        for call in _calls_in(op, registry):
            callee = symbols.callee(call)
            if callee in calls and _can_inline(call, callee) and should_inline(call, callee):
                chosen[call] = callee
    return calls


def _calls_in(op: Operation, registry: Registry) -> Iterator[Operation]:
    pending = [op]
    while pending:
        op = pending.pop()
        if op.name == "func.call":
            yield op
        elif op.regions and not registry.has(op, Trait.SYMBOL_TABLE):
            pending += reversed([inner for region in op.regions for block in region.blocks for inner in block])


def _is_return(op: Operation | None) -> bool:
    return op is not None and op.name in ("func.return", "stablehlo.return")


def _can_inline(call: Operation, callee: Operation) -> bool:
    if callee.name != "func.func" or not (blocks := callee.regions[0].blocks):
        return False
    if len(blocks) == 1:
        return _is_return(blocks[0].last)
    return call.parent_op is not None and call.parent_op.name == "func.func"


def _measure(calls: _Calls, keep_recursion: bool) -> dict[Operation, int]:
    """How many ops each function will hold. A call that closes a cycle is refused, or taken out of `calls`."""
    sizes: dict[Operation, int] = {}
    for start in calls:
        path = {} if start in sizes else {start: iter(list(calls[start].items()))}
        while path:
            caller = next(reversed(path))
            for call, callee in path[caller]:
                if callee in path and not keep_recursion:
                    raise call.error(f"calls @{func.name_of(callee)} recursively, which cannot be inlined")
                if callee in path:
                    del calls[caller][call]
                elif callee not in sizes:
                    path[callee] = iter(list(calls[callee].items()))
                    break
            else:
                path.popitem()
                size = sum(1 for _ in caller.walk()) + sum(sizes[callee] for callee in calls[caller].values())
                sizes[caller] = min(size, limits.INLINED_OPS + 1)
    return sizes


def _unreferenced(
    callees: dict[Operation, Operation], mentions: list[tuple[Operation, SymbolRefAttr]]
) -> set[Operation]:
    """The private functions that nothing will name any more."""
    named = {name for op, reference in mentions if op not in callees for name in (reference.root, *reference.nested)}
    private = (callee for callee in callees.values() if callee.string("sym_visibility", "public") == "private")
    # A call to a function of several blocks may be copied to where it has to stay a call.
    return {callee for callee in private if func.name_of(callee) not in named and len(callee.regions[0].blocks) == 1}


def _expand(call: Operation, callees: dict[Operation, Operation]) -> list[Operation]:
    """Inline one call. Gives the copied calls that are to be inlined in turn, having added them to `callees`."""
    callee, further = callees[call], []
    if not _can_inline(call, callee):
        return []
    copy = callee.clone()
    for original, op in zip(callee.walk(), copy.walk()):
        op.location = CallSiteLocation(op.location, call.location)
        if original in callees:
            callees[op] = callees[original]
            further.append(op)
    if len(copy.regions[0].blocks) == 1:
        call.replace(Builder.ahead_of(call).splice(copy.body, call.operands))
        copy.body.terminator.erase()
    else:
        _splice_blocks(call, copy.regions[0].blocks)
    return further


def _splice_blocks(call: Operation, blocks: list[Block]) -> None:
    """Cut the caller's block at the call. Each return becomes a branch to the second half."""
    first, second = call.parent, Block(result.type for result in call.results)
    assert first and first.parent
    while call.next:
        second.append(call.next.detach())

    def branch(op: Operation, target: Block, values: tuple[Value, ...]) -> None:
        Builder.ahead_of(op).insert(Operation("cf.br", values, location=op.location, successors=[target]))

    for end in [block.terminator for block in blocks if _is_return(block.last)]:
        branch(end, second, end.operands)
        end.erase()
    branch(call, blocks[0], call.operands)
    call.replace(second.arguments)
    region = first.parent
    after = region.blocks.index(first) + 1
    region.blocks[after:after] = [*blocks, second]
    for block in (*blocks, second):
        block.parent = region
