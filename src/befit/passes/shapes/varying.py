"""Naming the sizes that depend on data: those read from a tensor, and those that a loop or a branch changes.

The op from which on a size is known carries its name. `compiler/abi/stages.py` then cuts the function there.
"""

import re
from collections.abc import Sequence

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I64, DenseArrayAttr, Location, Operation, TensorType, Type, Value
from befit.ir.symbols import unused_name
from befit.sizes import Restart, current_facts, evaluate, symbol, symbols_in

FOUND = "befit.found"
"""The sizes that an op gives their values."""
READ_SIZE = "flow.read_size"


def new_size(cause: str, location: Location) -> int:
    facts = current_facts()
    stem = re.sub(r"[^a-z0-9_]", "", cause.rpartition(".")[2].lower())
    name = unused_name(f"size_of_{stem}", facts.typical.keys() | facts.found.keys())
    facts.found[name] = str(location)
    return symbol(name)


def is_found(size: int) -> bool:
    """Whether it depends on data. Nothing can be specialised for such a size."""
    return not symbols_in(size).isdisjoint(current_facts().found)


def find_size(hlo: Hlo, number: Value, cause: str) -> int:
    """The size that a tensor of one integer holds at run time. The call fails if that is negative."""
    size = new_size(cause, hlo.location)
    hlo.create(READ_SIZE, [hlo.convert(hlo.reshape(number, []), I64)], [], {FOUND: DenseArrayAttr.of([size])})
    return current_facts().shape((size,))[0]


def _shapes(types: Sequence[Type]) -> list[tuple[int, ...]]:
    return [type.shape if isinstance(type, TensorType) else () for type in types]


def with_sizes(types: Sequence[Type], sizes: dict[tuple[int, int], int]) -> list[Type]:
    shapes = (
        tuple(sizes.get((at, axis), n) for axis, n in enumerate(shape)) for at, shape in enumerate(_shapes(types))
    )
    facts = current_facts()
    return [x.replace(shape=facts.shape(shape)) if shape else x for x, shape in zip(types, shapes)]


def differ(old: int, new: int) -> bool:
    """Two spellings of one size do not. Taking them for one becomes a condition, so a wrong guess does no harm."""
    return (
        is_found(old - new)
        or any(evaluate(old - new, {}, sample) != 0 for sample in (256, 257, 1001))
        or len(symbols_in(old - new)) > 1
    )


def mark(op: Operation, sizes: dict[tuple[int, int], int]) -> None:
    """Each size, with the result and the axis that have it."""
    op.attributes[FOUND] = DenseArrayAttr.of(x for place, size in sizes.items() for x in (size, *place))


def sizes_found_by(op: Operation) -> list[tuple[int, ...]]:
    """For a loop or a branch, each with its result and its axis."""
    numbers = op.integers(FOUND, ())
    return [numbers[at : at + 3] for at in range(0, len(numbers), 3)]


class LoopState:
    """The types that a loop's regions see. They are the initial ones, until an attempt has shown that some change."""

    def __init__(self, initial: Sequence[Type], location: Location) -> None:
        facts = current_facts()
        self._number, facts.loops = facts.loops, facts.loops + 1
        places = sorted((at, axis) for loop, at, axis in facts.varying if loop == self._number)
        self.sizes = {place: new_size("loop", location) for place in places}
        self.types = with_sizes(initial, self.sizes)

    def settle(self, loop: Operation, may_vary: Sequence[Sequence[bool]]) -> None:
        """Once its body has types. `may_vary` has a flag for each axis of each piece of state."""
        following = _shapes([x.type for x in loop.regions[1].blocks[0].terminator.operands])
        changed = {
            (self._number, at, axis)
            for at, shapes in enumerate(zip(_shapes(self.types), following, may_vary))
            for axis, (old, new, is_free) in enumerate(zip(*shapes))
            if is_free and differ(old, new) and (at, axis) not in self.sizes
        }
        if changed:
            current_facts().varying |= changed
            raise Restart
        if self.sizes:
            mark(loop, self.sizes)


def branch_types(op: Operation) -> list[Type]:
    """Its result types if the branches disagree on some sizes."""
    ends = [[x.type for x in region.blocks[0].terminator.operands] for region in op.regions]
    sizes = {
        (at, axis): new_size("branch", op.location)
        for at, shapes in enumerate(zip(*map(_shapes, ends)))
        for axis, column in enumerate(zip(*shapes))
        if len(set(map(len, shapes))) == 1 and len(set(column)) > 1
    }
    if not sizes or any(
        len({(len(shape), x.element) for x, shape in zip(column, _shapes(column)) if shape}) > 1
        for column in zip(*ends)
    ):
        return []
    mark(op, sizes)
    return with_sizes(ends[0], sizes)
