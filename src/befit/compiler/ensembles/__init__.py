"""Running the members of an ensemble, such as a loop under `jax.vmap`, a tile at a time.

1. `axes` finds an axis along which a loop's members never meet, and `proofs` shows that waiting for them is harmless.
2. `tiles` chooses how many members run together, and `regions` adds the ops before and after the loop.
3. `outlining` makes a function of one tile, which `flow.ensemble` runs for all. Each runs its whole loop by itself.
4. `lanes` turns a tile of small members into arithmetic on vectors with one lane for each.

For a GPU, `nesting` makes one ensemble of two that are nested, with the help of `threads`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from befit.compiler.costs import Costs
from befit.compiler.ensembles import tiles as tiling
from befit.compiler.ensembles.axes import Axes, Axis
from befit.compiler.ensembles.lanes import put_in_lanes
from befit.compiler.ensembles.maps import outline_map, rows_written
from befit.compiler.ensembles.nesting import Flattening
from befit.compiler.ensembles.outlining import TileOutline, outline_region
from befit.compiler.ensembles.proofs import Independence, decide_wishes, prove
from befit.compiler.ensembles.regions import Region
from befit.compiler.ensembles.threads import ENOUGH, Threads
from befit.compiler.narrowing.uses import source_of
from befit.dialects import flow
from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import Module, Operation, StringAttr, Value
from befit.ir.symbols import Symbols
from befit.passes.simplify import CORE_RULES, to_fixed_point
from befit.passes.simplify.matching import wide_dims
from befit.sizes import surely, typical


class Ensembles:
    def __init__(self, module: Module, costs: Costs) -> None:
        self._module, self._costs = module, costs
        self._symbols, self.threads = Symbols(module), Threads(module)

    def cut(self, function: Operation, cores: int = tiling.CORES) -> None:
        """Outer loops go first, and of those the longest, since a neighbour that joins its tiles must take their size.

        A tile may hold an ensemble of its own, as under `vmap` of `vmap`.
        """
        for loop in self._loops(function):
            if _is_inside(loop, function):
                self._cut_loop(loop, function, cores)

    def _loops(self, function: Operation) -> list[Operation]:
        loops = [op for op in function.walk() if op.name == "stablehlo.while"]
        return sorted(
            loops, key=lambda op: (tiling.loop_depth(op), -tiling.plain_cycles(op, self._costs, self._symbols))
        )

    def _cut_loop(self, loop: Operation, function: Operation, cores: int) -> None:
        if outline := self._as_map(loop, cores) or self._by_axis(loop, cores):
            self._finish(outline, function, cores)

    def _finish(self, outline: TileOutline, function: Operation, cores: int) -> None:
        tile = self._module.body.insert(outline.function, function if function.parent else None)
        if outline.tiles.in_lanes:
            put_in_lanes(tile, outline.dims, outline.tiles.size)
            return
        for inner in [op for op in tile.walk() if op.name == "stablehlo.while"]:
            for wish in decide_wishes(inner):
                wish.replace_uses(Hlo.ahead_of(inner).full(wish.shape, True, wish.element))
        to_fixed_point(tile, CORE_RULES)
        if not self._costs.machine.is_gpu:
            self.cut(tile, max(cores // outline.tiles.count, 1))
            return
        longest = next(iter(self._loops(tile)), None)
        if longest and longest.parent_op is tile and outline.tiles.count < ENOUGH:
            self._cut_loop(longest, tile, 1)
        if any(op.name == "flow.ensemble" for op in tile.body):
            symbols = Symbols(self._module)
            for op in [op for op in function.walk() if op.name == "flow.ensemble" and symbols.callee(op) is tile]:
                Flattening(op, symbols, self.threads).run()

    def _as_map(self, loop: Operation, cores: int) -> TileOutline | None:
        if not (updates := rows_written(loop)) or any(map(is_host_call, Axes(loop, self._symbols).ops)):
            return None
        is_worth = tiling.is_worth_mapping(loop, self._costs, self._symbols, cores)
        return outline_map(loop, updates, self.threads.tile_name()) if is_worth else None

    def _by_axis(self, loop: Operation, cores: int, flag: Operation | None = None) -> TileOutline | None:
        """With a `flag`, only by an axis whose members meet in that."""
        if not any(wide_dims(x.shape) for x in loop.results):
            return None
        axes, choices, obstacle = Axes(loop, self._symbols), [], None
        for members, found in _candidates(axes):
            if not isinstance(found, Independence):
                if not obstacle and any(x.shape[:1] == (members,) for x in loop.results):  # `vmap` puts them first
                    obstacle = members, found
            elif _cuts_narrow_weights(found) or (flag and found.flag is not flag):
                continue
            elif choice := tiling.choose_tiles(loop, axes.ops, found, members, self._costs, self._symbols, cores):
                choices.append((*choice, found))
        if not choices:
            if obstacle and cores > 1:
                size, op = obstacle
                reason = f"its {size!r} members meet in '{op.name.partition('.')[2]}' at {op.location}"
                loop.attributes |= {flow.OBSTACLE: StringAttr(reason), flow.SOURCE: StringAttr(str(loop.location))}
            return None
        if calls := [op for op in loop.walk() if op.name == "func.call"]:
            for call in calls:
                call.replace(Hlo.ahead_of(call).inline(self._symbols.callee(call).body, call.operands))
            return self._by_axis(loop, cores, flag)
        cycles, tiles, found = min(choices, key=lambda choice: choice[0])
        room = tiling.MOST_UNROLLED_OPS

        def is_cheap(axes: Axes, found: Independence) -> bool:
            nonlocal room
            room -= tiling.unrolled_size(axes.ops, found) * tiles.in_lanes
            is_plain = not any(op.name == "func.call" or is_host_call(op) for op in axes.ops)
            return (
                is_plain
                and not _cuts_narrow_weights(found)
                and room > 0
                and tiling.loses_little(axes.root, found, tiles, cycles, self._costs, self._symbols)
            )

        def cut_inside(any_op: Operation) -> TileOutline | None:
            copy = any_op.parent_op
            if not self._costs.machine.is_gpu or tiles.count >= ENOUGH or not copy or not (tile := copy.parent_op):
                return None
            if inner := self._by_axis(copy, 1, any_op):
                self._finish(inner, tile, 1)
            return inner

        return outline_region(Region(loop, found, self._symbols, is_cheap), tiles, self.threads.tile_name(), cut_inside)


def _cuts_narrow_weights(found: Independence) -> bool:
    """A product reads those whole, or they would have to be widened first."""
    return any(isinstance(x, Value) and is_widening(source_of(x).producer) for x in found.dims)


def _is_inside(op: Operation | None, function: Operation) -> bool:
    while op and op is not function:
        op = op.parent_op
    return op is function


def _candidates(axes: Axes) -> Iterator[tuple[int, Independence | Operation]]:
    """The axes of a loop's state by their size, each with its proof or what stands in the way."""
    by_size: defaultdict[int, dict[Axis, None]] = defaultdict(dict)
    for result in axes.root.results:
        for dim in wide_dims(result.shape):
            by_size[result.shape[dim]][axes.of(result, dim)] = None
    host_call = next(filter(is_host_call, axes.ops), None)
    for size, listed in sorted(by_size.items(), key=lambda item: -typical(item[0])):
        # Parts of a member's state that never touch are separate axes, but count the same members.
        proofs = [prove(axes, list(listed))] if len(listed) > 1 else []
        if not proofs or not isinstance(proofs[0], Independence):
            proofs = [prove(axes, [axis]) for axis in listed]
        yield from ((size, host_call or found) for found in proofs if surely(size > 0))
