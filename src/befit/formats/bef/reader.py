"""Reading a BEF file. Opening one reads its tables; bodies, attributes and locations are read when asked for.

Whatever this module returns has been checked: indices are in range, each register is set once before it is used, and
the use counts and used-by lists say what the operands say.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from befit.errors import Error
from befit.files import Chunk
from befit.formats.bef.attributes import Stored, read_attribute
from befit.formats.bef.layout import (
    MAGIC,
    PSEUDO_KERNEL,
    VERSION,
    Cursor,
    FunctionKind,
    LocationKind,
    SectionId,
    decode_text,
)

T = TypeVar("T")

NO_LOCATION = 0xFFFFFFFF
_FAKE_LOCATIONS = 0xF0000000
"""TFRT gives a location that it cannot store an offset that counts down from the top."""


class Function(NamedTuple):
    number: int
    name: str
    """Empty for a region."""
    kind: FunctionKind
    argument_types: tuple[str, ...]
    result_types: tuple[str, ...]
    offset: int


class Kernel(NamedTuple):
    name: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    attributes: tuple[int, ...]
    """Offsets for `BefFile.attribute`, in the order of the attributes' names."""
    functions: tuple[int, ...]
    stream: int
    location: int


class Body(NamedTuple):
    """The arguments are in the first registers, and the results of the kernels follow in order."""

    kernels: list[Kernel]
    results: tuple[int, ...]
    register_count: int
    users: list[list[int]]
    """For each register, an index into `kernels` for each operand that reads it, in the order of the file."""
    stream: int
    """The stream in which a call starts."""
    location: int


class LocationPart(NamedTuple):
    kind: LocationKind
    children: int = 0
    text: str = ""
    position: tuple[int, ...] = ()


def is_bef(data: Chunk) -> bool:
    return data[: len(MAGIC)] == MAGIC


