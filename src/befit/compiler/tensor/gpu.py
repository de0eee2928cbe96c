"""What a GPU wants of the tensor phase, beyond a member for each thread."""

from befit.compiler.tensor.products import multiply_and_sum
from befit.compiler.tensor.reductions import split_reduction
from befit.dialects import flow
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.dtypes import element_bytes
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import made_by
from befit.sizes import is_open, typical

RULES: Rules[Hlo] = Rules()
ACROSS_THREADS: Rules[Hlo] = Rules()
"""For what lies outside of ensembles, since a member has only its one thread."""

_RUN, _OPEN_RUN = 32, 512
"""The terms of one thread's partial result. A reduction of open length has only two levels, so its runs are longer."""
_THREADS = 1 << 15
"""Fewer leave much of a GPU idle."""


@ACROSS_THREADS.on("stablehlo.reduce")
def reduce_as_a_tree(hlo: Hlo, op: Operation) -> Value | None:
    """A thread waits for each of its terms, and a few hundred of them take as long as another launch."""
    shape, results = op.operands[0].shape, op.results[0].tensor.size
    if typical(results) > _THREADS:
        return None
    return split_reduction(hlo, op, _OPEN_RUN if is_open(*shape) else _RUN, _THREADS)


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
