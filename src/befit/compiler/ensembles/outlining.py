"""Making the function that runs one tile, and the `flow.ensemble` that runs it for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from befit.compiler.ensembles.axes import MemberDims
from befit.compiler.ensembles.regions import Region
from befit.compiler.ensembles.tiles import Tiles
from befit.compiler.outlining import Outline
from befit.dialects import flow, func
from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.attributes import GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I1, I64, DenseArrayAttr, IntegerAttr, Operation, StringAttr, SymbolRefAttr, TensorType, Type, Value
from befit.passes.simplify.matching import before, inverse, is_generated, splat_of
from befit.sizes import largest

_SIZES = ("limit_indices", "slice_sizes")
"""The attributes that spell out a size for each dimension of the first operand."""
_FREE = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "constant", "convert", "iota", "reshape", "transpose")}
_SCOUTING, _FOR_EVER = -1, 2**62


class TileOutline(Outline):
    """Its function takes the members' tensors, with the members first, and then the shared ones.

    Constants are copied, so that weights can still be laid out while compiling.
    """

    def __init__(self, name: str, tiles: Tiles, place: Operation) -> None:
        super().__init__(name, place.location, _is_remade)
        self.tiles = tiles
        self.dims: MemberDims = {}
        """Of the function's own values."""
        self._own: list[tuple[Value, int]] = []
        self.told: Value | None = None
        """Outside, if its loop has a flag that only falls: for how many iterations some member has that up."""

    def take_own(self, value: Value, dim: int) -> Value:
        order = _members_first(value, dim)
        type = TensorType((self.tiles.size, *(value.shape[at] for at in order[1:])), value.element)
        argument = self.function.body.add_argument(type, at=len(self._own))
        self._own.append((value, dim))
        self.dims[argument] = 0
        self.dims[taken := self.hlo.transpose(argument, inverse(order))] = dim
        return taken

    def take_number(self, outside: Hlo, element: Type) -> Value:
        """Of the member, in a tile of one."""
        return self.hlo.reshape(self.take_own(outside.iota([self.tiles.members], 0, element), 0), [])

    def copy_resized(self, op: Operation, dims: MemberDims) -> None:
        """With a tile's size wherever the op has the number of members."""
        for value in op.inputs():
            if value in dims and value not in self.copies:
                self.copies[value] = self.take_own(value, dims[value])
        for old, new in list(zip(op.walk(), self.copy(op).walk())):
            arguments = (x for region in old.regions for x in region.blocks[0].arguments)
            for value in (x for x in (*old.results, *arguments) if x in dims):
                self._resize(self.copies[value], dims[value])
            for at, value in enumerate(old.operands):
                if (old, at) in dims:
                    splat = Hlo.ahead_of(new).splat(self._shape(value, dims[old, at]), np.asarray(splat_of(value)))
                    new.set_operands([*new.operands[:at], splat, *new.operands[at + 1 :]])
                    self.dims[splat] = self.dims[new, at] = dims[old, at]
            dim = self.dims.get(new.operands[0]) if new.operands else None
            for name in (name for name in _SIZES if name in new.attributes and dim is not None):
                sizes = enumerate(new.integers(name))
                new.attributes[name] = DenseArrayAttr.of(
                    self.tiles.size if at == dim and n == self.tiles.members else n for at, n in sizes
                )

    def _shape(self, value: Value, dim: int) -> tuple[int, ...]:
        return tuple(self.tiles.size if at == dim else size for at, size in enumerate(value.shape))

    def _resize(self, value: Value, dim: int) -> None:
        value.type, self.dims[value] = TensorType(self._shape(value, dim), value.element), dim

    def give(self, values: Sequence[Value]) -> None:
        """A shared result is the same in every tile, and is given once for each member."""
        results = []
        for value in values:
            if value in self.dims:
                results.append(self.hlo.transpose(value, _members_first(value, self.dims[value])))
            else:
                results.append(self.hlo.broadcast_to(value, (self.tiles.size, *value.shape)))
            self.dims[results[-1]] = 0
        self.finish(results)

    def give_also(self, shared: Value) -> None:
        end = self.function.body.terminator
        end.set_operands([*end.operands, last := Hlo.ahead_of(end).broadcast_to(shared, (self.tiles.size,))])
        self.dims[last] = 0
        func.retype(self.function)

    def call(self, hlo: Hlo, *more: Value) -> Sequence[Value]:
        """An open number of members may be less than one tile. The last member then fills it up."""
        members = self.tiles.members
        padded = members if self.tiles.size == 1 else largest(members, self.tiles.size)
        own = [_filled_up(hlo, hlo.transpose(value, _members_first(value, dim)), padded) for value, dim in self._own]
        ends = self.function.body.terminator.operands
        types = [TensorType((padded, *x.shape[1:]), x.element) for x in ends]
        numbers = {"members": padded, "tile": self.tiles.size, "own": len(own)}
        attributes = {
            "callee": SymbolRefAttr(func.name_of(self.function)),
            flow.SOURCE: StringAttr(str(self.function.location)),
            **{k: IntegerAttr(n) for k, n in numbers.items()},
        }
        results = hlo.create("flow.ensemble", [*own, *self.arguments, *more], types, attributes).results
        return [hlo.slice_along(result, 0, 0, members) for result in results]


