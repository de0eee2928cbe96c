"""Choosing how many members a tile has, by what the cost model says of each choice."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from befit.compiler.costs import Costs, task_count, vector_cycles
from befit.compiler.costs.loops import FORK_CYCLES, typical_trips
from befit.compiler.ensembles.axes import slots_of, value_in
from befit.compiler.ensembles.lanes import MOST_ELEMENTS, unrolled_ops
from befit.compiler.ensembles.proofs import Independence
from befit.dialects.flow import REGISTER_ELEMENTS
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Block, FloatType, Operation
from befit.ir.dtypes import element_bytes
from befit.ir.symbols import Symbols
from befit.kernels.library import is_library_op
from befit.passes.simplify.matching import is_generated, splat_of, terms_of, typical_bytes, typical_size
from befit.sizes import is_open, typical

CORES = 16
"""Choices are compared on one core and on so many. With the machine's own count, results would depend on it."""
_USUAL_TRIPS = 30, 5
"""Of a loop whose length is data, and of such a loop inside another."""
_LEAST_CYCLES = 20_000
"""Less work is not worth a longer compile."""
_LEAST_GAIN, _MOST_LOSS, _SLIGHT_SHARE = 1.25, 1.1, 0.02
_WAITING = 0.1, 0.25
"""Each doubling of a tile adds this share to the wait for its slowest member. Short loops differ the most."""
_KERNEL_CYCLES, _TILE_CYCLES = 6, 60
_SCALAR_ELEMENT = 4
"""For each element that a gather, a scatter or a library op handles by itself."""
MOST_UNROLLED_OPS = 6000
_PARTIAL = {"dynamic_slice": -1, "gather": -1, "slice": -1, "dynamic_update_slice": 1, "scatter": 2}
"""The ops that cost only a part of their first operand, and the operand or result that is this part."""


@dataclass(frozen=True)
class Tiles:
    members: int
    size: int
    in_lanes: bool = False
    """Whether each element of a member is a vector of its own, with a lane for each member."""

    @property
    def count(self) -> int:
        return math.ceil(self.usual_members / self.size)

    @property
    def usual_members(self) -> int:
        return typical(self.members)


