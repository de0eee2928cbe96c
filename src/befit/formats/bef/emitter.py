"""From IR to BEF, with the very bytes that TFRT's `mlir-to-bef` writes."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence

from befit.formats.bef.layout import PSEUDO_KERNEL, Section, SectionId, counted, encode_text, frame, padding, vbr
from befit.formats.bef.location_writer import LocationWriter
from befit.formats.bef.streams import assign_streams
from befit.formats.bef.tables import Function, Tables
from befit.formats.collection import collection_paused
from befit.ir import Block, Operation, Value


def emit(module: Operation, strip: bool = False) -> bytes:
    """`strip` leaves out the sections that only a disassembler needs."""
    with collection_paused():
        return b"".join(frame(_Emitter(Tables(module, strip)).sections(strip)))


class _Emitter:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._strings = sorted(tables.strings, key=encode_text)
        sizes = (len(tables.strings[string]) for string in self._strings)
        self._string_offsets = dict(zip(self._strings, itertools.accumulate(sizes, initial=0)))
        self._function_numbers = {region: number for number, region in enumerate(tables.functions)}
        self._locations = LocationWriter()
        self._functions = bytearray()
        self._index, self._attribute_names, self._register_types = (
            bytearray(vbr(len(tables.functions))) for _ in range(3)
        )
        for function in tables.functions.values():
            self._add_function(function)

    def sections(self, strip: bool) -> list[Section]:
        tables = self._tables
        sections = [
            Section(SectionId.STRINGS, [b"".join(tables.strings[string] for string in self._strings)]),
            Section(SectionId.ATTRIBUTES, [tables.attributes.data], tables.attributes.alignment),
            Section(SectionId.KERNELS, [counted([self._string_offsets[name] for name in tables.kernels])]),
            Section(SectionId.TYPES, [counted([self._string_offsets[name] for name in tables.type_names])]),
            Section(SectionId.FUNCTION_INDEX, [self._index]),
            Section(SectionId.FUNCTIONS, [self._functions], 4 if self._functions else 1),
        ]
        if self._locations.records:
            sections.append(Section(SectionId.LOCATION_STRINGS, [self._locations.strings]))
            sections.append(Section(SectionId.LOCATIONS, [self._locations.records]))
        if not strip:
            sections.append(Section(SectionId.ATTRIBUTE_TYPES, [tables.attributes.types_section()]))
            sections.append(Section(SectionId.ATTRIBUTE_NAMES, [self._attribute_names]))
            sections.append(Section(SectionId.REGISTER_TYPES, [self._register_types]))
            for function in tables.functions.values():
                self._describe(function)
        return sections

    def _add_function(self, function: Function) -> None:
        self._index += vbr(function.kind, len(self._functions), self._string_offsets[function.name])
        for types in (function.argument_types, function.result_types):
            self._index += counted([self._tables.types[type] for type in types])
        if function.block:
            self._add_body(function, function.block)

    def _add_body(self, function: Function, block: Block) -> None:
        """The location, the use counts, the kernel table, the result registers, and then a record for each kernel."""
        location = self._locations.add(function.owner)
        registers = {value: number for number, value in enumerate(_values(function, block))}
        operands = [[registers[operand] for operand in kernel.op.operands] for kernel in function.kernels]
        results = [registers[value] for value in block.terminator.operands]

        users: list[list[int]] = [[] for _ in registers]
        for row in range(len(operands), 0, -1):  # MLIR's use lists run backwards
            for register in operands[row - 1]:
                users[register].append(row)
        use_counts = list(map(len, users))
        for register in results:
            use_counts[register] += 1
        # One more register, which only the entry kernel sets, starts the kernels that have no operands.
        users.append([row for row, inputs in enumerate(operands, 1) if not inputs])

        entry_stream, *streams = assign_streams(block)
        table = [0, 0, entry_stream]
        words = _record(*PSEUDO_KERNEL, (), (), (), [len(registers), *range(len(block.arguments))], users)
        for (op, attributes, functions), inputs, stream in zip(function.kernels, operands, streams):
            table += (4 * len(words), len(inputs), stream)
            code, place = self._tables.kernels[op.name], self._locations.add(op)
            callees = [self._function_numbers[region] for region in functions]
            outputs = [registers[result] for result in op.results]
            words += _record(code, place, inputs, list(attributes.values()), callees, outputs, users)

        self._functions += vbr(location) + counted(use_counts) + vbr(1 + len(operands), *table, *results)
        self._functions += padding(len(self._functions), 4) + struct.pack(f"<{len(words)}I", *words)

    def _describe(self, function: Function) -> None:
        """Add the names and types that running a function does not need."""
        if function.block:
            names = [self._string_offsets[name] for kernel in function.kernels for name in kernel.attributes]
            self._attribute_names += vbr(1 + len(function.kernels), *names)
            values = _values(function, function.block)
            self._register_types += counted([self._tables.types[value.type] for value in values])


def _values(function: Function, block: Block) -> list[Value]:
    return [*block.arguments, *(result for kernel in function.kernels for result in kernel.op.results)]


def _record(
    code: int,
    location: int,
    operands: Sequence[int],
    attributes: Sequence[int],
    functions: Sequence[int],
    results: Sequence[int],
    users: list[list[int]],
) -> list[int]:
    used_by = [users[register] for register in results]
    header = code, location, len(operands), len(attributes), len(functions), len(results), *map(len, used_by)
    return [*header, *operands, *attributes, *functions, *results, *itertools.chain.from_iterable(used_by)]