def _filled_up(hlo: Hlo, value: Value, rows: int) -> Value:
    if rows == value.shape[0]:
        return value
    numbers = GatherDimensions(tuple(range(1, len(value.shape))), (0,), (), (), (0,), 1)
    return hlo.gather(value, hlo.iota([rows], 0, I64), numbers, (1, *value.shape[1:]))


def _members_first(value: Value, dim: int) -> list[int]:
    return [dim, *(at for at in range(len(value.shape)) if at != dim)]


def _is_remade(value: Value) -> bool:
    """Not what must be stored to be indexed, such as the `arange` of a scan: each tile would store it anew."""
    is_indexed = any(op.name == "stablehlo.dynamic_slice" and op.operands[0] is value for op in value.users)
    source = before(value, "stablehlo.convert", "stablehlo.reshape", "stablehlo.transpose")
    return _is_known(value) and not (is_indexed and is_generated(source) and not flow.in_registers(value.type))


def _is_known(value: Value) -> bool:
    op = value.producer
    return op is not None and (op.name in _FREE | {"flow.size"} or is_widening(op)) and all(map(_is_known, op.operands))


def outline_region(
    region: Region, tiles: Tiles, name: str, cut_inside: Callable[[Operation], TileOutline | None]
) -> TileOutline:
    """A loop that has been told of its flag can be cut no further. So `cut_inside` first gets the flag's `any`."""
    outline, results, hlo = TileOutline(name, tiles, region.loop), region.results(), Hlo.behind(region.last)
    hlo.location = region.loop.location
    for op in region.ops:
        outline.copy_resized(op, region.dims)
    outline.give([outline.copies[x] for x in results])
    if flag := region.found.flag:
        any_op, told = outline.copies[flag.result].producer, outline.function.body.add_argument(TensorType((), I64))
        assert any_op
        if (inner := cut_inside(any_op)) and inner.told:
            inner.told.replace_uses(told)
            outline.give_also(inner.told)
        else:
            outline.give_also(_tell_flag(any_op, told))
        scouted = outline.call(hlo, hlo.constant(_SCOUTING, I64))[-1]
        (outline.told,) = hlo.reduce([scouted], [0], [0], Hlo.maximum)
        given = outline.call(hlo, outline.told)
    else:
        given = outline.call(hlo)
    for old, new in zip(results, given):
        if old in region.dims:
            old.replace_uses(hlo.transpose(new, inverse(_members_first(old, region.dims[old]))))
        else:
            old.replace_uses(hlo.reshape(hlo.slice_along(new, 0, 0, 1), old.shape))
    for op in region.waiting:
        hlo.insert(op.detach())
    for op in region.ops:
        op.erase()
    return outline


def _tell_flag(any_op: Operation, told: Value) -> Value:
    """Replace the `any` of a flag that only falls: the function is told for how many iterations that stays true.

    Told `_SCOUTING` instead, a tile stops as soon as its own flags are down. This gives the iterations that it took.
    """
    loop = any_op.parent_op
    assert loop
    condition, body = (region.blocks[0] for region in loop.regions)
    flag = any_op.operands[0]
    while flag.producer:
        flag = flag.producer.operands[0]
    ahead = Hlo.ahead_of(loop)
    is_scouting = ahead.compare("EQ", told, _SCOUTING)

    def any_of(hlo: Hlo, flags: Value) -> Value:
        return hlo.reduce([flags], [False], range(len(flags.shape)), Hlo.or_)[0]

    loop.set_operands([*loop.operands, ahead.constant(0, I64)])
    loop.set_results([*loop.results, iterations := Value(told.type, loop, 0)])
    _, iteration = (block.add_argument(told.type) for block in (condition, body))
    hlo, end = Hlo.ahead_of(body.terminator), body.terminator
    end.set_operands([*end.operands, hlo.add(iteration, 1)])
    hlo = Hlo.ahead_of(any_op)
    any_op.replace([hlo.full(any_op.result.shape, hlo.or_(is_scouting, hlo.compare("LT", iteration, told)), I1)])
    hlo, end = Hlo.ahead_of(condition.terminator), condition.terminator
    goes_on = hlo.select(is_scouting, any_of(hlo, condition.arguments[flag.index]), True)
    end.set_operands([hlo.and_(end.operands[0], goes_on)])
    hlo = Hlo.behind(loop)
    return hlo.select(any_of(hlo, loop.results[flag.index]), _FOR_EVER, iterations)
