"""Giving each member of a tile one lane of a vector.

A small tensor becomes one value for each element of a member, and each such value holds that element of all the tile's
members. Ops that move data then vanish, and sums and products become plain arithmetic between whole vectors. A tensor
that is too large for that stays as it is.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from befit.compiler.ensembles import elements, matrices
from befit.compiler.ensembles.axes import MemberDims, slots_of, value_in
from befit.dialects import flow
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term
from befit.ir import Block, ComplexType, Operation, Region, TensorType, Value
from befit.ir.dtypes import Array
from befit.passes.simplify.matching import constant_of, inverse, squeezed
from befit.sizes import is_open

MOST_ELEMENTS = 64
_MOST_OPS = 512
"""For one op of the program."""


def _member_shape(value: Value, dim: int | None) -> tuple[int, ...]:
    return tuple(1 if at == dim else size for at, size in enumerate(value.shape))


def _is_small(value: Value, dim: int | None) -> bool:
    most = MOST_ELEMENTS if dim is not None else _MOST_OPS
    size = math.prod(_member_shape(value, dim))
    return not is_open(size) and 0 < size <= most and not isinstance(value.element, ComplexType)


def unrolled_ops(op: Operation, dims: MemberDims) -> int | None:
    """About how many ops this one becomes, or None if it stays whole."""
    slots = slots_of(op)
    if not op.results or not all(x in dims for x in op.results) or op.name == "stablehlo.constant":
        return None
    if not all(_is_small(value_in(slot), dims.get(slot)) for slot in slots) or _has_open_offsets(op):
        return None
    sizes = [math.prod(_member_shape(value_in(slot), dims.get(slot))) for slot in slots]
    count = matrices.op_count(op, sizes) or elements.op_count(op, sizes)
    return count if count is not None and count <= _MOST_OPS else None


def _has_open_offsets(op: Operation) -> bool:
    return is_open(*(x for name in ("start_indices", "edge_padding_low") for x in op.integers(name, ())))


def put_in_lanes(function: Operation, dims: MemberDims, lanes: int) -> None:
    old = function.body
    new = Block(x.type for x in old.arguments)
    unroller = _Unroller(dims, lanes, Hlo(new, location=function.location))
    unroller.whole.update(zip(old.arguments, new.arguments))
    unroller.run(old)
    unroller.hlo.create("func.return", map(unroller.tensor, old.terminator.operands))
    for op in list(old):
        op.erase()
    function.regions[0].blocks.clear()
    function.regions[0].append(new)


class _Unroller:
    def __init__(self, dims: MemberDims, lanes: int, hlo: Hlo) -> None:
        self.dims, self.lanes, self.hlo = dims, lanes, hlo
        self.whole: ChainMap[Value, Value] = ChainMap()
        self.split: ChainMap[Value, Array] = ChainMap()
        """Arrays of values, with a size of 1 in the members' dimension."""

    def run(self, block: Block) -> None:
        for op in block:
            self.hlo.location = op.location
            if op.name in ("stablehlo.while", "stablehlo.case"):
                self._control(op)
            elif unrolled_ops(op, self.dims) is not None:
                operands = [_terms(self.hlo, self.elements(x)) for x in op.operands]
                rule = matrices.unroll if matrices.op_count(op, [1]) else elements.unroll
                for result, terms in zip(op.results, rule(op, operands, self.dims), strict=True):
                    self.split[result] = _values(terms).reshape(_member_shape(result, self.dims[result]))
            elif op is not block.last:
                copies = {x: self.tensor(x) for x in op.inputs()}
                self.whole.update(zip(op.results, self.hlo.insert(op.clone(copies)).results))

    def tensor(self, value: Value) -> Value:
        if value not in self.whole:
            hlo, order = self.hlo, self._order(value)
            stacked = hlo.concatenate(list(self.split[value].flat), 0)
            stacked = hlo.reshape(stacked, [value.shape[dim] for dim in order])
            self.whole[value] = hlo.transpose(stacked, inverse(order))
        return self.whole[value]

    def _order(self, value: Value) -> list[int]:
        """With the members last."""
        return sorted(range(len(value.shape)), key=lambda dim: dim == self.dims.get(value))

    def elements(self, value: Value) -> Array:
        if value not in self.split:
            shape = _member_shape(value, self.dims.get(value))
            self.split[value] = _array(self._take_apart(value, math.prod(shape))).reshape(shape)
        return self.split[value]

    def _take_apart(self, value: Value, count: int) -> list[Value]:
        hlo, whole = self.hlo, self.whole[value]
        if constant := constant_of(value):
            numbers = constant.first.ravel() if constant.is_splat else constant.array.ravel()
            return [hlo.full([self.lanes], x, value.element) for x in numbers] * (count // len(numbers))
        if value not in self.dims:
            flat = hlo.reshape(whole, [-1])
            return [hlo.broadcast_to(hlo.slice_along(flat, 0, at, at + 1), [self.lanes]) for at in range(count)]
        rows = hlo.transpose(whole, self._order(value))
        if not in_registers(rows.type) and squeezed(value.shape[self.dims[value] + 1 :]):
            rows = flow.stage(hlo, rows)  # or each slice would be a kernel of its own
        flat = hlo.reshape(rows, [-1])
        return [hlo.slice_along(flat, 0, at * self.lanes, (at + 1) * self.lanes) for at in range(count)]

    def _is_split(self, value: Value) -> bool:
        return value in self.dims and _is_small(value, self.dims[value])

    def _flat(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        lists = (self.elements(x).flat if self._is_split(model) else [self.tensor(x)] for x, model in zip(values, like))
        return list(itertools.chain.from_iterable(lists))

    def _define(self, values: Sequence[Value], flat: Sequence[Value]) -> None:
        given = iter(flat)
        for value in values:
            if self._is_split(value):
                shape = _member_shape(value, self.dims[value])
                self.split[value] = _array([next(given) for _ in range(math.prod(shape))]).reshape(shape)
            else:
                self.whole[value] = next(given)

    def _control(self, op: Operation) -> None:
        is_loop, outer, regions = op.name == "stablehlo.while", self.hlo, list[Region]()
        operands = self._flat(op.operands, op.results if is_loop else op.operands)
        for old in (region.blocks[0] for region in op.regions):
            self.hlo = Hlo(Block(x.type for x in operands if is_loop), location=op.location)
            self.whole, self.split = self.whole.new_child(), self.split.new_child()
            self._define(old.arguments, self.hlo.block.arguments)
            self.run(old)
            ends = old.terminator.operands
            end = self.hlo.create("stablehlo.return", self._flat(ends, ends if is_loop and not regions else op.results))
            regions.append(Region([self.hlo.block]))
            self.whole, self.split = self.whole.parents, self.split.parents
        self.hlo = outer
        types: list[TensorType] = [x.tensor for x in end.operands]
        self._define(op.results, outer.create(op.name, operands, types, dict(op.attributes), regions).results)


def _array(items: Sequence[object]) -> Array:
    return np.fromiter(items, object, len(items))


def _terms(hlo: Hlo, values: Array) -> Array:
    return _array([Term(hlo, value) for value in values.flat]).reshape(values.shape)


def _values(terms: Array) -> Array:
    return _array([term.value for term in terms.flat])
