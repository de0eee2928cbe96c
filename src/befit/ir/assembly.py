"""Custom syntax declared as a format string, from which both the reader and the printer follow.

    Format("$operand, dims = $dimensions attr-dict : functional-type", dimensions=INTEGERS)

| in the format | stands for |
|---|---|
| `$name` | an operand group, region or attribute of the definition, or a `Custom` that is given by keyword |
| `attr-dict`, `attr-dict-with-keyword` | the attributes that the format spells nowhere else |
| `type(a, b)` | the one type of these operands and results; a list of types if `a` is of variable size |
| `functional-type` | the types of all operands and results |
| `{...}` | an optional group, printed if its first variable is there and recognised by its first tokens |
| anything else | itself, printed with the format's own spaces |

A keyword argument gives an attribute its `Codec`, or gives an operand or result a type that the text leaves out:
a `Type`, or a `Derived`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from befit.ir.attributes import DenseArrayAttr
from befit.ir.codecs import ANY, Codec
from befit.ir.core import Operation, Value
from befit.ir.definition import OpDefinition
from befit.ir.interning import Type
from befit.ir.syntax import Custom, OperationState, Parser, Printer, Use, require
from befit.ir.types import I32

_TOKEN = re.compile(r"(\s*)(\$\w+|type\([\w, ]+\)|\w[\w-]*|->|\S)")


class Derived(NamedTuple):
    """A type that follows from that of another operand or result."""

    source: str
    function: Callable[[Type], Type]


@dataclass(slots=True)
class _Reading:
    parser: Parser
    state: OperationState
    uses: dict[str, list[Use]] = field(default_factory=dict)
    types: dict[str, list[Type]] = field(default_factory=dict)


class _Writing(NamedTuple):
    printer: Printer
    op: Operation
    values: dict[str, Sequence[Value]]


class _Element(NamedTuple):
    read: Callable[[_Reading], None]
    write: Callable[[_Writing], str]
    space: str = ""
    """Printed ahead of the element, unless that prints as nothing."""
    is_next: Callable[[Parser], bool] | None = None
    is_present: Callable[[_Writing], bool] | None = None


class Format:
    def __init__(self, format: str, /, **parts: Codec | Custom | Type | Derived) -> None:
        self._format = format
        self._parts = parts
        self._compiled: dict[str, _Compiled] = {}

    def parse(self, parser: Parser, state: OperationState) -> None:
        compiled, reading = self._compile(state.definition), _Reading(parser, state)
        for element in compiled.elements:
            element.read(reading)
        compiled.complete(reading)

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        compiled = self._compile(definition)
        values = compiled.operands.split(op, op.operands) | compiled.results.split(op, op.results)
        require(not op.successors)
        for name, implied in compiled.implied_types.items():
            type = implied.function(values[implied.source][0].type) if isinstance(implied, Derived) else implied
            require(all(value.type is type for value in values[name]))
        return _write(compiled.elements, _Writing(printer, op, values))

    def _compile(self, definition: OpDefinition) -> _Compiled:
        if definition.name not in self._compiled:
            self._compiled[definition.name] = _Compiled(self._format, self._parts, definition)
        return self._compiled[definition.name]


def _write(elements: Sequence[_Element], writing: _Writing) -> str:
    return "".join([element.space + text for element in elements if (text := element.write(writing))])


class _Compiled:
    """A format as it applies to one definition."""

    def __init__(self, format: str, parts: dict[str, Codec | Custom | Type | Derived], definition: OpDefinition):
        self.operands, self.results, self._regions = definition.arities
        self.implied_types = {name: part for name, part in parts.items() if isinstance(part, Type | Derived)}
        self._parts = parts
        self._marks = self.operands.marks | self.results.marks
        self._has_segments = self.operands.segments in definition.inherent
        self._spelled = {self.operands.segments} if self._has_segments else set()
        self._defaults = {
            name: part.default for name, part in parts.items() if isinstance(part, Codec) and part.default
        }
        self._shared: list[list[str]] = []
        self.elements = self._sequence(iter(_TOKEN.findall(format if format.startswith(("(", "{(")) else f" {format}")))

    def complete(self, reading: _Reading) -> None:
        """Put what was read by name into the order of the definition."""
        state, uses, types = reading.state, reading.uses, reading.types
        for first, *others in self._shared:
            for name in others if first in types else ():
                types[name] = types[first] if self._marks[first] else self._repeated(types[first][0], name, uses)
        for name, implied in self.implied_types.items():
            type = implied.function(types[implied.source][0]) if isinstance(implied, Derived) else implied
            types[name] = self._repeated(type, name, uses)
        if len(uses) > 1:
            state.operands = [use for name in self.operands.marks for use in uses.get(name, ())]
        if types:
            state.operand_types += [type for name in self.operands.marks for type in types.get(name, ())]
            state.result_types += [type for name in self.results.marks for type in types.get(name, ())]
        for name, default in self._defaults.items():
            state.attributes.setdefault(name, default)
        if self._has_segments:
            sizes = (len(uses.get(name, ())) for name in self.operands.marks)
            state.attributes[self.operands.segments] = DenseArrayAttr.of(sizes, I32)

    def _repeated(self, type: Type, name: str, uses: dict[str, list[Use]]) -> list[Type]:
        return [type] * (len(uses.get(name, ())) if name in self.operands.marks else 1)

    def _sequence(self, tokens: Iterator[tuple[str, str]]) -> list[_Element]:
        """The elements up to the end of the format or of a group. A run of literals makes one element."""
        elements: list[_Element] = []
        literals: list[tuple[str, str]] = []
        for space, word in tokens:
            element = None if word == "}" else self._element(space, word, tokens)
            if element is None and word != "}":
                literals.append((space, word))
                continue
            elements += [_literals(literals)] if literals else []
            literals = []
            if element is None:
                break
            elements.append(element)
        return elements + ([_literals(literals)] if literals else [])

    def _element(self, space: str, word: str, tokens: Iterator[tuple[str, str]]) -> _Element | None:
        if word == "{":
            return _optional(self._sequence(tokens))._replace(space=space)
        if word in ("attr-dict", "attr-dict-with-keyword"):
            keyword = word != "attr-dict"
            return _Element(
                lambda reading: reading.parser.attribute_dict(reading.state.attributes, keyword),
                lambda writing: writing.printer.attribute_dict(writing.op, self._spelled, keyword),
            )
        if word == "functional-type":
            return _Element(
                lambda reading: reading.state.set_types(reading.parser.function_type()),
                lambda writing: writing.printer.function_type(writing.op.operands, writing.op.results),
                space,
            )
        if word.startswith("type("):
            return self._types(word[5:-1].replace(",", " ").split())._replace(space=space)
        return self._variable(word[1:])._replace(space=space) if word.startswith("$") else None

    def _variable(self, name: str) -> _Element:
        part = self._parts.get(name, ANY)
        if isinstance(part, Custom):
            self._spelled.update(part.attributes.split())
            return _Element(
                lambda reading: part.reader(reading.parser, reading.state),
                lambda writing: part.writer(writing.printer, writing.op),
            )
        if name in self.operands.marks:
            return _operands(name, self.operands.marks[name])
        if name in self._regions.marks:
            return self._region(name)
        assert isinstance(part, Codec)
        self._spelled.add(name)
        return _attribute(name, part)

    def _region(self, name: str) -> _Element:
        is_many = self._regions.marks[name] == "*"

        def read(reading: _Reading) -> None:
            parser = reading.parser
            reading.state.regions += parser.separated(parser.region) if is_many else [parser.region()]

        def write(writing: _Writing) -> str:
            return ", ".join(map(writing.printer.region, self._regions.split(writing.op, writing.op.regions)[name]))

        def is_present(writing: _Writing) -> bool:
            return bool(self._regions.split(writing.op, writing.op.regions)[name])

        return _Element(read, write, is_next=lambda parser: parser.at("{"), is_present=is_present)

    def _types(self, names: list[str]) -> _Element:
        first, is_list = names[0], bool(self._marks[names[0]])
        self._shared.append(names)

        def read(reading: _Reading) -> None:
            if not is_list:
                reading.types[first] = [reading.parser.type()]
            elif first in self.results.marks or reading.uses.get(first):
                reading.types[first] = reading.parser.types()

        def write(writing: _Writing) -> str:
            types = [value.type for value in writing.values[first]]
            require(types or first not in self.results.marks)
            for name in names[1:]:
                others = [value.type for value in writing.values[name]]
                require(others == (types if is_list else types * len(others)))
            return writing.printer.types(types)

        return _Element(read, write, is_present=lambda writing: any(writing.values[name] for name in names))


def _literals(tokens: list[tuple[str, str]]) -> _Element:
    words, text = [word for _, word in tokens], "".join(space + word for space, word in tokens)

    def is_next(parser: Parser) -> bool:
        start = parser.position
        matches = all(map(parser.accept, words))
        parser.position = start
        return matches

    return _Element(lambda reading: reading.parser.expect(*words), lambda writing: text, is_next=is_next)


def _operands(name: str, mark: str) -> _Element:
    def read(reading: _Reading) -> None:
        parser = reading.parser
        uses = parser.operands() if mark == "*" else [parser.operand()] if not mark or parser.at("%") else []
        reading.uses[name] = uses
        reading.state.operands += uses

    return _Element(
        read,
        lambda writing: writing.printer.values(writing.values[name]),
        is_next=lambda parser: parser.at("%"),
        is_present=lambda writing: bool(writing.values[name]),
    )


def _attribute(name: str, codec: Codec) -> _Element:
    def read(reading: _Reading) -> None:
        reading.state.attributes[name] = codec.read(reading.parser)

    def write(writing: _Writing) -> str:
        attribute = writing.op.attributes[name]
        require(codec.fits(attribute))
        return codec.write(writing.printer, attribute)

    return _Element(
        read,
        write,
        is_next=lambda parser: any(map(parser.at, codec.openings)),
        is_present=lambda writing: writing.op.attributes.get(name, codec.default) is not codec.default,
    )


def _optional(elements: list[_Element]) -> _Element:
    is_next = elements[0].is_next
    is_present = next(element.is_present for element in elements if element.is_present)
    assert is_next

    def read(reading: _Reading) -> None:
        if is_next(reading.parser):
            for element in elements:
                element.read(reading)

    return _Element(read, lambda writing: _write(elements, writing) if is_present(writing) else "")
