"""MLIR bytecode, format versions 0 to 6. docs/bytecode.md says what is read and what is written."""

from befit.formats.bytecode.container import is_bytecode
from befit.formats.bytecode.reader import read_bytecode
from befit.formats.bytecode.writer import write_artifact, write_bytecode

__all__ = ["is_bytecode", "read_bytecode", "write_artifact", "write_bytecode"]
