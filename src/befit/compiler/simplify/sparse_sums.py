"""Adding a tensor that is zero but for a few places, as the gradient of every lookup does, by updating those places."""

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import combining_op
from befit.ir import F32, F64, IntegerType, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import splat_of
from befit.passes.simplify.updates import is_small_share, part_of

RULES: Rules[Hlo] = Rules()

_DEEPEST_SUM = 32


def _pieces(value: Value, depth: int = _DEEPEST_SUM) -> list[Operation] | None:
    """The updates of zeros whose sum this is."""
    op = value.producer
    if op is None or len(value.users) > 1 or len(op.results) > 1:
        return None
    match op.name.removeprefix("stablehlo."):
        case "add" if depth and op.operands[0] is not op.operands[1]:
            right = _pieces(op.operands[1], depth - 1)
            left = right and _pieces(op.operands[0], depth - 1)
            return left + right if left and right else None
        case "dynamic_update_slice":
            is_sparse = splat_of(op.operands[0]) == 0
        case "scatter":
            adds = (combining := combining_op(op.body)) is not None and combining.name == "stablehlo.add"
            is_sparse = adds and op.operands[0].type is value.type
            if is_sparse and splat_of(op.operands[0]) != 0:
                return [*earlier, op] if depth and (earlier := _pieces(op.operands[0], depth - 1)) else None
        case "pad":
            amounts = op.integers("edge_padding_low") + op.integers("edge_padding_high")
            is_inside = min(amounts, default=0) >= 0 and not any(op.integers("interior_padding"))
            is_sparse = is_inside and splat_of(op.operands[1]) == 0
        case _:
            is_sparse = False
    return [op] if is_sparse else None


@RULES.on("stablehlo.add", "stablehlo.subtract")
def add_in_place(hlo: Hlo, op: Operation) -> Value | None:
    """The other places keep a zero's sign, which adding zero would not. A scatter adds its terms in another order."""
    element, is_sum = op.result.element, op.name == "stablehlo.add"
    if not (element in (F32, F64) or (isinstance(element, IntegerType) and element.width > 1)):
        return None
    (total, other), pieces = op.operands, _pieces(op.operands[1])
    if is_sum and not pieces:
        total, pieces = other, _pieces(total)
    elif is_sum and _pieces(total) and [user.name for user in op.result.users] == ["stablehlo.add"]:
        return None  # the sum that uses this one takes all the pieces at once
    if not pieces or not is_small_share(list(map(part_of, pieces)), total):
        return None
    for piece in pieces:
        part = part_of(piece) if is_sum else hlo.apply("negate", part_of(piece))
        if piece.name == "stablehlo.scatter":
            (total,) = hlo.like(piece, [total, piece.operands[1], part])
        else:
            starts = piece.integers("edge_padding_low") if piece.name == "stablehlo.pad" else piece.operands[2:]
            total = hlo.dynamic_update_slice(total, hlo.add(hlo.dynamic_slice(total, starts, part.shape), part), starts)
    return total
