"""Rules for ops that make tensors or move their elements by a fixed pattern."""

from befit.dialects.common import types_of
from befit.dialects.stablehlo.elements import kind_of
from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    common_element,
    common_shape,
    per_dimension,
    require,
    require_axes,
    require_kind,
    shapes_agree,
    sizes_agree,
    without,
)
from befit.dialects.stablehlo.windows import dilated
from befit.ir import DYNAMIC, I32, DenseElementsAttr, Operation, TensorType, TupleType, Type, Value
from befit.sizes import ceil_div, expect


def _constant(op: Operation) -> Type:
    value = op.attributes.get("value")
    if not isinstance(value, DenseElementsAttr):
        return op.result.type
    is_quantized = isinstance(op.result.type, TensorType) and kind_of(op.result.element) == "quantized"
    return TensorType(value.type.shape, op.result.element) if is_quantized else value.type


def _iota(op: Operation) -> Type:
    require_axes(op, [op.integer("iota_dimension")], op.result.tensor.rank, "'iota_dimension'")
    return op.result.type


def _broadcast_in_dim(op: Operation) -> TensorType:
    operand, shape = op.operands[0], op.result.shape
    axes = per_dimension(op, "broadcast_dimensions", len(operand.shape))
    require_axes(op, axes, len(shape), "'broadcast_dimensions'")
    fits = all(size == 1 or sizes_agree(size, shape[axis]) for size, axis in zip(operand.shape, axes))
    require(op, fits, f"dimensions that are 1 or those of {op.result.type} at {list(axes)}")
    return TensorType(shape, operand.element)


def _reshape(op: Operation) -> TensorType:
    source, result = op.operands[0].tensor, op.result.tensor
    if source.is_static and result.is_static:
        holds = source.size == result.size or (
            expect(source.size <= result.size) and expect(source.size >= result.size)
        )
        require(op, holds, f"as many elements as its result {result} has")
    return TensorType(result.shape, source.element)


def _transpose(op: Operation) -> TensorType:
    operand = op.operands[0].tensor
    permutation = per_dimension(op, "permutation", operand.rank)
    require_axes(op, permutation, operand.rank, "'permutation'")
    return TensorType(tuple(operand.shape[axis] for axis in permutation), operand.element)


def _reverse(op: Operation) -> TensorType:
    require_axes(op, op.integers("dimensions"), op.operands[0].tensor.rank, "'dimensions'")
    return op.operands[0].tensor


def _slice(op: Operation) -> TensorType:
    operand, shape = op.operands[0].tensor, []
    bounds = (per_dimension(op, name, operand.rank) for name in ("start_indices", "limit_indices", "strides"))
    for size, start, limit, stride in zip(operand.shape, *bounds):
        if not (
            expect(start >= 0) and expect(start <= limit) and (size == DYNAMIC or expect(limit <= size)) and stride > 0
        ):
            require(op, False, f"ranges inside its operand and positive strides, not {start}:{limit}:{stride}")
        shape.append(ceil_div(limit - start, stride))
    return TensorType(tuple(shape), operand.element)


def _concatenate(op: Operation) -> TensorType:
    require(op, op.operands, "an operand")
    axis = op.integer("dimension")
    for operand in op.operands:
        require_axes(op, [axis], len(operand.shape), "'dimension'")
    rest = common_shape(op, [without(value.shape, [axis]) for value in op.operands], "the other dimensions")
    sizes = [value.shape[axis] for value in op.operands]
    total = DYNAMIC if DYNAMIC in sizes else sum(sizes)
    return TensorType((*rest[:axis], total, *rest[axis:]), common_element(op, op.operands))


def _pad(op: Operation) -> TensorType:
    operand, fill = op.operands
    require(op, not fill.shape, "a padding value of rank 0")
    names, shape = ("edge_padding_low", "edge_padding_high", "interior_padding"), []
    for size, low, high, interior in zip(operand.shape, *(per_dimension(op, n, len(operand.shape)) for n in names)):
        require(op, interior >= 0, "interior padding that is not negative")
        shape.append(DYNAMIC if size == DYNAMIC else low + dilated(size, interior + 1) + high)
        require(op, size == DYNAMIC or shape[-1] >= 0, "padding that leaves no dimension negative")
    return TensorType(tuple(shape), common_element(op, op.operands))


def _get_dimension_size(op: Operation) -> TensorType:
    require_axes(op, [op.integer("dimension")], op.operands[0].tensor.rank, "'dimension'")
    return TensorType((), I32)


def _require_sizes(op: Operation, values: tuple[Value, ...]) -> None:
    for value in values:
        require_kind(op, value, "signed unsigned")
        require(op, shapes_agree(value.shape, (op.result.tensor.rank,)), "one size for each dimension of its result")


def _sized_by_last_operand(static: Rule) -> Rule:
    def rule(op: Operation) -> Type:
        _require_sizes(op, op.operands[-1:])
        result = static(op)
        assert isinstance(result, Type)
        return result

    return rule


def _cut_by_last_three_operands(op: Operation) -> TensorType:
    _require_sizes(op, op.operands[-3:])
    require(op, op.operands[0].tensor.rank == op.result.tensor.rank, "a result of its operand's rank")
    require(op, not any(fill.shape for fill in op.operands[1:-3]), "a padding value of rank 0")
    return TensorType(op.result.shape, common_element(op, op.operands[:-3]))


def _rng(op: Operation) -> TensorType:
    _require_sizes(op, op.operands[2:])
    require_kind(op, op.operands[0], "boolean signed unsigned float")
    require(op, not op.operands[0].shape and not op.operands[1].shape, "bounds of rank 0")
    return TensorType(op.result.shape, common_element(op, op.operands[:2]))


def _rng_bit_generator(op: Operation) -> list[Type]:
    require_kind(op, op.results[1], "signed unsigned float")
    return [op.operands[0].type, op.results[1].type]


def _get_tuple_element(op: Operation) -> Type:
    source, index = op.operands[0].type, op.integer("index")
    require(op, isinstance(source, TupleType) and 0 <= index < len(source.elements), f"a tuple with element {index}")
    assert isinstance(source, TupleType)
    return source.elements[index]


RULES: dict[str, Rule] = {
    "broadcast": lambda op: TensorType(op.integers("broadcast_sizes") + op.operands[0].shape, op.operands[0].element),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "constant": _constant,
    "dynamic_broadcast_in_dim": _sized_by_last_operand(_broadcast_in_dim),
    "dynamic_iota": _sized_by_last_operand(_iota),
    "dynamic_pad": _cut_by_last_three_operands,
    "dynamic_reshape": _sized_by_last_operand(_reshape),
    "get_dimension_size": _get_dimension_size,
    "get_tuple_element": _get_tuple_element,
    "iota": _iota,
    "optimization_barrier": lambda op: [value.type for value in op.operands],
    "pad": _pad,
    "real_dynamic_slice": _cut_by_last_three_operands,
    "reshape": _reshape,
    "reverse": _reverse,
    "rng": _rng,
    "rng_bit_generator": _rng_bit_generator,
    "slice": _slice,
    "transpose": _transpose,
    "tuple": lambda op: TupleType(types_of(op.operands)),
}
