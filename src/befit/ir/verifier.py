"""Checks that a module is well formed, in one pass, and raises at the first op that is not.

For every op:
- each operand is defined where it dominates the use, and not beyond an isolated op;
- only the last op of a block has successors, which are blocks of the same region other than the first;
- regions nest no deeper than the limit.

For an op that the registry defines:
- it has the declared operands, results, regions and required attributes, and passes its `verify` hook;
- a terminator is last in its block, and each of its blocks ends in an op that may be one;
- in a symbol table no name is used twice, and the ops inside pass their `verify_symbols` hooks.

The body of a symbol table, and a single block of an unknown op, is a graph: order does not matter there, and no
terminator is needed. Not checked: dominance inside unreachable blocks, and the attributes of unknown dialects.
"""

from collections.abc import Hashable, Iterable

from befit import limits
from befit.ir.attributes import StringAttr
from befit.ir.core import Block, Operation, Region, Value
from befit.ir.definition import OpDefinition, Trait
from befit.ir.dialect import Registry
from befit.ir.dominance import walk_dominator_tree
from befit.ir.encoding import OpaqueProperties
from befit.ir.symbols import VISIBILITIES, Symbols


def verify(op: Operation, registry: Registry) -> None:
    verifier = _Verifier(registry)
    verifier.operation(op, {*op.operands, *(op.captures() if op.parent else ())}, 0)
    table = op.parent_op
    while table and not registry.has(table, Trait.SYMBOL_TABLE):
        table = table.parent_op
    if table:
        verifier.resolve_symbols(table)


def _defined_in(blocks: Iterable[Block]) -> list[Value]:
    values: list[Value] = []
    for block in blocks:
        values += block.arguments
        for op in block:
            values += op.results
    return values


class _Verifier:
    def __init__(self, registry: Registry) -> None:
        self._definitions = registry.operations
        self._terminators = {name for name, op in registry.operations.items() if Trait.TERMINATOR in op.traits}
        self._self_contained = {name for name, op in registry.operations.items() if Trait.SELF_CONTAINED in op.traits}
        self._proven: set[Hashable] = set()
        self._symbol_users: list[Operation] = []

    def operation(self, op: Operation, visible: set[Value], depth: int) -> None:
        if not visible.issuperset(op.operands):
            index = next(index for index, operand in enumerate(op.operands) if operand not in visible)
            raise op.error(f"cannot use operand {index}: {self._why_invisible(op, op.operands[index])}")
        if op.next and (op.successors or op.name in self._terminators):
            raise op.error("must be the last operation of its block")
        if op.name in self._self_contained and not (op.regions or op.successors or op.properties):
            types = [value.type for value in op.operands + op.results]
            key = (op.name, len(op.operands), *types, *op.attributes.items())
            if key in self._proven:
                return
            self._proven.add(key)  # or else verification ends below
        definition = None if isinstance(op.properties, OpaqueProperties) else self._definitions.get(op.name)
        if definition:
            definition.check_form(op)
            if op.successors and op.name not in self._terminators:
                raise op.error("cannot have successors")
        if op.regions:
            self._regions(op, definition, visible, depth + 1)
        if definition and definition.verify:
            definition.verify(op)
        if definition and definition.verify_symbols:
            self._symbol_users.append(op)

    def resolve_symbols(self, table: Operation) -> None:
        symbols = Symbols(table)
        for op in self._symbol_users:
            if check := self._definitions[op.name].verify_symbols:
                check(op, symbols)

    def _regions(self, op: Operation, definition: OpDefinition | None, visible: set[Value], depth: int) -> None:
        if depth > limits.REGION_DEPTH + 1:  # a file's ops may have been wrapped in a module
            raise op.error(f"has regions that nest more than {limits.REGION_DEPTH} deep")
        traits = definition.traits if definition else Trait.NONE
        is_table, outer_users = Trait.SYMBOL_TABLE in traits, self._symbol_users
        if is_table:
            self._symbol_users = []
        for region in op.regions:
            is_graph = len(region.blocks) == 1 and (is_table or Trait.GRAPH in traits or definition is None)
            if not is_graph:
                self._check_edges(op, region)
            elif (last := region.blocks[0].last) and last.successors:
                raise last.error("cannot branch to the first block of a region")
            self._region(region, set() if Trait.ISOLATED in traits else visible, is_graph, depth)
        if is_table:
            self._check_names(op)
            self.resolve_symbols(op)
            self._symbol_users = outer_users

    def _check_edges(self, op: Operation, region: Region) -> None:
        for block in region.blocks:
            last = block.last
            if last is None:
                raise op.error("has an empty block, which needs at least a terminator")
            if last.name in self._definitions and last.name not in self._terminators:
                raise last.error("ends a block, but is not a terminator")
            for successor in last.successors:
                if successor.parent is not region:
                    raise last.error("branches to a block of another region")
                if successor is region.blocks[0]:
                    raise last.error("cannot branch to the first block of a region")

    def _region(self, region: Region, visible: set[Value], is_graph: bool, depth: int) -> None:
        unordered = dict.fromkeys(region.blocks)
        for block, is_entering in () if is_graph else walk_dominator_tree(region):
            if is_entering:
                del unordered[block]
                visible.update(block.arguments)
                for op in block:
                    self.operation(op, visible, depth)
                    visible.update(op.results)
            else:
                visible.difference_update(_defined_in([block]))
        if unordered:
            everything = _defined_in(region.blocks)
            visible.update(everything)
            for block in unordered:
                for op in block:
                    self.operation(op, visible, depth)
            visible.difference_update(everything)

    def _check_names(self, table: Operation) -> None:
        names: set[str] = set()
        for op in (op for region in table.regions for block in region.blocks for op in block):
            if isinstance(name := op.attributes.get("sym_name"), StringAttr):
                if name.value in names:
                    raise op.error(f"defines @{name.value} a second time")
                if op.name in self._definitions and op.string("sym_visibility", "public") not in VISIBILITIES:
                    raise op.error(f"has a visibility other than {', '.join(VISIBILITIES)}")
                names.add(name.value)

    def _why_invisible(self, op: Operation, value: Value) -> str:
        home = value.block and value.block.parent
        isolating, inner = None, op
        while inner.parent and inner.parent.parent is not home and (outer := inner.parent_op):
            if (definition := self._definitions.get(outer.name)) and Trait.ISOLATED in definition.traits:
                isolating = isolating or outer
            inner = outer
        if home is None or inner.parent is None:
            return "it is not defined in this region or one around it"
        return (
            f"it is defined outside the isolated '{isolating.name}'"
            if isolating
            else "its definition does not dominate the use"
        )
