"""Telling the format of a file by its content."""

import enum

from befit.formats.bef.reader import is_bef
from befit.formats.bytecode import is_bytecode
from befit.importers import onnx, pytorch
from befit.importers.jax_export import is_export


class FileKind(enum.Enum):
    EMPTY = enum.auto()
    BYTECODE = enum.auto()
    BEF = enum.auto()
    JAX_EXPORT = enum.auto()
    ONNX = enum.auto()
    PYTORCH = enum.auto()
    TEXT = enum.auto()
    UNKNOWN = enum.auto()

    @staticmethod
    def of(data: memoryview) -> "FileKind":
        if not data:
            return FileKind.EMPTY
        if is_bytecode(data):
            return FileKind.BYTECODE
        if is_bef(data):
            return FileKind.BEF
        if onnx.is_file(data):
            return FileKind.ONNX
        if pytorch.is_archive(data):
            return FileKind.PYTORCH
        if is_export(data):
            return FileKind.JAX_EXPORT
        return FileKind.UNKNOWN if b"\0" in bytes(data[:1024]) else FileKind.TEXT
