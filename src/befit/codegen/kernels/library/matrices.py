"""Views of matrices in memory, and the working copies that factorisations change a row at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.library.job import Offset, Worker, counting, nested, overlapping, runs
from befit.codegen.kernels.library.numbers import Number, Sum, load_interleaved, store_interleaved
from befit.codegen.llvm import Function, Register
from befit.dialects.stablehlo.elements import real_part
from befit.ir import ComplexType, Type, Value
from befit.ir.dtypes import element_bytes

UNROLLED = 6
"""Loops over no more rows than this are written out, and LLVM then keeps the matrix in registers."""
_BLOCK_BYTES = 64


def part_count(element: Type) -> int:
    return 2 if isinstance(element, ComplexType) else 1


def block_lanes(element: Type) -> int:
    return _BLOCK_BYTES // element_bytes(real_part(element))


def _tiles(
    code: Function, rows: int, columns: int, side: int, unroll: int
) -> Iterator[tuple[Offset, Offset, int, int]]:
    """The corner, the height and the width of each: squares, which may overlap, or else pieces of one row."""
    if min(rows, columns) >= side > UNROLLED:
        for down, across in nested(code, [(0, math.ceil(size / side)) for size in (rows, columns)]):
            yield overlapping(down, side, rows), overlapping(across, side, columns), side, side
    else:
        for row in counting(code, 0, rows, unroll):
            yield from ((row, column, 1, lanes) for column, lanes in runs(code, 0, columns, side))


@dataclass(frozen=True)
class Matrix:
    """Strides count whole elements, whose parts lie side by side."""

    pointer: Register
    element: Type
    rows: int
    columns: int
    row_stride: int
    column_stride: int = 1

    @staticmethod
    def in_batch(pointer: Register, value: Value, item: Register) -> Matrix:
        rows, columns = value.shape[-2:]
        start = pointer.offset(item * (rows * columns * element_bytes(value.element)))
        return Matrix(start, value.element, rows, columns, columns)

    def transposed(self, really: bool = True) -> Matrix:
        if not really:
            return self
        return Matrix(self.pointer, self.element, self.columns, self.rows, self.column_stride, self.row_stride)

    def upside_down(self) -> Matrix:
        return replace(self, pointer=self._address(self.rows - 1, 0), row_stride=-self.row_stride)

    def from_row(self, first: int) -> Matrix:
        return replace(self, pointer=self._address(first, 0), rows=self.rows - first)

    def some_columns(self, first: Offset, count: int) -> Matrix:
        return replace(self, pointer=self._address(0, first), columns=count)

    def _address(self, row: Offset, column: Offset) -> Register:
        offset = (row * self.row_stride + column * self.column_stride) * part_count(self.element)
        return self.pointer.offset(offset, memory_scalar(real_part(self.element)))

    def get(self, row: Offset, column: Offset, lanes: int = 1) -> Number:
        """So many neighbours in a row."""
        if lanes > 1 and self.column_stride == -1:
            return replace(self, column_stride=1).get(row, 1 - lanes - column, lanes).shuffle(range(lanes)[::-1])
        if lanes > 1 and self.column_stride != 1:
            return Number.joined([self.get(row, column + lane) for lane in range(lanes)])
        scalar = memory_scalar(real_part(self.element))
        return load_interleaved(self._address(row, column), scalar, part_count(self.element), lanes)

    def set(self, row: Offset, column: Offset, number: Number) -> None:
        if number.lanes > 1 and self.column_stride == -1:
            replace(self, column_stride=1).set(
                row, 1 - number.lanes - column, number.shuffle(range(number.lanes)[::-1])
            )
        elif number.lanes > 1 and self.column_stride != 1:
            for lane in range(number.lanes):
                self.set(row, column + lane, number.shuffle([lane]))
        else:
            store_interleaved(self._address(row, column), number)

    def tile(self, row: Offset, column: Offset, height: int, width: int) -> list[Number]:
        """Its rows. Memory is read along whichever side is contiguous."""
        if height > 1 and abs(self.column_stride) != 1:
            return Number.transposed([self.transposed().get(column + i, row, height) for i in range(width)])
        return [self.get(row + i, column, width) for i in range(height)]

    def set_tile(self, row: Offset, column: Offset, rows: Sequence[Number]) -> None:
        if len(rows) > 1 and abs(self.column_stride) != 1:
            self.transposed().set_tile(column, row, Number.transposed(rows))
        else:
            for i, number in enumerate(rows):
                self.set(row + i, column, number)

    def copy_from(self, source: Matrix) -> None:
        for row, column, height, width in _tiles(self.pointer.code, self.rows, self.columns, 8, 1):
            self.set_tile(row, column, source.tile(row, column, height, width))


class Rows:
    """A working copy whose rows are whole blocks of `lanes` elements, with the parts of complex numbers apart.

    An operation on the end of a row also changes what comes before it in the same block, so that needs no mask.
    """

    def __init__(self, worker: Worker, element: Type, rows: int, columns: int) -> None:
        self.code, self.rows, self.columns = worker.code, rows, columns
        self.lanes, parts = min(1 << (columns - 1).bit_length(), block_lanes(element)), part_count(element)
        self._blocks = math.ceil(columns / self.lanes)
        self._stride = (self._blocks | 1) * self.lanes  # an odd number spreads a column over the cache's sets
        self._planes = [worker.scratch(real_part(element), rows * self._stride) for _ in range(parts)]
        self._unroll = UNROLLED if rows <= UNROLLED else 1
        room = worker.target.vector_registers * worker.target.vector_bytes // (2 * parts * _BLOCK_BYTES)
        self.height = min(room, 8)
        """So many blocks fit in half of the registers."""

    def span(self, start: Offset, stop: Offset) -> Iterator[Offset]:
        return counting(self.code, start, stop, self._unroll)

    def fold(
        self,
        first: Offset,
        zero: Register,
        step: Callable[[Register, Offset], Register],
        join: Callable[[Register, Register], Register],
    ) -> Register:
        """Over the rows from `first` on. Many rows get several running totals, so that a step seldom waits."""
        totals = [self.code.variable(zero) for _ in range(1 if self.rows <= 16 else 4)]
        pieces = (
            runs(self.code, first, self.rows, 4) if totals[1:] else ((row, 1) for row in self.span(first, self.rows))
        )
        for row, count in pieces:
            for i, total in enumerate(totals[:count]):
                total.set(step(total.get(), row + i))
        return functools.reduce(join, (total.get() for total in totals))

    def panels(self, count: int, size: int) -> Iterator[tuple[Offset, Offset]]:
        """Cuts `count` steps into runs, and gives the start and the end of each."""
        if count <= max(size, UNROLLED):
            yield 0, count
        else:
            with self.code.loop(0, count, size) as first:
                yield first, (first + size).intrinsic("smin", count)

    def blocks(self, first_column: Offset = 0) -> Iterator[Offset]:
        """The columns at which blocks begin, from the one that holds `first_column` on."""
        if isinstance(first_column, Register):
            first: Offset = first_column.binary("udiv", self.lanes) if self._blocks > 1 else 0
        else:
            first = first_column // self.lanes
        return (block * self.lanes for block in counting(self.code, first, self._blocks))

    def get(self, row: Offset, column: Offset, lanes: int = 1) -> Number:
        return Number(tuple(plane.load(row * self._stride + column, lanes) for plane in self._planes))

    def block(self, row: Offset, column: Offset) -> Number:
        return self.get(row, column, self.lanes)

    def set(self, row: Offset, column: Offset, number: Number) -> None:
        """A run that is shorter than a block is filled up with its last element."""
        number = number.shuffle([min(lane, number.lanes - 1) for lane in range(self.lanes)])
        for plane, part in zip(self._planes, number.parts, strict=True):
            plane.store(row * self._stride + column, part)

    def tiles(self) -> Iterator[tuple[Offset, Offset, int, int]]:
        return _tiles(self.code, self.rows, self.columns, self.lanes, self._unroll)

    def column_numbers(self, first: Offset, lanes: int) -> Register:
        return self.code.constants("i64", range(lanes)) + first

    def load(self, source: Matrix) -> None:
        if min(self.rows, self.columns) >= self.lanes and self.columns % self.lanes:
            for plane in self._planes:  # tiles leave out the ends of the rows, where subnormal numbers would be slow
                plane.clear(self.rows * self._stride)
        for row, column, height, width in self.tiles():
            for i, number in enumerate(source.tile(row, column, height, width)):
                self.set(row + i, column, number)

    def store(self, result: Matrix) -> None:
        for row, column, height, width in self.tiles():
            result.set_tile(row, column, [self.get(row + i, column, width) for i in range(height)])

    def eliminate(
        self, first: Offset, stop: Offset, column: Offset, factor: Callable[[Offset, Offset], Number], since: Offset = 0
    ) -> None:
        """In one block of each row from `first` to `stop`, subtracts `factor(row, k)` times the rows `k` above them.

        Those begin at `since`. This is the bulk of a factorisation, so several rows stay in registers meanwhile.
        """
        if isinstance(first, int) and first in (0, stop):
            return
        with self.code.loop(first, stop, self.height) as top:
            rows = [(top + i).intrinsic("smin", self.rows - 1) for i in range(self.height)]
            sums = [Sum(self.block(row, column)) for row in rows]
            for k in counting(self.code, since, first):
                above = -self.block(k, column)
                for row, total in zip(rows, sums):
                    total.add_product(factor(row, k), above)
            for row, total in zip(rows, sums):
                self.set(row, column, total.get())

    def add_multiple(self, row: Offset, factor: Number, other: Offset, first_column: Offset = 0) -> None:
        for column in self.blocks(first_column):
            self.set(row, column, self.block(row, column).plus_product(factor, self.block(other, column)))

    def swap(self, row: Offset, other: Offset) -> None:
        for column in self.blocks():
            first, second = self.block(row, column), self.block(other, column)
            self.set(row, column, second)
            self.set(other, column, first)
