"""Reads operations, regions and whole files.

Real programs repeat themselves: most lines differ from an earlier one only in the names of their values. So the
parser keeps what each one-line op came to, under its text without those names, and reads the next such line with
two regular expressions and one look-up. That serves the generic form and every custom form alike.
"""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from befit import limits
from befit.formats.text.attribute_parser import AttributeParser
from befit.formats.text.metadata import FORMAT, Foreign, read_metadata
from befit.formats.text.naming import IMPLIED_DIALECTS
from befit.formats.text.scanner import SPACE, SUFFIX, WORD, token
from befit.formats.text.values import Names
from befit.ir import (
    Attribute,
    Block,
    FileLocation,
    Location,
    Module,
    OpDefinition,
    Operation,
    Region,
    Registry,
    Type,
)
from befit.ir.arity import upgrade_segments
from befit.ir.syntax import Argument, OperationState, Use

_USE = rf"%{SUFFIX}(?:#\d++)?"
_OPERAND = token(f"({_USE})")
_NEXT_OPERAND = token(f",{SPACE}({_USE})")
_USES = re.compile(r"(%[\w$.#-]*)", re.ASCII)
_DEFINITION = token(f"(%{SUFFIX})")
_SOLE_RESULT = token(f"(%{SUFFIX}) =")
_BLOCK = token(rf"(\^{SUFFIX})")
_OP_NAME = token(f"({WORD})")
_PLAIN_NAME = token(r'"([\w.]++)"\(')
_CLOSING, _COLON = token(r"(\))"), token("(:)")
_ALIASED_LOCATION = token(r"loc\((#[\w$-]++)\)")
_NEXT_STATEMENT = rf'%{SUFFIX}(?::\d++)? =|[}}^]|"[\w.]++"\(|\w++\.\w|return\b'
_LINE = re.compile(rf"(?>(%{SUFFIX}) = )?+(?![%\s}}^])([^\n]{{1,1000}}+)\n\s*+(?={_NEXT_STATEMENT})", re.ASCII)
_TYPE = operator.attrgetter("type")
_UNKNOWN_OP = OpDefinition("")


class _Line(NamedTuple):
    key: str
    """The text from the op's name up to its location, without the names of values."""
    uses: list[str]
    end: int


class _Template(NamedTuple):
    name: str
    operand_types: list[Type]
    result_types: list[Type]
    attributes: dict[str, Attribute]
    properties: Attribute | None


class _LaterLocation(Location):
    """Stands for an alias that is defined further down."""

    alias: str


