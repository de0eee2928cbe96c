"""The first pass of emission: checks that a module fits BEF, and numbers its kernels, types, attributes and functions.

Each gets its number where it first appears, with the contents of an op's regions ahead of the op.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from befit.dialects import func, tfrt
from befit.dialects.common import types_of
from befit.errors import Error
from befit.formats import text
from befit.formats.bef.attribute_writer import AttributeWriter
from befit.formats.bef.layout import FunctionKind, encode_text
from befit.formats.bef.location_writer import terminated
from befit.ir import (
    ArrayAttr,
    Attribute,
    Block,
    DictionaryAttr,
    FloatAttr,
    FunctionType,
    IntegerAttr,
    Operation,
    Region,
    SymbolRefAttr,
    Type,
)
from befit.ir.symbols import Symbols


class Kernel(NamedTuple):
    op: Operation
    attributes: dict[str, int]
    """The offset of each stored attribute, in the order of the names."""
    functions: list[Region]


@dataclass
class Function:
    owner: Operation
    """The `func.func`, or the op that has the region."""
    name: str
    kind: FunctionKind
    argument_types: tuple[Type, ...]
    result_types: tuple[Type, ...]
    block: Block | None = None
    kernels: list[Kernel] = field(default_factory=list)


class Tables:
    def __init__(self, module: Operation, strip: bool) -> None:
        self.strings: dict[str, bytes] = {}
        self.kernels: dict[str, int] = {}
        self.types: dict[Type, int] = {}
        self.type_names: list[str] = []
        self.attributes = AttributeWriter()
        self.functions: dict[Region, Function] = {}
        self._strip = strip
        self._symbols = Symbols(module)
        self._module = module
        names = set()
        for op in (op for region in module.regions for block in region.blocks for op in block):
            if op.name == "func.func":
                self._add_function(op)
            elif not tfrt.is_compiled_module(op):
                raise op.error(
                    f"cannot stand at the top of a BEF program: only functions and {tfrt.COMPILED} modules can"
                )
            if (name := op.string("sym_name", "")) and name in names:
                raise op.error(f"redefines @{name}")
            names.add(name)
        for function in self.functions.values():
            for kernel in function.kernels:
                self._check_callees(kernel)

    def _check_callees(self, kernel: Kernel) -> None:
        callees = (self.functions[region] for region in kernel.functions)
        for callee in callees:
            tfrt.check_callee(kernel.op, FunctionType(callee.argument_types, callee.result_types), callee.name)

    def _add_string(self, op: Operation, string: str) -> None:
        if string not in self.strings:
            self.strings[string] = terminated(op, string)

    def _add_types(self, op: Operation, types: Iterable[Type]) -> None:
        for type in types:
            if type not in self.types:
                self.types[type] = len(self.types)
                self.type_names.append(type.spelling if isinstance(type, tfrt.UnparsedType) else text.print_type(type))
                self._add_string(op, self.type_names[-1])

    def _add_function(self, op: Operation) -> None:
        name, type = func.name_of(op), func.type_of(op)
        if not name or len(op.regions) != 1:
            raise op.error("needs a name and one region")
        (region,) = op.regions
        if tfrt.NATIVE in op.attributes:
            if region.blocks:
                raise op.error(f"@{name} is native, so it cannot have a body")
            self._add_types(op, (*type.inputs, *type.results))
            self._add_string(op, name)
            self.functions[region] = Function(op, name, FunctionKind.NATIVE, type.inputs, type.results)
            return
        if not region.blocks:
            raise op.error(f"@{name} has no body, and is not marked {tfrt.NATIVE}")
        kind = FunctionKind.SYNC if tfrt.SYNC in op.attributes else FunctionKind.ASYNC
        self._add_body(region, self._read_region(op, region, name, kind))

    def _read_region(self, owner: Operation, region: Region, name: str, kind: FunctionKind) -> Function:
        if len(region.blocks) != 1:
            raise owner.error(f"has a region of {len(region.blocks)} blocks, but BEF needs exactly one")
        (block,) = region.blocks
        end = block.last
        if end is None or end.name != tfrt.RETURN or end.results or end.regions:
            raise (end or owner).error(f"is at the end of a function or region, where BEF needs '{tfrt.RETURN}'")
        if kind == FunctionKind.SYNC and any(value.owner is block for value in end.operands):
            raise end.error("cannot return an argument from a sync function")
        if kind == FunctionKind.SYNC and len(set(end.operands)) < len(end.operands):
            raise end.error("cannot return one value twice from a sync function")
        function = Function(owner, name, kind, types_of(block.arguments), types_of(end.operands), block)
        defined: set[Operation | Block] = {block}
        for op in block:
            for operand in op.operands:
                if operand.owner not in defined:
                    where = "later" if operand.block is block else "in an outer region; pass it in as an argument"
                    raise op.error(f"uses a value that is defined {where}")
            defined.add(op)
            if op is not end:
                function.kernels.append(self._add_kernel(op))
        return function

    def _add_body(self, region: Region, function: Function) -> None:
        self._add_types(function.owner, function.argument_types)
        self._add_string(function.owner, function.name)
        self.functions[region] = function

    def _add_kernel(self, op: Operation) -> Kernel:
        if op.name in (tfrt.RETURN, "func.func", "builtin.module") or op.successors:
            raise op.error("cannot stand in the middle of a BEF function")
        bodies = [self._read_region(op, region, "", FunctionKind.ASYNC) for region in op.regions]
        self._add_types(op, types_of(op.results))
        self.kernels.setdefault(op.name, len(self.kernels))
        self._add_string(op, op.name)
        kernel = Kernel(op, {}, [])
        for name, attribute in _sorted_attributes(op):
            is_callee = isinstance(attribute, SymbolRefAttr) and not attribute.nested
            if not self._strip and not is_callee:
                self._add_string(op, name)
            try:
                self._add_attribute(kernel, name, attribute)
            except Error as error:
                raise op.error(f"has an attribute '{name}' that cannot be emitted: {error}") from None
        for region, body in zip(op.regions, bodies):
            self._add_body(region, body)
        kernel.functions.extend(op.regions)
        return kernel

    def _add_attribute(self, kernel: Kernel, name: str, attribute: Attribute) -> None:
        if isinstance(attribute, SymbolRefAttr) and not attribute.nested:
            kernel.functions.append(self._callee(attribute))
            return
        if isinstance(attribute, ArrayAttr) and attribute.values and isinstance(attribute.values[0], SymbolRefAttr):
            kernel.functions.extend(map(self._callee, attribute.values))
            return
        if isinstance(attribute, SymbolRefAttr) and attribute not in self.attributes.offsets:
            self.attributes.add_unit(attribute, self._unit_text(attribute))
        is_new = attribute not in self.attributes.offsets
        kernel.attributes[name] = self.attributes.add(attribute)
        if is_new and not self._strip:
            self._add_types(kernel.op, _number_types(attribute))

    def _callee(self, reference: Attribute) -> Region:
        if not isinstance(reference, SymbolRefAttr) or reference.nested:
            raise Error("an array of functions can hold only flat references such as @name")
        callee = self._symbols.find(reference)
        if callee is None or callee.name != "func.func" or not callee.regions:
            raise Error(f"@{reference.root} is not {'a function' if callee else 'defined'}")
        return callee.regions[0]

    def _unit_text(self, reference: SymbolRefAttr) -> str:
        """The compiled module that holds the symbol."""
        symbol = self._symbols.find(reference)
        if not (symbol and symbol.parent_op and tfrt.is_compiled_module(symbol.parent_op)):
            spelled = "::@".join((reference.root, *reference.nested))
            raise Error(f"@{spelled} is not defined in a {tfrt.COMPILED} module")
        return self._unit_texts[symbol.parent_op]

    @cached_property
    def _unit_texts(self) -> dict[Operation, str]:
        modules = [op for op in self._module.walk() if tfrt.is_compiled_module(op) and op is not self._module]
        return dict(zip(modules, text.print_excerpts(modules, generic=True)))


def _sorted_attributes(op: Operation) -> list[tuple[str, Attribute]]:
    attributes = op.attributes
    if op.properties is not None:
        if not isinstance(op.properties, DictionaryAttr) or any(
            name in attributes for name, _ in op.properties.entries
        ):
            raise op.error("needs its properties to be a dictionary, with other names than its attributes")
        attributes = attributes | dict(op.properties.entries)
    names = sorted(attributes.keys() - {tfrt.COST}, key=encode_text)
    return [(name, attributes[name]) for name in names]


def _number_types(attribute: Attribute) -> Iterator[Type]:
    if isinstance(attribute, IntegerAttr | FloatAttr):
        yield attribute.type
    elif isinstance(attribute, ArrayAttr):
        for element in attribute.values:
            yield from _number_types(element)
