"""Matrix products and convolutions: `flow.product`, with its epilogue.

A task takes a block of the result. For each part of the depth, it goes through the block's panels of the right operand.
Each panel stays in cache while the block's rows go by, a tile at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from befit.codegen.kernels.cost import lanes_for
from befit.codegen.kernels.evaluator import Evaluator
from befit.codegen.kernels.frame import Frame, share
from befit.codegen.kernels.indices import ZERO, Index, Position, ravel, strides_of, unravel
from befit.codegen.kernels.maps import emit_copy
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.nests import Box
from befit.codegen.kernels.probe import Probe
from befit.codegen.kernels.products.blocking import BLOCK_BYTES, CACHE_LINE, Blocking, Tiling
from befit.codegen.kernels.products.layout import Layout
from befit.codegen.kernels.products.prefetch import PanelAhead, locate
from befit.codegen.kernels.products.tiles import Panel, PartialSums
from befit.codegen.kernels.stages import Stage
from befit.codegen.llvm import Register
from befit.ir import Operation


class Product:
    def __init__(self, frame: Frame, stage: Stage, op: Operation, box: Box) -> None:
        self.stage, self.layout = stage, (layout := Layout(op, box))
        self.lanes = lanes_for(op.result.element, frame.target)
        self.tiling = Tiling.choose(layout.rows, layout.columns, self.lanes, frame.target.vector_registers)
        self.column_tiles = math.ceil(layout.columns / self.tiling.columns)
        self.is_staged = self._needs_staging(frame)
        tasks = math.ceil(frame.tasks_for(stage.cycles) / layout.batches)
        self.blocking = Blocking.choose(layout, self.tiling, tasks, self.is_staged)

    def _needs_staging(self, frame: Frame) -> bool:
        """Whether to copy each panel of the right operand into a dense strip before the tiles read it."""
        layout, probe = self.layout, Probe(frame.memories)
        column = Index.symbol(min(self.lanes, layout.columns))
        depth = [Index.symbol(size) for size in layout.depth_shape]
        probe.at(layout.right, [*[ZERO] * len(layout.batch_shape), *depth, column])
        is_scattered = bool(probe.strided_loads(column) or probe.guards)
        inner = next((symbol for symbol in reversed(depth) if symbol.terms), ZERO)
        is_sparse = any(abs(offset.factor(inner)) * layout.element_bytes > 2 * CACHE_LINE for _, offset in probe.loads)
        return is_scattered or (self.tiling.row_tiles > 2 and (is_sparse or bool(probe.ops)))

    def emit(self, frame: Frame) -> None:
        layout = self.layout
        # A thread takes neighbouring blocks, and so its own part of the larger operand.
        counts = {"batch": layout.batches, "row": self.blocking.down, "column": self.blocking.across}
        order = ["batch", "row", "column"] if layout.is_tall else ["batch", "column", "row"]
        outermost = next((dim for dim, size in enumerate(layout.box.sizes[:-1]) if size > 1), None)
        if layout.is_tall and outermost is not None and layout.row_shape[outermost] > 1:
            order = ["row", "batch", "column"]
        with frame.each(math.prod(counts.values()), self.stage.cycles) as (task, unit):
            block = dict(zip(order, unravel(unit, [counts[name] for name in order])))
            self._block(task, layout.origin_of(block["batch"]), block["row"], block["column"])

    def _block(self, task: Frame, origin: Sequence[Index], down: Index, across: Index) -> None:
        layout, tiling, blocking, partial = self.layout, self.tiling, self.blocking, None
        if blocking.part != layout.depth_shape:
            tiles = math.ceil(tiling.row_tiles / blocking.down) * math.ceil(self.column_tiles / blocking.across)
            partial = PartialSums(task, tiles, tiling.rows * tiling.columns * layout.element_bytes)
        first, stop = (share(across.emit(task.code) + edge, self.column_tiles, blocking.across) for edge in (0, 1))
        for part in self._parts(task):
            if partial:
                partial.rewind()
            for column, width in self._panels(task, first, stop):
                evaluator = Evaluator(task)
                ahead = self._panel_ahead(task, origin, part, column, (first, stop) if partial else None)
                if self.is_staged:
                    evaluator.memories[layout.right] = self._stage_panel(task, origin, part, column, width)
                panel = Panel(layout, self.stage, evaluator, origin, part, column, width, ahead, partial)
                for row, height in self._row_tiles(task, down):
                    with evaluator.scope():
                        panel.emit_tile(row, height, tiling.share_of(height, width, layout.columns))

    def _parts(self, task: Frame) -> Iterator[Box]:
        """The boxes that cover the depth, in order. Only the last along a dimension may be shorter."""
        depth, part = self.layout.depth_shape, self.blocking.part
        cut = max((dim for dim, size in enumerate(part) if size < depth[dim]), default=None)
        if cut is None:
            yield Box.tile(depth)
            return
        code, outer, inner, (whole, tail) = task.code, depth[:cut], depth[cut + 1 :], divmod(depth[cut], part[cut])
        with code.loop(0, math.prod(outer)) as counter:
            before, after = unravel(Index.symbol(math.prod(outer), counter), outer), [ZERO] * len(inner)
            with code.loop(0, whole) as step:
                yield Box((*before, Index.symbol(whole, step) * part[cut], *after), part)
            if tail:
                yield Box((*before, ZERO + whole * part[cut], *after), (*[1] * cut, tail, *inner))

    def _panels(self, task: Frame, first: Register, stop: Register) -> Iterator[tuple[Index, int]]:
        """The first column and the width of each."""
        code, width = task.code, self.tiling.columns
        whole, tail = divmod(self.layout.columns, width)
        if whole:
            with code.loop(first, stop.intrinsic("smin", whole) if tail else stop) as panel:
                yield Index.symbol(whole, panel) * width, width
        if tail:
            with code.when(stop > whole):
                yield ZERO + whole * width, tail

    def _row_tiles(self, task: Frame, block: Index) -> Iterator[tuple[Index, int]]:
        """The first row and the height of each."""
        code, (height, tiles, tall) = task.code, (self.tiling.rows, self.tiling.row_tiles, self.tiling.tall_tiles)
        first, stop = (share(block.emit(code) + edge, tiles, self.blocking.down) for edge in (0, 1))
        with code.loop(first, stop.intrinsic("smin", tall) if tall < tiles else stop) as tile:
            yield Index.symbol(tall, tile) * height, height
        if tall < tiles:
            with code.loop(first.intrinsic("smax", tall), stop) as tile:
                yield Index.symbol(tiles - tall, tile - tall) * (height - 1) + tall * height, height - 1

    def _panel_ahead(
        self, task: Frame, origin: Sequence[Index], part: Box, column: Index, cycle: tuple[Register, Register] | None
    ) -> PanelAhead | None:
        """Weights come from far away. With a single row of tiles there is no time to fetch them in.

        `cycle` is a range of panels. After its last comes its first again, one part deeper.
        """
        layout, width, code = self.layout, self.tiling.columns, task.code
        if self.tiling.row_tiles == 1 or layout.right.tensor.size * layout.element_bytes < BLOCK_BYTES:
            return None
        following, deeper = column + width, code.index(0)
        if cycle:
            panel = following.emit(code).binary("udiv", width)
            following = Index.symbol(self.column_tiles, (panel < cycle[1]).select(panel, cycle[0])) * width
            deeper = (panel < cycle[1]).select(deeper, math.prod(part.sizes))
        strips, start = [], [*layout.in_right(origin), *part.origin]
        for at in range(0, width, CACHE_LINE // layout.element_bytes):
            found = locate(task.memories, layout.right, [*start, following + at], layout.innermost_depth)
            if not found or found.pitch < CACHE_LINE:
                return None
            strips.append(found.address.offset(deeper * found.pitch))
            pitch = found.pitch
        return PanelAhead(strips, pitch, self.tiling.row_tiles // self.blocking.down)

    def _stage_panel(self, task: Frame, origin: Sequence[Index], part: Box, column: Index, width: int) -> Memory:
        right, shape = self.layout.right, [*self.blocking.part, self.tiling.columns]
        start, sizes = (*self.layout.in_right(origin), *part.origin, column), (*[1] * len(origin), *part.sizes, width)
        strides = (*[0] * len(origin), *strides_of(shape))
        strip = task.scratch("panel", math.prod(shape) * self.layout.element_bytes)
        panel = Memory(strip, right.element, ravel(start, strides), strides)

        def store(evaluator: Evaluator, at: list[Index]) -> None:
            panel.store(Position(right.shape, at), evaluator.at(right, at))

        emit_copy(task, right, Box(start, sizes), store, cycles=0)
        return panel
