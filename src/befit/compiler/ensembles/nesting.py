"""`vmap` of `vmap` on a GPU, whose threads start no others.

The outer ensemble is taken apart. Each ensemble in its tile becomes one over all pairs of an outer and an inner member,
and the ops between those become ensembles over the outer members.
"""

from befit.compiler.ensembles.threads import Threads, row_of
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.symbols import Symbols

_VIEWS = ("stablehlo.broadcast_in_dim", "stablehlo.reshape", "stablehlo.transpose")


class Flattening:
    def __init__(self, outer: Operation, symbols: Symbols, threads: Threads) -> None:
        self._outer, self._symbols, self._threads = outer, symbols, threads
        self._hlo, self._count, self._tile = Hlo.ahead_of(outer), outer.integer("members"), symbols.callee(outer).body
        pairs, own = list[tuple[Value, Value]](zip(self._tile.arguments, outer.operands)), outer.integer("own")
        self._stacked = {inside: self._hlo.reshape(x, (self._count, *inside.shape)) for inside, x in pairs[:own]}
        """For values of the tile: those of all outer members, along one more leading dimension."""
        self._shared = dict(pairs[own:])
        """Or else the value outside, which is the same for all."""
        self._waiting: list[Operation] = []

    def run(self) -> None:
        for op in list(self._tile)[:-1]:
            if all(x in self._shared for x in op.inputs()):
                self._hlo.insert(op.clone(self._shared))
            elif op.name == "flow.ensemble":
                self._run_waiting()
                self._run_pairs(op)
            elif op.name in _VIEWS and op.operands[0] in self._stacked:
                self._stacked[op.result] = self._view(op, self._stacked[op.operands[0]])
            else:
                self._waiting.append(op)
        self._run_waiting()
        hlo, results = self._hlo, []
        for end, result in zip(self._tile.terminator.operands, self._outer.results):
            is_shared = end in self._shared
            whole = hlo.broadcast_to(self._shared[end], (self._count, *end.shape)) if is_shared else self._stacked[end]
            results.append(hlo.reshape(whole, result.shape))
        self._outer.replace(results)

    def _view(self, op: Operation, source: Value) -> Value:
        shape = (self._count, *op.result.shape)
        if op.name == "stablehlo.reshape":
            return self._hlo.reshape(source, shape)
        if op.name == "stablehlo.transpose":
            return self._hlo.transpose(source, [0, *(dim + 1 for dim in op.integers("permutation"))])
        return self._hlo.broadcast_in_dim(source, shape, [0, *(dim + 1 for dim in op.integers("broadcast_dimensions"))])

    def _of_member(self, hlo: Hlo, value: Value, number: Value) -> Value:
        if value in self._shared:
            return self._shared[value]
        return hlo.reshape(row_of(hlo, self._stacked[value], number), value.shape)

    def _run_waiting(self) -> None:
        ops, self._waiting = dict.fromkeys(self._waiting), []
        needed = {x for op in self._tile if op not in ops for x in op.inputs()}
        results = [x for op in ops for x in op.results if x in needed]

        def member(hlo: Hlo, number: Value) -> list[Value]:
            inputs = dict.fromkeys(x for op in ops for x in op.inputs() if x.producer not in ops)
            copies = {x: self._of_member(hlo, x, number) for x in inputs}
            for op in ops:
                hlo.insert(op.clone(copies))
            return [copies[x] for x in results]

        if results:
            self._stacked |= zip(results, self._threads.each(self._hlo, self._outer, self._count, member))

    def _run_pairs(self, inner: Operation) -> None:
        count, own, tile = inner.integer("members"), inner.integer("own"), self._symbols.callee(inner)

        def pair(hlo: Hlo, number: Value) -> list[Value]:
            first, second = hlo.divide(number, count), hlo.apply("remainder", number, count)
            arguments = [self._of_member(hlo, x, first) for x in inner.operands]
            return hlo.inline(tile.body, [*(row_of(hlo, x, second) for x in arguments[:own]), *arguments[own:]])

        for result, flat in zip(inner.results, self._threads.each(self._hlo, inner, self._count * count, pair)):
            self._stacked[result] = self._hlo.reshape(flat, (self._count, *result.shape))
