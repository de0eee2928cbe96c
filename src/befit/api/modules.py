"""Reading and writing MLIR modules, in every format."""

import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from befit.dialects import registry as builtin_registry
from befit.errors import Error
from befit.files import Chunk, PathLike, map_file, write_file
from befit.formats import bytecode, text
from befit.formats.bef import disassembler, emitter
from befit.formats.bef.reader import BefFile
from befit.formats.collection import collection_paused
from befit.importers import jax_export
from befit.importers.kinds import FileKind
from befit.ir import UNKNOWN, Dialect, Module, Registry, verifier
from befit.shortage import shortage_reported

_TEXT, _BYTECODE, _BEF = ".mlir", ".mlirbc", ".bef"
_LAST_UPSTREAM_SECTION = 10
_HOST_PROGRAM_ONLY = "host program only"


@shortage_reported("read the module")
def read(source: PathLike | bytes, *, dialects: Iterable[Dialect] = (), lazy: bool = False) -> Module:
    """The module in a file: MLIR text or bytecode, a VHLO artifact, BEF or a JAX export, known by its content.

    `dialects` adds to the ones that befit defines. Large tensors stay views of the mapped file.
    With `lazy`, bytecode's function bodies are read when they are first used, and the module is not verified.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = memoryview(bytes(source)), "<bytes>"
    else:
        data, name = map_file(source), os.fspath(source)
    registry = _registry_with(dialects)
    with collection_paused():
        module = _decode(data, name, registry, lazy)
        if not lazy:
            verifier.verify(module, registry)
    return module


@shortage_reported("write the module")
def write(
    module: Module,
    path: PathLike,
    *,
    generic: bool = False,
    locations: bool = False,
    bytecode_version: int | None = None,
    target: str | None = None,
    strip: bool = False,
    dialects: Iterable[Dialect] = (),
) -> None:
    """Save a module as `.mlir`, `.mlirbc` or `.bef`. After a failure, an existing file is as it was.

    `generic` and `locations` shape text. `bytecode_version` is 0 to 6. `target`, such as "1.9.0", writes a VHLO
    artifact for that StableHLO release. `strip` leaves out source locations and, in BEF, all debug information.
    """
    chunks = encode(
        module,
        path,
        generic=generic,
        locations=locations,
        bytecode_version=bytecode_version,
        target=target,
        strip=strip,
        dialects=dialects,
    )
    write_file(path, chunks)


def encode(
    module: Module,
    path: PathLike | None,
    *,
    generic: bool = False,
    locations: bool = False,
    bytecode_version: int | None = None,
    target: str | None = None,
    strip: bool = False,
    dialects: Iterable[Dialect] = (),
) -> Sequence[Chunk]:
    """The bytes that `write` would save. Without a path they are text, unless an option asks for bytecode."""
    if target is not None and bytecode_version is not None:
        raise Error("give a target or a bytecode version, not both: a target has its own version")
    format, registry = _format_of(path, target is not None or bytecode_version is not None), _registry_with(dialects)
    if format == _BEF:
        if _HOST_PROGRAM_ONLY in module.metadata:
            raise Error("this is only the host program of a compiled model: as BEF it would lack its code and weights")
        return [emitter.emit(module, strip)]
    if strip:
        module = _without_locations(module)
    if format == _TEXT:
        return [text.print_module(module, generic, locations, registry).encode(errors="surrogateescape")]
    if target is not None:
        return bytecode.write_artifact(module, target, registry)
    return bytecode.write_bytecode(module, bytecode_version, registry)


def _registry_with(dialects: Iterable[Dialect]) -> Registry:
    added = list(dialects)
    return builtin_registry().extended(added) if added else builtin_registry()


def _decode(data: memoryview, name: str, registry: Registry, lazy: bool) -> Module:
    match FileKind.of(data):
        case FileKind.TEXT:
            return text.parse(data, name, registry)
        case FileKind.BYTECODE:
            return bytecode.read_bytecode(data, name, registry, lazy)
        case FileKind.JAX_EXPORT:
            return jax_export.import_export(data, name)
        case FileKind.BEF:
            module = disassembler.disassemble(data, name)
            if max(BefFile(data, name).sections) > _LAST_UPSTREAM_SECTION:
                module.metadata[_HOST_PROGRAM_ONLY] = True
            return module
        case FileKind.EMPTY:
            raise Error(f"{name} is empty")
        case _:
            raise Error(f"{name} is not MLIR text or bytecode, BEF or a JAX export")


def _format_of(path: PathLike | None, wants_bytecode: bool) -> str:
    extension = None if path is None else PurePath(path).suffix.lower()
    if wants_bytecode:
        if extension in (_TEXT, _BEF):
            raise Error(f"a target or a bytecode version means bytecode, but {path} is named as another format")
        return _BYTECODE
    if extension not in (None, _TEXT, _BYTECODE, _BEF):
        raise Error(f"cannot tell a format from the name {path}: end it in {_TEXT}, {_BYTECODE} or {_BEF}")
    return extension or _TEXT


def _without_locations(module: Module) -> Module:
    copy = module.clone()
    for op in copy.walk():
        op.location = UNKNOWN
        for argument in (argument for region in op.regions for block in region.blocks for argument in block.arguments):
            argument.location = UNKNOWN
    return copy
