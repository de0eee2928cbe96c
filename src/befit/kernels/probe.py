"""A dry run of a fused expression, which tells how its loops should be laid out."""

from __future__ import annotations

from befit.ir import Operation, Value
from befit.kernels.indices import Index, Position
from befit.kernels.walker import Branch, Walker


class Probe(Walker[None]):
    """Walk from a position made of symbols, then read off how each symbol is used."""

    def __init__(self) -> None:
        self.loads: list[tuple[Value, Index]] = []
        self.guards: list[tuple[Index, int]] = []
        self.uses: list[Index] = []
        """Every index that the result depends on, those of the loads and guards included."""
        self.ops: list[Operation] = []
        self._seen: set[tuple[Value, tuple[Index, ...]]] = set()

    def contiguous_loads(self, symbol: Index) -> int:
        return sum(offset.factor(symbol) in (1, -1) for _, offset in self.loads)

    def strided_loads(self, symbol: Index) -> list[Index]:
        return [offset for _, offset in self.loads if offset.factor(symbol) not in (0, 1, -1)]

    def value(self, value: Value, position: Position) -> None:
        if not self.knows(value, position):
            self._seen.add((value, position.given))
            self.follow(value, position)

    def knows(self, value: Value, position: Position) -> bool:
        return (value, position.given) in self._seen

    def indices(self, position: Position) -> tuple[Index, ...]:
        if position.is_flat:
            self.uses.append(position.flat)
        return position.indices

    def load(self, value: Value, position: Position) -> None:
        self.loads.append((value, position.flat))
        self.uses.append(position.flat)

    def compute(self, op: Operation, operands: list[None]) -> None:
        if operands:
            self.ops.append(op)

    def iota(self, op: Operation, index: Index) -> None:
        self.uses.append(index)
        self.ops.append(op)

    def reduce(self, result: Value, position: Position) -> None:
        op, kept = result.producer, iter(self.indices(position))
        assert op
        self.ops.append(op)
        shape, reduced = op.operands[0].shape, op.integers("dimensions")
        at = [Index.symbol(size) if dim in reduced else next(kept) for dim, size in enumerate(shape)]
        for operand in op.operands[: len(op.results)]:
            self.at(operand, at)

    def choose(
        self, position: Position, index: Index, threshold: int, below: Branch[None], above: Branch[None]
    ) -> None:
        self.guards.append((index, threshold))
        self.uses.append(index)
        below(position)
        above(position)

    def start_index(self, indices: Value, position: Position, count: int) -> Index:
        self.value(indices, position)
        self.uses.append(position.flat)
        return Index.symbol(count)
