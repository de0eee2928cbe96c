"""The ops around a loop that go into its tiles with it, so that what they pass on never exists for all members."""

from __future__ import annotations

from collections.abc import Callable

from befit.compiler.ensembles.axes import Axes, MemberDims, slots_of
from befit.compiler.ensembles.proofs import Independence, prove
from befit.ir import ComplexType, Operation, Value
from befit.ir.symbols import Symbols


class Region:
    def __init__(
        self, loop: Operation, found: Independence, symbols: Symbols, is_cheap: Callable[[Axes, Independence], bool]
    ) -> None:
        """`is_cheap` says whether an op loses little by being cut into the loop's tiles."""
        self.loop, self.found, self.dims = loop, found, found.dims
        self._symbols, self._is_cheap = symbols, is_cheap
        self._inside, self._touched = {loop}, {*loop.inputs(), *loop.results}
        self.waiting: list[Operation] = []
        """The ops that need its results, and that stand before its last op."""
        self.last = self._grow_down()
        self.ops = self._grow_up()

    def _grow_down(self) -> Operation:
        last, op, waiting = self.loop, self.loop.next, dict[Operation | None, None]()
        while op and op.next:
            sources = {x.producer for x in op.inputs()}
            # A tile that only scouts for a flag leaves its state unfinished, on which another loop might never end.
            may_hang = self.found.flag and any(x.name in ("stablehlo.while", "func.call") for x in op.walk())
            if sources & waiting.keys() or (sources & self._inside and (may_hang or not self._admit(op))):
                waiting[op] = None
            elif op in self._inside:
                last, self.waiting = op, [each for each in waiting if each]
            op = op.next
        return last

    def _grow_up(self) -> list[Operation]:
        ops, covered = [], set[Operation]()
        op: Operation | None = self.last
        while op:
            users = {user for result in op.results for user in result.users}
            if op in self._inside or (users <= covered and any(x in self.dims for x in op.results) and self._admit(op)):
                ops.append(op)
                covered.update(op.walk())
            op = op.previous
        return ops[::-1]

    def _admit(self, op: Operation) -> bool:
        """If the op keeps the members apart, and sees them in the same dimensions as the others do."""
        values = (*op.inputs(), *op.results)
        if op.name == "stablehlo.constant" or any(isinstance(x.element, ComplexType) for x in values):
            return False
        axes = Axes(op, self._symbols)
        found = prove(axes, list(dict.fromkeys(axes.of(x, self.dims[x]) for x in values if x in self.dims)))
        if not isinstance(found, Independence) or found.flag:
            return False
        dims: MemberDims = found.dims
        agrees = all(dims.get(x) == self.dims.get(x) for x in values if x in self._touched)
        if not agrees or not any(slot in dims for slot in slots_of(op)):
            return False
        if any(x.users and x not in dims for x in op.results) or not self._is_cheap(axes, found):
            return False
        self.dims |= dims
        self.found.uneven |= found.uneven
        self._inside.add(op)
        self._touched.update(values)
        return True

    def results(self) -> list[Value]:
        inside = {inner for op in self.ops for inner in op.walk()}
        return [x for op in self.ops for x in op.results if not x.users.keys() <= inside]
