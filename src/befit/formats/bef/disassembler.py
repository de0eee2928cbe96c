"""From BEF to IR that emits again as a program that does the same.

What BEF does not store cannot come back: costs and stream options, the attributes of functions and modules, and the
names of function references on ops that befit does not define.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence

from befit import limits
from befit.dialects import func, tfrt
from befit.errors import Error
from befit.files import Chunk
from befit.formats import text
from befit.formats.bef.corert import dtype_code
from befit.formats.bef.layout import FunctionKind, SectionId, encode_text
from befit.formats.bef.lifting import CompiledModules, lift_attribute, lift_location
from befit.formats.bef.reader import BefFile, Function, Kernel
from befit.formats.collection import collection_paused
from befit.ir import (
    I32,
    I64,
    UNIT,
    ArrayAttr,
    Attribute,
    Block,
    FileLocation,
    Module,
    Operation,
    Region,
    SymbolRefAttr,
    Type,
    Value,
)
from befit.ir.symbols import unused_name
from befit.ir.types import NoneType

_LARGEST_ALIGNMENT = 8
_RESERVED_NAMES = (tfrt.RETURN, "func.func", "builtin.module", "")


def disassemble(data: Chunk, name: str = "<bef>") -> Module:
    """Warns of what is left out or left raw: sections that TFRT does not define, and all that stripping took."""
    file = BefFile(data, name)
    with collection_paused():
        module = _Disassembler(file).module()
    if unknown := [str(id) for id in file.sections if id > max(SectionId)]:
        warnings.warn(f"{name}: only the program is read; left out are the sections {', '.join(unknown)}", stacklevel=2)
    if any(id not in file.sections for id in SectionId if id >= SectionId.ATTRIBUTE_TYPES):
        message = "is stripped: attributes of unknown type are given as raw bytes, and unknown types as 'none'"
        warnings.warn(f"{name} {message}", stacklevel=2)
    return module


class _Disassembler:
    def __init__(self, file: BefFile) -> None:
        self._file = file
        self._types = {spelling: _parse_type(spelling) for spelling in dict.fromkeys(file.type_names)}
        self._compiled = CompiledModules(file.name)
        self._attributes: dict[tuple[int, int | None], Attribute] = {}
        self._location = functools.cache(lambda offset: lift_location(file.location(offset)))
        self._unplaced = {function.number for function in file.functions if not function.name}

    def module(self) -> Module:
        module = Module(location=FileLocation(self._file.name, (0, 0)))
        functions = [self._function(function) for function in self._file.functions if function.name]
        if self._unplaced:
            raise Error(f"{self._file.name}: damaged BEF file: function {min(self._unplaced)} has no name and no owner")
        for op in (*self._compiled.modules(taken={each.name for each in self._file.functions}), *functions):
            module.body.append(op)
        return module

    def _lookup(self, spellings: Sequence[str]) -> list[Type]:
        return [self._types[spelling] for spelling in spellings]

    def _function(self, function: Function) -> Operation:
        is_native = function.kind == FunctionKind.NATIVE
        op = func.create(
            function.name, self._lookup(function.argument_types), self._lookup(function.result_types), is_native
        )
        op.regions[0].blocks.clear()
        if function.kind != FunctionKind.ASYNC:
            op.attributes[tfrt.NATIVE if is_native else tfrt.SYNC] = UNIT
        if not is_native:
            op.location = self._location(self._file.body(function).location)
            op.regions[0].append(self._block(function, depth=2))
        return op

    def _block(self, function: Function, depth: int) -> Block:
        if depth > limits.REGION_DEPTH:
            raise Error(f"{self._file.name}: regions nest more than {limits.REGION_DEPTH} deep")
        body, types = self._file.body(function), self._register_types(function)
        names = self._file.attribute_names.get(function.number)
        block, location = Block(), self._location(body.location)
        values: list[Value] = [block.add_argument(type, location) for type in types[: len(function.argument_types)]]
        for index, kernel in enumerate(body.kernels):
            if kernel.name in _RESERVED_NAMES:
                raise self._damage(kernel, "is not the name of a kernel")
            attributes = self._kernel_attributes(kernel, None if names is None else names[index])
            op = Operation(
                kernel.name,
                [values[register] for register in kernel.operands],
                [types[register] for register in kernel.results],
                attributes | self._references(kernel, attributes),
                self._regions(kernel, depth),
                self._location(kernel.location),
            )
            values += block.append(op).results
        block.append(Operation(tfrt.RETURN, [values[register] for register in body.results], location=location))
        return block

    def _damage(self, kernel: Kernel, message: str) -> Error:
        return Error(
            f"{self._file.name}: damaged BEF file: '{kernel.name}' at {self._file.place(kernel.location)} {message}"
        )

    def _register_types(self, function: Function) -> list[Type]:
        if function.number in self._file.register_types:
            return self._lookup(self._file.register_types[function.number])
        # In a stripped file, signatures and the ops that befit defines still tell most of them.
        body = self._file.body(function)
        known = dict(enumerate(self._lookup(function.argument_types)))
        known = dict(zip(body.results, self._lookup(function.result_types))) | known
        for kernel in body.kernels:
            operands, results = self._kernel_types(kernel)
            for register, type in (*zip(kernel.operands, operands), *zip(kernel.results, results)):
                known.setdefault(register, type)
        return [known.get(register, NoneType()) for register in range(body.register_count)]

    def _kernel_types(self, kernel: Kernel) -> tuple[Sequence[Type], Sequence[Type]]:
        """The first operand types and result types that a kernel must have, as far as they are known."""
        if scalar := tfrt.SCALAR_OPS.get(kernel.name):
            return (*scalar.operands, *[tfrt.CHAIN] * len(kernel.operands)), scalar.results
        if (control := tfrt.CONTROL_OPS.get(kernel.name)) and kernel.functions:
            callee = self._file.functions[kernel.functions[0]]
            arguments, results = self._lookup(callee.argument_types), self._lookup(callee.result_types)
            if control.leading == (I32, I32, I32):  # a parallel loop passes on a range of its own
                arguments, results = arguments[2:], [tfrt.CHAIN]
            return (*control.leading, *arguments), results
        return (), [tfrt.CHAIN] if kernel.name == "tfrt.merge.chains" else []

    def _kernel_attributes(self, kernel: Kernel, names: list[str] | None) -> dict[str, Attribute]:
        declared: dict[str, Type] = {"parallel_iterations": I64} if kernel.name == "tfrt.while" else {}
        if kernel.name in tfrt.SCALAR_OPS:
            declared = tfrt.SCALAR_OPS[kernel.name].attributes
        if names is None:
            count = len(kernel.attributes)
            # Padded, so that the names sort as the attributes stand. Any beyond the declared ones go after those.
            invented = [f"{'z' * bool(declared)}attr{index:0{len(str(count - 1))}}" for index in range(count)]
            names = (sorted(declared) + invented)[:count]
        if names != sorted(set(names) - {"", tfrt.COST}, key=encode_text):
            raise self._damage(kernel, "has attribute names that are empty, repeated or out of order")
        return {name: self._attribute(offset, declared.get(name)) for name, offset in zip(names, kernel.attributes)}

    def _attribute(self, offset: int, declared: Type | None) -> Attribute:
        code = self._file.attribute_codes.get(offset, dtype_code(declared) if declared else None)
        if (offset, code) not in self._attributes:
            if code is None:
                attribute: Attribute = tfrt.RawAttr(
                    offset, _LARGEST_ALIGNMENT, bytes(self._file.attribute_bytes(offset))
                )
            else:
                attribute = lift_attribute(self._file.attribute(offset, code), self._compiled)
            self._attributes[offset, code] = attribute
        return self._attributes[offset, code]

    def _references(self, kernel: Kernel, attributes: dict[str, Attribute]) -> dict[str, Attribute]:
        """The named functions, as the op's definition calls them, or else as `callee` or an array `callees`."""
        callees = (self._file.functions[number] for number in kernel.functions)
        references = tuple(SymbolRefAttr(callee.name) for callee in callees if callee.name)
        names = control.references.split() if (control := tfrt.CONTROL_OPS.get(kernel.name)) else []
        if references and kernel.name == "tfrt.case":
            return {unused_name(names[0], attributes): ArrayAttr(references)}
        if len(names) == len(references) and attributes.keys().isdisjoint(names):
            return dict(zip(names, references))
        if len(references) > 1:
            return {unused_name("callees", attributes): ArrayAttr(references)}
        return {unused_name("callee", attributes): reference for reference in references}

    def _regions(self, kernel: Kernel, depth: int) -> list[Region]:
        regions = []
        for callee in (self._file.functions[number] for number in kernel.functions):
            if callee.number in self._unplaced:
                self._unplaced.remove(callee.number)
                regions.append(Region([self._block(callee, depth + 1)]))
            elif regions or not callee.name:
                raise self._damage(kernel, "shares a region, or has one ahead of a function reference")
        return regions


def _parse_type(spelling: str) -> Type:
    try:
        return text.parse_type(spelling)
    except Error:
        return tfrt.UnparsedType(spelling)
