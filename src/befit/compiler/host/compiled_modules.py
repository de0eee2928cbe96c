"""Gathering the IR of one entry point. BEF embeds a whole module at each reference, so each entry has its own."""

from befit.dialects import flow, func, tfrt
from befit.ir import UNIT, Attribute, Block, Module, Operation, Region, StringAttr
from befit.ir.symbols import Symbols


def compiled_module(name: str, entry: Operation, symbols: Symbols) -> Operation:
    """A copy of the entry, with the functions and kernels that it reaches."""
    outer, kernels = _module(name, {tfrt.COMPILED: UNIT}), _module(flow.KERNELS, {})
    for function in symbols.reached([entry]):
        outer.body.append(function.clone())
    for kernel in dict.fromkeys(symbols.callee(op, "kernel") for op in outer.walk() if op.name == "stream.dispatch"):
        kernels.body.append(kernel.clone())
    outer.body.append(kernels)
    return outer


def merge_compiled_modules(host: Module) -> Module:
    """Move the code out of a host program into one module, where a function that several entries use stands once."""
    merged, kernels = Module(), _module(flow.KERNELS, {})
    compiled = list(filter(tfrt.is_compiled_module, host.body))
    nested = [op for each in compiled for op in each.body if op.name == "builtin.module"]
    for home, sources in (merged, compiled), (kernels, nested):
        for function in {func.name_of(op): op for source in sources for op in func.functions(source)}.values():
            home.body.append(function.detach())
    merged.body.append(kernels)
    return merged


def _module(name: str, attributes: dict[str, Attribute]) -> Operation:
    return Operation("builtin.module", (), (), {"sym_name": StringAttr(name), **attributes}, [Region([Block()])])
