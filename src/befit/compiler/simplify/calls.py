"""Which calls are inlined."""

from collections import Counter

from befit.compiler.narrowing.uses import source_of
from befit.dialects import func
from befit.dialects.iree_input import ABI
from befit.dialects.packing import is_widening
from befit.ir import Module, Operation, Value
from befit.ir.symbols import Symbols
from befit.passes.inline import inline
from befit.passes.simplify.folding import FEW_ELEMENTS
from befit.passes.simplify.matching import constant_of, typical_size

_LARGE_FUNCTION = 64
"""A function of fewer ops than this is always inlined."""
_REPEATED_OPS = 1024
"""A larger function is inlined only if its copies add fewer ops than this to the program."""


def inline_calls(module: Module) -> None:
    """Inlining lets constants fold and ops fuse across a call. A large function that is called often is compiled once.

    A call that passes weights is inlined all the same, since only then can they be packed.
    """
    symbols, functions = Symbols(module), func.functions(module)
    sizes = {function: sum(1 for _ in function.walk()) for function in functions}
    counts = Counter(symbols.callee(op) for op in module.walk() if op.name == "func.call")
    in_bodies = {op for holder in module.walk() if _has_scalar_body(holder) for op in holder.walk()}

    def should_inline(call: Operation, callee: Operation) -> bool:
        if call.parent_op and ABI in call.parent_op.attributes:
            return False
        is_repeated = sizes[callee] >= _LARGE_FUNCTION and sizes[callee] * (counts[callee] - 1) >= _REPEATED_OPS
        passes_weights = any(map(_is_weight, call.operands))
        return not is_repeated or passes_weights or call in in_bodies

    inline(module, should_inline=should_inline)


def _is_weight(value: Value) -> bool:
    source = source_of(value)
    return is_widening(source.producer) or (bool(constant_of(source)) and typical_size(source) > FEW_ELEMENTS)


def _has_scalar_body(op: Operation) -> bool:
    return bool(op.regions) and op.name not in ("builtin.module", "func.func", "stablehlo.while", "stablehlo.case")
