"""Use-list orders. They never change meaning, so befit only carries them from file to file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from befit.formats.bytecode.container import Cursor, Output
from befit.ir import Operation, Value


@dataclass
class UseListOrder:
    numbers: list[int]
    """Each use's position, or with `is_pairs` a position and a use for just the uses that moved."""
    is_pairs: bool
    uses: Sequence[tuple[Operation, int]] = ()
    """The uses to which the order applied when it was read. It is dropped if they change."""

    def is_permutation(self) -> bool:
        positions = self.numbers
        if self.is_pairs:
            moved = dict(zip(self.numbers[1::2], self.numbers[::2]))
            if len(self.numbers) != 2 * len(moved) or max(moved, default=0) >= len(self.uses):
                return False
            positions = [moved.get(use, use) for use in range(len(self.uses))]
        return sorted(positions) == list(range(len(self.uses)))


def read_orders(cursor: Cursor, values: Sequence[Value]) -> dict[Value, UseListOrder]:
    """The orders of an op's results or of a block's arguments. A lone value needs no count and no index."""
    orders = {}
    for _ in range(1 if len(values) == 1 else cursor.count()):
        value = values[0 if len(values) == 1 else cursor.index(len(values), "value")]
        count, is_pairs = cursor.flagged()
        orders[value] = UseListOrder([cursor.unsigned() for _ in range(count)], is_pairs)
    return orders


def write_orders(output: Output, values: Sequence[Value], orders: dict[Value, UseListOrder]) -> None:
    ordered = [value for value in values if value in orders]
    if len(values) > 1:
        output.unsigned(len(ordered))
    for value in ordered:
        if len(values) > 1:
            output.unsigned(value.index)
        output.flagged(len(orders[value].numbers), orders[value].is_pairs)
        for number in orders[value].numbers:
            output.unsigned(number)


def uses_of(values: Iterable[Value], roots: Iterable[Operation]) -> dict[Value, list[tuple[Operation, int]]]:
    """The users and operand numbers of each value, in program order."""
    uses: dict[Value, list[tuple[Operation, int]]] = {value: [] for value in values}
    for root in roots if uses else ():
        for op in root.walk():
            for number, operand in enumerate(op.operands):
                if operand in uses:
                    uses[operand].append((op, number))
    return uses
