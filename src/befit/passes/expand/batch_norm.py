"""Batch normalisation and its gradient, as sums and elementwise ops."""

import math

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width
from befit.dialects.stablehlo.formula import Term, sqrt, terms
from befit.ir import F32, FloatAttr, Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


class _BatchNorm:
    """The operands of a batch norm in at least 32 bits, with the per-feature ones shaped to broadcast."""

    def __init__(self, hlo: Hlo, op: Operation) -> None:
        self.hlo, self.op = hlo, op
        source, feature = op.operands[0].tensor, op.integer("feature_index")
        self.axes = [axis for axis in range(source.rank) if axis != feature]
        self.kept = [size if axis == feature else 1 for axis, size in enumerate(source.shape)]
        self.count = math.prod(source.shape[axis] for axis in self.axes)
        element = F32 if bit_width(source.element) < 32 else source.element
        shaped = [value if value.shape == source.shape else hlo.reshape(value, self.kept) for value in op.operands]
        self.operands = [term.to(element) for term in terms(hlo, shaped)]

    def deviation(self, variance: Term) -> Term:
        return sqrt(variance + self.op.get("epsilon", FloatAttr).value)

    def total(self, x: Term) -> Term:
        return Term(self.hlo, self.hlo.reshape(self.hlo.sum(x.value, self.axes), self.kept))

    def results(self, *values: Term) -> list[Value]:
        return [
            self.hlo.reshape(x.to(result.element).value, result.shape) for x, result in zip(values, self.op.results)
        ]


@RULES.on("stablehlo.batch_norm_inference")
def _batch_norm_inference(hlo: Hlo, op: Operation) -> list[Value]:
    norm = _BatchNorm(hlo, op)
    x, scale, offset, mean, variance = norm.operands
    return norm.results((x - mean) * (scale / norm.deviation(variance)) + offset)


@RULES.on("stablehlo.batch_norm_training")
def _batch_norm_training(hlo: Hlo, op: Operation) -> list[Value]:
    norm = _BatchNorm(hlo, op)
    x, scale, offset = norm.operands
    mean = norm.total(x) / norm.count
    centred = x - mean
    variance = norm.total(centred * centred) / norm.count
    return norm.results(centred * (scale / norm.deviation(variance)) + offset, mean, variance)


@RULES.on("stablehlo.batch_norm_grad")
def _batch_norm_grad(hlo: Hlo, op: Operation) -> list[Value]:
    norm = _BatchNorm(hlo, op)
    x, scale, mean, variance, gradient = norm.operands
    deviation = norm.deviation(variance)
    normal = (x - mean) / deviation
    of_scale, of_offset = norm.total(gradient * normal), norm.total(gradient)
    return norm.results(
        (gradient - (of_offset + normal * of_scale) / norm.count) * (scale / deviation), of_scale, of_offset
    )
