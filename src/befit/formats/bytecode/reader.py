"""Reading the IR section: operations, blocks and regions.

op     = name, mask, location, [attributes], [properties], [results], [operands], [successors], [orders], [regions]
region = block count, value count, block...

A region reserves one run of numbers for the values that it defines itself. The regions inside it number theirs after
that run, or from zero if their op is isolated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from befit import limits
from befit.dialects import registry as default_registry
from befit.files import Chunk
from befit.formats.bytecode import container
from befit.formats.bytecode.container import Cursor, Section
from befit.formats.bytecode.entries import Entries, Properties
from befit.formats.bytecode.origin import Origin
from befit.formats.bytecode.resources import keep_foreign_resources
from befit.formats.bytecode.tables import Tables
from befit.formats.bytecode.use_lists import UseListOrder, read_orders, uses_of
from befit.formats.collection import collection_paused
from befit.ir import UNKNOWN, Attribute, Block, DictionaryAttr, Location, Module, Operation, Region, Registry, Value
from befit.ir.arity import upgrade_segments
from befit.ir.core import substitute
from befit.ir.types import NoneType


def read_bytecode(
    data: Chunk, name: str = "<bytecode>", registry: Registry | None = None, lazy: bool = False
) -> Module:
    """The module in `data`, upgraded to today's dialects: VHLO becomes StableHLO. Large tensors stay views of `data`.

    With `lazy`, the regions of an isolated op are read when they are first used, and only then checked.
    """
    with collection_paused():
        entries = Entries(Tables(memoryview(data), name), registry or default_registry())
        module = _Reader(entries, lazy).module()
        for dialect, encoding in entries.encodings.items():
            version = entries.versions.get(dialect)
            if version is None or version < encoding.version:
                encoding.upgrade(module, version)
    return module


class _Values:
    """The numbered values of one isolated scope."""

    def __init__(self) -> None:
        self.numbered: list[Value | None] = []
        self.next = 0
        self.placeholders: dict[int, Value] = {}

    def define(self, values: Sequence[Value], cursor: Cursor) -> None:
        start, end = self.next, self.next + len(values)
        if end > len(self.numbered):
            raise cursor.error("a region defines more values than it declared")
        self.numbered[start:end] = values
        self.next = end

    def ahead(self, number: int, cursor: Cursor) -> Value:
        """A stand-in for a value that is used before its definition."""
        if number >= len(self.numbered):
            raise cursor.missing("value", number, len(self.numbered))
        return self.placeholders.setdefault(number, Value(NoneType(), Block(), number))

    def close(self, start: int) -> None:
        """Forget the values of the region that ends, once their stand-ins are replaced."""
        if self.placeholders:
            real = {
                self.placeholders.pop(number): value
                for number, value in enumerate(self.numbered[start:], start)
                if value and number in self.placeholders
            }
            substitute(real)
        del self.numbered[start:]


class _LazyRegion(Region):
    """Has no `blocks` until they are asked for."""

    __slots__ = ("_load",)

    def __init__(self, load: Callable[[], None]) -> None:
        self.parent = None
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if name != "blocks":
            raise AttributeError(name)
        self._load()
        return self.blocks


class _Reader:
    def __init__(self, entries: Entries, lazy: bool) -> None:
        self._entries = entries
        self._tables = entries.tables
        self._version = entries.tables.version
        self._is_lazy = lazy
        self._unclaimed = entries.tables.ir.left
        self._origin = Origin(entries)
        self._metadata: dict[str, object] = {}
        self._properties: dict[tuple[int, int], Properties] = {}
        self._dictionaries: dict[int, dict[str, Attribute]] = {}
        self._orders: dict[Value, UseListOrder] = {}

    def module(self) -> Module:
        """The section is a bare block. Unless it holds just a module, one is put around it."""
        cursor, top = self._tables.ir, Block()
        self._read_block(cursor, top, _Values(), [], 0)
        cursor.finish()
        self._check_orders(list(top), cursor)
        root = top.first
        if root and root is top.last and root.name == "builtin.module" and len(root.regions) == 1:
            module = Module(root.attributes, root.regions[0], root.location)
            module.properties = root.properties
        else:
            module = Module(body=Region([top]))
        if len(module.regions[0].blocks) != 1:
            raise cursor.error("a module must have one block")
        module.metadata = self._metadata
        self._origin.attach(module)
        keep_foreign_resources(module, self._tables)
        self._note_opaque()
        return module

    def _note_opaque(self) -> None:
        if self._entries.has_opaque:
            self._metadata["opaque"] = True

    def _location(self, cursor: Cursor) -> Location:
        location = self._entries.resolve(self._entries.attributes, cursor.unsigned(), cursor)
        if not isinstance(location, Location):
            raise cursor.error(f"expected a location, got {type(location).__name__}")
        return location

    def _dictionary(self, cursor: Cursor) -> dict[str, Attribute]:
        index = cursor.unsigned()
        if index not in self._dictionaries:
            dictionary = self._entries.resolve(self._entries.attributes, index, cursor)
            if not isinstance(dictionary, DictionaryAttr):
                raise cursor.error(f"expected a dictionary of attributes, got {type(dictionary).__name__}")
            self._dictionaries[index] = dict(dictionary.entries)
        return self._dictionaries[index].copy()

    def _read_properties(self, cursor: Cursor, name: int, index: int) -> Properties:
        """Ops of different names may share a blob, and each reads it in its own way."""
        blobs = self._tables.properties
        if index >= len(blobs):
            raise cursor.missing("properties", index, len(blobs))
        properties = self._properties[name, index] = self._entries.properties(self._tables.op_names[name], blobs[index])
        return properties

    def _read_op(self, cursor: Cursor, values: _Values, blocks: list[Block], depth: int) -> Operation:
        """The hot path: what is already decoded is looked up in place, and only the rest takes a call."""
        entries, names, unsigned = self._entries, self._tables.op_names, cursor.unsigned
        if (name := unsigned()) >= len(names):
            raise cursor.missing("op name", name, len(names))
        mask = cursor.byte()
        op = Operation(names[name].name, (), (), None, (), self._location(cursor))
        if mask & container.HAS_ATTRIBUTES:
            op.attributes = self._dictionary(cursor)
            if self._version < container.INLINE_SEGMENT_SIZES and (known := entries.registry.operations.get(op.name)):
                upgrade_segments(op.attributes, known.inherent)
        if mask & container.HAS_PROPERTIES:
            key = name, unsigned()
            inherent, op.properties = self._properties.get(key) or self._read_properties(cursor, *key)
            op.attributes.update(inherent)
        if mask & container.HAS_RESULTS:
            results, types = [], entries.types.values
            for position in range(unsigned()):
                index = unsigned()
                type = types[index] if index < len(types) else None
                results.append(Value(type or entries.resolve(entries.types, index, cursor), op, position))
            op.results = tuple(results)
            values.define(results, cursor)
        if mask & container.HAS_OPERANDS:
            operands, numbered = [], values.numbered
            for _ in range(unsigned()):
                number = unsigned()
                operand = (number < len(numbered) and numbered[number]) or values.ahead(number, cursor)
                operand.users[op] = None
                operands.append(operand)
            op.operands = tuple(operands)
        if mask & container.HAS_SUCCESSORS:
            op.successors = self._read_successors(cursor, blocks)
        if mask & container.HAS_USE_LIST_ORDERS:
            self._orders |= read_orders(cursor, op.results)
        if mask & container.HAS_REGIONS:
            op.regions = self._read_regions(cursor, values, depth)
            for region in op.regions:
                region.parent = op
        return op

    def _read_successors(self, cursor: Cursor, blocks: list[Block]) -> tuple[Block, ...]:
        return tuple(blocks[cursor.index(len(blocks), "block")] for _ in range(cursor.count()))

    def _read_regions(self, cursor: Cursor, values: _Values, depth: int) -> tuple[Region, ...]:
        count, is_isolated = cursor.flagged()
        if depth > limits.REGION_DEPTH:
            raise cursor.error(f"regions nest more than {limits.REGION_DEPTH} deep")
        is_framed = is_isolated and self._version >= container.LAZY_LOADING
        inner = cursor.section(Section.IR)[1] if is_framed else cursor
        if count > inner.left:
            raise cursor.error(f"{count} regions cannot fit in the {inner.left} bytes that are left")
        if is_framed and self._is_lazy and depth:
            return self._defer(inner, count, depth + 1)
        regions = []
        for _ in range(count):
            regions.append(self._read_region(inner, _Values() if is_isolated else values, depth + 1))
        if is_framed:
            inner.finish()
        return tuple(regions)

    def _defer(self, framed: Cursor, count: int, depth: int) -> tuple[Region, ...]:
        def load() -> None:
            cursor = Cursor(framed.data, framed.position, framed.end, framed.file, framed.table)
            self._orders = {}
            with collection_paused():
                loaded = [self._read_region(cursor, _Values(), depth) for _ in regions]
            cursor.finish()
            self._check_orders([op for region in loaded for block in region.blocks for op in block], cursor)
            self._note_opaque()
            for region, content in zip(regions, loaded):
                region.blocks = content.blocks
                for block in region.blocks:
                    block.parent = region

        regions = tuple(_LazyRegion(load) for _ in range(count))
        return regions

    def _reserve(self, cursor: Cursor) -> int:
        """A count of blocks or values. Each takes a byte, and nested regions must not all claim the same bytes."""
        count = cursor.count()
        self._unclaimed -= count
        if self._unclaimed < 0:
            raise cursor.error("the regions declare more blocks and values than the section has bytes")
        return count

    def _read_region(self, cursor: Cursor, values: _Values, depth: int) -> Region:
        region = Region([Block() for _ in range(self._reserve(cursor))])
        if region.blocks:
            outer_next, start = values.next, len(values.numbered)
            values.numbered += [None] * self._reserve(cursor)
            values.next = start
            for block in region.blocks:
                self._read_block(cursor, block, values, region.blocks, depth)
            if values.next != len(values.numbered):
                raise cursor.error("a region defines fewer values than it declared")
            values.close(start)
            values.next = outer_next
        return region

    def _read_block(self, cursor: Cursor, block: Block, values: _Values, blocks: list[Block], depth: int) -> None:
        op_count, has_arguments = cursor.flagged()
        if has_arguments:
            is_flagged = self._version >= container.OPTIONAL_ARGUMENT_LOCATIONS
            for _ in range(cursor.count()):
                index, has_location = cursor.flagged() if is_flagged else (cursor.unsigned(), True)
                type = self._entries.resolve(self._entries.types, index, cursor)
                block.add_argument(type, self._location(cursor) if has_location else UNKNOWN)
            values.define(block.arguments, cursor)
            if self._version >= container.USE_LIST_ORDERS and cursor.byte():
                self._orders |= read_orders(cursor, block.arguments)
        for _ in range(op_count):
            block.insert(self._read_op(cursor, values, blocks, depth), None)

    def _check_orders(self, ops: list[Operation], cursor: Cursor) -> None:
        orders, self._orders = self._orders, {}
        for value, uses in uses_of(orders, ops).items():
            orders[value].uses = uses
            if len(uses) > 1 and not orders[value].is_permutation():
                raise cursor.error(f"a use-list order is not a permutation of its value's {len(uses)} uses")
        self._origin.orders |= orders
