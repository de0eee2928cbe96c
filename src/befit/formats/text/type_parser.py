"""Reads types, and what types and attributes share: aliases, the limit on nesting, and dialects' own syntax."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple, cast

from befit import limits
from befit.formats.text.attribute_printer import AttributePrinter
from befit.formats.text.scanner import OPEN_SIZE, STRING, SUFFIX, Scanner, token
from befit.ir import DYNAMIC, INDEX, Attribute, DialectAttr, IntegerAttr, Location, Registry
from befit.ir.interning import Type
from befit.ir.rare_attributes import AffineMapAttr, StridedLayoutAttr, identity_map
from befit.ir.syntax import Parser
from befit.ir.types import (
    FLOAT_WIDTHS,
    WIDEST_INTEGER,
    ComplexType,
    DialectType,
    FloatType,
    FunctionType,
    GraphType,
    IndexType,
    IntegerType,
    MemRefType,
    NoneType,
    ShapedType,
    TensorType,
    TokenType,
    TupleType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)

_ALIAS = token(f"([#!]{SUFFIX})")
_SIGILED = re.compile(f"[#!]{SUFFIX}", re.ASCII)
_PLAIN = r"(?:tensor<[\w?]++(?:<\w++>)?>|(?:[if]\d++|index)(?![\w$.]))"
_PLAIN_TYPE = token(f"({_PLAIN})")
_PLAIN_FUNCTION_TYPE = token(rf"(\([\w<>?, ]*+\) -> (?:{_PLAIN}|\([\w<>?, ]*+\)))")
_TYPE_NAME = token(r"([a-z][\w$.]*+)")
_INTEGER_TYPE = re.compile(r"([su]?)i(\d{1,8})")
_DIMENSION = token(r"(?:(\d++|\?)|\[\s*+(\d++)\s*+\]|" + OPEN_SIZE + r")\s*+x")
_TIMES = token("x")
_MNEMONIC = token(r"([A-Za-z_][\w.]*+)")
_BODY_PART = re.compile(rf'{STRING}|->|[][<>(){{}}"\0]')
_BODY_ALIAS = re.compile(rf"{STRING}|[#!]{SUFFIX}(?!<)", re.ASCII)
_CLOSING = {"<": ">", "[": "]", "(": ")", "{": "}"}
_ENDLESS = 2**62
_NAMED_TYPES = {"index": INDEX, "none": NoneType(), "token": TokenType()} | {n: FloatType(n) for n in FLOAT_WIDTHS}


class Alias(NamedTuple):
    """Depth and length are those of the value with the aliases inside it written out."""

    value: Type | Attribute
    depth: int
    length: int


class TypeParser(Scanner, ABC):
    def __init__(self, text: str, name: str, registry: Registry, first_line: int = 1) -> None:
        super().__init__(text, name, first_line)
        self.registry = registry
        self.aliases: dict[str, Alias] = {}
        self.depth = 0
        self._deepest = self._expansion = self._written = 0
        self._known_types: dict[str, Type] = {}
        self._known_function_types: dict[str, FunctionType] = {}

    @abstractmethod
    def attribute(self, type: Type | None = None) -> Attribute: ...

    def descend(self, levels: int = 1) -> None:
        self.depth += levels
        self._deepest = max(self._deepest, self.depth)
        if self.depth > limits.TEXT_DEPTH:
            raise self.error(f"types and attributes nest more than {limits.TEXT_DEPTH} deep")

    def alias_definition(self) -> None:
        start = self.position
        name = self.take(_ALIAS, "an alias")
        if name in self.aliases:
            raise self.error(f"the alias {name} is defined twice", start)
        if "." in name:
            raise self.error("a name with '.' is a dialect's, and cannot be an alias", start)
        self.expect("=")
        self._deepest = self._expansion = 0
        value = self.type() if name[0] == "!" else self.attribute()
        length = min(self._expansion, _ENDLESS) + self.position - start
        if isinstance(value, Location):  # printed by alias again, so a stack of calls may be of any depth
            self.aliases[name] = Alias(value, 1, length)
        elif self._expansion > limits.ALIAS_EXPANSION:
            raise self.error(f"the aliases in {name} stand for over {limits.ALIAS_EXPANSION} characters", start)
        else:
            self.aliases[name] = Alias(value, self._deepest, length)

    def _aliased(self, name: str, position: int) -> Type | Attribute:
        if (alias := self.aliases.get(name)) is None:
            raise self.error(f"the alias {name} is not defined", position)
        self.descend(alias.depth - 1)
        self.depth -= alias.depth - 1
        self._expansion += alias.length
        return alias.value

    def extended(self) -> Type | Attribute:
        """An alias, or a dialect's type or attribute: `#name`, `!dialect.body` or `#dialect<body>`."""
        start = self.position
        if (found := _SIGILED.match(self.text, start)) is None:
            raise self.expected("an alias or the name of a dialect")
        dialect, dot, _ = found[0][1:].partition(".")
        has_brackets = self.text.startswith("<", found.end())
        if not dot and not has_brackets:
            self.move_to(found.end())
            return self._aliased(found[0], start)
        if not dialect.isidentifier():
            raise self.error(f"'{dialect}' is not the name of a dialect")
        first = start + len(dialect) + 2
        end = self.body_end(found.end()) if has_brackets else found.end()
        last = end if dot else end - 1
        self.move_to(first)
        item = self._hooked(dialect, found[0][0] == "!")
        if item is None:
            body = _BODY_ALIAS.sub(self._written_out, self.text[first:last])
            item = DialectType(dialect, body) if found[0][0] == "!" else DialectAttr(dialect, body)
        elif self.position < last:
            raise self.expected("'>'")
        self.move_to(end)
        return item

    def _hooked(self, dialect: str, is_type: bool) -> Type | Attribute | None:
        known = self.registry.dialects.get(dialect)
        if known is None or known.syntax is None or (mnemonic := self.match(_MNEMONIC)) is None:
            return None
        read = known.syntax.parse_type if is_type else known.syntax.parse_attribute
        return read(cast(Parser, self), mnemonic[1])

    def body_end(self, opening: int) -> int:
        closers: list[str] = []
        for part in _BODY_PART.finditer(self.text, opening):
            if part[0] in _CLOSING:
                closers.append(_CLOSING[part[0]])
            elif len(part[0]) == 1 and part[0] != closers.pop():
                raise self.error(f"unbalanced {part[0]!a} in the body of a dialect's type or attribute", part.start())
            if not closers:
                return part.end()
        raise self.error("'<' is never closed", opening)

    def _written_out(self, part: re.Match[str]) -> str:
        """A body kept by its spelling must not name an alias, whose definition will not be printed again."""
        if part[0] not in self.aliases:
            return part[0]
        self._written += self.aliases[part[0]].length
        if self._written > limits.ALIAS_EXPANSION + 100 * len(self.text):
            raise self.error("the aliases inside unknown dialects' types and attributes stand for too much text")
        return AttributePrinter(self.registry).spell(self._aliased(part[0], self.position))

    def type(self) -> Type:
        return self.remembered(_PLAIN_TYPE, self._known_types, self._type)

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def result_types(self) -> list[Type]:
        return self.enclosed("()", self.type) if self.at("(") else [self.type()]

    def function_type(self) -> FunctionType:
        start = self.position
        if not self.text.startswith("!", start):
            return self.remembered(_PLAIN_FUNCTION_TYPE, self._known_function_types, self._function_type)
        if not isinstance(aliased := self.type(), FunctionType):
            raise self.error("expected a function type", start)
        return aliased

    def _function_type(self) -> FunctionType:
        inputs = self.enclosed("()", self.type)
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def _type(self) -> Type:
        self.descend()
        if self.at("("):
            type: Type = self._function_type()
        elif self.at("!"):
            type = cast(Type, self.extended())
        else:
            type = self._builtin_type()
        self.depth -= 1
        return type

    def _builtin_type(self) -> Type:
        start = self.position
        name = self.take(_TYPE_NAME, "a type")
        if name in _NAMED_TYPES:
            return _NAMED_TYPES[name]
        if (integer := _INTEGER_TYPE.fullmatch(name)) and int(integer[2]) <= WIDEST_INTEGER:
            return IntegerType(int(integer[2]), integer[1])  # type: ignore[arg-type]
        if name == "tuple":
            return TupleType(tuple(self.enclosed("<>", self.type)))
        if name not in ("tensor", "vector", "memref", "complex", "graph"):
            raise self.error(f"'{name[:40]}' is not a type", start)
        self.expect("<")
        if name == "complex":
            type: Type = ComplexType(self._element(name))
        elif name == "graph":
            signature = self.function_type()
            type = GraphType(signature.inputs, signature.results)
        elif name == "vector":
            shape, scalable = self._dimensions(name)
            type = VectorType(shape, self._element(name), scalable if any(scalable) else ())
        else:
            type = self._tensor_or_memref(name)
        self.expect(">")
        return type

    def _tensor_or_memref(self, name: str) -> Type:
        is_ranked = not self.accept("*")
        if not is_ranked and not self.match(_TIMES):
            raise self.expected("'x'")
        shape = self._dimensions(name)[0] if is_ranked else ()
        element = self._element(name)
        if name == "tensor" and not is_ranked:
            return UnrankedTensorType(element)
        start = self.position
        extra = self.attribute() if self.accept(",") else None
        if name == "tensor":
            return TensorType(shape, element, extra)
        layout: Attribute | None = None
        if isinstance(extra, AffineMapAttr | StridedLayoutAttr):
            if not is_ranked or len(shape) != (extra.dims if isinstance(extra, AffineMapAttr) else len(extra.strides)):
                raise self.error("the layout does not have the rank of the memref", start)
            layout = None if extra is identity_map(len(shape)) else extra
            extra = self.attribute() if self.accept(",") else None
        elif extra and self.accept(","):
            layout, extra = extra, self.attribute()
        space = None if isinstance(extra, IntegerAttr) and extra.value == 0 else extra
        return MemRefType(shape, element, layout, space) if is_ranked else UnrankedMemRefType(element, space)

    def _dimensions(self, container: str) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """The sizes, and which of them are scalable."""
        sizes, scalable = [], []
        while found := _DIMENSION.match(self.text, self.position):
            if found[3]:
                size = self.size_from(found[3], self.position)
            else:
                size = DYNAMIC if found[1] == "?" else self.integer_from(found[1] or found[2], self.position)
            is_too_large = not found[3] and size >= 2**63
            if is_too_large or (found[3] or size <= 0 if container == "vector" else found[2]):
                raise self.error(f"a {container} cannot have this dimension")
            sizes.append(size)
            scalable.append(found[2] is not None)
            self.position = found.end()
        if len(sizes) > limits.RANK:
            raise self.error(f"a {container} has more than {limits.RANK} dimensions")
        return tuple(sizes), tuple(scalable)

    def _element(self, container: str) -> Type:
        start, element = self.position, self.type()
        if container == "complex":
            fits = isinstance(element, IntegerType | FloatType)
        elif container == "vector":
            fits = isinstance(element, IntegerType | FloatType | IndexType | DialectType)
        elif isinstance(element, ShapedType | UnrankedMemRefType):
            fits = isinstance(element, VectorType) or (container == "memref" and not isinstance(element, TensorType))
        else:
            fits = not isinstance(element, UnrankedTensorType | FunctionType | TupleType | NoneType)
        if not fits:
            raise self.error(f"a {container} cannot have elements of this type", start)
        return element
