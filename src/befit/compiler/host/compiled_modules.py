"""Gathering the IR of one entry point. BEF embeds a whole module at each reference, so each entry has its own."""

from befit.dialects import flow, tfrt
from befit.ir import UNIT, Attribute, Block, Operation, Region, StringAttr, SymbolRefAttr
from befit.ir.symbols import Symbols


def compiled_module(name: str, entry: Operation, symbols: Symbols) -> Operation:
    """A copy of the entry, with the functions and kernels that it reaches."""
    outer, kernels = _module(name, {tfrt.COMPILED: UNIT}), _module(flow.KERNELS, {})
    pending, seen = [entry], {entry}
    for function in pending:
        outer.body.append(function.clone())
        for op in function.walk():
            for attribute, reference in op.attributes.items():
                if isinstance(reference, SymbolRefAttr) and (callee := symbols.callee(op, attribute)) not in seen:
                    seen.add(callee)
                    if reference.nested:
                        kernels.body.append(callee.clone())
                    else:
                        pending.append(callee)
    outer.body.append(kernels)
    return outer


def _module(name: str, attributes: dict[str, Attribute]) -> Operation:
    return Operation("builtin.module", (), (), {"sym_name": StringAttr(name), **attributes}, [Region([Block()])])
