"""Erases the symbols that are not public and that nothing live refers to."""

from befit import dialects
from befit.ir import Operation, Registry, SymbolRefAttr, Trait
from befit.ir.symbols import Symbols, is_public
from befit.passes.references import may_hide_references, references_of


def symbol_dce(module: Operation, registry: Registry | None = None) -> int:
    """Returns the number of symbols erased. An op that the registry does not define is always live."""
    if may_hide_references(module):
        return 0
    registry = registry or dialects.registry()
    tables = {module: Symbols(module)}
    unproven: dict[Operation, None] = {}
    pending: list[tuple[Operation, tuple[Operation, ...]]] = [(module, (module,))]
    scopes: dict[Operation, tuple[Operation, ...]] = {}
    wanted: set[Operation] = set()
    while pending:
        op, enclosing = pending.pop()
        for reference in references_of(op):
            for symbol in _named_by(reference, enclosing, tables):
                wanted.add(symbol)
                if symbol in unproven:
                    del unproven[symbol]
                    pending.append((symbol, scopes[symbol]))
        is_table = registry.has(op, Trait.SYMBOL_TABLE)
        if is_table and op is not module:
            enclosing, tables[op] = (op, *enclosing), Symbols(op)
        for inner in (inner for region in op.regions for block in region.blocks for inner in block):
            if is_table and inner not in wanted and _is_discardable(inner, registry):
                unproven[inner], scopes[inner] = None, enclosing
            else:
                pending.append((inner, enclosing))
    for symbol in unproven:
        symbol.erase()
    return len(unproven)


def _is_discardable(op: Operation, registry: Registry) -> bool:
    return "sym_name" in op.attributes and op.name in registry.operations and not op.results and not is_public(op)


def _named_by(
    reference: SymbolRefAttr, enclosing: tuple[Operation, ...], tables: dict[Operation, Symbols]
) -> list[Operation]:
    """Each symbol along the path, starting from the nearest table that has the first."""
    for table in enclosing:
        path = (SymbolRefAttr(reference.root, reference.nested[:length]) for length in range(len(reference.nested) + 1))
        if found := [symbol for symbol in map(tables[table].find, path) if symbol]:
            return found
    return []