class OperationParser(AttributeParser):
    def __init__(self, text: str, name: str, registry: Registry, first_line: int = 1) -> None:
        super().__init__(text, name, registry, first_line)
        self._names = Names(self)
        self._templates: dict[str, _Template] = {}
        self._later: dict[str, tuple[_LaterLocation, int]] = {}
        self._line, self._line_start, self._counted = first_line, 0, 0

    def file(self) -> Module:
        """The ops at the top, inside a module unless they are one module."""
        top = Block()
        foreign: Foreign = {}
        self._names.open_region()
        while not self.at_end():
            if self.at("#") or self.at("!"):
                self.alias_definition()
            elif self.accept("{-#"):
                read_metadata(self, foreign)
            else:
                top.append(self._operation())
        self._names.close_region()
        self._names.finish()
        op = top.first
        if op and op is top.last and op.name == "builtin.module" and len(op.regions) == 1 and not op.results:
            module = Module(op.attributes, op.regions[0], op.location)
        else:
            module = Module({}, Region([top]), FileLocation(self.name, (0, 0)))
        if self._later:
            self._resolve_locations(module)
        if foreign:
            module.metadata[FORMAT] = foreign
        return module

    # Operations

    def _operations(self, block: Block) -> None:
        """Read one-line ops for as long as they come, and then one op of any kind unless the block has ended."""
        text, names, templates = self.text, self._names, self._templates
        look_up = names.visible.__getitem__
        while line := _LINE.match(text, self.position):
            result, body = line.groups()
            head, has_location, _ = body.rpartition(" loc(")
            parts = _USES.split(head or body)
            uses = parts[1::2]
            del parts[1::2]
            key, start = "%".join(parts), line.start(2)
            end = start + len(head) + 1 if has_location else line.end()
            try:
                name, operand_types, result_types, attributes, properties = templates[key]
                operands = tuple(map(look_up, uses))
                is_known = list(map(_TYPE, operands)) == operand_types and len(result_types) == bool(result)
            except KeyError:  # a new kind of line, or a use ahead of its definition
                is_known = False
            if not is_known:
                block.insert(self._operation(_Line(key, uses, end)), None)
                continue
            self.position = end
            location = (has_location and self.trailing_location()) or self._here(start)
            op = Operation(name, operands, result_types, attributes.copy(), (), location, (), properties)
            block.insert(op, None)
            if result:
                names.define(result, op.results[0], line.start())
        if text[self.position : self.position + 1] not in "}^":
            block.insert(self._operation(), None)

    def _operation(self, line: _Line | None = None) -> Operation:
        start, groups = self.position, self._result_groups()
        here = self._here(name_start := self.position)
        name, state, properties = self._generic() if self.text.startswith('"', name_start) else self._custom(here)
        if len(state.operands) != len(state.operand_types):
            counts = f"{len(state.operands)} operands, and types for {len(state.operand_types)}"
            raise self.error(f"'{name}' has {counts}", name_start)
        if line and len(state.result_types) <= 1 and self._fills(line, state):
            template = _Template(name, state.operand_types, state.result_types, state.attributes.copy(), properties)
            self._templates[line.key] = template
        operands = map(self._names.resolve, state.operands, state.operand_types)
        location = self.trailing_location() or state.location or here
        op = Operation(
            name, operands, state.result_types, state.attributes, state.regions, location, state.successors, properties
        )
        if groups:
            self._names.define_results(groups, op, start)
        return op

    def _fills(self, line: _Line, state: OperationState) -> bool:
        """Whether the op just read is all that the line holds, and each `%name` of the line is its next operand."""
        is_whole = self.position == line.end and not state.regions and not state.successors
        return is_whole and line.uses == [use.name for use in state.operands] and "//" not in line.key

    def _result_groups(self) -> list[tuple[str, int]]:
        def group() -> tuple[str, int]:
            name, start = self.take(_DEFINITION, "the name of a result"), self.position
            size = self.integer() if self.accept(":") else 1
            if size < 1:
                raise self.error("a group of results cannot be empty", start)
            return name, size

        if sole := _SOLE_RESULT.match(self.text, self.position):
            self.position = sole.end()
            return [(sole[1], 1)]
        if not self.at("%"):
            return []
        groups = self.separated(group)
        self.expect("=")
        return groups

    def _generic(self) -> tuple[str, OperationState, Attribute | None]:
        text, start = self.text, self.position
        if plain := _PLAIN_NAME.match(text, start):
            name, self.position = plain[1], plain.end()
        else:
            name = self.string()
            if not name or "\0" in name:
                raise self.error("the name of an operation is empty or holds a null", start)
            self.expect("(")
        state = OperationState(self.registry.operations.get(name, _UNKNOWN_OP), self.operands())
        self.take(_CLOSING, "')'")
        if text.startswith("[", self.position):
            state.successors = self.enclosed("[]", self.successor)
        properties = self._properties(state) if text.startswith("<", self.position) else None
        if text.startswith("(", self.position):
            state.regions = self.enclosed("()", self.region)
        self.attribute_dict(state.attributes)
        if state.attributes:
            upgrade_segments(state.attributes, state.definition.inherent)
        self.take(_COLON, "':'")
        state.set_types(self.function_type())
        return name, state, properties

    def _properties(self, state: OperationState) -> Attribute | None:
        """Those of a defined op join its attributes."""
        self.move_to(self.position + 1)
        properties = None
        if state.definition is _UNKNOWN_OP:
            properties = self.attribute()
        elif self.text.startswith("{", self.position):
            self.attribute_dict(state.attributes)
        else:
            raise self.expected(f"a dictionary of the properties of '{state.definition.name}'")
        self.expect(">")
        return properties

    def _custom(self, here: Location) -> tuple[str, OperationState, None]:
        start, name = self.position, self.take(_OP_NAME, "an operation")
        operations = self.registry.operations
        definition = operations.get(name)
        for dialect in () if definition else IMPLIED_DIALECTS:
            definition = definition or operations.get(f"{dialect}.{name}")
        if definition is None or definition.syntax is None:
            problem = "has no custom form" if definition else "is not an operation whose custom form befit knows"
            raise self.error(f"'{name[:80]}' {problem}; write it in generic form", start)
        state = OperationState(definition, location=here)
        definition.syntax.parse(self, state)
        return definition.name, state, None

    # Values and regions

    def operand(self) -> Use:
        start = self.position
        return Use(self.take(_OPERAND, "a value"), start)

    def operands(self) -> list[Use]:
        uses = []
        found = _OPERAND.match(self.text, self.position)
        while found:
            uses.append(Use(found[1], found.start(1)))
            self.position = found.end()
            found = _NEXT_OPERAND.match(self.text, self.position)
        return uses

    def argument(self, attributes: dict[str, Attribute] | None = None) -> Argument:
        use = self.operand()
        self.expect(":")
        type = self.type()
        if attributes is not None:
            self.attribute_dict(attributes)
        return Argument(use, type, self.trailing_location() or self._here(use.position))

    def successor(self) -> Block:
        start = self.position
        return self._names.block(self.take(_BLOCK, "a block"), start)

    def region(self, arguments: Sequence[Argument] = (), isolated: bool = False) -> Region:
        if self._names.depth > limits.REGION_DEPTH:
            raise self.error(f"regions nest more than {limits.REGION_DEPTH} deep")
        self.expect("{")
        self._names.open_region(isolated)
        region, block = Region(), None
        if arguments:
            if self.at("^"):
                raise self.error("the entry block has its arguments already, and cannot have a label")
            block = self._with_arguments(region.append(Block()), arguments)
        text = self.text
        while (first := text[self.position : self.position + 1]) != "}":
            if first == "^":
                block = region.append(self._labelled_block())
            elif not first:
                raise self.expected("'}'")
            else:
                block = block or region.append(Block())
                self._operations(block)
        self._names.close_region()
        self.expect("}")
        return region

    def _labelled_block(self) -> Block:
        start = self.position
        block = self._names.define_block(self.take(_BLOCK, "the name of a block"), start)
        arguments = self.enclosed("()", self.argument) if self.at("(") else []
        self.expect(":")
        return self._with_arguments(block, arguments)

    def _with_arguments(self, block: Block, arguments: Sequence[Argument]) -> Block:
        for (name, position), type, location in arguments:
            if "#" in name:
                raise self.error("the name of an argument cannot hold a result number", position)
            self._names.define(name, block.add_argument(type, location or self._here(position)), position)
        return block

    # Locations

    def _here(self, position: int) -> FileLocation:
        """Lines are counted from the last place asked for, which is nearly always just behind."""
        if position < self._counted:
            self._line -= self.text.count("\n", position, self._counted)
            if position < self._line_start:
                self._line_start = self.text.rfind("\n", 0, position) + 1
        elif lines := self.text.count("\n", self._counted, position):
            self._line += lines
            self._line_start = self.text.rfind("\n", 0, position) + 1
        self._counted = position
        return FileLocation(self.name, (self._line, position - self._line_start + 1))

    def trailing_location(self) -> Location | None:
        start = self.position
        if not self.text.startswith("loc", start):
            return None
        if found := _ALIASED_LOCATION.match(self.text, start):
            self.position, name = found.end(), found[1]
            if name in self.aliases:
                return self._aliased_location(name, start)
            if name not in self._later:
                self._later[name] = _LaterLocation(name), start
            return self._later[name][0]
        return self.enclosed_location() if self.accept("loc") else None

    def _aliased_location(self, name: str, position: int) -> Location:
        if name not in self.aliases:
            raise self.error(f"the alias {name} is not defined", position)
        if not isinstance(location := self.aliases[name].value, Location):
            raise self.error(f"{name} is not a location", position)
        return location

    def _resolve_locations(self, module: Module) -> None:
        found: dict[Location, Location] = {
            stand_in: self._aliased_location(name, position) for name, (stand_in, position) in self._later.items()
        }
        for op in module.walk():
            op.location = found.get(op.location, op.location)
            for region in op.regions:
                for block in region.blocks:
                    for argument in block.arguments:
                        argument.location = found.get(argument.location, argument.location)
