"""Writing a model file. The same contents always give the same bytes."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from befit.files import Chunk
from befit.formats.bef.layout import Section, frame
from befit.formats.model.contents import Contents
from befit.formats.model.layout import (
    ALIGNMENT,
    CHECKSUM,
    CHECKSUM_BLOCK,
    FIRST_RELEASE,
    FORMAT_VERSION,
    SEAL,
    SEAL_MAGIC,
    Build,
    Description,
    Part,
    Variable,
    checksum,
)

_NO_FUNCTIONS = frame(Section(id, [body]) for id, body in enumerate([b"", b"", b"\0", b"\0", b"\0", b""]))


def model_chunks(
    description: Description,
    program: Chunk,
    builds: Sequence[Build],
    variables: Mapping[str, Variable],
    weights: Sequence[Chunk],
    weight_checksums: Sequence[int] | None = None,
) -> list[Chunk]:
    """The pieces of the file. Weights whose checksums are given are not read."""
    derived, values = _Blobs(), _Blobs()
    manifest = {
        **description._asdict(),
        "builds": [_build_entry(build, derived, is_first=index == 0) for index, build in enumerate(builds)],
        "variables": {
            name: [element, shape, _extent_of(data, values)] for name, (element, shape, data) in variables.items()
        },
        "weight_checksums": list(_block_checksums(weights) if weight_checksums is None else weight_checksums),
    }
    sections = [
        Section(Part.PROGRAM, [program]),
        Section(Part.BUILDS, derived.chunks, ALIGNMENT),
        Section(Part.VARIABLES, values.chunks, ALIGNMENT),
        Section(Part.MANIFEST, [json.dumps(manifest, separators=(",", ":")).encode()]),
        Section(Part.WEIGHTS, weights, ALIGNMENT),
        Section(Part.SEAL, [bytes(SEAL.size + CHECKSUM.size)]),
    ]
    *chunks, seal_header, _ = frame(sections, after=builds[0].host if builds else _NO_FUNCTIONS)
    ahead = chunks[: len(chunks) - len(weights)]
    start = _size(ahead)
    seal = bytes(seal_header) + SEAL.pack(
        start, start + _size(weights), FIRST_RELEASE.encode(), FORMAT_VERSION, SEAL_MAGIC
    )
    return [*chunks, seal, CHECKSUM.pack(checksum([*ahead, seal]))]


def _size(chunks: Sequence[Chunk]) -> int:
    return sum(memoryview(chunk).nbytes for chunk in chunks)


def _block_checksums(chunks: Sequence[Chunk]) -> Iterator[int]:
    value = filled = 0
    for chunk in chunks:
        rest = memoryview(chunk).cast("B") if memoryview(chunk).nbytes else memoryview(b"")
        while rest:
            piece, rest = rest[: CHECKSUM_BLOCK - filled], rest[CHECKSUM_BLOCK - filled :]
            value, filled = zlib.crc32(piece, value), filled + len(piece)
            if filled == CHECKSUM_BLOCK:
                yield value
                value = filled = 0
    if filled:
        yield value


class _Blobs:
    """The body of a section: aligned runs of bytes, each known by its offset and size. Equal runs share a place."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self._size = 0
        self._offsets = Contents()

    def add(self, chunks: Sequence[Chunk]) -> tuple[int, int]:
        size = _size(chunks)
        if (offset := self._offsets.find(chunks)) is None:
            gap = bytes(-self._size % ALIGNMENT)
            self._offsets.add(chunks, offset := self._size + len(gap))
            self.chunks += (gap, *chunks)
            self._size = offset + size
        return offset, size


def _extent_of(variable: Chunk, values: _Blobs) -> tuple[int | None, int]:
    """Zeros, as in an empty cache, take no room."""
    return values.add([variable]) if np.frombuffer(variable, np.uint8).any() else (None, _size([variable]))


def _build_entry(build: Build, blobs: _Blobs, is_first: bool) -> dict[str, Any]:
    return {
        **build.scope._asdict(),
        **build.key._asdict(),
        "signatures": build.signatures,
        "sizes": build.sizes,
        "conditions": build.conditions,
        **({"recipes": build.recipes} if build.recipes else {}),
        **({"ptx": blobs.add([build.ptx])} if build.ptx else {}),
        "symbols": build.symbols,
        "statistics": build.statistics,
        "host": [0, _size(build.host)] if is_first else blobs.add(build.host),
        "support": [number for data in build.support for number in blobs.add([data])],
        "objects": [blobs.add([data]) for data in build.objects],
        "constants": blobs.add(build.constants),
    }
