"""The conditions under which code with open sizes holds. Each call checks them before anything runs."""

from collections.abc import Iterable

from befit.dialects import func
from befit.dialects.iree_input import ABI
from befit.dialects.stablehlo.inference import infer_types
from befit.ir import Module, TensorType
from befit.ir.symbols import Symbols
from befit.runtime.signature import Signature
from befit.runtime.sizes import size_of
from befit.sizes import Facts, current_facts, is_open, symbol, symbols_in


def needs_of_ops(module: Module) -> dict[str, list[int]]:
    """For each wrapper, expressions that must neither be negative nor overflow.

    What an op needs of a size that is found in the data is checked only by the stage that has the op.
    """
    facts, symbols, needs = current_facts(), Symbols(module), dict[str, list[int]]()
    early = [margin for margin in facts.expected if symbols_in(margin).isdisjoint(facts.found)]
    for wrapper in (function for function in func.functions(module) if function.string(ABI, "")):
        facts.expected, counts = dict.fromkeys(early), set[int]()
        for op in (op for function in symbols.reached([wrapper]) for op in function.walk()):
            infer_types(op)
            counts.update(x.tensor.size for x in op.results if isinstance(x.type, TensorType) and is_open(*x.shape))
        needs[func.name_of(wrapper)] = [*facts.expected, *_largest_counts(counts)]
    return needs


def _largest_counts(counts: Iterable[int]) -> list[int]:
    """Kernels count the elements of tensors that are never stored, too. Of `3*b*n` and `5*b*n`, one check is enough."""
    by_kind = {
        repr(count).lstrip("0123456789*"): count for count in sorted(counts, key=lambda x: (len(repr(x)), repr(x)))
    }
    return [count for count in by_kind.values() if is_open(count) and "*" in repr(count)]


def conditions_of(signature: Signature, needs: Iterable[int], facts: Facts) -> list[str]:
    """The needs of its ops, and all that has been assumed of the sizes that its arguments have."""
    known = symbols_in(*(size_of(size) for leaf in signature.arguments.values() for size in leaf.dims or ()))
    equal = [sign * (a - b) for a, b in facts.same.items() for sign in (1, -1)]
    least = [symbol(name) - number for name, number in facts.least.items()]
    margins = dict.fromkeys([*least, *equal, *facts.assumed, *needs])
    return [repr(margin) for margin in margins if is_open(margin) and symbols_in(margin) <= known]
