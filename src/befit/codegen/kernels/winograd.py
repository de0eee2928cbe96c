"""The two transforms around the products of a Winograd convolution. Vectors run along the channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.indices import ZERO, Index, Position, unravel
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Axis, Loops
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register
from befit.dialects.winograd import TAPS, matrices
from befit.ir import F32, Operation
from befit.ir.dtypes import Array

_LANES = 16
"""One cache line."""


class _Square:
    """A few vectors on the stack, by row and column."""

    def __init__(self, frame: Frame, purpose: str, side: int, lanes: int) -> None:
        self._memory = Memory(frame.scratch(purpose, side * side * _LANES * 4), F32)
        self._shape, self._lanes = (side, side, _LANES), Index.of((), range(lanes))

    def load(self, row: Index, column: Index) -> Register:
        return self._memory.load(Position(self._shape, [row, column, self._lanes]))

    def store(self, row: Index, column: Index, value: Register) -> None:
        self._memory.store(Position(self._shape, [row, column, self._lanes]), value)


@contextmanager
def _counting(evaluator: Evaluator, count: int, stop: Register | None = None) -> Iterator[Index]:
    with evaluator.scope(), evaluator.code.loop(0, count if stop is None else stop) as counter:
        yield Index.symbol(count, counter)


def _combined(matrix: Array, vectors: Sequence[Register]) -> Iterator[Register]:
    for row in matrix:
        (weight, total), *rest = sorted(
            ((w, v) for w, v in zip(row.tolist(), vectors) if w), key=lambda term: term[0] != 1
        )
        total = total if weight == 1 else total * weight
        for weight, vector in rest:
            total = total + vector if weight == 1 else vector.intrinsic("fmuladd", weight, total)
        yield total


def _transform(
    evaluator: Evaluator,
    matrix: Array,
    between: _Square,
    load: Callable[[Index, Index], Register],
    store: Callable[[Index, Index, Register], None],
) -> None:
    """`matrix @ tile @ matrix.T`: first down the columns, then along the rows."""
    results, points = matrix.shape
    with _counting(evaluator, points) as column:
        for row, value in enumerate(_combined(matrix, [load(ZERO + row, column) for row in range(points)])):
            between.store(ZERO + row, column, value)
    with _counting(evaluator, results) as at:
        for k, value in enumerate(_combined(matrix, [between.load(at, ZERO + k) for k in range(points)])):
            store(at, ZERO + k, value)


def _each_tile(
    frame: Frame,
    stage: Stage,
    tiles: Sequence[int],
    channels: int,
    body: Callable[[Frame, Evaluator, list[Index]], None],
) -> None:
    with frame.each(math.prod(tiles), stage.cycles) as (task, unit):
        evaluator, axis = Evaluator(task), Axis(0, channels, lanes=min(_LANES, channels))
        for channel in Loops(task.code, evaluator.scope).over([axis], [ZERO]):
            body(task, evaluator, [*unravel(unit, tiles), *channel])


def emit_winograd_input(frame: Frame, stage: Stage, op: Operation) -> None:
    shape = op.result.shape
    points, side = shape[3], shape[3] - TAPS + 1

    def body(task: Frame, evaluator: Evaluator, at: list[Index]) -> None:
        image, down, across, channel = at

        def load(row: Index, column: Index) -> Register:
            return evaluator.at(op.operands[0], [image, down * side + row, across * side + column, channel])

        def store(row: Index, column: Index, value: Register) -> None:
            stage.finish(evaluator, op.result, [image, down, across, row, column, channel], value)

        _transform(evaluator, matrices(side).input, _Square(task, "between", points, channel.lanes), load, store)

    _each_tile(frame, stage, shape[:3], shape[-1], body)


def emit_winograd_output(frame: Frame, stage: Stage, op: Operation) -> None:
    sums, (_, height, width, channels) = op.operands[0], op.result.shape
    points, side = sums.shape[3], sums.shape[3] - TAPS + 1

    def body(task: Frame, evaluator: Evaluator, at: list[Index]) -> None:
        code, (image, down, across, channel) = task.code, at
        tile = _Square(task, "tile", side, channel.lanes)
        checksum = code.variable(code.constant("float", 0, channel.lanes))

        def load(row: Index, column: Index) -> Register:
            return evaluator.at(sums, [image, down, across, row, column, channel])

        def store(row: Index, column: Index, value: Register) -> None:
            tile.store(row, column, value)
            checksum.set(checksum.get() + value)

        @contextmanager
        def each_pixel() -> Iterator[tuple[Index, Index, list[Index]]]:
            rows = (height - (down * side).emit(code)).intrinsic("smin", side)
            columns = (width - (across * side).emit(code)).intrinsic("smin", side)
            with _counting(evaluator, side, rows) as row, _counting(evaluator, side, columns) as column:
                y, x = (down * side + row).emit(code), (across * side + column).emit(code)
                yield row, column, [image, Index.symbol(height, y), Index.symbol(width, x), channel]

        _transform(evaluator, matrices(side).output, _Square(task, "between", points, channel.lanes), load, store)
        # The transforms spread one NaN or infinity over a whole tile, so such a tile is summed again directly.
        is_spoiled = (checksum.get() - checksum.get()).compare("ne", 0)
        with code.when(is_spoiled.bitcast(f"i{channel.lanes}").compare("ne", 0), rarely=True), each_pixel() as pixel:
            tile.store(pixel[0], pixel[1], _direct_sum(evaluator, op, pixel[2]))
        with each_pixel() as (row, column, place):
            stage.finish(evaluator, op.result, place, tile.load(row, column))

    _each_tile(frame, stage, sums.shape[:3], channels, body)


def _direct_sum(evaluator: Evaluator, op: Operation, at: list[Index]) -> Register:
    (_, padded, kernel), (image, y, x, channel), code = op.operands, at, evaluator.code
    total = code.variable(code.constant("float", 0, channel.lanes))
    with (
        _counting(evaluator, TAPS) as dy,
        _counting(evaluator, TAPS) as dx,
        _counting(evaluator, padded.shape[-1]) as k,
    ):
        weights = evaluator.at(kernel, [dy, dx, k, channel])
        total.set(evaluator.at(padded, [image, y + dy, x + dx, k]).intrinsic("fmuladd", weights, total.get()))
    return total.get()
