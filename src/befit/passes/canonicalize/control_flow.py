"""Simplifies branches, loops and calls whose course is known."""

from collections import Counter
from collections.abc import Sequence

from befit.dialects import cf
from befit.dialects.common import types_of
from befit.ir import Block, Builder, Operation, Region, Value
from befit.ir.rewriting import Rules
from befit.passes.canonicalize.arith import integer_of

RULES: Rules[Builder] = Rules()


@RULES.on("cf.cond_br", "cf.switch")
def take_known_edge(builder: Builder, op: Operation) -> Sequence[Value] | None:
    edges, flag = cf.edges(op), integer_of(op.operands[0])
    if len(set(edges)) == 1:
        taken = 0
    elif flag is None:
        return None
    elif op.name == "cf.cond_br":
        taken = 0 if flag else 1
    else:
        cases = cf.case_values(op)
        taken = cases.index(flag) + 1 if flag in cases else 0
    block, values = edges[taken]
    builder.insert(Operation("cf.br", values, location=op.location, successors=[block]))
    return ()


@RULES.on("cf.assert")
def drop_true_assertion(builder: Builder, op: Operation) -> Sequence[Value] | None:
    return () if integer_of(op.operands[0]) else None


def merge_blocks(region: Region) -> int:
    """Join each block to the one before it, where a plain branch from that one is the only way in."""
    entries = Counter(successor for block in region.blocks if block.last for successor in block.last.successors)
    merged: set[Block] = set()
    for block in region.blocks:
        while block.last and block.last.name == "cf.br":
            branch, (following,) = block.last, block.last.successors
            if entries[following] > 1 or following is block:
                break
            for argument, value in zip(following.arguments, branch.operands):
                argument.replace_uses(value)
            branch.erase()
            for op in following:
                block.append(op.detach())
            merged.add(following)
    region.blocks = [block for block in region.blocks if block not in merged]
    return len(merged)


@RULES.on("scf.if")
def take_known_branch(builder: Builder, op: Operation) -> Sequence[Value] | None:
    condition = integer_of(op.operands[0])
    if condition is None:
        return None
    blocks = op.regions[0 if condition else 1].blocks
    return builder.splice(blocks[0]) if blocks else ()


@RULES.on("scf.if")
def select_among_outer_values(builder: Builder, op: Operation) -> Sequence[Value] | None:
    blocks = [block for region in op.regions for block in region.blocks]
    if any(block.first is not block.last for block in blocks):
        return None
    pairs = zip(*(block.terminator.operands for block in blocks))
    return [builder.create("arith.select", (op.operands[0], *pair), [pair[0].type]).result for pair in pairs]


@RULES.on("scf.index_switch")
def take_known_case(builder: Builder, op: Operation) -> Sequence[Value] | None:
    index, cases = integer_of(op.operands[0]), op.integers("cases")
    if index is None and cases:
        return None
    return builder.splice(op.regions[cases.index(index) + 1 if index in cases else 0].blocks[0])


@RULES.on("scf.execute_region")
def open_plain_region(builder: Builder, op: Operation) -> Sequence[Value] | None:
    is_plain = len(op.regions[0].blocks) == 1 and op.body.terminator.name == "scf.yield"
    return builder.splice(op.body) if is_plain and "no_inline" not in op.attributes else None


@RULES.on("scf.for")
def unroll_short_loop(builder: Builder, op: Operation) -> Sequence[Value] | None:
    """One that runs never or once."""
    lower, upper, step = map(integer_of, op.operands[:3])
    if op.operands[0] is op.operands[1]:
        return op.operands[3:]
    if lower is None or upper is None or ("unsignedCmp" in op.attributes and min(lower, upper) < 0):
        return None
    if upper <= lower:
        return op.operands[3:]
    runs_once = step is not None and lower + step >= upper
    return builder.splice(op.body, (op.operands[0], *op.operands[3:])) if runs_once else None


@RULES.on("scf.for")
def forward_unchanged_state(builder: Builder, op: Operation) -> Sequence[Value] | None:
    initial, arguments, end = op.operands[3:], op.body.arguments[1:], op.body.terminator
    kept = [at for at, value in enumerate(end.operands) if value not in (arguments[at], initial[at])]
    if len(kept) == len(initial):
        return None
    end.set_operands([end.operands[at] for at in kept])
    for at in set(range(len(initial))).difference(kept):
        arguments[at].replace_uses(initial[at])
    op.body.set_arguments([op.body.arguments[0], *(arguments[at] for at in kept)])
    regions, op.regions = op.regions, ()
    operands = (*op.operands[:3], *(initial[at] for at in kept))
    loop = builder.create(op.name, operands, [initial[at].type for at in kept], op.attributes, regions)
    results = dict(zip(kept, loop.results))
    return [results.get(at, value) for at, value in enumerate(initial)]


@RULES.on("scf.for")
def drop_empty_loop(builder: Builder, op: Operation) -> Sequence[Value] | None:
    return () if not op.results and op.body.first is op.body.last else None


@RULES.on("scf.while")
def skip_loop_that_never_repeats(builder: Builder, op: Operation) -> Sequence[Value] | None:
    never = integer_of(op.body.terminator.operands[0]) == 0
    return builder.splice(op.body, op.operands)[1:] if never else None


@RULES.on("func.call_indirect")
def call_known_function(builder: Builder, op: Operation) -> Sequence[Value] | None:
    source = op.operands[0].producer
    if source is None or source.name != "func.constant":
        return None
    attributes = op.attributes | {"callee": source.attributes["value"]}
    return builder.create("func.call", op.operands[1:], types_of(op.results), attributes).results
