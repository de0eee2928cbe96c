"""How an op's flat operands, results or regions fall into the named groups that its definition declares."""

from collections.abc import Sequence
from typing import TypeVar

from befit.ir.core import Operation

T = TypeVar("T")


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
