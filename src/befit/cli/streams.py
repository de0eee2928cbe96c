"""Files on the command line, where `-` stands for standard input or output."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from befit.errors import Error
from befit.files import Chunk, write_file


@contextmanager
def standard_streams() -> Iterator[None]:
    """Whatever fails to reach standard output, be it full or closed, becomes an `Error`."""
    # Python has None for a closed stream. In its place comes one that fails when it is used, but for error messages.
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_WRONLY))
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    try:
        yield
    finally:
        write_output(None, [])


def source_of(name: str) -> str | bytes:
    """The path, or for `-` the bytes of standard input."""
    try:
        return sys.stdin.buffer.read() if name == "-" else name
    except OSError as error:
        raise Error(f"cannot read standard input: {error.strerror}") from None


def protect(model: str, output: str | None) -> None:
    if output and os.path.isfile(model) and os.path.isfile(output) and os.path.samefile(model, output):
        raise Error(f"{output} is the model itself, which would be lost: choose another output")


def write_output(name: str | None, chunks: Iterable[Chunk]) -> None:
    if name is not None and name != "-":
        write_file(name, chunks)
        return
    try:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        if isinstance(error, BrokenPipeError):  # the reader has seen enough, and wants no message
            sys.exit(1)
        raise Error(f"cannot write to standard output: {error.strerror}") from None
