"""The tensor phase: from simplified StableHLO to dispatches of fused kernels."""

from befit.compiler.abi import wrapped_functions
from befit.compiler.costs import Costs
from befit.compiler.ensembles import Ensembles
from befit.compiler.tensor import (
    contraction,
    convolutions,
    gpu,
    gpu_library,
    integers,
    layouts,
    narrow_weights,
    products,
    reductions,
    reshapes,
    shuffles,
    spectra,
    tables,
    winograd,
)
from befit.compiler.tensor.folding import weight_rules
from befit.compiler.tensor.fusion import Kernels, fuse
from befit.compiler.tensor.sinking import sink_free_values
from befit.compiler.tensor.weights import Origins, pack_right_operands
from befit.dialects.flow import functions_of_members
from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Module, Operation
from befit.ir.rewriting import Rules
from befit.machine import Machine
from befit.passes.simplify import CORE_RULES, has_no_effect, to_fixed_point
from befit.passes.symbol_dce import symbol_dce


def lower_to_dispatches(module: Module, machine: Machine, exact: bool = False) -> None:
    """`exact` leaves out the rewrites that trade rounding for speed."""
    origins, costs = Origins(module), Costs(machine)
    direct = convolutions.RULES | products.RULES | reductions.RULES | spectra.EXACT_RULES
    faster = shuffles.RULES | layouts.RULES | reshapes.RULES
    narrow = narrow_weights.RULES | integers.rules(machine, origins, exact)
    lowering = (narrow | (faster if exact else faster | winograd.rules(costs) | spectra.RULES)).optional() | direct
    if machine.is_gpu:
        lowering = (faster if exact else faster | spectra.RULES).optional() | direct | gpu.RULES
    rules = CORE_RULES | weight_rules(origins).optional() | lowering
    ensembles = Ensembles(module, costs)
    for function in wrapped_functions(module):
        ensembles.cut(function)
    launching = set[Operation]()
    if machine.is_gpu:
        symbol_dce(module)  # the tiles of nested ensembles
        gpu_library.spread_over_threads(module, ensembles.threads, exact)
        launching = set(wrapped_functions(module)) - functions_of_members(module)
    kernels = Kernels(module)
    for function in wrapped_functions(module):
        to_fixed_point(function, gpu.ACROSS_THREADS | rules if function in launching else rules)
        if any(map(is_widening, function.walk())):
            to_fixed_point(function, narrow_weights.LEFTOVERS | rules)
        layouts.store_transposed_images(function)
        pack_right_operands(function, origins)
        _erase_dead_ops(function)
        if not exact:
            contraction.RULES.apply(function, Hlo, has_no_effect)
        if not exact and not machine.is_gpu:
            tables.use_tables(function, costs)
        sink_free_values(function)
        fuse(function.body, kernels, costs)
        _erase_dead_ops(function)
    kernels.erase_unused(wrapped_functions(module))


def _erase_dead_ops(function: Operation) -> None:
    Rules[Hlo]().apply(function, Hlo, has_no_effect)