@dataclass(frozen=True)
class Estimate:
    found: Independence
    tiles: Tiles
    costs: Costs
    symbols: Symbols
    slowdown: float = 1
    """Of memory, for tiles that do not fit the nearest cache."""

    def total(self, op: Operation, threads: int) -> float:
        count = self.tiles.count
        return math.ceil(count / threads) * (self.of(op, max(threads // count, 1)) + _TILE_CYCLES)

    def moving(self, loop: Operation) -> float:
        """Of taking a loop's tensors apart into the tiles, and putting its results together again."""
        cycles, dims = 0.0, self.found.dims
        for x in (x for x in (*loop.inputs(), *loop.results) if x in dims and x.users and not is_generated(x)):
            # Beside another op, a transposition is fused into that, or the op joins the tiles.
            if dims[x] and (not x.producer or any(user.next is None for user in x.users)):
                cycles += 2 * typical_bytes(x) / self.costs.machine.streamed_bytes
            if self.tiles.in_lanes and 1 < typical_size(x) / self.tiles.usual_members <= MOST_ELEMENTS:
                cycles += typical_size(x) / 2
        return cycles

    def of(self, op: Operation, threads: int) -> float:
        if op.name in ("stablehlo.while", "stablehlo.case", "func.call"):
            regions = self.symbols.callee(op).regions if op.name == "func.call" else op.regions
            inside = sum(self._of_block(region.blocks[0], threads) for region in regions)
            if op.name != "stablehlo.while":
                return inside / len(regions)
            is_inner = loop_depth(op) > 0
            waiting = 1 + _WAITING[is_inner] * math.log2(self.tiles.size) * (op in self.found.uneven)
            return inside * waiting * (typical_trips(op) or min([_USUAL_TRIPS[is_inner], *_bounds(op)]))
        if op.name in ("stablehlo.constant", "flow.size"):
            return 0
        lanes = self.costs.lanes(op.results[0].element if op.name != "stablehlo.compare" else op.operands[0].element)
        if self.tiles.in_lanes and (count := unrolled_ops(op, self.found.dims)) is not None:
            return count * math.ceil(self.tiles.size / lanes) * vector_cycles(op)
        cycles = self._as_tensors(op, lanes)
        return min(cycles, cycles / min(threads, task_count(cycles)) + FORK_CYCLES)

    def _of_block(self, block: Block, threads: int) -> float:
        """The work of its ops, or their longest chain if that takes longer, as it does with few vectors."""
        work, ready = 0.0, dict[Operation | None, float]()
        for op in (op for op in block if op.results):
            work += (cycles := self.of(op, threads))
            latency = self.costs.machine.multiply_add_latency * vector_cycles(op) * (op.name in ELEMENTWISE)
            ready[op] = max((ready.get(x.producer, 0) for x in op.operands), default=0) + max(latency, cycles)
        return max([work, *ready.values()])

    def _as_tensors(self, op: Operation, lanes: int) -> float:
        share, name, slots = self.tiles.size / self.tiles.usual_members, op.name.partition(".")[2], slots_of(op)
        sizes = [typical_size(value_in(slot)) * (share if slot in self.found.dims else 1) for slot in slots]
        size, is_small = sizes[_PARTIAL[name]] if name in _PARTIAL else max(sizes), max(sizes) <= REGISTER_ELEMENTS
        if name in ("dot_general", "convolution") and not is_small:
            terms, smaller = sizes[-1] * typical(terms_of(op)), min(sizes[:2])
            shared = [value_in(slot) for slot in slots[:2] if slot not in self.found.dims]
            weights = int(typical_size(shared[0]) if shared else smaller)
            is_far = bool(shared) and typical_bytes(shared[0]) > self.costs.machine.working_set_bytes
            return self.costs.product(terms / weights, weights, op.result.element, is_far) + sum(sizes) / lanes
        if name == "reshape":
            return 0
        is_single = self.tiles.size == 1 and name in ("gather", "scatter")  # it becomes a slice or an update
        if (is_library_op(op) or name == "gather") and not is_single:
            return size * _SCALAR_ELEMENT + _KERNEL_CYCLES
        vectors = math.ceil(size / lanes)
        if is_small:
            return vectors * vector_cycles(op) * (3 if name in ("reduce", "dot_general") else 1)
        return vectors * (vector_cycles(op) + self.slowdown) + _KERNEL_CYCLES


def loop_depth(op: Operation) -> int:
    outer = op.parent_op
    return loop_depth(outer) + (outer.name == "stablehlo.while") if outer else 0


def plain_cycles(op: Operation, costs: Costs, symbols: Symbols, threads: int = 1) -> float:
    """As it stands."""
    return Estimate(Independence({}), Tiles(1, 1), costs, symbols).of(op, threads)


def _bounds(loop: Operation) -> Iterator[int]:
    """The numbers below which its condition keeps a scalar integer."""
    for op in loop.body:
        if op.name == "stablehlo.compare" and op.get("comparison_direction", EnumAttr).value == "LT":
            bound = splat_of(op.operands[1])
            if not op.result.shape and bound is not None and bound.dtype.kind == "i" and bound > 0:
                yield int(bound)


def estimate(op: Operation, found: Independence, tiles: Tiles, costs: Costs, symbols: Symbols) -> Estimate:
    state = sum(typical_bytes(x) for x in op.results if x in found.dims) * tiles.size / tiles.usual_members
    slowdown = (2 * state > costs.machine.first_cache_bytes) + 2 * (2 * state > costs.machine.cache_bytes)
    return Estimate(found, tiles, costs, symbols, slowdown + 0.5)


def choose_tiles(
    loop: Operation, ops: list[Operation], found: Independence, members: int, costs: Costs, symbols: Symbols, cores: int
) -> tuple[float, Tiles] | None:
    """The best choice and its cycles, unless the loop is better left whole. `ops` are all that it runs."""

    def cycles(tiles: Tiles) -> tuple[float, float]:
        """The geometric mean of few cores and many, and the time on one."""
        guess = estimate(loop, found, tiles, costs, symbols)
        moving = 0 if tiles is whole else guess.moving(loop)
        alone, shared = (guess.total(loop, count) + moving / count for count in (1, cores))
        return math.sqrt(alone * shared), alone

    if costs.machine.is_gpu:  # a thread for each, and the axis with the most
        return (1 / typical(members), Tiles(members, 1)) if members != 1 else None
    # Fewer members than a tile are padded. Products that every member waits for share their weights well as they are.
    if is_open(members) and loop not in found.uneven and any(_is_large_product(op, found) for op in ops):
        return None
    whole = Tiles(members, typical(members))
    budget, serial = cycles(whole)
    if serial < _LEAST_CYCLES and not is_open(members):
        return None
    choices = [(*cycles(tiles), tiles) for tiles in _choices(loop, ops, found, whole, costs)]
    gains = [
        (mean, tiles) for mean, alone, tiles in choices if mean * _LEAST_GAIN < budget and alone < serial * _MOST_LOSS
    ]
    return min(gains, key=lambda choice: choice[0], default=None)


def _is_large_product(op: Operation, found: Independence) -> bool:
    shared = (value_in(slot) for slot in slots_of(op)[:2] if slot not in found.dims)
    is_product = op.name in ("stablehlo.dot_general", "stablehlo.convolution")
    return is_product and any(typical_size(weights) > MOST_ELEMENTS**2 for weights in shared)


def _choices(loop: Operation, ops: list[Operation], found: Independence, whole: Tiles, costs: Costs) -> Iterator[Tiles]:
    yield from (
        replace(whole, size=1 << power)
        for power in range(min((whole.size - 1).bit_length(), 5 if is_open(whole.members) else 13))
    )
    if unrolled_size(ops, found) <= MOST_UNROLLED_OPS:
        floats = [x.element for x in loop.results if x in found.dims and isinstance(x.element, FloatType)]
        lanes = costs.machine.lanes(max(map(element_bytes, floats), default=4))
        sizes = (
            min(size, REGISTER_ELEMENTS, REGISTER_ELEMENTS if is_open(whole.members) else whole.members)
            for size in (lanes // 2, lanes, 2 * lanes)
        )
        yield from (Tiles(whole.members, size, in_lanes=True) for size in dict.fromkeys(sizes) if size > 1)


def loses_little(
    op: Operation, found: Independence, tiles: Tiles, beside: float, costs: Costs, symbols: Symbols
) -> bool:
    """If it runs in these tiles, beside a loop that takes so many cycles."""
    if costs.machine.is_gpu:  # a member's own loops are serial, but it saves a launch and a pass through memory
        return True
    cut, whole = (Estimate(found, each, costs, symbols) for each in (tiles, Tiles(tiles.members, tiles.usual_members)))
    cycles = whole.total(op, 1)
    return cut.total(op, 1) - cycles <= min(2 * cycles, beside) + _SLIGHT_SHARE * beside + tiles.count * _TILE_CYCLES


def is_worth_mapping(loop: Operation, costs: Costs, symbols: Symbols, cores: int) -> bool:
    """Whether threads do better with an iteration each than with a share of each iteration."""
    if costs.machine.is_gpu:
        return True
    trips = typical_trips(loop) or 1
    dealt = math.ceil(trips / cores) * (plain_cycles(loop, costs, symbols) / trips + _TILE_CYCLES)
    return max(dealt * _LEAST_GAIN, _LEAST_CYCLES) < plain_cycles(loop, costs, symbols, cores)


def unrolled_size(ops: list[Operation], found: Independence) -> int:
    return sum(unrolled_ops(op, found.dims) or 1 for op in ops)
