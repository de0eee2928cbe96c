"""Ops that are shorthand for others, and forms of core ops that native code leaves out."""

from befit.dialects.stablehlo.attributes import GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.dialects.stablehlo.formula import Term, terms
from befit.dialects.stablehlo.inference.indexing import index_select_axes
from befit.ir import F32, I1, DenseArrayAttr, IntegerType, Operation, Type, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.broadcast")
def _broadcast(hlo: Hlo, op: Operation) -> Value:
    return hlo.broadcast_to(op.operands[0], op.result.shape)


@RULES.on("stablehlo.gather")
def _gather_from_inside(hlo: Hlo, op: Operation) -> Value | None:
    """A collapsed dimension may have slices of size 0. Its start is then clamped to one past the end, and read."""
    source, sizes = op.operands[0], op.integers("slice_sizes")
    if 0 not in sizes or 0 in op.result.shape:
        return None
    if not source.tensor.size:
        return hlo.full_like(op.result, 0)
    return hlo.like(op, op.operands, slice_sizes=DenseArrayAttr.of(max(size, 1) for size in sizes))[0]


@RULES.on("stablehlo.torch_index_select")
def _torch_index_select(hlo: Hlo, op: Operation) -> Value:
    source, indices = op.operands
    rank, index_rank, (axis, batches) = len(source.shape), len(indices.shape), index_select_axes(op)
    offsets = (*range(batches, axis), *range(axis + index_rank - batches, rank - 1 + index_rank - batches))
    numbers = GatherDimensions(offsets, (axis,), tuple(range(batches)), tuple(range(batches)), (axis,), index_rank)
    sizes = [min(size, 1) if at < batches or at == axis else size for at, size in enumerate(source.shape)]
    return hlo.gather(source, indices, numbers, sizes)


@RULES.on("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter")
def _promote_inputs(hlo: Hlo, op: Operation) -> list[Value] | None:
    """A reducing region may work in wider elements than the op's inputs have."""
    wanted = [result.element for result in op.results]
    if wanted == [value.element for value in op.operands[: len(wanted)]]:
        return None
    indices = [op.operands[len(wanted)].element] if op.name == "stablehlo.scatter" else []
    return hlo.like(op, list(map(hlo.convert, op.operands, wanted + indices + wanted)))


@RULES.on("stablehlo.select_and_scatter")
def _promote_selection(hlo: Hlo, op: Operation) -> list[Value] | None:
    narrow, wide = op.operands[0].element, op.result.element
    if narrow is wide:
        return None
    select, scatter = (region.blocks[0] for region in op.regions)
    types = [argument.type for argument in scatter.arguments]
    regions = [
        hlo.region(types, lambda inner, *pair: inner.inline(select, [inner.convert(x, narrow) for x in pair])),
        hlo.region(types, lambda inner, *pair: inner.inline(scatter, pair)),
    ]
    return hlo.emit(op.name, [hlo.convert(x, wide) for x in op.operands], [op.result.type], regions, **op.attributes)


@RULES.on("stablehlo.cholesky", "stablehlo.triangular_solve")
def _factorise_in_float32(hlo: Hlo, op: Operation) -> Value | None:
    if bit_width(op.result.element) >= 32:
        return None
    return hlo.convert(hlo.like(op, [hlo.convert(value, F32) for value in op.operands])[0], op.result.element)


@RULES.on("stablehlo.bitcast_convert")
def _repack_bits(hlo: Hlo, op: Operation) -> Value | None:
    """Elements narrower than a byte are stored one to a byte, so their bits must really move."""
    (x,), result = terms(hlo, op.operands), op.result
    source, target = bit_width(x.element), bit_width(result.element)
    narrow, wide = sorted((source, target))
    if source == target or narrow % 8 == 0 or {kind_of(x.element), kind_of(result.element)} & {"complex", "quantized"}:
        return None
    shape = result.shape if source > target else x.value.shape
    shifts = Term(hlo, hlo.iota(shape, len(shape) - 1, _unsigned(wide))) * narrow
    bits = x.bitcast(_unsigned(source)).to(_unsigned(wide))
    if source < target:
        return hlo.bitcast(hlo.reduce([(bits << shifts).value], [0], [len(shape) - 1], Hlo.or_)[0], result.element)
    repeated = Term(hlo, hlo.broadcast_in_dim(bits.value, shape, range(len(shape) - 1)))
    return ((repeated >> shifts) & ((1 << narrow) - 1)).to(_unsigned(narrow)).bitcast(result.element).value


def _unsigned(width: int) -> Type:
    return I1 if width == 1 else IntegerType(width, "u")
