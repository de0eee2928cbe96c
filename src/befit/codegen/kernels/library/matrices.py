"""Views of matrices in memory, and the working copies that factorisations change a row at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from befit.codegen.arithmetic import memory_scalar
from befit.codegen.kernels.library.job import Offset, Worker, counting, runs
from befit.codegen.kernels.library.numbers import Number, load_interleaved, store_interleaved
from befit.codegen.llvm import Register
from befit.dialects.stablehlo.elements import real_part
from befit.ir import ComplexType, Type, Value
from befit.ir.dtypes import element_bytes

UNROLLED = 6
"""Loops over no more rows than this are written out, and LLVM then keeps the matrix in registers."""
_BLOCK_BYTES = 64


def part_count(element: Type) -> int:
    return 2 if isinstance(element, ComplexType) else 1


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

    def _address(self, row: Offset, column: Offset) -> Register:
        offset = (row * self.row_stride + column * self.column_stride) * part_count(self.element)
        return self.pointer.offset(offset, memory_scalar(real_part(self.element)))

    def get(self, row: Offset, column: Offset, lanes: int = 1) -> Number:
        """So many neighbours in a row."""
        if lanes > 1 and self.column_stride != 1:
            return Number.joined([self.get(row, column + lane) for lane in range(lanes)])
        scalar = memory_scalar(real_part(self.element))
        return load_interleaved(self._address(row, column), scalar, part_count(self.element), lanes)

    def set(self, row: Offset, column: Offset, number: Number) -> None:
        if number.lanes > 1 and self.column_stride != 1:
            for lane in range(number.lanes):
                self.set(row, column + lane, number.shuffle([lane]))
        else:
            store_interleaved(self._address(row, column), number)

    def copy_from(self, source: Matrix) -> None:
        code = self.pointer.code
        for row in counting(code, 0, self.rows):
            for column, lanes in runs(code, 0, self.columns, 4):
                self.set(row, column, source.get(row, column, lanes))


class Rows:
    """A working copy whose rows are whole blocks of `lanes` elements, with the parts of complex numbers apart.

    An operation on the end of a row also changes what comes before it in the same block, so that needs no mask.
    """

    def __init__(self, worker: Worker, element: Type, rows: int, columns: int) -> None:
        self.code, self.rows, self.columns = worker.code, rows, columns
        self.lanes = min(1 << (columns - 1).bit_length(), _BLOCK_BYTES // element_bytes(real_part(element)))
        self._blocks = math.ceil(columns / self.lanes)
        self._stride = self._blocks * self.lanes
        self._planes = [worker.scratch(real_part(element), rows * self._stride) for _ in range(part_count(element))]

    def span(self, start: Offset, stop: Offset) -> Iterator[Offset]:
        return counting(self.code, start, stop, UNROLLED if self.rows <= UNROLLED else 1)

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

    def runs(self) -> Iterator[tuple[Offset, Offset, int]]:
        """The row, the column and the number of real elements of every block."""
        for row in self.span(0, self.rows):
            for column, lanes in runs(self.code, 0, self.columns, self.lanes):
                yield row, column, lanes

    def column_numbers(self, first: Offset, lanes: int) -> Register:
        return self.code.constants("i64", range(lanes)) + first

    def load(self, source: Matrix) -> None:
        for row, column, lanes in self.runs():
            self.set(row, column, source.get(row, column, lanes))

    def store(self, result: Matrix) -> None:
        for row, column, lanes in self.runs():
            result.set(row, column, self.get(row, column, lanes))

    def add_multiple(self, row: Offset, factor: Number, other: Offset, first_column: Offset = 0) -> None:
        for column in self.blocks(first_column):
            self.set(row, column, self.block(row, column).plus_product(factor, self.block(other, column)))

    def swap(self, row: Offset, other: Offset) -> None:
        for column in self.blocks():
            first, second = self.block(row, column), self.block(other, column)
            self.set(row, column, second)
            self.set(other, column, first)
