"""The flatbuffer around an exported module. Its version field is always 3, so only the fields present count."""

from __future__ import annotations

import enum
import json
import struct
from collections.abc import Iterator

from flatbuffers import number_types
from flatbuffers.table import Table

from befit.errors import Error
from befit.importers.jax_export.record import Aval, Export, Tree, check_depth
from befit.ir import I1, UI32, ComplexType, FloatType, IntegerType, Type


class _Root(enum.IntEnum):
    VERSION = 0
    IN_TREE = 2
    IN_AVALS = 3
    OUT_TREE = 4
    OUT_AVALS = 5
    SHORT_DEVICE_COUNT = 6
    PLATFORMS = 9
    ORDERED_EFFECTS = 10
    MODULE = 13
    CONVENTION = 14
    KEPT_ARGUMENTS = 15
    VJP = 17
    DEVICE_COUNT = 18
    UNIQUE_AVALS = 19
    IN_AVAL_INDICES = 22
    OUT_AVAL_INDICES = 23


_TREE_KIND, _TREE_CHILDREN, _TREE_KEYS, _TREE_NAME, _TREE_DATA = range(5)
_TREE_KINDS = ("leaf", "none", "stuple", "slist", "sdict", "scustom")
_AVAL_SHAPE, _AVAL_DTYPE = 1, 2

_ELEMENTS: tuple[Type, ...] = (
    I1,
    *(IntegerType(width) for width in (8, 16, 32, 64)),
    *(IntegerType(width, "u") for width in (8, 16, 32, 64)),
    *map(FloatType, ("f16", "f32", "f64")),
    *(ComplexType(FloatType(name)) for name in ("f32", "f64")),
    FloatType("bf16"),
    IntegerType(4),
    IntegerType(4, "u"),
    *map(FloatType, ("f8E4M3B11FNUZ", "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ")),
    I1,  # float0, the tangent of an integer, which JAX lowers to booleans
    *map(FloatType, ("f8E4M3", "f8E3M4", "f8E8M0FNU", "f4E2M1FN")),
)
_KEYS = {27: ("threefry2x32", 2), 28: ("rbg", 4), 29: ("unsafe_rbg", 4)}
"""The algorithm and the number of words of each dtype of random keys. JAX serialises no others."""


class _Damaged(Exception):
    pass


_FAULTS = (_Damaged, struct.error, TypeError, ValueError, IndexError)


def is_export(data: memoryview) -> bool:
    """The file has no identifier, so look for a root table that has a small version and a module."""
    try:
        root = _Table.root(data)
        return 0 < root.number(_Root.VERSION, number_types.Uint16Flags) < 256 and root.has(_Root.MODULE)
    except _FAULTS:
        return False


def read_export(data: memoryview, name: str) -> Export:
    try:
        return _read_root(_Table.root(data), with_vjp=True)
    except _FAULTS as fault:
        cause = fault if isinstance(fault, _Damaged) else "an offset or a value in it is out of range"
        raise Error(f"{name} is a damaged or truncated jax.export file: {cause}") from None


def _read_root(root: _Table, with_vjp: bool) -> Export:
    unique = list(map(_read_aval, root.tables(_Root.UNIQUE_AVALS)))

    def avals(indices: _Root, listed: _Root) -> list[Aval]:
        return [unique[index] for index in root.numbers(indices, "I")] or list(map(_read_aval, root.tables(listed)))

    return Export(
        module=root.vector(_Root.MODULE, 1),
        convention=root.number(_Root.CONVENTION, number_types.Uint16Flags),
        platforms=root.strings(_Root.PLATFORMS),
        device_count=root.number(_Root.DEVICE_COUNT, number_types.Uint32Flags)
        or root.number(_Root.SHORT_DEVICE_COUNT, number_types.Int16Flags),
        token_count=len(list(root.tables(_Root.ORDERED_EFFECTS))),
        kept_arguments=root.numbers(_Root.KEPT_ARGUMENTS, "H"),
        in_tree=_read_tree(root.table(_Root.IN_TREE)),
        in_avals=avals(_Root.IN_AVAL_INDICES, _Root.IN_AVALS),
        out_tree=_read_tree(root.table(_Root.OUT_TREE)),
        out_avals=avals(_Root.OUT_AVAL_INDICES, _Root.OUT_AVALS),
        vjp=_read_root(root.table(_Root.VJP), with_vjp=False) if with_vjp and root.has(_Root.VJP) else None,
    )


