"""Spells types, attributes and locations exactly as MLIR does."""

import re
from collections.abc import Iterable, Sequence
from typing import cast

from befit.errors import Error
from befit.formats.text import affine, elements, floats, numbers
from befit.formats.text.scanner import WORD
from befit.ir import attributes as attrs
from befit.ir import rare_attributes as rare
from befit.ir import types as builtin
from befit.ir.dialect import Registry
from befit.ir.encoding import OpaqueAttr, OpaqueType
from befit.ir.interning import Attribute, Type
from befit.ir.locations import UNKNOWN, CallSiteLocation, FileLocation, FusedLocation, Location, NameLocation
from befit.ir.strings import quote
from befit.ir.symbols import claim_name
from befit.ir.syntax import Printer

_WORD = re.compile(WORD, re.ASCII)
_PRETTY_BODY = re.compile(r"[A-Za-z][\w.]*+(?:<.*>)?", re.ASCII | re.DOTALL)


def keyword_or_string(name: str) -> str:
    return name if _WORD.fullmatch(name) else quote(name)


def _size(size: int) -> str:
    return "?" if size == builtin.DYNAMIC else str(size)


def _qualified(sigil: str, dialect: str, body: str) -> str:
    return f"{sigil}{dialect}.{body}" if _PRETTY_BODY.fullmatch(body) else f"{sigil}{dialect}<{body}>"