class BefFile:
    def __init__(self, data: Chunk, name: str = "<bef>") -> None:
        self.name = name
        self.sections: dict[int, memoryview] = {}
        """The body of each section, known or not, as a view of `data`."""
        self.section_offsets: dict[int, int] = {}
        self._read_sections(memoryview(data))
        self._strings = self._read_strings(SectionId.STRINGS)
        self.kernel_names = self._read_names(SectionId.KERNELS)
        self.type_names = self._read_names(SectionId.TYPES)
        self.functions = self._read_function_index()
        self._with_bodies = [function for function in self.functions if function.kind != FunctionKind.NATIVE]
        starts = [function.offset for function in self._with_bodies]
        bounds = itertools.pairwise([*starts, len(self.sections[SectionId.FUNCTIONS])])
        self._ends = {function.number: end for function, (_, end) in zip(self._with_bodies, bounds)}
        if any(function.offset >= self._ends[function.number] for function in self._with_bodies):
            raise self._cursor(SectionId.FUNCTION_INDEX).error("the functions' offsets are out of order or range")
        self._bodies: dict[int, Body] = {}
        self._locations: dict[int, list[LocationPart]] = {}
        self._location_bytes_read = 0
        self._attributes: dict[tuple[int, int], Stored] = {}

    def _read_sections(self, data: memoryview) -> None:
        if not is_bef(data):
            raise Error(f"{self.name}: not a BEF file")
        cursor = Cursor(data, self.name, "section headers", position=len(MAGIC))
        if (version := cursor.byte()) != VERSION:
            raise Error(f"{self.name}: BEF version {version} is not supported, only version {VERSION}")
        while cursor.remaining:
            id = cursor.byte()
            cursor.check(id not in self.sections, f"section {id} appears twice")
            length, is_aligned = divmod(cursor.integer(), 2)
            if is_aligned:
                alignment = cursor.byte()
                cursor.check(alignment.bit_count() == 1, f"section {id} has the alignment {alignment}")
                cursor.align(alignment)
            self.section_offsets[id] = cursor.position
            self.sections[id] = cursor.take(length)
        for id in range(SectionId.LOCATION_STRINGS):
            cursor.check(id in self.sections, f"the {SectionId(id).label} section is missing")

    def _cursor(self, id: SectionId, start: int = 0, end: int | None = None) -> Cursor:
        data = self.sections.get(id, memoryview(b""))[:end]
        return Cursor(data, self.name, f"{id.label} section", self.section_offsets.get(id, 0), start)

    def _read_strings(self, id: SectionId) -> dict[int, str]:
        cursor = self._cursor(id)
        *strings, rest = bytes(cursor.take(cursor.remaining)).split(b"\0")
        cursor.check(not rest, "the last string does not end")
        offsets = itertools.accumulate((len(string) + 1 for string in strings), initial=0)
        return dict(zip(offsets, map(decode_text, strings)))

    def _read_names(self, id: SectionId) -> list[str]:
        cursor = self._cursor(id)
        return [_entry(cursor, self._strings, offset, "string at offset") for offset in cursor.integers()]

    def _read_types(self, cursor: Cursor) -> tuple[str, ...]:
        return tuple(_entry(cursor, self.type_names, index, "type") for index in cursor.integers())

    def _read_function_index(self) -> list[Function]:
        cursor = self._cursor(SectionId.FUNCTION_INDEX)
        functions, names = [], set()
        for number in range(cursor.count()):
            kind = _entry(cursor, list(FunctionKind), cursor.byte(), "function kind")
            offset, name = cursor.integer(), _entry(cursor, self._strings, cursor.integer(), "string at offset")
            cursor.check(name or kind == FunctionKind.ASYNC, "a sync or native function has no name")
            cursor.check(not name or name not in names, f"two functions are named '{name}'")
            names.add(name)
            functions.append(Function(number, name, kind, self._read_types(cursor), self._read_types(cursor), offset))
        return functions

    def body(self, function: Function) -> Body:
        """The kernels of a function that is not native."""
        if function.number not in self._bodies:
            cursor = self._cursor(SectionId.FUNCTIONS, function.offset, self._ends[function.number])
            self._bodies[function.number] = self._read_body(cursor, function)
        return self._bodies[function.number]

    def _read_body(self, cursor: Cursor, function: Function) -> Body:
        location, use_counts = cursor.integer(), cursor.integers()
        rows = [(cursor.integer(), cursor.integer(), cursor.integer()) for _ in range(cursor.count())]
        results = tuple(cursor.integer() for _ in function.result_types)
        cursor.check(rows, "a function has no entry kernel")
        cursor.align(4)
        start = cursor.position
        kernels: list[Kernel] = []
        users: list[list[int]] = []
        for row, (offset, operand_count, stream) in enumerate(rows):
            cursor.check(cursor.position == start + offset, "a kernel is not where the kernel table says")
            code, place, operands, attributes, functions, registers, used_by = _read_record(cursor)
            cursor.check(len(operands) == operand_count, "a kernel's operands are not as many as the kernel table says")
            cursor.check(not operands or max(operands) < len(users), "a kernel reads a register that is not yet set")
            if row == 0:
                is_entry = (code, place) == PSEUDO_KERNEL and len(registers) == 1 + len(function.argument_types)
                cursor.check(is_entry and registers[0] == len(use_counts), "a function's entry kernel is malformed")
                registers, sources = registers[1:], used_by.pop(0)
            else:
                name = _entry(cursor, self.kernel_names, code, "kernel")
                cursor.check(not functions or max(functions) < len(self.functions), "a function index is out of range")
                kernels.append(Kernel(name, operands, registers, attributes, functions, stream, place))
            expected = tuple(range(len(users), len(users) + len(registers)))
            cursor.check(registers == expected, "a kernel's results are not the next free registers")
            users += used_by
        body = Body(kernels, results, len(users), users, rows[0][2], location)
        _check_uses(cursor, body, use_counts, sources)
        return body

    @cached_property
    def attribute_codes(self) -> dict[int, int]:
        """The code of the attribute at each offset. A stripped file has none."""
        if SectionId.ATTRIBUTE_TYPES not in self.sections:
            return {}
        cursor = self._cursor(SectionId.ATTRIBUTE_TYPES)
        return {cursor.integer(): cursor.integer() for _ in range(cursor.count())}

    @cached_property
    def _attribute_ends(self) -> dict[int, int]:
        bodies = map(self.body, self._with_bodies)
        offsets = sorted({offset for body in bodies for kernel in body.kernels for offset in kernel.attributes})
        return dict(itertools.pairwise([*offsets, len(self.sections[SectionId.ATTRIBUTES])]))

    def attribute_bytes(self, offset: int) -> memoryview:
        """All from a kernel's attribute up to the next one, so with any padding between."""
        cursor = self._cursor(SectionId.ATTRIBUTES, offset)
        cursor.check(cursor.remaining > 0, "an attribute lies past the end of its section")
        return cursor.take(self._attribute_ends[offset] - offset)

    def attribute(self, offset: int, code: int | None = None) -> Stored:
        """A kernel's attribute, read as `code`, which only a stripped file needs."""
        code = self.attribute_codes.get(offset) if code is None else code
        if code is None:
            raise Error(f"{self.name}: the type of the attribute at offset {offset} is not in the file")
        if (offset, code) not in self._attributes:
            cursor = self._cursor(SectionId.ATTRIBUTES, offset, self._attribute_ends[offset])
            self._attributes[offset, code] = read_attribute(cursor, code)
        return self._attributes[offset, code]

    def _tables(self, id: SectionId) -> Iterator[tuple[Function, Cursor]]:
        """The cursor at each function's table, in an optional section that has one for every body."""
        if id in self.sections:
            cursor = self._cursor(id)
            cursor.check(cursor.integer() == len(self.functions), "the number of functions is wrong")
            yield from ((function, cursor) for function in self._with_bodies)

    @cached_property
    def attribute_names(self) -> dict[int, list[list[str]]]:
        """By function number, then by kernel. A stripped file has none."""
        names = {}
        for function, cursor in self._tables(SectionId.ATTRIBUTE_NAMES):
            kernels = self.body(function).kernels
            cursor.check(cursor.integer() == 1 + len(kernels), "the number of kernels is wrong")
            names[function.number] = [
                [_entry(cursor, self._strings, cursor.integer(), "string at offset") for _ in kernel.attributes]
                for kernel in kernels
            ]
        return names

    @cached_property
    def register_types(self) -> dict[int, tuple[str, ...]]:
        """By function number. A stripped file has none."""
        tables = {}
        for function, cursor in self._tables(SectionId.REGISTER_TYPES):
            types = tables[function.number] = self._read_types(cursor)
            body = self.body(function)
            cursor.check(len(types) == body.register_count, "the number of registers is wrong")
            signature = types[: len(function.argument_types)], tuple(types[register] for register in body.results)
            expected = function.argument_types, function.result_types
            cursor.check(signature == expected, "the registers' types differ from the function's")
        return tables

    @cached_property
    def _location_strings(self) -> dict[int, str]:
        return self._read_strings(SectionId.LOCATION_STRINGS)

    def location(self, offset: int) -> list[LocationPart]:
        """A location and all inside it, each part ahead of its children."""
        if offset >= _FAKE_LOCATIONS or SectionId.LOCATIONS not in self.sections:
            return [LocationPart(LocationKind.UNKNOWN)]
        if offset not in self._locations:
            cursor = self._cursor(SectionId.LOCATIONS, offset)
            parts = self._read_location(cursor)
            self._location_bytes_read += cursor.position - offset
            cursor.check(self._location_bytes_read <= len(cursor.data), "locations overlap")
            self._locations[offset] = parts
        return self._locations[offset]

    def _read_location(self, cursor: Cursor) -> list[LocationPart]:
        kinds, parts, missing = list(LocationKind), [], 1
        while missing:
            match kind := _entry(cursor, kinds, cursor.byte(), "location kind"):
                case LocationKind.FILE | LocationKind.NAME:
                    text = _entry(cursor, self._location_strings, cursor.integer(), "location string at offset")
                    position = (cursor.integer(), cursor.integer()) if kind == LocationKind.FILE else ()
                    cursor.check(max(position, default=0) < 2**32, "a line or column is out of range")
                    part = LocationPart(kind, 0 if position else 1, text, position)
                case LocationKind.FUSED:
                    part = LocationPart(kind, cursor.count())
                case _:
                    part = LocationPart(kind, 2 if kind == LocationKind.CALL_SITE else 0)
            parts.append(part)
            missing += part.children - 1
        return parts

    def place(self, offset: int) -> str:
        """A location as messages give it: its innermost position in a file, else its name, else this file's."""
        parts = self.location(offset)
        for part in parts:
            if part.position:
                return ":".join([part.text, *map(str, part.position)])
        return next((part.text for part in parts if part.text), self.name)


