"""Finds the symbols that ops mention, wherever in their attributes."""

import re
import weakref

from befit.ir import (
    Attribute,
    DenseArrayAttr,
    DialectAttr,
    IntegerAttr,
    Location,
    Module,
    Operation,
    StringAttr,
    SymbolRefAttr,
)

_LEAVES = Location, DenseArrayAttr, StringAttr, IntegerAttr
_SPELLED = re.compile(r'@(?:"([^"]*)"|([\w$.]+))')
_known: weakref.WeakKeyDictionary[Attribute, tuple[SymbolRefAttr, ...]] = weakref.WeakKeyDictionary()
"""Attributes never change, so one search serves every pass."""


def may_hide_references(root: Operation) -> bool:
    """Whether the module holds binary items of unknown dialects, in which any symbol could be named."""
    return isinstance(root, Module) and bool(root.metadata.get("opaque"))


def references_of(op: Operation) -> list[SymbolRefAttr]:
    """The symbols that the op names itwithout its regions."""
    return [found for attribute in (*op.attributes.values(), op.properties) for found in _inside(attribute)]


def _inside(item: object) -> tuple[SymbolRefAttr, ...]:
    if isinstance(item, SymbolRefAttr):
        return (item,)
    if isinstance(item, tuple):
        return tuple(dict.fromkeys(found for part in item for found in _inside(part)))
    if not isinstance(item, Attribute) or isinstance(item, _LEAVES):
        return ()
    if isinstance(item, DialectAttr):
        return tuple(SymbolRefAttr(quoted or bare) for quoted, bare in _SPELLED.findall(item.body))
    if item not in _known:
        _known[item] = _inside(tuple(item.fields().values()))
    return _known[item]
