"""Reads attributes."""

import re
import struct
from typing import cast

from befit import limits
from befit.formats.text import affine, elements, numbers
from befit.formats.text.location_parser import LocationParser
from befit.formats.text.scanner import NUMBER, SUFFIX, WORD, token
from befit.ir import (
    DYNAMIC,
    F64,
    FALSE,
    I32,
    I64,
    INDEX,
    TRUE,
    UNIT,
    ArrayAttr,
    Attribute,
    DenseArrayAttr,
    DialectAttr,
    DictionaryAttr,
    FloatAttr,
    FloatType,
    IntegerAttr,
    IntegerType,
    Registry,
    StringAttr,
    SymbolRefAttr,
    Type,
    TypeAttr,
)
from befit.ir.rare_attributes import DenseResourceAttr, DistinctAttr, Resource, StridedLayoutAttr
from befit.ir.syntax import Parser
from befit.ir.types import NoneType, ShapedType

_FIRST_WORD = re.compile(r"[a-z_]*+(?![\w$.])", re.ASCII)
_SCALAR = token(f"({NUMBER}|true|false)")
_PLAIN_INTEGERS = {"i32": I32, "i64": I64, "index": INDEX}
_PLAIN_ATTRIBUTE = token(r'(?:(-?\d{1,9}) : (i32|i64|index)(?![\w$.])|"([^"\\\n]*+)"(?=[,}\]]))')
_PLAIN_KEY = token(f"({WORD}) =")
_PLAIN_DICTIONARY = token(r"(\{[^{}\n]{0,400}+\})")
_ALIAS = token(f"(#{SUFFIX})")


