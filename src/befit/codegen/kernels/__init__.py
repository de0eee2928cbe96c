"""From a kernel, a function of fused StableHLO ops with a schedule, to an LLVM function."""

import itertools

from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.maps import emit_map
from befit.codegen.kernels.memory import Memory
from befit.codegen.kernels.products import Product
from befit.codegen.llvm import Register, Unit
from befit.codegen.target import Target
from befit.dialects.flow import tied_operands
from befit.dialects.schedules import INLINE, SCHEDULE, Tiling
from befit.ir import Operation, Value
from befit.kernels.indices import Index
from befit.kernels.library import library_op_of
from befit.kernels.stages import (
    MOST_PLACES,
    MOST_STACKED_BYTES,
    TILE_ROWS,
    UNTILED,
    Stage,
    Tile,
    passed_values,
    stages_of,
    tile_bytes,
    tile_height,
    working_on,
    workspace_bytes,
)
from befit.sizes import ceil_div, divides, is_open


def emit_kernel(unit: Unit, shared: Unit, target: Target, kernel: Operation, symbol: str, exported: bool) -> list[int]:
    """Define `void symbol(ptr context, ptr operand..., ptr result...)` in `unit`, and what it calls in `shared`.

    Gives the units of each `parallel_for` in it.
    """
    ties = tied_operands(kernel)
    is_tied = [operand.index in ties for operand in kernel.body.arguments] + [tie >= 0 for tie in ties]
    parameters = ["ptr", *("ptr" if tied else "ptr noalias" for tied in is_tied)]
    attributes = "alwaysinline" if INLINE in kernel.attributes else "noinline"
    code = unit.function(symbol, parameters, exported=exported, attributes=attributes)
    frame = Frame(code, target, kernel, parameters, shared)
    with working_on(kernel):
        if stages := stages_of(kernel):
            _emit_stages(frame, stages, kernel.get(SCHEDULE, Tiling, UNTILED))
        else:
            from befit.codegen.kernels.library import emit_library_op  # large, and most programs need none of it

            emit_library_op(frame, library_op_of(kernel))
    code.finish()
    return frame.forks


def _emit_stages(frame: Frame, stages: list[Stage], tiling: Tiling) -> None:
    """All stages run on one tile before any starts the next, so what passes between them never leaves the cache."""
    has_workspace = workspace_bytes(frame.kernel, tiling) != 0 and tiling.grain != 0
    with frame.each(tiling.count, _coarse_grain(frame, tiling) if has_workspace else tiling.grain) as (task, unit):
        tile = _tile(task, tiling, unit)
        for value, scratch in _scratch(task, tiling).items():
            task.memories[value] = Memory(scratch, value.element, tile.run_of(value)[0])
        for stage in stages:
            with task.unless_empty(stage.domain):
                _emit_stage(task, stage, tile)


def _coarse_grain(frame: Frame, tiling: Tiling) -> Register:
    """No task is shorter, so no two begin in the same run of so many tiles. Each run has a place in the workspace."""
    return frame.code.index(tiling.grain).intrinsic("smax", ceil_div(tiling.count, MOST_PLACES))


def _tile(task: Frame, tiling: Tiling, unit: Index) -> Tile:
    code, size, height = task.code, tiling.size, tile_height(tiling)
    if height is not TILE_ROWS and divides(height, size):
        return Tile(tiling, unit * height)
    count = ceil_div(size, tiling.rows)
    slab, number = divmod(unit, count)
    if height is TILE_ROWS:  # nearly equal, and none empty
        even = ceil_div(size, count)
        start = code.index(number) * even
        code.name_size(height, (size - start).intrinsic("smin", even))
    else:
        start = code.index(number * height).intrinsic("umin", size - height)
    return Tile(tiling, slab * size + Index.symbol(size - height + 1, start))


def _scratch(task: Frame, tiling: Tiling) -> dict[Value, Register]:
    """Room for a tile of each value that passes between the stages."""
    sizes = {value: tile_bytes(value, tiling) for value in passed_values(task.kernel)}
    *starts, total = itertools.accumulate(sizes.values(), initial=0)
    if not is_open(total):
        return {value: task.scratch(value, size) for value, size in sizes.items()}
    room = task.scratch("tiles", MOST_STACKED_BYTES)
    if workspace_bytes(task.kernel, tiling) != 0:
        place = task.code.index(0) if tiling.grain == 0 else task.first_unit.binary("udiv", _coarse_grain(task, tiling))
        workspace = task.code.arguments[len(task.parameters) - 1].offset(place * total)
        room = (task.code.index(total) > MOST_STACKED_BYTES).select(workspace, room)
    return {value: room.offset(start) for value, start in zip(sizes, starts)}


def _emit_stage(frame: Frame, stage: Stage, tile: Tile) -> None:
    match anchor := stage.anchor:
        case Operation(name="flow.product"):
            Product(stage, anchor, tile).emit(frame)
        case Operation(name="flow.winograd_input" | "flow.winograd_output"):
            from befit.codegen.kernels.winograd import emit_winograd

            emit_winograd(frame, stage, anchor, tile.first)
        case _:
            emit_map(frame, stage, tile)
