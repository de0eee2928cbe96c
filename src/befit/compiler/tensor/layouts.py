"""Moving transpositions towards the results, where they meet and cancel.

Convolutions run with channels last. A model written with channels first so has a pair of transpositions around each
one. Once they have sunk through the activations, pools and sums in between, only the outermost two are left.
"""

from collections.abc import Sequence

from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import DenseArrayAttr, Operation, Value
from befit.ir.rewriting import Rules
from befit.kernels.indices import strides_of
from befit.kernels.views import before_transposing
from befit.passes.simplify.matching import constant_of, inverse, is_generated, made_by
from befit.sizes import divides

RULES: Rules[Hlo] = Rules()

_SHORT_ROW = 8


def _common_order(operands: Sequence[Value]) -> tuple[int, ...] | None:
    """The permutation that all operands have been through, but for those that take any layout for free."""
    bound = [x for x in operands if x.shape and not is_generated(x) and not constant_of(x)]
    transposes = [made_by(operand, "stablehlo.transpose") for operand in bound]
    orders = {op.integers("permutation") if op else None for op in transposes}
    return orders.pop() if len(orders) == 1 and not in_registers(bound[0].type) else None


@RULES.on(*ELEMENTWISE, "stablehlo.slice", "stablehlo.pad", "stablehlo.concatenate", "stablehlo.reduce_window")
def sink_transposes(hlo: Hlo, op: Operation) -> list[Value] | None:
    order = _common_order(op.operands)
    if order is None:
        return None
    operands = [hlo.transpose(operand, inverse(order)) if operand.shape else operand for operand in op.operands]
    return [hlo.transpose(result, order) for result in hlo.like(op, operands, **before_transposing(op, order))]


@RULES.on("stablehlo.reduce")
def reduce_before_transposing(hlo: Hlo, op: Operation) -> Value | None:
    order = _common_order(op.operands[:1])
    if order is None or identity_of(op.body) is None:
        return None
    dims = [order[dim] for dim in op.integers("dimensions")]
    operands = [hlo.transpose(op.operands[0], inverse(order)), op.operands[1]]
    (result,) = hlo.like(op, operands, dimensions=DenseArrayAttr.of(sorted(dims)))
    kept = [dim for dim in order if dim not in dims]
    return hlo.transpose(result, map(sorted(kept).index, kept))


@RULES.on("stablehlo.reshape")
def reshape_before_transposing(hlo: Hlo, op: Operation) -> Value | None:
    """Possible when the reshape merges only dimensions that the transposition keeps together."""
    order = _common_order(op.operands)
    if order is None:
        return None
    before, shape = op.operands[0].producer, op.result.shape
    assert before
    strides = strides_of(before.operands[0].shape)
    wide = [(size, strides[dim]) for size, dim in zip(op.operands[0].shape, order) if size != 1]
    steps: list[int] = []  # in the transposition's source, of each dimension of the result, from the last
    left, stride = 1, 1
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = wide.pop()
        while not divides(size, left):
            if not wide or wide[-1][1] != stride * left:
                return None
            left *= wide.pop()[0]
        steps.insert(0, stride)
        left, stride = left // size, stride * size
    stored = sorted(range(len(shape)), key=lambda dim: (-sum(divides(x, steps[dim]) for x in steps), shape[dim] == 1))
    return hlo.transpose(hlo.reshape(before.operands[0], [shape[dim] for dim in stored]), inverse(stored))


@RULES.on("stablehlo.pad")
def pad_whole_pixels(hlo: Hlo, op: Operation) -> Value | None:
    """A short last dimension that is not padded joins the one before it, so that rows fill vectors."""
    (source, filler), shape = op.operands, op.result.shape
    low, high, interior = (op.integers(name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    if (
        len(shape) < 2
        or shape[-1] >= _SHORT_ROW
        or (low[-1], high[-1]) != (0, 0)
        or any(interior[-2:])
        or in_registers(source.type)
    ):
        return None
    rows = hlo.reshape(source, (*source.shape[:-2], -1))
    low, high = ((*amounts[:-2], amounts[-2] * shape[-1]) for amounts in (low, high))
    return hlo.reshape(hlo.pad(rows, filler, low, high, interior[:-1]), shape)