class AttributeParser(LocationParser):
    def __init__(self, text: str, name: str, registry: Registry, first_line: int = 1) -> None:
        super().__init__(text, name, registry, first_line)
        self.resources: dict[str, Resource] = {}
        self._distinct: dict[int, DistinctAttr] = {}
        self._known_dictionaries: dict[str, dict[str, Attribute]] = {}

    def attribute(self, type: Type | None = None) -> Attribute:
        if type is None and (plain := _PLAIN_ATTRIBUTE.match(self.text, self.position)):
            self.position = plain.end()
            return IntegerAttr(int(plain[1]), _PLAIN_INTEGERS[plain[2]]) if plain[1] else StringAttr(plain[3], None)
        self.descend()
        first = self.text[self.position : self.position + 1]
        if first == '"':
            attribute: Attribute = StringAttr(self.string(), self._type_suffix(type))
        elif first == "-" or first.isdigit():
            attribute = self._number(type)
        elif first == "$":
            attribute = IntegerAttr(self.integer(), self._type_suffix(type) or type or I64)
        elif first == "[":
            attribute = ArrayAttr(tuple(self.enclosed("[]", self.attribute)))
        elif first == "{":
            attribute = DictionaryAttr.of(self._entries())
        elif first == "@":
            attribute = self._symbol_reference()
        elif first == "#":
            attribute = self._extended_attribute(type)
        elif first.isalpha() or first in ("(", "!"):
            attribute = self._named_attribute(type)
        else:
            raise self.expected("an attribute")
        self.depth -= 1
        return attribute

    def attribute_dict(self, into: dict[str, Attribute], keyword: bool = False) -> None:
        if self.accept("attributes") if keyword else self.text.startswith("{", self.position):
            start = self.position
            entries = self.remembered(_PLAIN_DICTIONARY, self._known_dictionaries, self._entries)
            if into and (repeated := into.keys() & entries.keys()):
                raise self.error(f"the attribute '{min(repeated)}' is given twice", start)
            into.update(entries)

    def dialect_attribute(self, dialect: str, mnemonic: str) -> Attribute:
        start, syntax = self.position, self.registry.dialects[dialect].syntax
        if not self.at("<"):
            return self.attribute()
        if syntax and (attribute := syntax.parse_attribute(cast(Parser, self), mnemonic)):
            return attribute
        end = self.body_end(start)
        self.move_to(end)
        return DialectAttr(dialect, mnemonic + self.text[start:end])

    def real(self) -> float:
        start, spelling = self.position, self.number()
        bits = numbers.read_bits(self, spelling if {"x", "."} & set(spelling) else spelling + ".", F64, start)
        return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])

    def resource(self, name: str) -> Resource:
        return self.resources.setdefault(name, Resource(name))

    def _type_suffix(self, implied: Type | None) -> Type | None:
        type = self.type() if implied is None and self.accept(":") else None
        return None if isinstance(type, NoneType) else type

    def _number(self, implied: Type | None) -> Attribute:
        start, spelling = self.position, self.number()
        type = self._type_suffix(implied) or implied or (F64 if "." in spelling else I64)
        bits = numbers.read_bits(self, spelling, type, start)
        return FloatAttr(bits, type) if isinstance(type, FloatType) else IntegerAttr.wrapping(bits, type)

    def _entries(self) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start, plain = self.position, _PLAIN_KEY.match(self.text, self.position)
            if plain:
                self.position = plain.end()
            name = plain[1] if plain else self.keyword_or_string()
            if not name or name in entries:
                raise self.error(f"the attribute '{name}' is given twice" if name else "a name is empty", start)
            entries[name] = self.attribute() if plain or self.accept("=") else UNIT

        self.enclosed("{}", entry)
        return entries

    def _symbol_reference(self) -> SymbolRefAttr:
        root, nested = self.symbol(), []
        while self.accept("::"):
            nested.append(self.symbol())
        return SymbolRefAttr(root, tuple(nested))

    def _extended_attribute(self, implied: Type | None) -> Attribute:
        is_alias = (found := _ALIAS.match(self.text, self.position)) and found[1] in self.aliases
        attribute = cast(Attribute, self.extended())
        if isinstance(attribute, DialectAttr) and not is_alias and (type := self._type_suffix(implied)):
            return DialectAttr(attribute.dialect, attribute.body, type)
        return attribute

    def _named_attribute(self, implied: Type | None) -> Attribute:
        start, found = self.position, self.match(_FIRST_WORD)
        match found and found[0]:
            case "dense" | "sparse" as kind:
                literal = elements.read_literal(self)
                return (elements.dense if kind == "dense" else elements.sparse)(self, literal, self._shaped(implied))
            case "array":
                return self._dense_array()
            case "true" | "false" as truth:
                return TRUE if truth == "true" else FALSE
            case "unit":
                return UNIT
            case "loc":
                return self.enclosed_location()
            case "dense_resource":
                self.expect("<")
                resource = self.resource(self.keyword_or_string())
                self.expect(">")
                return DenseResourceAttr(self._shaped(implied), resource)
            case "affine_map":
                return affine.AffineReader(self).map()
            case "affine_set":
                return affine.AffineReader(self).set()
            case "strided":
                return self._strided_layout()
            case "distinct":
                return self._distinct_attribute()
        self.position = start
        return TypeAttr(self.type())

    def _shaped(self, type: Type | None) -> ShapedType:
        if type is None:
            self.expect(":")
        start, type = self.position, type or self.type()
        if not isinstance(type, ShapedType) or not type.is_static:
            raise self.error(f"elements need a type with a static shape, got {type}", start)
        return type

    def _dense_array(self) -> DenseArrayAttr:
        self.expect("<")
        start, element = self.position, self.type()
        if not isinstance(element, IntegerType | FloatType) or element.width > limits.ELEMENT_BITS:
            raise self.error(f"an array cannot have elements of type {element}", start)
        if element.width != 1 and element.width % 8:
            raise self.error("the elements of an array must be booleans or whole bytes", start)

        def item() -> int:
            start = self.position
            if element is I64 and self.at("$"):
                return self.integer()
            bits = numbers.read_bits(self, self.take(_SCALAR, "a number"), element, start)
            return bits if isinstance(element, FloatType) else IntegerAttr.wrapping(bits, element).value

        values = self.separated(item) if self.accept(":") else []
        self.expect(">")
        return DenseArrayAttr(element, tuple(values))

    def _strided_layout(self) -> StridedLayoutAttr:
        def size() -> int:
            return DYNAMIC if self.accept("?") else self.integer()

        self.expect("<")
        strides, offset = self.enclosed("[]", size), 0
        if self.accept(","):
            self.expect("offset", ":")
            offset = size()
        self.expect(">")
        return StridedLayoutAttr(tuple(strides), offset)

    def _distinct_attribute(self) -> DistinctAttr:
        self.expect("[")
        start, number = self.position, self.integer()
        self.expect("]", "<")
        referenced = UNIT if self.at(">") else self.attribute()
        self.expect(">")
        attribute = self._distinct.setdefault(number, DistinctAttr(referenced, object()))
        if attribute.referenced is not referenced:
            raise self.error(f"distinct[{number}] held another attribute before", start)
        return attribute
