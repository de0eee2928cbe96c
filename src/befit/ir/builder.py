"""Creating operations at a place in a block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

from befit.ir.core import Block, Operation, Region, Value
from befit.ir.interning import Attribute, Type
from befit.ir.locations import UNKNOWN, Location


class Builder:
    """Inserts before `before`, or at the end of `block`, and gives each new op `location`."""

    def __init__(self, block: Block, before: Operation | None = None, location: Location = UNKNOWN) -> None:
        self.block = block
        self.before = before
        self.location = location

    @classmethod
    def ahead_of(cls, op: Operation) -> Self:
        assert op.parent
        return cls(op.parent, op, op.location)

    @classmethod
    def behind(cls, op: Operation) -> Self:
        assert op.parent
        return cls(op.parent, op.next, op.location)

    def insert(self, op: Operation) -> Operation:
        return self.block.insert(op, self.before)

    def create(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: dict[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
    ) -> Operation:
        return self.insert(Operation(name, operands, result_types, attributes, regions, self.location))

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Copy a block's ops here with `arguments` for its own, and give what its terminator would return."""
        mapping: dict[Value, Value] = dict(zip(block.arguments, arguments, strict=True))
        for op in block:
            if op is not block.last:
                self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in block.terminator.operands]

    def splice(self, block: Block, arguments: Sequence[Value] = ()) -> Sequence[Value]:
        """As `inline`, but the ops are moved. The terminator stays behind."""
        for argument, value in zip(block.arguments, arguments, strict=True):
            argument.replace_uses(value)
        for op in block:
            if op is not block.last:
                self.insert(op.detach())
        return block.terminator.operands
