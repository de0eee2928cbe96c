"""A kernel's body, seen as the loop nests that it will become."""

from __future__ import annotations

from dataclasses import dataclass

from befit.codegen.kernels import cost
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.indices import Index, Position
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.probe import Probe
from befit.codegen.llvm import Register
from befit.dialects.flow import ANCHORS
from befit.ir import Operation, Value


@dataclass(frozen=True)
class Stage:
    """A `flow.stage` and the ops fused into it. All its results have one size and are computed in one nest."""

    op: Operation
    fused: tuple[Operation, ...]

    @staticmethod
    def of(op: Operation) -> Stage:
        fused: dict[Operation, None] = {}
        pending = list(op.operands)
        while pending:
            producer = pending.pop().producer
            if producer and producer.name != "flow.stage" and producer not in fused:
                fused[producer] = None
                pending += producer.operands
        return Stage(op, tuple(fused))

    @property
    def anchor(self) -> Operation | None:
        """The op that brings its own loops. The rest of the stage is its epilogue."""
        return next((op for op in self.fused if op.name in ANCHORS), None)

    @property
    def cycles(self) -> float:
        return sum(map(cost.cycles, (self.op, *self.fused)))

    def survey(self, memories: dict[Value, Memory], position: Position) -> Probe:
        probe = Probe(memories)
        probe.uses.append(position.flat)
        for root in self.op.operands:
            probe.value(root, position.reshaped(root.shape))
        return probe

    def finish(self, evaluator: Evaluator, anchor: Value, at: list[Index], computed: Register) -> None:
        """Run the epilogue on some elements of the anchor's result."""
        with evaluator.scope():
            evaluator.bind(anchor, computed)
            self.store(evaluator, Position(anchor.shape, at))

    def store(self, evaluator: Evaluator, position: Position) -> None:
        """Compute and store the elements of every result at one position."""
        values = [evaluator.value(root, position.reshaped(root.shape)) for root in self.op.operands]
        for result, value in zip(self.op.results, values):
            evaluator.memories[result].store(position.reshaped(result.shape), value)
