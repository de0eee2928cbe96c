"""Moving transpositions towards the results, where they meet and cancel.

Convolutions run with channels last. A model written with channels first so has a pair of transpositions around each
one. Once they have sunk through the activations, pools and sums in between, only the outermost two are left.
"""

import math
from collections.abc import Sequence

from befit.dialects import flow
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.attributes import GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import DenseArrayAttr, IntegerAttr, Operation, Value
from befit.ir.rewriting import Rules
from befit.kernels.lookups import as_gather, part_dims
from befit.kernels.views import before_transposing
from befit.passes.simplify.matching import (
    changes_innermost,
    constant_of,
    inverse,
    is_generated,
    made_by,
    typical_size,
    wide_dims,
)
from befit.sizes import typical

RULES: Rules[Hlo] = Rules()

_SHORT_ROW, _SHORT_SORT = 8, 32
_MANY_CHANNELS, _MANY_USES = 16, 64
"""From so many channels, and so many products with each element, it pays to give a convolution its channels last."""


def _common_order(operands: Sequence[Value]) -> tuple[int, ...] | None:
    """The permutation that all operands have been through, but for those that take any layout for free."""
    bound = [x for x in operands if x.shape and not is_generated(x) and not constant_of(x)]
    transposes = [op for x in bound if (op := made_by(x, "stablehlo.transpose"))]
    if not bound or len(transposes) < len(bound) or in_registers(bound[0].type):
        return None
    # It makes no difference where dimensions of size 1 go.
    orders, wide = [op.integers("permutation") for op in transposes], wide_dims(bound[0].shape)
    return orders[0] if len({tuple(inverse([order[dim] for dim in wide])) for order in orders}) == 1 else None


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


@RULES.on("stablehlo.gather")
def gather_before_transposing(hlo: Hlo, op: Operation) -> Value | None:
    """For a list of places along one dimension, as in a resize. They must not become single elements of a row."""
    (source, indices), numbers, dims = op.operands, as_gather(op), part_dims(op)
    listed = [at for at, dim in enumerate(dims) if dim.indices is not None]
    is_take = tuple(listed) == numbers.start_index_map == numbers.collapsed_slice_dims and len(listed) == 1
    if not is_take or numbers.operand_batching_dims or (order := _common_order([source])) is None:
        return None
    axis = order[listed[0]]
    if not any(order[dim] > axis for dim in wide_dims(source.shape)):
        return None
    source = hlo.transpose(source, inverse(order))
    others, sizes = tuple(dim for dim in range(len(dims)) if dim != axis), op.integers("slice_sizes")
    moved = GatherDimensions(others, (axis,), (), (), (axis,), numbers.index_vector_dim)
    return hlo.transpose(hlo.gather(source, indices, moved, [sizes[dim] for dim in inverse(order)]), order)


@RULES.on("stablehlo.sort")
def sort_short_rows_as_columns(hlo: Hlo, op: Operation) -> list[Value] | None:
    """Then each takes one lane, where alone it would hardly fill a vector."""
    shape = op.operands[0].shape
    axis = op.integer("dimension", -1) % len(shape)
    count, inner = op.operands[0].tensor.size // shape[axis], math.prod(shape[axis + 1 :])
    if axis == 0 or shape[axis] > _SHORT_SORT or inner >= _SHORT_SORT // 2 or count < 2 * _SHORT_SORT:
        return None
    order = [axis, *(dim for dim in range(len(shape)) if dim != axis)]
    results = hlo.like(op, [hlo.transpose(x, order) for x in op.operands], dimension=IntegerAttr(0))
    return [hlo.transpose(result, inverse(order)) for result in results]


def store_transposed_images(function: Operation) -> None:
    """For those that are left ahead of a convolution. Channels that lie a plane apart often share one set of the
    cache."""
    for op in list(function.walk()):
        windows = made_by(op.operands[0], "flow.windows") if op.name == "flow.product" else None
        if not windows and op.name != "flow.winograd_input":
            continue
        if not changes_innermost(image := (windows or op).operands[0]):
            continue
        uses = typical(op.result.tensor.size * flow.product_depth(op)) / typical_size(image) if windows else _MANY_USES
        if image.producer and typical(image.shape[-1]) >= _MANY_CHANNELS and uses >= _MANY_USES:
            staged = flow.stage(Hlo.behind(image.producer), image)
            image.replace_uses(staged, but=staged.producer)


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
