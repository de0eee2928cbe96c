"""Finding the operations that symbol references name."""

from collections.abc import Container

from befit.ir.attributes import StringAttr, SymbolRefAttr
from befit.ir.core import Operation

VISIBILITIES = ("public", "private", "nested")


def symbols_of(table: Operation) -> dict[str, Operation]:
    """The named operations directly inside a module."""
    ops = (op for region in table.regions for block in region.blocks for op in block)
    return {name.value: op for op in ops if isinstance(name := op.attributes.get("sym_name"), StringAttr)}


class Symbols:
    """Resolves references from one module, indexing each table once. Make a new one after symbols change."""

    def __init__(self, module: Operation) -> None:
        self._module = module
        self._tables: dict[Operation, dict[str, Operation]] = {}

    def find(self, reference: SymbolRefAttr) -> Operation | None:
        found = self._module
        for name in (reference.root, *reference.nested):
            if found not in self._tables:
                self._tables[found] = symbols_of(found)
            if name not in self._tables[found]:
                return None
            found = self._tables[found][name]
        return found

    def callee(self, op: Operation, attribute: str = "callee") -> Operation:
        reference = op.get(attribute, SymbolRefAttr)
        if (found := self.find(reference)) is None:
            raise op.error(f"refers to @{'::@'.join((reference.root, *reference.nested))}, which is not defined")
        return found


def is_public(symbol: Operation) -> bool:
    return symbol.string("sym_visibility", "public") == "public"


def unused_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or `wanted_0`, `wanted_1` and so on, as MLIR renames on a clash."""
    name, number = wanted, 0
    while name in taken:
        name, number = f"{wanted}_{number}", number + 1
    return name
