"""Folding the reshapes and transposes of weights, which the simplifier leaves alone."""

from befit import reference
from befit.compiler.tensor.weights import Origins
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.model.storage import release_pages
from befit.ir import Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.folding import joins_elements
from befit.passes.simplify.matching import constant_of, made_by


def weight_rules(origins: Origins) -> Rules[Hlo]:
    """`origins` learns of each new layout, so that the file stores a weight only once."""
    rules: Rules[Hlo] = Rules()

    @rules.on("stablehlo.reshape", "stablehlo.transpose")
    def fold_layout_of_weight(hlo: Hlo, op: Operation) -> Value | None:
        if (widening := made_by(op.operands[0], "stablehlo.convert")) and constant_of(widening.operands[0]):
            moved = hlo.create(
                op.name, widening.operands, [TensorType(op.result.shape, widening.operands[0].element)], op.attributes
            )
            return hlo.convert(moved.result, op.result.element)
        return _folded(hlo, op, op.operands[0], origins)

    @rules.on("stablehlo.bitcast_convert")
    def fold_words_of_weight(hlo: Hlo, op: Operation) -> Value | None:
        weight = constant_of(op.operands[0])
        return (
            _folded(hlo, op, op.operands[0], origins) if joins_elements(op) and weight and not weight.is_splat else None
        )

    @rules.on("flow.windows", "flow.stage")
    def fold_taps_of_weight(hlo: Hlo, op: Operation) -> Value | None:
        if not (weight := constant_of(op.operands[0])) or op.result.tensor.size > weight.type.size:
            return None
        return op.operands[0] if op.name == "flow.stage" else hlo.constant(reference.evaluate(op, [weight.array])[0])

    return rules


def folded_views(value: Value, origins: Origins) -> Value:
    """For a rule that needs the constant now."""
    if not (op := made_by(value, "stablehlo.reshape", "stablehlo.transpose")):
        return value
    return _folded(Hlo.ahead_of(op), op, folded_views(op.operands[0], origins), origins) or value


def _folded(hlo: Hlo, op: Operation, source: Value, origins: Origins) -> Value | None:
    if not (weight := constant_of(source)):
        return None
    result = hlo.constant(reference.evaluate(op, [weight.array])[0])
    if op.name == "stablehlo.transpose":
        release_pages(weight.data)
    origins.note(op, source, result)
    return result