def _entry(cursor: Cursor, table: Sequence[T] | Mapping[int, T], key: int, what: str) -> T:
    try:
        return table[key]
    except LookupError:
        raise cursor.error(f"there is no {what} {key}") from None


_Words = tuple[int, ...]


def _read_record(cursor: Cursor) -> tuple[int, int, _Words, _Words, _Words, _Words, list[list[int]]]:
    """A kernel's code, location, operands, attributes, functions, results, and the users of each result."""
    code, location, operands, attributes, functions, results = cursor.words(6)
    user_counts = cursor.words(results)
    lists = cursor.words(operands), cursor.words(attributes), cursor.words(functions), cursor.words(results)
    return code, location, *lists, [[row - 1 for row in cursor.words(count)] for count in user_counts]


def _check_uses(cursor: Cursor, body: Body, use_counts: list[int], sources: list[int]) -> None:
    users: list[list[int]] = [[] for _ in body.users]
    for index, kernel in enumerate(body.kernels):
        for register in kernel.operands:
            users[register].append(index)
    cursor.check(users == list(map(sorted, body.users)), "the used-by lists differ from the kernels' operands")
    without_operands = [index for index, kernel in enumerate(body.kernels) if not kernel.operands]
    cursor.check(sorted(sources) == without_operands, "the entry kernel does not start the kernels without operands")
    counts = list(map(len, users))
    for register in body.results:
        cursor.check(register < len(counts), "a function returns a register that does not exist")
        counts[register] += 1
    cursor.check(counts == use_counts, "the use counts differ from the kernels' operands")
