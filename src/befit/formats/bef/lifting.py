"""Stored attributes, locations and compilation units as IR."""

from __future__ import annotations

from collections.abc import Container

from befit.dialects import tfrt
from befit.errors import Error
from befit.formats import text
from befit.formats.bef.attributes import ARRAY, SCALAR_SIZES, Code, CompilationUnit, Stored
from befit.formats.bef.corert import DTYPES, shape_attribute
from befit.formats.bef.layout import LocationKind
from befit.formats.bef.reader import LocationPart
from befit.ir import (
    UNIT,
    UNKNOWN,
    ArrayAttr,
    Attribute,
    Block,
    CallSiteLocation,
    DenseElementsAttr,
    FileLocation,
    FloatAttr,
    FloatType,
    FusedLocation,
    IntegerAttr,
    Location,
    NameLocation,
    Operation,
    Region,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    TypeAttr,
)
from befit.ir.symbols import symbols_of

_AS_BOOLEANS = bytes([0] + [1] * 255)


def lift_attribute(stored: Stored, compiled: CompiledModules) -> Attribute:
    match stored.code:
        case Code.STRING:
            return StringAttr(stored.value)
        case Code.SHAPE:
            return shape_attribute(stored.shape)
        case Code.DENSE:
            data = bytes(stored.data).translate(_AS_BOOLEANS) if stored.dtype == Code.I1 else stored.data
            return DenseElementsAttr.from_bytes(TensorType(stored.shape or (), DTYPES[stored.dtype]), data)
        case Code.AGGREGATE:
            return ArrayAttr(tuple(lift_attribute(element, compiled) for element in stored.elements))
        case Code.UNIT:
            return compiled.add(stored.value)
    code = stored.code & ~ARRAY
    size = SCALAR_SIZES[code]
    scalars = tuple(_lift_scalar(code, stored.data[start : start + size]) for start in range(0, len(stored.data), size))
    return ArrayAttr(scalars) if stored.code & ARRAY else scalars[0]


def _lift_scalar(code: int, data: memoryview) -> Attribute:
    bits = int.from_bytes(data, "little")
    if code == Code.TYPE:
        return TypeAttr(DTYPES[bits])
    if isinstance(type := DTYPES[code], FloatType):
        return FloatAttr(bits, type)
    return IntegerAttr.wrapping(min(bits, 1) if code == Code.I1 else bits, type)


def lift_location(parts: list[LocationPart]) -> Location:
    finished: list[Location] = []
    for part in reversed(parts):
        children = [finished.pop() for _ in range(part.children)]
        match part.kind:
            case LocationKind.FILE:
                finished.append(FileLocation(part.text, part.position))
            case LocationKind.NAME:
                finished.append(NameLocation(part.text, *children))
            case LocationKind.CALL_SITE:
                finished.append(CallSiteLocation(*children))
            case LocationKind.FUSED:
                finished.append(FusedLocation(tuple(children)))
            case LocationKind.UNKNOWN:
                finished.append(UNKNOWN)
    return finished[0]


class CompiledModules:
    """The modules that compilation units carry. Every reference has its own copy, and one of each is kept."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._by_path: dict[tuple[str, ...], Operation] = {}

    def add(self, unit: CompilationUnit) -> SymbolRefAttr:
        *path, symbol = unit.root, *unit.nested
        if tuple(path) not in self._by_path:
            parsed = text.parse(unit.source, f"{self._file_name}@{'::@'.join(path)}")
            self._by_path[tuple(path)] = Operation(
                parsed.name, (), (), parsed.attributes, parsed.regions, parsed.location
            )
        module = self._by_path[tuple(path)]
        is_named = module.attributes.get("sym_name") is StringAttr(path[-1])
        if not (
            is_named and tfrt.is_compiled_module(module) and module.regions[0].blocks and symbol in symbols_of(module)
        ):
            raise self._damage(path)
        return SymbolRefAttr(unit.root, unit.nested)

    def modules(self, taken: Container[str]) -> list[Operation]:
        """The top-level ones, the last used first. Empty modules stand for the outer ones that no unit carries."""
        root = _empty_module("")
        latest_first = reversed(self._by_path)
        for path in sorted(latest_first, key=len):
            parent = root
            for depth, name in enumerate(path, 1):
                if (known := symbols_of(parent).get(name)) is None:
                    known = parent.body.append(self._by_path[path] if depth == len(path) else _empty_module(name))
                if path[0] in taken or known.name != root.name or not known.regions or not known.regions[0].blocks:
                    raise self._damage(list(path))
                parent = known
        return [module.detach() for module in root.body]

    def _damage(self, path: list[str]) -> Error:
        return Error(
            f"{self._file_name}: damaged BEF file: the compiled module @{'::@'.join(path)} does not fit its name"
        )


def _empty_module(name: str) -> Operation:
    return Operation("builtin.module", (), (), {"sym_name": StringAttr(name), tfrt.COMPILED: UNIT}, [Region([Block()])])
