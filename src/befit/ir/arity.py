"""How an op's flat operands, results or regions fall into the named groups that its definition declares."""

from collections.abc import Container, Sequence
from typing import TypeVar

from befit import limits
from befit.ir.attributes import DenseArrayAttr, DenseElementsAttr
from befit.ir.core import Operation
from befit.ir.interning import Attribute
from befit.ir.types import I32

T = TypeVar("T")

OPERAND_SEGMENTS = "operandSegmentSizes"
"""The attribute that gives the size of each group of operands."""

_SEGMENT_NAMES = {
    "operand_segment_sizes": OPERAND_SEGMENTS,
    "result_segment_sizes": "resultSegmentSizes",
    "case_operand_segments": "case_operand_segments",
}


def upgrade_segments(attributes: dict[str, Attribute], inherent: Container[str]) -> None:
    """MLIR once gave segment sizes other names, and before that kept them as a vector."""
    for old, new in _SEGMENT_NAMES.items():
        if old in attributes and new in inherent:
            sizes = attributes.pop(old)
            if (
                isinstance(sizes, DenseElementsAttr)
                and sizes.type.element is I32
                and sizes.type.size <= limits.SEGMENTS
            ):
                sizes = DenseArrayAttr.of(sizes.array.flat, I32)
            attributes[new] = sizes


class Arity:
    """Groups of variable size take their sizes from a segment attribute if the op has one, and else share alike."""

    def __init__(self, noun: str, declaration: str) -> None:
        self.noun = noun
        self.marks = {name.rstrip("?*"): name[len(name.rstrip("?*")) :] for name in declaration.split()}
        """For each group: "" for one, "?" for at most one, "*" for any number."""
        self.segments = f"{noun}SegmentSizes"
        self._fixed = sum(not mark for mark in self.marks.values())
        self._variable = len(self.marks) - self._fixed
        self.exact = None if self._variable else self._fixed
        """The number of items, if it cannot vary."""

    def sizes(self, op: Operation, count: int) -> Sequence[int]:
        """The size of each group. Raises at the op if `count` items do not fit."""
        if self._variable > 1 and self.segments in op.attributes:
            sizes: Sequence[int] = op.integers(self.segments)
        else:
            share = (count - self._fixed) // (self._variable or 1)
            sizes = [share if mark else 1 for mark in self.marks.values()]
        fits = (
            size == 1 or (size >= 0 if mark == "*" else mark and not size)
            for size, mark in zip(sizes, self.marks.values())
        )
        if len(sizes) != len(self.marks) or sum(sizes) != count or not all(fits):
            declared = ", ".join(name + mark for name, mark in self.marks.items()) or "none"
            raise op.error(f"has {count} {self.noun}{'' if count == 1 else 's'}, but takes {declared}")
        return sizes

    def split(self, op: Operation, items: Sequence[T]) -> dict[str, Sequence[T]]:
        groups, start = {}, 0
        for name, size in zip(self.marks, self.sizes(op, len(items))):
            groups[name] = items[start : start + size]
            start += size
        return groups
