"""From a model as a framework saves it to StableHLO functions with a path on every argument and result."""

import os
from collections.abc import Mapping
from pathlib import Path

from befit.errors import Error
from befit.files import PathLike, map_file
from befit.formats import bytecode, text
from befit.importers import jax_export, onnx, pytorch, saved_model, stablehlo
from befit.importers.jax_lowered import Lowered, import_lowered
from befit.importers.joining import joined
from befit.importers.kinds import FileKind
from befit.ir import Module

_KINDS = "a serialized jax.export, an ONNX or .pt2 file, StableHLO as text or bytecode, or a SavedModel folder"


def import_model(source: object) -> Module:
    """`source` is a path, bytes, a framework's object, a `Module`, or a dict of those by name. Content decides."""
    if isinstance(source, Mapping):
        return joined({name: import_model(each) for name, each in source.items()})
    if isinstance(source, Module):
        return stablehlo.import_module(source.clone(), "the module")
    if isinstance(source, Lowered):
        return import_lowered(source)
    if isinstance(source, bytes | bytearray | memoryview):
        # Weights stay views of the data, so it must be data that cannot change.
        return _import_data(memoryview(bytes(source)), "<bytes>")
    if isinstance(source, str | os.PathLike):
        return _import_path(source)
    if jax_export.is_exported(source):
        return jax_export.import_exported(source)
    if onnx.is_model(source):
        return onnx.import_onnx(source, "the model")
    if pytorch.is_program(source):
        return pytorch.import_program(source)
    raise Error(
        f"a model is a path, bytes, a jax.export.Exported, an ExportedProgram, a ModelProto or a Module, not a "
        f"{type(source).__name__}; in JAX, make one with jax.export.export(jax.jit(function))(*arguments), and in "
        "PyTorch with torch.export.export(module, arguments)"
    )


def _import_path(path: PathLike) -> Module:
    if saved_model.is_saved_model(path):
        return saved_model.import_saved_model(path)
    return _import_data(map_file(path), os.fspath(path), Path(path))


def _import_data(data: memoryview, name: str, path: Path | None = None) -> Module:
    match FileKind.of(data):
        case FileKind.TEXT:
            return stablehlo.import_module(text.parse(data, name), name)
        case FileKind.BYTECODE:
            return stablehlo.import_module(bytecode.read_bytecode(data, name), name)
        case FileKind.JAX_EXPORT:
            return jax_export.import_export(data, name)
        case FileKind.ONNX:
            return onnx.import_onnx(data, name, path)
        case FileKind.PYTORCH:
            return pytorch.import_archive(data, name)
        case FileKind.BEF:
            raise Error(f"{name} is already compiled: `befit run` and `befit.load` run it")
        case FileKind.EMPTY:
            raise Error(f"{name} is empty; expected {_KINDS}")
        case FileKind.UNKNOWN:
            raise Error(f"{name} is not a model that befit knows; expected {_KINDS}")