class AttributePrinter:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.resources: dict[rare.Resource, str] = {}
        """Those named so far, each with a name of its own."""
        self._resource_names: set[str] = set()
        self._spellings: dict[Type | Attribute, str] = {}
        self._aliases: dict[Type | Attribute, str] = {}
        self._distinct: dict[Attribute, int] = {}

    def use_aliases(self, aliases: dict[Type | Attribute, str]) -> None:
        self._aliases = aliases
        self._spellings = dict(aliases)

    def spell(self, item: Type | Attribute) -> str:
        """The item's alias if it has one, else its definition."""
        spelling = self._spellings.get(item)
        if spelling is None:
            spelling = self._spellings[item] = self.definition(item)
        return spelling

    def definition(self, item: Type | Attribute) -> str:
        return self._type(item) if isinstance(item, Type) else self._attribute(item)

    def real(self, value: float) -> str:
        return floats.spell_real(value)

    def string(self, value: str) -> str:
        return quote(value)

    def symbol(self, name: str) -> str:
        return "@" + keyword_or_string(name)

    def type(self, type: Type) -> str:
        return self.spell(type)

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.spell, types))

    def result_types(self, types: Sequence[Type]) -> str:
        is_bare = len(types) == 1 and not isinstance(types[0], builtin.FunctionType)
        return self.spell(types[0]) if is_bare else f"({self.types(types)})"

    def attribute(self, attribute: Attribute, typed: bool = True) -> str:
        spelling = self.spell(attribute)
        type = None if typed else getattr(attribute, "type", None)
        return spelling.removesuffix(f" : {self.spell(type)}") if isinstance(type, Type) else spelling

    def dictionary(self, entries: Iterable[tuple[str, Attribute]]) -> str:
        listed = (
            keyword_or_string(name) if value is attrs.UNIT else f"{keyword_or_string(name)} = {self.spell(value)}"
            for name, value in entries
        )
        return f"{{{', '.join(listed)}}}"

    def _type(self, type: Type) -> str:
        match type:
            case builtin.IntegerType() | builtin.FloatType() | builtin.IndexType():
                return str(type)
            case builtin.NoneType() | builtin.TokenType():
                return str(type)
            case builtin.TensorType(shape, element, encoding):
                return f"tensor<{self._shaped(shape, element)}{self._extras(encoding)}>"
            case builtin.UnrankedTensorType(element):
                return f"tensor<*x{self.spell(element)}>"
            case builtin.FunctionType(inputs, results):
                return f"({self.types(inputs)}) -> {self.result_types(results)}"
            case builtin.ComplexType(element):
                return f"complex<{self.spell(element)}>"
            case builtin.TupleType(members):
                return f"tuple<{self.types(members)}>"
            case builtin.VectorType(shape, element, scalable):
                sizes = (f"[{size}]x" if scalable and scalable[axis] else f"{size}x" for axis, size in enumerate(shape))
                return f"vector<{''.join(sizes)}{self.spell(element)}>"
            case builtin.MemRefType(shape, element, layout, space):
                return f"memref<{self._shaped(shape, element)}{self._extras(layout)}{self._memory_space(space)}>"
            case builtin.UnrankedMemRefType(element, space):
                return f"memref<*x{self.spell(element)}{self._memory_space(space)}>"
            case builtin.GraphType(inputs, results):
                return f"graph<{self.spell(builtin.FunctionType(inputs, results))}>"
            case builtin.DialectType(dialect, body):
                return _qualified("!", dialect, body)
        return self._of_dialect("!", type)

    def _shaped(self, shape: Sequence[int], element: Type) -> str:
        return "".join([f"{_size(size)}x" for size in shape]) + self.spell(element)

    def _extras(self, attribute: Attribute | None) -> str:
        return f", {self.spell(attribute)}" if attribute else ""

    def _memory_space(self, space: Attribute | None) -> str:
        return f", {self._abridged(space)}" if space else ""

    def _abridged(self, attribute: Attribute) -> str:
        """Without the type that a bare number would have anyway."""
        spelling = self.spell(attribute)
        if isinstance(attribute, attrs.IntegerAttr):
            return spelling.removesuffix(" : i64")
        is_decimal = isinstance(attribute, attrs.FloatAttr) and not spelling.startswith("0x")
        return spelling.removesuffix(" : f64") if is_decimal else spelling

    def _typed(self, text: str, type: Type | None) -> str:
        return text if type is None else f"{text} : {self.spell(type)}"

    def _attribute(self, attribute: Attribute) -> str:
        match attribute:
            case Location():
                return f"loc({self._location(attribute)})"
            case attrs.IntegerAttr(value, builtin.I1):
                return "true" if value else "false"
            case attrs.IntegerAttr(value, type):
                return self._typed(numbers.spell_integer(value), type)
            case attrs.FloatAttr(bits, type):
                return self._typed(numbers.spell_bits(bits, type), type)
            case attrs.StringAttr(value, type):
                return self._typed(quote(value), type)
            case attrs.DenseElementsAttr(type) | rare.DenseStringsAttr(type):
                return self._typed(f"dense<{elements.spell_elements(attribute)}>", type)
            case attrs.DenseArrayAttr(element, values):
                listed = ", ".join([numbers.spell_bits(value, element) for value in values])
                return f"array<{self.spell(element)}{': ' if values else ''}{listed}>"
            case attrs.ArrayAttr(values):
                return f"[{', '.join(map(self._abridged, values))}]"
            case attrs.DictionaryAttr(entries):
                return self.dictionary(entries)
            case attrs.TypeAttr(type):
                return self.spell(type)
            case attrs.SymbolRefAttr(root, nested):
                return "::".join(map(self.symbol, (root, *nested)))
            case attrs.UnitAttr():
                return "unit"
            case attrs.DialectAttr(dialect, body, type):
                return self._typed(_qualified("#", dialect, body), type)
        return self._rare_attribute(attribute)

    def _rare_attribute(self, attribute: Attribute) -> str:
        match attribute:
            case rare.DenseResourceAttr(type, resource):
                if resource not in self.resources:
                    self.resources[resource] = claim_name(resource.name, self._resource_names)
                return self._typed(f"dense_resource<{keyword_or_string(self.resources[resource])}>", type)
            case rare.SparseElementsAttr(type, indices, values):
                parts = elements.spell_elements(indices, hexadecimal=False), elements.spell_elements(values)
                return self._typed(f"sparse<{', '.join(parts) if parts[0] else ''}>", type)
            case rare.DistinctAttr(referenced):
                number = self._distinct.setdefault(attribute, len(self._distinct))
                return f"distinct[{number}]<{'' if referenced is attrs.UNIT else self.spell(referenced)}>"
            case rare.StridedLayoutAttr(strides, offset):
                return f"strided<[{', '.join(map(_size, strides))}]{f', offset: {_size(offset)}' if offset else ''}>"
            case rare.AffineMapAttr() | rare.IntegerSetAttr():
                return affine.spell(attribute)
        return self._of_dialect("#", attribute)

    def _of_dialect(self, sigil: str, item: Type | Attribute) -> str:
        kind = "a type" if sigil == "!" else "an attribute"
        if isinstance(item, OpaqueAttr | OpaqueType):
            raise Error(f"cannot print {kind} of the unknown dialect '{item.dialect}', which is stored in binary")
        for dialect in self.registry.dialects.values():
            if dialect.syntax and (body := dialect.syntax.print_body(cast(Printer, self), item)) is not None:
                return _qualified(sigil, dialect.name, body)
        raise Error(f"cannot print {kind} of class {item.__class__.__name__}: no dialect gives it a syntax")

    def _location(self, location: Location) -> str:
        """Without `loc(...)`, and without recursion, since stacks of calls nest deeply."""
        pieces: list[str] = []
        pending = self._location_parts(location)[::-1]
        while pending:
            part = pending.pop()
            if isinstance(part, str):
                pieces.append(part)
            elif part in self._aliases:
                pieces.append(self._aliases[part])
            else:
                pending += reversed(self._location_parts(part))
        return "".join(pieces)

    def _location_parts(self, location: Location) -> list[str | Location]:
        match location:
            case FileLocation(file, position):
                line, column, *end = (*position, 0, 0)[: max(2, len(position))]
                if len(end) == 2 and end[0] != line:
                    return [f"{quote(file)}:{line}:{column} to {end[0]}:{end[1]}"]
                return [f"{quote(file)}:{line}:{column}" + (f" to :{end[-1]}" if end and end[-1] != column else "")]
            case NameLocation(name, child):
                return [quote(name)] if child is UNKNOWN else [f"{quote(name)}(", child, ")"]
            case CallSiteLocation(callee, caller):
                return ["callsite(", callee, " at ", caller, ")"]
            case FusedLocation(parts, metadata):
                listed: list[str | Location] = [piece for part in parts for piece in (", ", part)]
                return [f"fused<{self.spell(metadata)}>[" if metadata else "fused[", *listed[1:], "]"]
        return ["unknown"]
