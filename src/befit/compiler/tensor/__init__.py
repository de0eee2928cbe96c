"""The tensor phase: from StableHLO as it was exported to dispatches of fused kernels."""

from befit.compiler.tensor import (
    accumulation,
    algebra,
    contraction,
    control,
    convolutions,
    indexing,
    layouts,
    movement,
    products,
    reductions,
    shuffles,
    winograd,
)
from befit.compiler.tensor.calls import entries_of, inline_calls
from befit.compiler.tensor.expand import expand
from befit.compiler.tensor.folding import folding_rules
from befit.compiler.tensor.fusion import Kernels, fuse
from befit.compiler.tensor.recognition import recognise_functions
from befit.compiler.tensor.shapes import specialize
from befit.compiler.tensor.verifier import verify_dispatches
from befit.compiler.tensor.weights import Origins, pack_right_operands
from befit.dialects import flow, func
from befit.dialects.iree_input import ABI
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import UNIT, Module, Operation
from befit.ir.rewriting import Rules
from befit.passes.cse import cse

_MOST_ROUNDS = 8


def lower_to_dispatches(module: Module, exact: bool = False) -> None:
    """Lower every function that a wrapper calls. `exact` leaves out the rewrites that trade rounding for speed."""
    for entry in entries_of(module):
        entry.attributes[flow.ENTRY] = UNIT
        specialize(module, entry, func.type_of(entry).inputs)
    if not exact:
        recognise_functions(module)
    expand(module)
    inline_calls(module)

    origins = Origins(module)
    moving = movement.RULES | indexing.RULES | accumulation.RULES | shuffles.RULES
    simplifying = folding_rules(origins) | algebra.RULES | moving | control.RULES
    direct = convolutions.RULES | products.RULES | reductions.RULES
    lowering = direct if exact else winograd.RULES | direct
    functions = [function for function in func.functions(module) if ABI not in function.attributes]
    kernels = Kernels(module)
    for function in functions:
        _rewrite(function, simplifying)
        _rewrite(function, simplifying | layouts.RULES | lowering)
        pack_right_operands(function, origins)
        _erase_dead_ops(function)
        if not exact:
            contraction.RULES.apply(function, Hlo, _has_no_effect)
        control.sink_free_values(function)
        fuse(function.body, kernels)
        _erase_dead_ops(function)
    verify_dispatches(functions)


def _rewrite(function: Operation, rules: Rules[Hlo]) -> None:
    """A simpler body may show that a loop carries less, and the reverse, so this goes round until nothing changes."""
    for _ in range(_MOST_ROUNDS):
        changes = rules.apply(function, Hlo, _has_no_effect)
        control.hoist_invariants(function)
        if not changes + cse(function):
            break


def _erase_dead_ops(function: Operation) -> None:
    Rules[Hlo]().apply(function, Hlo, _has_no_effect)


def _has_no_effect(op: Operation) -> bool:
    """`expand` has refused every op that has one, but for callbacks, which their order keeps in use."""
    return True
