"""Fusing a product into the sum that uses it, which saves an instruction and a rounding.

This is decided here, once for each value, and not where the code is written. Fusion may compute a value in several
kernels, and all must get the same bits: a softmax subtracts the largest of `x * 0.3` from `x * 0.3`, and needs 0.
"""

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import F32, F64, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import made_by

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.add", "stablehlo.subtract")
def fuse_multiply_add(hlo: Hlo, op: Operation) -> Value | None:
    """Only a product that has no other user is fused. Of two products neither is fused, so `a * b - b * a` is 0."""
    products = [(side, product) for side, x in enumerate(op.operands) if (product := made_by(x, "stablehlo.multiply"))]
    if len(products) != 1 or op.result.element not in (F32, F64):
        return None
    side, product = products[0]
    if len(product.result.users) > 1 or product.parent is not op.parent:
        return None
    (a, b), c = product.operands, op.operands[1 - side]
    if op.name == "stablehlo.subtract":
        a, c = (hlo.apply("negate", a), c) if side else (a, hlo.apply("negate", c))
    return hlo.create("flow.multiply_add", [a, b, c], [op.result.type]).result