def _read_aval(table: _Table) -> Aval:
    dims = tuple(int(dim) if dim.isdecimal() else dim for dim in table.strings(_AVAL_SHAPE))
    dtype = table.number(_AVAL_DTYPE, number_types.Uint8Flags)
    if dtype in _KEYS:
        algorithm, words = _KEYS[dtype]
        return Aval((*dims, words), UI32, algorithm)
    return Aval(dims, _ELEMENTS[dtype] if dtype < len(_ELEMENTS) else None)


def _read_tree(table: _Table, depth: int = 0) -> Tree:
    check_depth(depth)
    kind = _TREE_KINDS[table.number(_TREE_KIND, number_types.Uint8Flags)]
    children = tuple(_read_tree(child, depth + 1) for child in table.tables(_TREE_CHILDREN))
    if kind == "sdict":
        keys = tuple(table.strings(_TREE_KEYS))
        if not len(keys) == len(set(keys)) == len(children):
            raise _Damaged("a dictionary's keys do not match its values")
        return Tree(kind, children, keys)
    if kind != "scustom":
        return Tree(kind, children)
    name, data = str(table.vector(_TREE_NAME, 1), "utf-8"), table.vector(_TREE_DATA, 1)
    if (fields := _field_names(data, len(children))) is None:
        return Tree("snode", children, name=name, static=["bytes", data.hex()])
    if name == "collections.OrderedDict":
        return Tree("sdict", children, fields)
    return Tree("snamedtuple", children, fields, name)


def _field_names(data: memoryview, count: int) -> tuple[str, ...] | None:
    """A named tuple or an ordered dictionary keeps its names as JSON. Other nodes keep whatever they like."""
    try:
        names = json.loads(bytes(data))
    except (ValueError, RecursionError):
        return None
    is_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return tuple(names) if is_names and len(names) == len(set(names)) == count else None


class _Table:
    """A table of the file. Tables may overlap, so all share a budget of bytes that a sound file cannot exceed."""

    def __init__(self, data: memoryview, position: int, budget: list[int]) -> None:
        self._table = Table(data, position)
        self._data = data
        self._budget = budget

    @staticmethod
    def root(data: memoryview) -> _Table:
        return _Table(data, struct.unpack_from("<I", data)[0], [2 * len(data)])

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _span(self, start: int, size: int) -> memoryview:
        self._budget[0] -= size
        if start + size > len(self._data) or self._budget[0] < 0:
            raise _Damaged(f"the {size} bytes at offset {start} are not all there")
        return self._data[start : start + size]

    def has(self, slot: int) -> bool:
        return self._offset(slot) != 0

    def number(self, slot: int, flags: object) -> int:
        return int(self._table.GetSlot(4 + 2 * slot, 0, flags))

    def vector(self, slot: int, item_size: int) -> memoryview:
        offset = self._offset(slot)
        return (
            self._span(self._table.Vector(offset), self._table.VectorLen(offset) * item_size)
            if offset
            else self._data[:0]
        )

    def numbers(self, slot: int, code: str) -> list[int]:
        return [number for (number,) in struct.iter_unpack(f"<{code}", self.vector(slot, struct.calcsize(code)))]

    def table(self, slot: int) -> _Table:
        if not self.has(slot):
            raise _Damaged("a required table is missing")
        return _Table(self._data, self._table.Indirect(self._table.Pos + self._offset(slot)), self._budget)

    def _targets(self, slot: int) -> Iterator[int]:
        for index, distance in enumerate(self.numbers(slot, "I")):
            yield self._table.Vector(self._offset(slot)) + 4 * index + distance

    def tables(self, slot: int) -> Iterator[_Table]:
        return (_Table(self._data, position, self._budget) for position in self._targets(slot))

    def strings(self, slot: int) -> list[str]:
        return [
            str(self._span(position + 4, struct.unpack_from("<I", self._data, position)[0]), "utf-8")
            for position in self._targets(slot)
        ]
