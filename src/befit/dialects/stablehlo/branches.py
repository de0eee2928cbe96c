"""Which region of a `stablehlo.if` or a `stablehlo.case` runs."""

from befit.ir import Block, Operation


def taken_branch(op: Operation, selector: int) -> Block:
    """An index out of range takes the last branch."""
    index = (0 if selector else 1) if op.name == "stablehlo.if" else selector
    return op.regions[index if 0 <= index < len(op.regions) else -1].blocks[0]
