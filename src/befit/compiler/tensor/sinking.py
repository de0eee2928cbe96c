"""Moving constants and views back into the loops and branches that use them, since fusion works on one block."""

from befit.dialects.flow import in_registers
from befit.ir import Block, Operation
from befit.passes.simplify.matching import splat_of

_VIEWS = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "iota", "reshape", "slice")}


def sink_free_values(function: Operation) -> None:
    """Give each region its own copy of the constants and views that it uses, so that they can be fused there."""
    for op in reversed(list(function.walk())):
        is_view = op.name in _VIEWS and not in_registers(op.result.type)
        if is_view or (op.name == "stablehlo.constant" and (splat_of(op.result) is not None or 0 in op.result.shape)):
            copies: dict[Block, Operation] = {}
            for user in list(op.result.users):
                if (block := user.parent) and block is not op.parent:
                    if block not in copies:
                        copies[block] = block.insert(op.clone(), block.first)
                    user.set_operands([copies[block].result if x is op.result else x for x in user.operands])
            if not op.result.users:
                op.erase()
