"""Joining stages into kernels.

A stage that reads another element for element joins its loop. Stages that work row by row, as those of a softmax, a
normalisation or an attention do, are cut into the same tiles, and each tile goes through all of them while it is hot.
"""

from __future__ import annotations

from dataclasses import dataclass

from befit.compiler.costs import Costs
from befit.compiler.schedule.tilings import possible_tilings
from befit.compiler.tensor.fusion.reads import Stage
from befit.compiler.tensor.fusion.stages import Partition
from befit.ir import Block, Operation, Value
from befit.passes.simplify.matching import typical_bytes
from befit.sizes import common_divisor

_WORTH_TILING_BYTES = 32 << 10
"""Smaller values stay in the first-level cache between two kernels anyway."""
_MOST_STAGES, _MOST_ROOTS = 8, 6


@dataclass(eq=False)
class Group:
    nests: list[list[Stage]]
    """Each becomes one loop nest."""
    place: Operation
    """The op whose place the dispatch takes: the last root."""
    rows: int = 1
    """With several nests: cut into so many equal runs, each run of a nest needs only that run of those before."""
    is_read: bool = False
    """Whether an op has used its results by now, so that it can move no further down."""

    @property
    def stages(self) -> list[Stage]:
        return [stage for nest in self.nests for stage in nest]

    @property
    def roots(self) -> list[Value]:
        return [root for stage in self.stages for root in stage.roots]


def group_stages(block: Block, partition: Partition, costs: Costs) -> list[Group]:
    home: dict[Value, Group] = {}
    for op in block:
        if op in partition.stages:
            stage = partition.stages[op]
            group = Group([[stage]], op)
            for earlier in reversed(dict.fromkeys(home[value] for value in stage.reads if value in home)):
                if not earlier.is_read:
                    joined = _in_blocks(earlier, group) or _in_one_loop(earlier, group)
                    group = joined or _in_tiles(earlier, group, costs) or group
            home.update(dict.fromkeys(group.roots, group))
            inputs = [value for value in stage.reads if home.get(value) is not group]
        else:
            inputs = [] if op in partition.fused else list(op.inputs())
        for value in inputs:
            if value in home:
                home[value].is_read = True
    return list(dict.fromkeys(home.values()))


def _updates_in_place(group: Group) -> bool:
    return any(stage.anchor and stage.anchor.name == "stablehlo.dynamic_update_slice" for stage in group.stages)


def _in_blocks(earlier: Group, later: Group) -> Group | None:
    """The three steps of a Winograd convolution, whose blocks were sized for this."""
    first, *rest = (stage.anchor for stage in (*earlier.stages, *later.stages))
    if not first or first.name != "flow.winograd_input" or len(rest) > 2 or (blocks := first.result.shape[0]) == 1:
        return None
    return Group([*earlier.nests, *later.nests], later.place, blocks)


def _in_one_loop(earlier: Group, later: Group) -> Group | None:
    if len(earlier.nests) > 1 or len(later.stages) > 1 or later.stages[0].anchor or _updates_in_place(earlier):
        return None
    roots, stage = earlier.roots, later.stages[0]
    reads = [read for root in roots for read in stage.reads.get(root, ())]
    if (
        len(roots) >= _MOST_ROOTS
        or any(read.path for read in reads)
        or roots[0].tensor.size != stage.roots[0].tensor.size
    ):
        return None
    return Group([[*earlier.stages, stage]], later.place)


def _in_tiles(earlier: Group, later: Group, costs: Costs) -> Group | None:
    group = Group([*earlier.nests, *later.nests], later.place)
    roots, stages = group.roots, group.stages
    inner = [(root, stage.reads[root]) for stage in stages for root in roots if root in stage.reads]
    passed = sum(map(typical_bytes, dict(inner)))
    is_large = any(typical_bytes(x) >= _WORTH_TILING_BYTES for stage in stages for x in (*stage.roots, *stage.reads))
    if len(group.nests) > _MOST_STAGES or not is_large:
        return None
    group.rows = common_divisor(
        *(root.tensor.size for root in roots), *(read.rows for _, reads in inner for read in reads)
    )
    anchors = [stage.anchor for stage in stages if stage.anchor]
    return group if any(possible_tilings(group.rows, roots, anchors, passed, costs)) else None
