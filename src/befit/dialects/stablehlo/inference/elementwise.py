"""Rules for ops that work element by element."""

from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import bit_width, real_part
from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    common_element,
    common_shape,
    require,
    require_kind,
    sizes_agree,
)
from befit.ir import F32, F64, I1, ComplexType, Operation, TensorType, Value

_ANY = "boolean signed unsigned float complex quantized"
_OPS_BY_KINDS = {
    _ANY: "add maximum minimum multiply",
    "signed unsigned float complex quantized": "divide negate power remainder subtract",
    "signed float complex quantized": "sign",
    "boolean signed unsigned": "and not or xor",
    "signed unsigned": "count_leading_zeros popcnt shift_left shift_right_arithmetic shift_right_logical",
    "float quantized": "ceil floor round_nearest_afz round_nearest_even",
    "float complex quantized": "atan2 cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt "
    "sine sqrt tan tanh",
}


def _same(op: Operation, kinds: str) -> TensorType:
    first = op.operands[0]
    require_kind(op, first, kinds)
    if all(operand.type is first.type for operand in op.operands):
        return first.tensor
    return TensorType(common_shape(op, [value.shape for value in op.operands]), common_element(op, op.operands))


def _keeping_type(kinds: str) -> Rule:
    return lambda op: _same(op, kinds)


def _real_valued(kinds: str) -> Rule:
    return lambda op: TensorType(_same(op, kinds).shape, real_part(op.operands[0].element))


def _with_optional_scalars(op: Operation, full: list[Value], optional: list[Value]) -> tuple[int, ...]:
    return common_shape(op, [value.shape for value in full] + [value.shape for value in optional if value.shape])


def _clamp(op: Operation) -> TensorType:
    low, operand, high = op.operands
    return TensorType(_with_optional_scalars(op, [operand], [low, high]), common_element(op, [operand, low, high]))


def _select(op: Operation) -> TensorType:
    predicate, *choices = op.operands
    require_kind(op, predicate, "boolean")
    return TensorType(_with_optional_scalars(op, choices, [predicate]), common_element(op, choices))


def _compare(op: Operation) -> TensorType:
    direction = op.get("comparison_direction", EnumAttr).value
    require(op, direction in ("EQ", "NE", "LT", "LE", "GT", "GE"), "a comparison direction")
    return TensorType(_same(op, _ANY).shape, I1)


def _complex(op: Operation) -> TensorType:
    part = _same(op, "float")
    require(op, part.element in (F32, F64), "f32 or f64 elements")
    return TensorType(part.shape, ComplexType(part.element))


def _convert(op: Operation) -> TensorType:
    return TensorType(op.operands[0].shape, op.result.element)


def _bitcast_convert(op: Operation) -> TensorType:
    shape, element = op.operands[0].shape, op.result.element
    source, target = bit_width(op.operands[0].element), bit_width(element)
    require(op, min(source, target) and max(source, target) % min(source, target) == 0, "widths that divide")
    if source < target:
        require(op, shape and sizes_agree(shape[-1], target // source), f"a last dimension of {target // source}")
        return TensorType(shape[:-1], element)
    return TensorType((*shape, source // target) if source > target else shape, element)


def _reduce_precision(op: Operation) -> TensorType:
    holds = op.integer("exponent_bits") >= 1 and op.integer("mantissa_bits") >= 0
    require(op, holds, "at least 1 exponent bit and 0 mantissa bits")
    return _same(op, "float quantized")


def _uniform_quantize(op: Operation) -> TensorType:
    require_kind(op, op.operands[0], "float quantized")
    require_kind(op, op.result, "quantized")
    return _convert(op)


def _uniform_dequantize(op: Operation) -> TensorType:
    (operand,) = op.operands
    require_kind(op, operand, "quantized")
    assert isinstance(operand.element, UniformQuantizedType)
    return TensorType(operand.shape, operand.element.expressed)


RULES: dict[str, Rule] = {
    **{name: _keeping_type(kinds) for kinds, names in _OPS_BY_KINDS.items() for name in names.split()},
    "abs": _real_valued("signed float complex quantized"),
    "bitcast_convert": _bitcast_convert,
    "clamp": _clamp,
    "compare": _compare,
    "complex": _complex,
    "convert": _convert,
    "imag": _real_valued("float complex"),
    "is_finite": lambda op: TensorType(_same(op, "float quantized").shape, I1),
    "real": _real_valued("float complex"),
    "reduce_precision": _reduce_precision,
    "select": _select,
    "uniform_dequantize": _uniform_dequantize,
    "uniform_quantize": _uniform_quantize,
}
