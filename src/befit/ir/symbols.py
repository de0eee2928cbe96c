"""Finding the operations that symbol references name."""

from collections.abc import Container, Iterable, Mapping

from befit.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr
from befit.ir.core import Operation
from befit.ir.interning import Attribute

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

    def reached(self, functions: Iterable[Operation]) -> list[Operation]:
        """These, and then all that they lead to as a `callee`."""
        found = list(seen := dict.fromkeys(functions))
        for function in found:  # which grows on the way
            for op in function.walk():
                if "callee" in op.attributes and (callee := self.callee(op)) not in seen:
                    seen[callee] = None
                    found.append(callee)
        return found


def is_public(symbol: Operation) -> bool:
    return symbol.string("sym_visibility", "public") == "public"


def unused_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or `wanted_0`, `wanted_1` and so on, as MLIR renames on a clash."""
    name, number = wanted, 0
    while name in taken:
        name, number = f"{wanted}_{number}", number + 1
    return name


def claim_name(wanted: str, taken: set[str]) -> str:
    """An `unused_name`, which is then taken too."""
    name = unused_name(wanted, taken)
    taken.add(name)
    return name


def rename_references(op: Operation, names: Mapping[str, str]) -> None:
    """Make the op's own attributes refer to symbols by their new names."""

    def renamed(attribute: Attribute) -> Attribute:
        match attribute:
            case SymbolRefAttr(root, nested):
                return SymbolRefAttr(names.get(root, root), nested)
            case ArrayAttr(values):
                return ArrayAttr(tuple(map(renamed, values)))
            case DictionaryAttr(entries):
                return DictionaryAttr(tuple((key, renamed(value)) for key, value in entries))
        return attribute

    op.attributes = {key: renamed(value) for key, value in op.attributes.items()}


def rename_symbols(table: Operation, names: Mapping[str, str]) -> None:
    """Rename symbols of a module, and every reference to them. A nested module has names of its own."""
    if not names:
        return
    symbols = symbols_of(table)
    for old, new in names.items():
        symbols[old].attributes["sym_name"] = StringAttr(new)
    for op in (op for top in table.body if top.name != "builtin.module" for op in top.walk()):
        rename_references(op, names)
