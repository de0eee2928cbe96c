"""Following the dimensions of tensors through ops, to find an axis along which the elements never meet.

Dimensions that an op hands through, place for place, are joined into one *axis*. Any other dimension that an op
touches is mixed by it: the op sums over it, cuts it, counts along it or looks things up in it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.ir import Operation, Value
from befit.ir.symbols import Symbols
from befit.kernels.lookups import as_gather, part_dims
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS, untouched_dims
from befit.passes.simplify.matching import splat_of, wide_dims

Slot = Value | tuple[Operation, int]
"""A value, or one use of a splat constant. Each use of a splat may have an axis of its own."""
MemberDims = dict[Slot, int]
"""The dimension that counts the members, for each tensor that has one. The other tensors are *shared*."""
Axis = Hashable

_CONTROL = ("stablehlo.while", "stablehlo.case", "func.call")


def slots_of(op: Operation) -> list[Slot]:
    """The operands, and then the results."""
    return [*(x if splat_of(x) is None else (op, at) for at, x in enumerate(op.operands)), *op.results]


def value_in(slot: Slot) -> Value:
    return slot if isinstance(slot, Value) else slot[0].operands[slot[1]]


class Axes:
    """Those of one op, with all that it holds or calls."""

    def __init__(self, root: Operation, symbols: Symbols) -> None:
        self.root, self.ops = root, list[Operation]()
        self._symbols, self._called = symbols, set[Operation]()
        self._parents: dict[tuple[Slot, int], tuple[Slot, int]] = {}
        self._mixed: list[tuple[Slot, int, Operation]] = []
        self._visit(root)
        self._dims: defaultdict[Axis, list[tuple[Slot, int]]] = defaultdict(list)
        self._mixers: defaultdict[Axis, dict[Operation, None]] = defaultdict(dict)
        for slot, dim, op in self._mixed:
            self._mixers[self.of(slot, dim)][op] = None
        for slot, dim in self._parents:
            self._dims[self.of(slot, dim)].append((slot, dim))

    def of(self, slot: Slot, dim: int) -> tuple[Slot, int]:
        node = slot, dim
        while (parent := self._parents.setdefault(node, node)) != node:
            self._parents[node] = node = self._parents[parent]  # the old node is assigned first, which halves the path
        return node

    def mixers(self, axes: Iterable[Axis]) -> list[Operation]:
        """The ops in which places along these axes meet."""
        return list(dict.fromkeys(op for axis in axes for op in self._mixers[axis]))

    def member_dims(self, axes: Iterable[Axis]) -> MemberDims | None:
        """None if some tensor has them twice, as a table of all pairs does."""
        pairs = [pair for axis in axes for pair in self._dims[axis]]
        return dims if len(dims := dict(pairs)) == len(pairs) else None

    def _join(self, dims: Iterable[tuple[Slot, int]]) -> None:
        first, *others = (self.of(*each) for each in dims)
        self._parents.update(dict.fromkeys(others, first))

    def _join_whole(self, *rows: Sequence[Slot]) -> None:
        for column in zip(*rows):
            for dim in wide_dims(value_in(column[0]).shape):
                self._join((slot, dim) for slot in column)

    def _visit(self, op: Operation) -> None:
        self.ops.append(op)
        slots, count = slots_of(op), len(op.operands)
        if op.name not in _CONTROL:
            passed = set[tuple[int, int]]()
            for group in _passed_dims(op):
                self._join((slots[at], dim) for at, dim in group.items())
                passed.update(group.items())
            wide = ((at, dim) for at, slot in enumerate(slots) for dim in wide_dims(value_in(slot).shape))
            self._mixed += [(slots[at], dim, op) for at, dim in wide if (at, dim) not in passed]
            return
        callee = self._symbols.callee(op) if op.name == "func.call" else None
        blocks = [callee.body] if callee else [region.blocks[0] for region in op.regions]
        ends = [slots_of(block.terminator) for block in blocks]
        if op.name == "stablehlo.while":
            self._join_whole(slots[:count], op.results, ends[1], *(block.arguments for block in blocks))
        else:
            self._join_whole(op.results, *ends)
            self._join_whole(blocks[0].arguments, slots[:count])
        if callee not in self._called:
            self._called.update([callee] if callee else [])
            for inner in (inner for block in blocks for inner in block if inner is not block.last):
                self._visit(inner)


def _passed_dims(op: Operation) -> Iterator[dict[int, int]]:
    """Each group says which dimension it is, for some of the operands and results, by their positions in `slots_of`."""
    values, last, name = (*op.operands, *op.results), len(op.operands), op.name.partition(".")[2]
    shape = op.results[0].shape if op.results else ()

    def in_all(dims: Iterable[int]) -> Iterator[dict[int, int]]:
        return ({at: dim for at, value in enumerate(values) if dim < len(value.shape)} for dim in dims)

    if any(0 in value.shape for value in values):
        return
    if op.name in ELEMENTWISE or name == "bitcast_convert":
        yield from in_all(range(min(len(shape), max(len(x.shape) for x in op.operands))))
    elif op.name in AFFINE_VIEWS or op.name in OVERLAYS:
        sources = {at: untouched_dims(op, x) for at, x in enumerate(op.operands) if x.shape or name != "pad"}
        for dim in range(len(shape)):
            if all(dim in source for source in sources.values()):
                yield {last: dim} | {at: source[dim] for at, source in sources.items()}
            elif name == "broadcast_in_dim":
                yield {last: dim}
    elif name == "reshape":
        before, after = ({(math.prod(x.shape[:dim]), x.shape[dim]): dim for dim in wide_dims(x.shape)} for x in values)
        yield from ({0: before[key], 1: after[key]} for key in before if key in after)
    elif name == "iota":
        yield from in_all(dim for dim in range(len(shape)) if dim != op.integer("iota_dimension"))
    elif name == "reduce":
        kept = [dim for dim in range(len(values[0].shape)) if dim not in op.integers("dimensions")]
        for dim, source in enumerate(kept):
            yield dict.fromkeys(range(last // 2), source) | dict.fromkeys(range(last, len(values)), dim)
    elif name in ("reduce_window", "select_and_scatter"):
        window = window_of(op)
        steps = zip(window.dimensions, window.strides, window.base_dilations, window.padding)
        yield from in_all(dim for dim, step in enumerate(steps) if step == (1, 1, 1, (0, 0)))
    elif name == "sort":
        yield from in_all(dim for dim in range(len(shape)) if dim != op.integer("dimension", -1) % len(shape))
    elif name in ("top_k", "fft"):
        yield from in_all(range(len(shape) - len(op.integers("fft_length", [0]))))
    elif name in ("cholesky", "triangular_solve", "custom_call") and not is_host_call(op) and not is_widening(op):
        yield from in_all(range(max(len(x.shape) for x in op.operands) - 2))
    elif name in ("dynamic_slice", "dynamic_update_slice"):
        part = values[last if name == "dynamic_slice" else 1].shape
        yield from in_all(dim for dim, size in enumerate(values[0].shape) if size == part[dim])
    elif name == "convolution" and group_counts(op)[1] == 1:
        numbers = op.get("dimension_numbers", ConvDimensions)
        yield {0: numbers.input_batch_dimension, 2: numbers.output_batch_dimension}
    elif name in _OTHERS:
        yield from _OTHERS[name](op)


def _of_dot(op: Operation) -> Iterator[dict[int, int]]:
    numbers = op.get("dot_dimension_numbers", DotDimensions)
    batches = numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions
    groups = [{0: left, 1: right} for left, right in zip(*batches)]
    for side, summed in enumerate((numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions)):
        groups += [{side: dim} for dim in range(len(op.operands[side].shape)) if dim not in summed + batches[side]]
    return (group | {2: dim} for dim, group in enumerate(groups))


def _of_gather(op: Operation) -> Iterator[dict[int, int]]:
    for at, (size, source, indices) in enumerate(part_dims(op)):
        if indices is not None or op.operands[0].shape[source or 0] == size:
            yield {slot: dim for slot, dim in enumerate((source, indices, at)) if dim is not None}


def _of_scatter(op: Operation) -> Iterator[dict[int, int]]:
    count = len(op.results)
    for at, (size, dim, indices) in enumerate(part_dims(op)):
        if dim is not None and dim not in as_gather(op).start_index_map and op.operands[0].shape[dim] == size:
            group = dict.fromkeys((*range(count), *range(2 * count + 1, 3 * count + 1)), dim)
            group |= dict.fromkeys(range(count + 1, 2 * count + 1), at)
            yield group if indices is None else group | {count: indices}


_OTHERS = {"dot_general": _of_dot, "gather": _of_gather, "scatter": _of_scatter}
