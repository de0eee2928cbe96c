"""Which blocks of a region lie on every path to which others."""

from collections.abc import Iterator, Sequence

from befit.ir.core import Block, Region


def successors(block: Block) -> Sequence[Block]:
    return block.last.successors if block.last else ()


def reachable_blocks(region: Region) -> list[Block]:
    """In reverse postorder, so each block comes after those that dominate it."""
    finished: list[Block] = []
    seen = set(region.blocks[:1])
    path = [(block, iter(successors(block))) for block in seen]
    while path:
        block, remaining = path[-1]
        following = next((successor for successor in remaining if successor not in seen), None)
        if following is None:
            finished.append(block)
            path.pop()
        else:
            seen.add(following)
            path.append((following, iter(successors(following))))
    return finished[::-1]


def walk_dominator_tree(region: Region) -> Iterator[tuple[Block, bool]]:
    """Each reachable block with True, then the blocks that it dominates likewise, then the block with False."""
    children = _dominator_tree(region) if len(region.blocks) > 1 else {}
    pending = [(block, True) for block in region.blocks[:1]]
    while pending:
        block, is_entering = step = pending.pop()
        yield step
        if is_entering:
            pending.append((block, False))
            pending += [(child, True) for child in reversed(children.get(block, ()))]


def _dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """By the iteration of Cooper, Harvey and Kennedy, over positions in reverse postorder."""
    blocks = reachable_blocks(region)
    position = {block: index for index, block in enumerate(blocks)}
    predecessors: list[list[int]] = [[] for _ in blocks]
    for index, block in enumerate(blocks):
        for successor in successors(block):
            predecessors[position[successor]].append(index)
    parents, changed = {0: 0}, True
    while changed:
        changed = False
        for index in range(1, len(blocks)):
            common, *others = (source for source in reversed(predecessors[index]) if source in parents)
            for other in others:
                while common != other:
                    common, other = min(common, other), parents[max(common, other)]
            changed |= parents.get(index) != common
            parents[index] = common
    children: dict[Block, list[Block]] = {}
    for index in range(1, len(blocks)):
        children.setdefault(blocks[parents[index]], []).append(blocks[index])
    return children
