"""Cutting a function into kernels.

1. `stages` decides which values are stored. Everything between two stored values is fused into one loop nest.
2. `groups` joins stages that can run in one loop, or one after another on a tile that stays in cache.
3. `outlining` makes a kernel of each group, and `views` spells what needs no kernel as byte ranges.
"""

from befit.compiler.costs import Costs
from befit.compiler.tensor.fusion.groups import group_stages
from befit.compiler.tensor.fusion.outlining import Kernels
from befit.compiler.tensor.fusion.stages import CONTROL_FLOW, Partition, prepare_updates
from befit.compiler.tensor.fusion.views import lower_view
from befit.ir import Block

__all__ = ["Kernels", "fuse"]


def fuse(block: Block, kernels: Kernels, costs: Costs) -> None:
    prepare_updates(block)
    partition = Partition(block)
    kernels.dispatch(group_stages(block, partition, costs), partition)
    for op in partition.library:
        kernels.dispatch_alone(op)
    for op in partition.views:
        lower_view(op)
    for op in block:
        if op.name in CONTROL_FLOW:
            for region in op.regions:
                fuse(region.blocks[0], kernels, costs)
