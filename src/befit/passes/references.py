"""Finds the symbols that ops mention, wherever in their attributes."""

import re

from befit.ir import Attribute, DenseArrayAttr, DialectAttr, Location, Module, Operation, SymbolRefAttr

_SPELLED = re.compile(r'@(?:"([^"]*)"|([\w$.]+))')


def may_hide_references(root: Operation) -> bool:
    """Whether the module holds binary items of unknown dialects, in which any symbol could be named."""
    return isinstance(root, Module) and bool(root.metadata.get("opaque"))


class References:
    def __init__(self) -> None:
        self._known: dict[Attribute, tuple[SymbolRefAttr, ...]] = {}

    def of(self, op: Operation) -> list[SymbolRefAttr]:
        """Those of the op itself, without its regions."""
        return [found for attribute in (*op.attributes.values(), op.properties) for found in self._inside(attribute)]

    def _inside(self, item: object) -> tuple[SymbolRefAttr, ...]:
        if isinstance(item, SymbolRefAttr):
            return (item,)
        if isinstance(item, tuple):
            return tuple(dict.fromkeys(found for part in item for found in self._inside(part)))
        if not isinstance(item, Attribute) or isinstance(item, Location | DenseArrayAttr):
            return ()
        if isinstance(item, DialectAttr):
            return tuple(SymbolRefAttr(quoted or bare) for quoted, bare in _SPELLED.findall(item.body))
        if item not in self._known:
            self._known[item] = self._inside(tuple(item.fields().values()))
        return self._known[item]
