"""Matrix products and convolutions: the loops around the microkernel, and the epilogue.

A task's units make a few rectangles of tiles, which it cuts into blocks. For each part of the depth, a block goes
through its panels of the right operand. Each panel stays in cache while the block's rows go by, a tile at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from befit.codegen.kernels.frame import Frame, share
from befit.codegen.kernels.products.blocks import Block, Span
from befit.codegen.kernels.products.tiles import emit_called_tiles, emit_inline_tiles
from befit.codegen.llvm import Function
from befit.dialects.schedules import SCHEDULE, ProductSchedule
from befit.ir import Operation
from befit.kernels.indices import Index
from befit.kernels.products import Layout
from befit.kernels.stages import Stage, Tile
from befit.sizes import ceil_div, surely


class Product:
    def __init__(self, stage: Stage, op: Operation, tile: Tile) -> None:
        self.stage, self.layout = stage, Layout(op, tile.box_of(op.result))
        self.schedule = stage.op.get(SCHEDULE, ProductSchedule)
        self.tiles = ceil_div(self.layout.rows, self.schedule.rows)
        self.panels = ceil_div(self.layout.columns, self.schedule.columns)

    def emit(self, frame: Frame) -> None:
        schedule, layout = self.schedule, self.layout
        outer, inner = (1, layout.batches) if schedule.batch_inside else (layout.batches, 1)
        with (
            self._rectangles(frame, outer) as (task, batch, tiles, panels),
            _blocks(task.code, tiles, schedule.block_tiles, self.tiles) as down,
            task.each(inner, 0) as (_, member),
        ):
            block = Block(task, self.stage, layout, layout.origin_of(batch + member), down)
            with _blocks(task.code, panels, schedule.block_panels, self.panels) as across:
                (emit_inline_tiles if schedule.inline else emit_called_tiles)(block, across)

    @contextmanager
    def _rectangles(self, frame: Frame, batches: int) -> Iterator[tuple[Frame, Index, Span, Span]]:
        """The product of the batch, the tiles and the panels of each.

        Units are numbered by batch, then along the first axis, then by piece. Whole steps of that axis make one
        rectangle, and so do the pieces of one step.
        """
        schedule, pieces = self.schedule, self.schedule.pieces
        if schedule.grain == 0:
            with frame.each(batches, 0) as (_, batch):
                tiles, panels = (Span(frame.code.index(0), frame.code.index(n)) for n in (self.tiles, self.panels))
                yield frame, batch, tiles, panels
            return
        along = self.tiles + schedule.panels_first * (self.panels - self.tiles)
        across = self.tiles + self.panels - along
        with frame.ranges(batches * along * pieces, schedule.grain) as (task, begin, end):
            code, next_unit = task.code, task.code.variable(begin)
            with code.forever() as done:
                unit = next_unit.get()
                code.exit_if(unit >= end, done)
                line, piece, left = unit.binary("udiv", pieces), unit.binary("urem", pieces), end - unit
                step, is_whole = line.binary("urem", along), piece.compare("eq", 0) & (left >= pieces)
                steps = is_whole.select(left.binary("udiv", pieces).intrinsic("umin", along - step), 1)
                last_piece = (piece + left).intrinsic("umin", pieces)
                next_unit.set(unit + steps * (last_piece - piece))
                spans = [
                    Span(step, step + steps),
                    Span(share(piece, across, pieces), share(last_piece, across, pieces)),
                ]
                is_swapped = code.index(schedule.panels_first) > 0
                tiles, panels = (Span(*map(is_swapped.select, other, own)) for own, other in (spans, spans[::-1]))
                yield task, Index.symbol(batches, line.binary("udiv", along)), tiles, panels


@contextmanager
def _blocks(code: Function, span: Span, most: int, whole: int) -> Iterator[Span]:
    """Nearly equal runs of at most `most`."""
    if surely(most >= whole):
        yield span
        return
    length = span.stop - span.start
    count = (length + (most - 1)).binary("udiv", most)
    step = (length + count - 1).binary("udiv", count)
    with code.loop(0, count) as number:
        start = span.start + number * step
        yield Span(start, (start + step).intrinsic("smin", span.stop))
