"""Common subexpression elimination: a pure op gives way to an equal one that dominates it, and unused ones go."""

from collections.abc import Hashable

from befit import dialects
from befit.ir import Block, Operation, Region, Registry, Trait
from befit.ir.dominance import walk_dominator_tree


def cse(root: Operation, registry: Registry | None = None) -> int:
    """Returns the number of ops erased. Only the regions of control flow reuse values from outside."""
    eliminator = _Eliminator(registry or dialects.registry())
    for region in root.regions:
        eliminator.region(region, {})
    return eliminator.erased


class _Eliminator:
    def __init__(self, registry: Registry) -> None:
        self.erased = 0
        self._registry = registry

    def region(self, region: Region, known: dict[Hashable, Operation]) -> None:
        added: dict[Block, list[Hashable]] = {}
        for block, is_entering in walk_dominator_tree(region):
            if is_entering:
                added[block] = [key for op in block if (key := self._operation(op, known)) is not None]
                continue
            for key in added.pop(block):
                del known[key]
            for op in reversed(block):
                if op.is_unused and self._registry.is_pure(op):
                    op.erase()
                    self.erased += 1

    def _operation(self, op: Operation, known: dict[Hashable, Operation]) -> Hashable | None:
        """Gives the key under which the op became known, if it did."""
        for region in op.regions:
            self.region(region, known if self._registry.has(op, Trait.CONTROL_FLOW) else {})
        if not op.results or op.successors or not self._registry.is_pure(op):
            return None
        is_symmetric = len(op.operands) == 2 and self._registry.has(op, Trait.COMMUTATIVE)
        key = frozenset(op.operands) if is_symmetric else op.operands, _signature(op), op.regions and _contents(op)
        if (earlier := known.setdefault(key, op)) is op:
            return key
        op.replace(earlier.results)
        self.erased += 1
        return None


def _signature(op: Operation) -> Hashable:
    return op.name, frozenset(op.attributes.items()), *[result.type for result in op.results]


def _contents(op: Operation) -> Hashable:
    """Equal for ops whose regions differ only in the identity of their own values and blocks."""
    numbers: dict[object, int] = {}
    parts: list[Hashable] = []
    inside = list(op.walk())
    for inner in inside:
        for block in (block for region in inner.regions for block in region.blocks):
            for item in (block, *block.arguments, *(result for member in block for result in member.results)):
                numbers[item] = len(numbers)
            parts.append((sum(1 for _ in block), *[argument.type for argument in block.arguments]))
        parts.append(tuple(len(region.blocks) for region in inner.regions))
    for inner in inside[1:]:
        parts.append((_signature(inner), *[numbers.get(item, item) for item in (*inner.operands, *inner.successors)]))
    return tuple(parts)
