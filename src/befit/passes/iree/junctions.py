"""The places where lists of values change hands: branches, structured control flow, calls and returns.

Each is seen as a table. A row is a sender or a receiver, and a column is one value that is passed. Adding and
dropping columns is then the same job for every kind of op.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from befit.dialects import func
from befit.dialects.ties import UNTIED
from befit.ir import (
    I32,
    INDEX,
    ArrayAttr,
    Attribute,
    Block,
    DenseArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    Operation,
    Value,
)
from befit.ir.arity import OPERAND_SEGMENTS
from befit.ir.core import BlockArgument

RETURNS = ("func.return", "util.return")
_BRANCHES = ("cf.br", "cf.cond_br", "cf.switch")
_NO_ATTRIBUTES = DictionaryAttr(())


class Sender(NamedTuple):
    """The operands of an op after the first `skipped`, or for a conditional branch those that go to one successor."""

    op: Operation
    skipped: int = 0
    successor: int | None = None

    @property
    def values(self) -> tuple[Value, ...]:
        if self.successor is None:
            return self.op.operands[self.skipped :]
        counts = self._counts()
        start = self.skipped + sum(counts[: self.successor])
        return self.op.operands[start : start + counts[self.successor]]

    def send(self, values: Sequence[Value]) -> None:
        op = self.op
        if self.successor is None:
            op.set_operands([*op.operands[: self.skipped], *values])
            return
        counts = self._counts()
        start = self.skipped + sum(counts[: self.successor])
        op.set_operands([*op.operands[:start], *values, *op.operands[start + counts[self.successor] :]])
        counts[self.successor] = len(values)
        op.attributes[OPERAND_SEGMENTS] = DenseArrayAttr.of((1, counts[0], sum(counts[1:])), I32)
        if op.name == "cf.switch":
            op.attributes["case_operand_segments"] = DenseArrayAttr.of(counts[1:], I32)

    def _counts(self) -> list[int]:
        _, first, rest = self.op.integers(OPERAND_SEGMENTS)
        return [first, *self.op.integers("case_operand_segments")] if self.op.name == "cf.switch" else [first, rest]


class Receiver(NamedTuple):
    """The results of an op, or the arguments of a block after the first `skipped`."""

    owner: Operation | Block
    skipped: int = 0

    @property
    def values(self) -> Sequence[Value]:
        return self.owner.results if isinstance(self.owner, Operation) else self.owner.arguments[self.skipped :]

    def rearrange(self, columns: Sequence[int | None]) -> None:
        owner, old = self.owner, self.values
        if isinstance(owner, Operation):
            owner.set_results([Value(INDEX, owner, 0) if column is None else old[column] for column in columns])
        else:
            new = [owner.add_argument(INDEX) if column is None else old[column] for column in columns]
            owner.set_arguments([*owner.arguments[: self.skipped], *cast(list[BlockArgument], new)])


@dataclass(eq=False)
class Junction:
    """Whatever any sender passes arrives at the receivers."""

    senders: list[Sender]
    receivers: list[Receiver]
    scope: Operation | None = None
    """For structured control flow, the op. What its regions define is out of reach for some of the receivers."""

    def rearrange(self, columns: Sequence[int | None]) -> None:
        """Give the receivers the old columns that are listed, and a new one of type `index` for each None."""
        for receiver in self.receivers:
            receiver.rearrange(columns)

    def keep(self, columns: Sequence[int]) -> None:
        """Drop all other columns, which no receiver may still use."""
        for sender in self.senders:
            values = sender.values
            sender.send([values[column] for column in columns])
        self.rearrange(columns)


@dataclass(eq=False)
class Signature(Junction):
    """The arguments of a function, or its results. Their types, attributes and ties follow the columns."""

    function: Operation = field(kw_only=True)
    calls: list[Operation] = field(kw_only=True)
    is_input: bool = field(kw_only=True)

    def rearrange(self, columns: Sequence[int | None]) -> None:
        super().rearrange(columns)
        type = func.type_of(self.function)
        old = type.inputs if self.is_input else type.results
        new = [INDEX if column is None else old[column] for column in columns]
        func.set_type(self.function, *((new, type.results) if self.is_input else (type.inputs, new)))
        for op in (self.function, *self.calls):
            _rearrange_list(op, "arg_attrs" if self.is_input else "res_attrs", columns, _NO_ATTRIBUTES)
            if not self.is_input:
                _rearrange_list(op, "tied_operands", columns, UNTIED)
            elif isinstance(ties := op.attributes.get("tied_operands"), ArrayAttr):
                moved = {column: position for position, column in enumerate(columns)}
                positions = (moved.get(tie.value, -1) for tie in ties.values if isinstance(tie, IntegerAttr))
                op.attributes["tied_operands"] = ArrayAttr(tuple(IntegerAttr(at, INDEX) for at in positions))


def _rearrange_list(op: Operation, name: str, columns: Sequence[int | None], blank: Attribute) -> None:
    if isinstance(listed := op.attributes.pop(name, None), ArrayAttr):
        old = dict(enumerate(listed.values))
        new = tuple(blank if column is None else old.get(column, blank) for column in columns)
        if any(value is not _NO_ATTRIBUTES for value in new):
            op.attributes[name] = ArrayAttr(new)


def signature_of(function: Operation, calls: list[Operation]) -> tuple[Signature, Signature]:
    """The junctions of a function's arguments and of its results, given all its calls."""
    blocks = function.regions[0].blocks
    entries = [Receiver(block) for block in blocks[:1]]
    returns = [Sender(block.last) for block in blocks if block.last and block.last.name in RETURNS]
    return (
        Signature(list(map(Sender, calls)), entries, function=function, calls=calls, is_input=True),
        Signature(returns, list(map(Receiver, calls)), function=function, calls=calls, is_input=False),
    )


def local_junctions(function: Operation) -> list[Junction]:
    """Those inside a function. What an op that we do not know sends or receives is left out."""
    junctions: list[Junction] = []
    for op in function.walk():
        for region in op.regions:
            junctions += _of_branches(region.blocks)
        if op.name.startswith("scf."):
            junctions += _of_structured(op)
    return junctions


def _of_branches(blocks: list[Block]) -> Iterator[Junction]:
    senders: dict[Block, list[Sender]] = {block: [] for block in blocks[1:]}
    for branch in (block.last for block in blocks if block.last):
        for number, successor in enumerate(branch.successors):
            senders[successor].append(Sender(branch) if branch.name == "cf.br" else Sender(branch, 1, number))
    for block, incoming in senders.items():
        if all(sender.op.name in _BRANCHES for sender in incoming):
            yield Junction(incoming, [Receiver(block)])


def _of_structured(op: Operation) -> Iterator[Junction]:
    blocks = [block for region in op.regions for block in region.blocks]
    match op.name:
        case "scf.if" | "scf.index_switch":
            yield Junction([Sender(block.terminator) for block in blocks], [Receiver(op)], op)
        case "scf.for":
            yield Junction([Sender(op, 3), Sender(op.body.terminator)], [Receiver(op.body, 1), Receiver(op)], op)
        case "scf.while":
            before, after = blocks
            yield Junction([Sender(op), Sender(after.terminator)], [Receiver(before)], op)
            yield Junction([Sender(before.terminator, 1)], [Receiver(after), Receiver(op)], op)
