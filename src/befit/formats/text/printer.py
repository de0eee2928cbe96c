"""Prints operations, regions and whole files."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, cast

from befit.errors import Error
from befit.formats.text.aliases import Aliases, Item
from befit.formats.text.attribute_printer import AttributePrinter
from befit.formats.text.metadata import FORMAT, Foreign, spell_metadata
from befit.formats.text.naming import IMPLIED_DIALECTS, Naming
from befit.ir import Attribute, Block, DictionaryAttr, Module, Operation, Region, Registry, Value
from befit.ir.core import BlockArgument
from befit.ir.encoding import OpaqueProperties
from befit.ir.strings import quote

_REGION_MARK = "\0"
_STEP = "  "


class _MarkedRegion(NamedTuple):
    region: Region
    arguments: bool
    terminator: bool


class OperationPrinter(AttributePrinter):
    """An op's own text is made first, with a mark for each region, so a custom form can still back out cheaply."""

    def __init__(self, root: Operation, registry: Registry, generic: bool, locations: bool) -> None:
        super().__init__(registry)
        self._generic = generic
        self._locations = locations
        self._naming = Naming(root, registry, generic)
        self._marked: list[_MarkedRegion] = []
        self._indent = ""
        self._pieces: list[str] = []

    def file(self, root: Operation) -> str:
        aliases = Aliases(root, self._locations)
        self.use_aliases(aliases.names)

        def define(items: list[Item]) -> None:
            self._pieces += [f"{aliases.names[item]} = {self.definition(item)}\n" for item in items]

        define(aliases.leading)
        self._operation(root, "", "builtin")
        self._pieces.append("\n")
        define(aliases.trailing)
        foreign = cast(Foreign, root.metadata.get(FORMAT, {})) if isinstance(root, Module) else {}
        return "".join([*self._pieces, spell_metadata(self.resources, foreign)])

    def excerpt(self, op: Operation) -> str:
        self._pieces = []
        self._operation(op, "", "builtin")
        return "".join(self._pieces)

    # What custom syntax calls

    @property
    def newline(self) -> str:
        return "\n" + self._indent

    def value(self, value: Value) -> str:
        return self._naming.values.get(value, "<<UNKNOWN SSA VALUE>>")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([self.spell(value.type) for value in values])

    def function_type(self, operands: Iterable[Value], results: Iterable[Value]) -> str:
        return f"({self.types_of(operands)}) -> {self.result_types([result.type for result in results])}"

    def attribute_dict(self, op: Operation, elided: Collection[str] = (), keyword: bool = False) -> str:
        entries = sorted([entry for entry in op.attributes.items() if entry[0] not in elided])
        return f"{' attributes' if keyword else ''} {self.dictionary(entries)}" if entries else ""

    def argument(self, argument: Value, attributes: Attribute | None = None) -> str:
        text = f"{self.value(argument)}: {self.spell(argument.type)}"
        if isinstance(attributes, DictionaryAttr) and attributes.entries:
            text += f" {self.spell(attributes)}"
        if self._locations and isinstance(argument, BlockArgument):
            text += f" {self.definition(argument.location)}"
        return text

    def successor(self, block: Block) -> str:
        return self._naming.blocks.get(block, "^INVALIDBLOCK")

    def region(self, region: Region, arguments: bool = True, terminator: bool = True) -> str:
        self._marked.append(_MarkedRegion(region, arguments, terminator))
        return _REGION_MARK

    def share_names(self, region: Region, values: Sequence[Value]) -> None:
        self._naming.values.update(zip(region.blocks[0].arguments, map(self.value, values)))

    # Operations and regions

    def _operation(self, op: Operation, indent: str, implied_dialect: str) -> None:
        self._indent, pieces = indent, self._pieces
        custom = None if self._generic else self._custom_form(op, implied_dialect)
        try:
            text = self._generic_form(op) if custom is None else custom
        except Error as error:
            raise op.error(f"has no text: {error}") from None
        pieces.append(f"{indent}{self._naming.results[op]} = " if op.results else indent)
        if self._marked:
            marked, self._marked = self._marked, []
            dialect = "" if custom is None else op.name.partition(".")[0]
            *heads, text = text.split(_REGION_MARK, len(marked))
            for head, region in zip(heads, marked):
                pieces.append(head)
                self._region(region, indent, dialect if dialect in IMPLIED_DIALECTS else "")
        pieces.append(text)
        if self._locations:
            alias = self.spell(op.location)
            pieces.append(f" loc({alias})" if alias[0] == "#" else f" {alias}")

    def _custom_form(self, op: Operation, implied_dialect: str) -> str | None:
        definition = self.registry.operations.get(op.name)
        if definition is None or definition.syntax is None or op.properties:
            return None
        try:
            definition.check_form(op)
            text = definition.syntax.print(self, op, definition)
        except (Error, LookupError, ValueError):  # a syntax may take for granted what the verifier checks
            self._marked.clear()
            return None
        return op.name.removeprefix(f"{implied_dialect}.") + text

    def _generic_form(self, op: Operation) -> str:
        text = f"{quote(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += f"[{', '.join(map(self.successor, op.successors))}]"
        inherent: Collection[str] = ()
        if isinstance(op.properties, OpaqueProperties):
            raise Error("its properties are stored in binary, and befit has no definition of the op")
        if op.properties:
            text += f" <{self.spell(op.properties)}>"
        elif op.attributes and (definition := self.registry.operations.get(op.name)):
            inherent = definition.inherent
            if entries := [(name, op.attributes[name]) for name in inherent if name in op.attributes]:
                text += f" <{self.dictionary(entries)}>"
        if op.regions:
            text += f" ({', '.join(map(self.region, op.regions))})"
        return f"{text}{self.attribute_dict(op, inherent)} : {self.function_type(op.operands, op.results)}"

    def _region(self, marked: _MarkedRegion, indent: str, implied_dialect: str) -> None:
        pieces, blocks, inner = self._pieces, marked.region.blocks, indent + _STEP
        predecessors: dict[Block, list[str]] = {}
        for block in blocks:
            for successor in block.last.successors if block.last else ():
                predecessors.setdefault(successor, []).append(self.successor(block))
        pieces.append("{\n")
        for block in blocks:
            if block is not blocks[0]:
                pieces.append(f"{indent}{self._label(block)}  // {_comment(predecessors.get(block, []))}\n")
            elif marked.arguments and (block.arguments or block.first is None or block in predecessors):
                pieces.append(f"{indent}{self._label(block)}\n")
            for op in block:
                if marked.terminator or op is not block.last:
                    self._operation(op, inner, implied_dialect)
                    pieces.append("\n")
        pieces.append(indent + "}")

    def _label(self, block: Block) -> str:
        arguments = f"({', '.join(map(self.argument, block.arguments))})" if block.arguments else ""
        return f"{self.successor(block)}{arguments}:"


def _comment(predecessors: list[str]) -> str:
    if len(predecessors) > 1:
        return f"{len(predecessors)} preds: {', '.join(predecessors)}"
    return f"pred: {predecessors[0]}" if predecessors else "no predecessors"
