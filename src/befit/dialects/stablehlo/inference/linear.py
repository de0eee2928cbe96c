"""Rules for products, convolutions, transforms and factorisations."""

from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    common_element,
    common_shape,
    require,
    require_axes,
    require_kind,
    shapes_agree,
    sizes_agree,
    without,
)
from befit.dialects.stablehlo.windows import group_counts, window_of
from befit.ir import DYNAMIC, ComplexType, Operation, TensorType
from befit.sizes import NeedsNumber, is_open


def _dot_general(op: Operation) -> TensorType:
    lhs, rhs = (value.shape for value in op.operands)
    numbers = op.get("dot_dimension_numbers", DotDimensions)
    lhs_batch, rhs_batch, lhs_summed, rhs_summed = numbers.fields().values()
    require_axes(op, lhs_batch + lhs_summed, len(lhs), "the dimension numbers of its left operand")
    require_axes(op, rhs_batch + rhs_summed, len(rhs), "the dimension numbers of its right operand")
    summed = [lhs[axis] for axis in lhs_summed], [rhs[axis] for axis in rhs_summed]
    require(op, shapes_agree(*summed), "contracting dimensions of equal sizes")
    batches = tuple(lhs[axis] for axis in lhs_batch), tuple(rhs[axis] for axis in rhs_batch)
    batch = common_shape(op, batches, "batching dimensions")
    shape = batch + without(lhs, lhs_batch + lhs_summed) + without(rhs, rhs_batch + rhs_summed)
    return TensorType(shape, op.result.element)


def _dot(op: Operation) -> TensorType:
    lhs, rhs = (value.shape for value in op.operands)
    require(op, len(lhs) in (1, 2) and len(rhs) in (1, 2), "vectors or matrices")
    require(op, sizes_agree(lhs[-1], rhs[0]), "contracting dimensions of equal sizes")
    return TensorType(lhs[:-1] + rhs[1:], op.result.element)


def _convolution(op: Operation) -> TensorType:
    lhs, rhs = (value.shape for value in op.operands[:2])
    numbers = op.get("dimension_numbers", ConvDimensions)
    fields = list(numbers.fields().values())
    require(op, len(lhs) == len(rhs), "operands of one rank")
    for first, second, spatial in (fields[:3], fields[3:6], fields[6:]):
        require(op, len(spatial) + 2 == len(lhs), "dimension numbers that name every dimension")
        require_axes(op, (first, second, *spatial), len(lhs), "its dimension numbers")
    feature_groups, batch_groups = group_counts(op)
    require(op, min(feature_groups, batch_groups) == 1, "positive group counts, of which one is 1")
    batch, features = lhs[numbers.input_batch_dimension], lhs[numbers.input_feature_dimension]
    inputs, outputs = rhs[numbers.kernel_input_feature_dimension], rhs[numbers.kernel_output_feature_dimension]
    fits = inputs == DYNAMIC or sizes_agree(features, inputs * feature_groups)
    require(op, fits, "as many input features as the kernel has in all groups")
    require(op, batch == DYNAMIC or batch % batch_groups <= 0, "a batch that its groups divide")
    require(op, outputs == DYNAMIC or outputs % (feature_groups * batch_groups) <= 0, "outputs that its groups divide")
    positions = window_of(op).positions(tuple(lhs[axis] for axis in numbers.input_spatial_dimensions))
    is_padding_known = len(op.operands) == 2
    require(op, is_padding_known or shapes_agree(op.operands[2].shape, (len(positions), 2)), "a pair of paddings each")
    sizes = {
        numbers.output_batch_dimension: batch if batch == DYNAMIC else batch // batch_groups,
        numbers.output_feature_dimension: outputs,
        **dict(zip(numbers.output_spatial_dimensions, positions if is_padding_known else [DYNAMIC] * len(lhs))),
    }
    return TensorType(tuple(size for _, size in sorted(sizes.items())), op.result.element)


def _fft(op: Operation) -> TensorType:
    (operand,), kind, length = op.operands, op.get("fft_type", EnumAttr).value, op.integers("fft_length")
    require(op, 1 <= len(length) <= min(3, len(operand.shape)), "1 to 3 lengths, and no more than it has dimensions")
    if is_open(*length):
        raise NeedsNumber(*length, reason=f"it is the length of the FFT at {op.location}")
    require(op, min(length) >= 0, "lengths that are not negative")
    require_kind(op, operand, "float" if kind == "RFFT" else "complex")
    halved = (*length[:-1], length[-1] // 2 + 1 if length[-1] else 0)
    source, result = {"RFFT": (length, halved), "IRFFT": (halved, length)}.get(kind, (length, length))
    require(op, shapes_agree(operand.shape[-len(length) :], source), f"last dimensions of {list(source)}")
    part = real_part(operand.element)
    return TensorType(operand.shape[: -len(length)] + result, part if kind == "IRFFT" else ComplexType(part))


def _square_matrices(op: Operation) -> TensorType:
    matrices = op.operands[0]
    require_kind(op, matrices, "float complex quantized")
    require(op, len(matrices.shape) >= 2 and sizes_agree(*matrices.shape[-2:]), "square matrices")
    return matrices.tensor


def _triangular_solve(op: Operation) -> TensorType:
    a, b = _square_matrices(op).shape, op.operands[1].shape
    require(op, len(a) == len(b) and shapes_agree(a[:-2], b[:-2]), "operands with the same batch dimensions")
    require(op, sizes_agree(a[-1], b[-2 if op.integer("left_side") else -1]), "a right-hand side that fits")
    return TensorType(b, common_element(op, op.operands))


def _batch_norm(whole_operands: tuple[int, ...], statistics: int) -> Rule:
    """Other operands than the whole ones, and the statistics among the results, have an element for each feature."""

    def rule(op: Operation) -> list[TensorType]:
        shape, feature = common_shape(op, [op.operands[at].shape for at in whole_operands]), op.integer("feature_index")
        require_kind(op, op.operands[0], "float quantized")
        require_axes(op, [feature], len(shape), "'feature_index'")
        others = [value.shape for at, value in enumerate(op.operands) if at not in whole_operands]
        features, element = common_shape(op, [(shape[feature],), *others], "features"), common_element(op, op.operands)
        return [TensorType(shape, element)] + [TensorType(features, element)] * statistics

    return rule


RULES: dict[str, Rule] = {
    "batch_norm_grad": _batch_norm((0, 4), 2),
    "batch_norm_inference": _batch_norm((0,), 0),
    "batch_norm_training": _batch_norm((0,), 2),
    "cholesky": _square_matrices,
    "convolution": _convolution,
    "dot": _dot,
    "dot_general": _dot_general,
    "dynamic_conv": _convolution,
    "fft": _fft,
    "triangular_solve": _triangular_solve,
}
