"""The references between the functions of an export: dropping what nothing reaches, and joining two modules."""

from collections.abc import Iterator

from befit.ir import ArrayAttr, Attribute, Module, Operation, StringAttr, SymbolRefAttr
from befit.ir.symbols import symbols_of, unused_name


def remove_unreachable(module: Module, root: Operation) -> None:
    """A branch for another platform may have called functions that hold that platform's custom calls."""
    unreached, pending = symbols_of(module), [root.string("sym_name")]
    while pending:
        if symbol := unreached.pop(pending.pop(), None):
            pending += (name for op in symbol.walk() for value in op.attributes.values() for name in _references(value))
    for symbol in unreached.values():
        symbol.erase()


def merge(module: Module, vjp: Module) -> None:
    """Move the functions of a vjp into the module of its primal."""
    symbols, own = symbols_of(vjp), set(symbols_of(module))
    taken, names = own | set(symbols), {}
    for name, symbol in symbols.items():
        if name in own:
            names[name] = unused_name("vjp" if name == "main" else f"vjp_{name}", taken)
            taken.add(names[name])
            symbol.attributes["sym_name"] = StringAttr(names[name])
    for op in vjp.walk():
        op.attributes = {key: _renamed(value, names) for key, value in op.attributes.items()}
    for op in vjp.body:
        module.body.append(op.detach())


def _references(attribute: Attribute) -> Iterator[str]:
    """StableHLO has a symbol only as an attribute of its own or in a list."""
    candidates = attribute.values if isinstance(attribute, ArrayAttr) else (attribute,)
    return (candidate.root for candidate in candidates if isinstance(candidate, SymbolRefAttr))


def _renamed(attribute: Attribute, names: dict[str, str]) -> Attribute:
    if isinstance(attribute, SymbolRefAttr):
        return SymbolRefAttr(names.get(attribute.root, attribute.root), attribute.nested)
    if isinstance(attribute, ArrayAttr) and any(_references(attribute)):
        return ArrayAttr(tuple(_renamed(value, names) for value in attribute.values))
    return attribute
