"""Rewrites a module of static shapes into core StableHLO on real numbers, which `core.py` defines."""

from befit.dialects import func, registry
from befit.dialects.iree_input import ABI
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import UNKNOWN, Location, Operation
from befit.ir.symbols import Symbols
from befit.passes.expand import (
    batch_norm,
    calls,
    chlo,
    complex_ops,
    control,
    lapack,
    parts,
    products,
    quantized,
    random,
    sparse,
    variants,
)
from befit.passes.expand.core import is_interface, require_core

_RULES = (
    quantized.RULES
    | control.RULES
    | variants.RULES
    | batch_norm.RULES
    | complex_ops.RULES
    | parts.RULES
    | products.RULES
    | chlo.RULES
)


def expand(module: Operation) -> None:
    """Expand the public and entry functions and all that they call, and erase the other private functions.

    What cannot be expanded is refused at its source line. ABI wrappers are left as they are.
    """
    symbols, functions = Symbols(module), func.functions(module)
    rules = lapack.RULES | sparse.RULES | calls.rules(symbols) | random.rules() | _RULES
    called_at: dict[Operation, Location] = dict.fromkeys(filter(is_interface, functions), UNKNOWN)
    pending = list(called_at)
    while pending:
        function = pending.pop()
        if not function.regions[0].blocks:
            raise function.error(f"@{func.name_of(function)} is declared but has no body")
        if ABI not in function.attributes:
            if not is_interface(function):
                parts.split_signature(function)
            rules.apply(function, Hlo, _is_pure)
            if any(op.name in complex_ops.GLUE for op in function.walk()):
                complex_ops.AT_BOUNDARIES.apply(function, Hlo, _is_pure)
            require_core(function, called_at[function])
        for op in function.walk():
            if op.name == "func.call" and (callee := symbols.callee(op)) not in called_at:
                called_at[callee] = op.location
                pending.append(callee)
    for function in functions:
        if function not in called_at:
            function.erase()


def _is_pure(op: Operation) -> bool:
    return op.name in parts.GLUE or registry().is_pure(op)
