"""ONNX models. Reading one needs the `onnx` package. Lowering it, which a saved file may do later, does not."""

from pathlib import Path
from typing import Any

from befit.errors import Error
from befit.ir import Module

_IR_VERSION = 0x08
"""The first byte of the first field."""


def is_file(data: memoryview) -> bool:
    return len(data) > 2 and data[0] == _IR_VERSION and 0 < data[1] < 0x80 and data[2] != 0


def is_model(source: object) -> bool:
    return type(source).__name__ == "ModelProto"


def import_onnx(source: Any, name: str, path: Path | None = None) -> Module:
    """`source` is a `ModelProto` or its bytes. External data lies beside `path`."""
    try:
        from befit.importers.onnx.reader import read_model
    except ModuleNotFoundError as error:
        raise Error(f"{name} is an ONNX model, which needs the package {error.name}: install befit[onnx]") from None
    return read_model(source, name, path)
