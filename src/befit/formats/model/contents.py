"""Finding equal runs of bytes without reading those that are plainly unlike all others."""

import hashlib
from collections.abc import Sequence

from befit.files import Chunk

_HEAD_BYTES = 1024


class Contents:
    """Remembers a place for each distinct run of bytes, which comes in chunks.

    Size and first bytes tell most runs apart. Only runs that agree in those are hashed, each once.
    """

    def __init__(self) -> None:
        self._unhashed: dict[tuple[int, bytes], list[tuple[Sequence[Chunk], int]]] = {}
        self._places: dict[bytes, int] = {}

    def add(self, chunks: Sequence[Chunk], place: int) -> None:
        self._unhashed.setdefault(_outline(chunks), []).append((chunks, place))

    def find(self, chunks: Sequence[Chunk]) -> int | None:
        if (alike := self._unhashed.get(_outline(chunks))) is None:
            return None
        self._places.update((_digest(known), place) for known, place in alike)
        alike.clear()
        return self._places.get(_digest(chunks))


def _outline(chunks: Sequence[Chunk]) -> tuple[int, bytes]:
    views, head = [memoryview(chunk).cast("B") for chunk in chunks if memoryview(chunk).nbytes], b""
    for view in views:
        head += view[: _HEAD_BYTES - len(head)]
    return sum(map(len, views)), head


def _digest(chunks: Sequence[Chunk]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()
