"""The parts of a model file, and the seal at its end.

sections 0-10  the host program of the first build, as in any BEF file
11 PROGRAM     the model as VHLO, without its weights                      portable
12 BUILDS      host programs, object code and derived constants           can be rebuilt
13 VARIABLES   their values                                                portable
14 MANIFEST    JSON: signatures, and where each part lies in its section
15 WEIGHTS                                                                 portable
16 SEAL        the last 48 bytes, whose layout no format version will change
"""

import enum
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from befit.files import Chunk

FORMAT_VERSION = 2
FIRST_RELEASE = "0.2.0"
"""The oldest befit that reads this format version."""

ALIGNMENT = 64
CHECKSUM_BLOCK = 16 << 20
"""The weights have one CRC-32 for each block of this size."""

SEAL_MAGIC = b"befit\0\r\n"
SEAL = struct.Struct("<QQ16sI8s")
"""Start and end of the weights, first release, format version, magic. A CRC-32 of all else in the file follows."""
CHECKSUM = struct.Struct("<I")


def checksum(chunks: Iterable[Chunk]) -> int:
    value = 0
    for chunk in chunks:
        value = zlib.crc32(chunk, value)
    return value


class Part(enum.IntEnum):
    PROGRAM = 11
    BUILDS = 12
    VARIABLES = 13
    MANIFEST = 14
    WEIGHTS = 15
    SEAL = 16


Shapes = tuple[tuple[Any, ...], ...]
"""A size is a number, or where it is open the text of an expression."""


class Scope(NamedTuple):
    """What a build holds: one function at these shapes of its arguments, or else all whose shapes are fixed."""

    function: str | None = None
    shapes: Shapes = ()


class Key(NamedTuple):
    """Where a build can run."""

    abi: int
    architecture: str
    cpu: str
    features: tuple[str, ...]


class Recipe(NamedTuple):
    """For derived constants that are made at load: `matrix` times each input's and output's taps in a float32
    kernel."""

    offset: int
    source: int
    """In the weights, which hold the kernel by tap, input and output."""
    inputs: int
    outputs: int
    matrix: Sequence[Sequence[float]]


class Build(NamedTuple):
    scope: Scope
    key: Key
    signatures: Mapping[str, str]
    """The `iree.abi` record of each function and stage, with a number or an expression for every size."""
    symbols: Mapping[str, str]
    """The symbol of each entry point in `objects`."""
    statistics: Mapping[str, Any]
    host: Sequence[Chunk]
    """A BEF file."""
    support: Sequence[Chunk]
    objects: Sequence[Chunk]
    constants: Sequence[Chunk]
    """Here and in `host`, a file that has been read has exactly one chunk."""
    sizes: Sequence[str] = ()
    """The names of the open sizes, in the order in which the code finds their values."""
    conditions: Mapping[str, Sequence[str]] = {}
    """For each function, the expressions that a call must not make negative."""
    recipes: Sequence[Recipe] = ()
    """In rising order. `constants` lacks their bytes."""
    ptx: Chunk = b""
    """The kernels of a build for a GPU."""


class Variable(NamedTuple):
    element: str
    shape: tuple[int, ...]
    data: Chunk


class Description(NamedTuple):
    signatures: Mapping[str, str]
    """The `iree.abi` record of each function as it was exported."""
    refused: Mapping[str, str]
    """Functions of the source that could not be compiled, and why."""
    exact: bool
    specialised: Mapping[str, Mapping[str, str]] = {}
    """For each function that can have a general build: the sizes that stay out of it, and why."""
    devices: Sequence[str] = ("cpu",)
    """Where the model may run, the first choice first."""
