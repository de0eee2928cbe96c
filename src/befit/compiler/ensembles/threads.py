"""Ensembles that the compiler makes up itself, to give each piece of some work to a thread of a GPU."""

from collections.abc import Callable, Sequence

from befit.compiler.ensembles.outlining import TileOutline
from befit.compiler.ensembles.tiles import Tiles
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I64, Module, Operation, TensorType, Value
from befit.ir.symbols import claim_name, symbols_of

ENOUGH = 1 << 15
"""Fewer threads leave much of a GPU idle."""


class Threads:
    def __init__(self, module: Module) -> None:
        self._module, self._names = module, set(symbols_of(module))

    def tile_name(self) -> str:
        return claim_name("tile", self._names)

    def each(
        self, hlo: Hlo, origin: Operation, count: int, body: Callable[[Hlo, Value], Sequence[Value]]
    ) -> Sequence[Value]:
        """What `body` gives for each number below `count`, stacked. It may use any value that `hlo` can."""
        block = hlo.region([TensorType((), I64)], body).blocks[0]
        outline, ops = TileOutline(self.tile_name(), Tiles(count, 1), origin), list(block)
        outline.copies[block.arguments[0]] = outline.take_number(hlo, I64)
        for op in ops[:-1]:
            outline.copy(op)
        outline.give(list(map(outline.take, block.terminator.operands)))
        for op in reversed(ops):
            op.erase()
        self._module.body.insert(outline.function, self._module.body.first)
        return outline.call(hlo)


def row_of(hlo: Hlo, value: Value, number: Value) -> Value:
    """The first dimension stays, with a size of 1."""
    rest = value.shape[1:]
    return hlo.dynamic_slice(value, [number, *[0] * len(rest)], [1, *rest])
