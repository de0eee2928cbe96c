"""The two transforms around the products of a Winograd convolution. Vectors run along the channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.loops import Loops
from befit.codegen.kernels.memory import Memory
from befit.codegen.llvm import Register
from befit.dialects.schedules import SCHEDULE, Nest
from befit.dialects.winograd import TAPS, matrices
from befit.ir import F32, Operation, Value
from befit.ir.dtypes import Array
from befit.kernels.indices import ZERO, Index, Position, unravel
from befit.kernels.stages import Stage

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


@dataclass(frozen=True)
class _Tile:
    """Some channels of one tile."""

    block: Index
    number: Index
    image: Index
    y: Index
    x: Index
    channel: Index

    def point(self, row: Index, column: Index) -> list[Index]:
        return [self.block, self.number, row, column, self.channel]


def emit_winograd(frame: Frame, stage: Stage, op: Operation, block: Index) -> None:
    """Tiles that only fill the last block are not transformed back."""
    is_input, nest, grid = op.name == "flow.winograd_input", stage.op.get(SCHEDULE, Nest), op.integers("grid")
    _, count, points, _, _ = (op.result if is_input else op.operands[0]).shape
    side, total = points - TAPS + 1, math.prod(grid)
    with frame.each(count, nest.grain) as (task, number):
        evaluator, place = Evaluator(task), task.code.index(block * count + number)
        image, down, across = unravel(Index.symbol(total, place.intrinsic("umin", total - 1)), grid)
        with nullcontext() if is_input else task.code.when(place < total):
            for *_, channel in Loops(task.code, evaluator.scope).over(nest.loops[1:], [ZERO] * 5):
                tile = _Tile(block, number, image, down * side, across * side, channel)
                (_transform_input if is_input else _transform_output)(task, evaluator, stage, op, tile)


def _pixel(evaluator: Evaluator, op: Operation, source: Value, at: list[Index]) -> Register:
    """An element of the padded source. The padding takes no branch: some pixel is loaded, and then dropped."""
    (image, *places, channel), code = at, evaluator.code
    is_inside, clamped = code.constant("i1", 1), []
    for place, low, size in zip(places, op.integers("low"), source.shape[1:3]):
        index = code.index(place - low)
        is_inside &= index.compare("ult", size)
        clamped.append(Index.symbol(size, index.intrinsic("umin", size - 1)))
    return is_inside.select(evaluator.at(source, [image, *clamped, channel]), 0)


def _transform_input(task: Frame, evaluator: Evaluator, stage: Stage, op: Operation, tile: _Tile) -> None:
    def load(row: Index, column: Index) -> Register:
        return _pixel(evaluator, op, op.operands[0], [tile.image, tile.y + row, tile.x + column, tile.channel])

    def store(row: Index, column: Index, value: Register) -> None:
        evaluator.finish(stage, tile.point(row, column), value)

    points = op.result.shape[2]
    between = _Square(task, "between", points, tile.channel.lanes)
    _transform(evaluator, matrices(points - TAPS + 1).input, between, load, store)


def _transform_output(task: Frame, evaluator: Evaluator, stage: Stage, op: Operation, tile: _Tile) -> None:
    code, sums, (_, height, width, _), lanes = task.code, op.operands[0], op.result.shape, tile.channel.lanes
    points, side = sums.shape[2], sums.shape[2] - TAPS + 1
    pixels, checksum = _Square(task, "pixels", side, lanes), code.variable(code.constant("float", 0, lanes))

    def load(row: Index, column: Index) -> Register:
        return evaluator.at(sums, tile.point(row, column))

    def store(row: Index, column: Index, value: Register) -> None:
        pixels.store(row, column, value)
        checksum.set(checksum.get() + value)

    @contextmanager
    def each_pixel() -> Iterator[tuple[Index, Index, list[Index]]]:
        rows = (height - code.index(tile.y)).intrinsic("smin", side)
        columns = (width - code.index(tile.x)).intrinsic("smin", side)
        with _counting(evaluator, side, rows) as row, _counting(evaluator, side, columns) as column:
            y, x = code.index(tile.y + row), code.index(tile.x + column)
            yield row, column, [tile.image, Index.symbol(height, y), Index.symbol(width, x), tile.channel]

    _transform(evaluator, matrices(side).output, _Square(task, "between", points, lanes), load, store)
    # The transforms spread one NaN or infinity over a whole tile, so such a tile is summed again directly.
    is_spoiled = (checksum.get() - checksum.get()).compare("ne", 0)
    with code.when(is_spoiled.bitcast(f"i{lanes}").compare("ne", 0), rarely=True), each_pixel() as (row, column, place):
        pixels.store(row, column, _direct_sum(evaluator, op, place))
    with each_pixel() as (row, column, place):
        evaluator.finish(stage, place, pixels.load(row, column))


def _direct_sum(evaluator: Evaluator, op: Operation, at: list[Index]) -> Register:
    (_, source, kernel), (image, y, x, channel), code = op.operands, at, evaluator.code
    total = code.variable(code.constant("float", 0, channel.lanes))
    with (
        _counting(evaluator, TAPS) as dy,
        _counting(evaluator, TAPS) as dx,
        _counting(evaluator, source.shape[-1]) as k,
    ):
        weights = evaluator.at(kernel, [dy, dx, k, channel])
        total.set(_pixel(evaluator, op, source, [image, y + dy, x + dx, k]).intrinsic("fmuladd", weights, total.get()))
    return total.get()
