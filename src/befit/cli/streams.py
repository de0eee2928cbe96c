"""Files on the command line, where `-` stands for standard input or output."""

import os
import sys
from collections.abc import Iterable

from befit.errors import Error
from befit.files import Chunk, write_file


def source_of(name: str) -> str | bytes:
    """The path, or for `-` the bytes of standard input."""
    return sys.stdin.buffer.read() if name == "-" else name


def protect(model: str, output: str | None) -> None:
    if output and os.path.isfile(model) and os.path.isfile(output) and os.path.samefile(model, output):
        raise Error(f"{output} is the model itself, which would be lost: choose another output")


def write_output(name: str | None, chunks: Iterable[Chunk]) -> None:
    if name is not None and name != "-":
        write_file(name, chunks)
        return
    try:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}") from None
