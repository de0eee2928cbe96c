"""What a GPU wants of the tensor phase, beyond a member for each thread."""

from befit.compiler.tensor.products import multiply_and_sum
from befit.dialects import flow
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.dtypes import element_bytes
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import made_by

RULES: Rules[Hlo] = Rules()


@RULES.on("flow.product")
def sum_in_each_thread(hlo: Hlo, op: Operation) -> Value:
    left, right = op.operands
    return multiply_and_sum(hlo, left, right, len(op.result.shape) - 1)


@RULES.on("stablehlo.bitcast_convert")
def align_wider_elements(hlo: Hlo, op: Operation) -> Value | None:
    """A GPU loads an element only from a multiple of its size, and a slice of narrower ones may start anywhere."""
    source = start = op.operands[0]
    while view := made_by(start, "stablehlo.reshape"):
        start = view.operands[0]
    is_slice = made_by(start, "stablehlo.slice", "stablehlo.dynamic_slice")
    if not is_slice or element_bytes(op.result.element) <= element_bytes(source.element):
        return None
    return hlo.like(op, [flow.stage(hlo, source)])[0]
