"""The simplify phase: from StableHLO as it was exported to few, plain ops. It knows no machine."""

from befit.compiler.abi import entries_of, wrapped_functions
from befit.compiler.narrowing import narrow_weights
from befit.compiler.simplify import accumulation, sparse_sums, unrolling
from befit.compiler.simplify.calls import inline_calls
from befit.compiler.simplify.recognition import recognise_functions
from befit.dialects import flow
from befit.ir import UNIT, Module
from befit.passes import simplify
from befit.passes.expand import expand
from befit.passes.expand.core import require_core
from befit.passes.simplify.folding import may_be_empty, touches_empty_tensor


def simplify_program(module: Module, exact: bool = False) -> None:
    """`exact` leaves out the rewrites that trade rounding for speed."""
    for entry in entries_of(module):
        entry.attributes[flow.ENTRY] = UNIT
    if not exact:
        recognise_functions(module)
    expand(module)
    inline_calls(module)
    rules = simplify.CORE_RULES | accumulation.RULES | unrolling.RULES.optional()
    for function in wrapped_functions(module):
        simplify.to_fixed_point(function, rules if exact else rules | sparse_sums.RULES.optional())
    narrow_weights(module)


def verify_simplified(module: Module) -> None:
    """Only core ops on static shapes are left, and none computes on an empty tensor."""
    for function in wrapped_functions(module):
        require_core(function)
        for op in function.walk():
            if touches_empty_tensor(op) and not may_be_empty(op):
                raise op.error("is not supported on an empty tensor")
