"""Folding the reshapes and transposes of weights, which the simplifier leaves alone."""

from befit import reference
from befit.compiler.tensor.weights import Origins
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.model.storage import release_pages
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import constant_of


def weight_rules(origins: Origins) -> Rules[Hlo]:
    """`origins` learns of each new layout, so that the file stores a weight only once."""
    rules: Rules[Hlo] = Rules()

    @rules.on("stablehlo.reshape", "stablehlo.transpose")
    def fold_layout_of_weight(hlo: Hlo, op: Operation) -> Value | None:
        if not (weight := constant_of(op.operands[0])):
            return None
        result = hlo.constant(reference.evaluate(op, [weight.array])[0])
        if op.name == "stablehlo.transpose":
            release_pages(weight.data)
        origins.note(op, result)
        return result

    @rules.on("flow.windows", "flow.stage")
    def fold_taps_of_weight(hlo: Hlo, op: Operation) -> Value | None:
        if not (weight := constant_of(op.operands[0])) or op.result.tensor.size > weight.type.size:
            return None
        return op.operands[0] if op.name == "flow.stage" else hlo.constant(reference.evaluate(op, [weight.array])[0])

    return rules
