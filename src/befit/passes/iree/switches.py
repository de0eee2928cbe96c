"""The rules for `scf.index_switch` that IREE applies along with those for block arguments."""

from __future__ import annotations

from collections.abc import Sequence

from befit.dialects import registry
from befit.dialects.common import types_of
from befit.ir import I1, Builder, IntegerAttr, Operation, Region, Value
from befit.ir.rewriting import Rules
from befit.passes.iree import indices
from befit.passes.iree.block_arguments import simplify_block_arguments
from befit.passes.iree.program import Program

_RULES: Rules[Builder] = Rules()
_EQUAL = IntegerAttr(0)


def apply_patterns(module: Operation) -> None:
    for body in Program(module).bodies:
        _RULES.apply(body, Builder, registry().is_pure)
    simplify_block_arguments(module)


@_RULES.on("scf.index_switch")
def _one_case(builder: Builder, op: Operation) -> Sequence[Value] | None:
    if len(op.regions) != 2:
        return None
    case = indices.constant(builder, op.integers("cases")[0])
    matches = builder.create("arith.cmpi", [op.operands[0], case], [I1], {"predicate": _EQUAL}).result
    (otherwise, then), op.regions = op.regions, ()
    if not op.results and otherwise.blocks[0].first is otherwise.blocks[0].last:
        otherwise = Region()
    return builder.create("scf.if", [matches], types_of(op.results), None, [then, otherwise]).results


@_RULES.on("scf.index_switch")
def _same_as_previous(builder: Builder, op: Operation) -> Sequence[Value] | None:
    """Two switches in a row on one value, with the same cases, take the same branch."""
    first = op.previous
    if not (first and first.name == op.name and first.operands == op.operands and first.attributes == op.attributes):
        return None
    for region, following in zip(first.regions, op.regions):
        end, block = region.blocks[0].terminator, following.blocks[0]
        mapping = dict(zip(first.results, end.operands))
        for inner in block:
            Builder.ahead_of(end).insert(inner.clone(mapping))
        assert end.previous
        end.set_operands([*end.operands, *end.previous.operands])
        end.previous.erase()
    results = [Value(result.type, first, 0) for result in op.results]
    first.set_results([*first.results, *results])
    return results
