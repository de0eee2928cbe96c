"""Brings a module to a simpler form with the same meaning, by local rules.

The rules for StableHLO are those of `passes/simplify`, which every compile runs too.
"""

from collections.abc import Hashable

from befit import dialects
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, Operation, Region, Registry, Trait
from befit.ir.dominance import reachable_blocks
from befit.passes import simplify
from befit.passes.canonicalize import arith, control_flow
from befit.passes.iree import fold_subviews


def canonicalize(root: Operation, registry: Registry | None = None) -> None:
    """Apply the rules, erase dead ops and blocks, and gather equal constants at the start of each function."""
    registry = registry or dialects.registry()
    rules = simplify.rules(registry.is_pure) | arith.RULES | control_flow.RULES | fold_subviews.RULES
    while True:
        _gather_constants(root, registry, None, {})
        rewrites = rules.apply(root, Hlo, registry.is_pure)
        for region in [region for op in root.walk() for region in op.regions if len(region.blocks) > 1]:
            rewrites += _erase_unreachable(region) + control_flow.merge_blocks(region)
        if not rewrites:
            return


def _erase_unreachable(region: Region) -> int:
    reachable = set(reachable_blocks(region))
    dead = [block for block in region.blocks if block not in reachable]
    for op in (op for block in dead for op in block):
        op.erase()
    region.blocks = [block for block in region.blocks if block in reachable]
    return len(dead)


def _gather_constants(
    owner: Operation, registry: Registry, home: Block | None, known: dict[Hashable, Operation]
) -> None:
    """Constants leave the regions of control flow for `home`, and keep their order."""
    for region in owner.regions:
        if region.blocks and (home is None or not registry.has(owner, Trait.CONTROL_FLOW)):
            home, known = region.blocks[0], {}
        for op in (op for block in region.blocks for op in block):
            if op.regions:
                _gather_constants(op, registry, home, known)
            elif home and len(op.results) == 1 and not op.operands and registry.has(op, Trait.CONSTANT):
                last = next(reversed(known.values()), None)
                earlier = known.setdefault((op.name, frozenset(op.attributes.items()), op.result.type), op)
                if earlier is not op:
                    op.replace(earlier.results)
                else:
                    op.detach()
                    home.insert(op, last.next if last else home.first)
